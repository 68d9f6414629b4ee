"""Budgets, for CI."""
