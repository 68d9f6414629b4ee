"""Sizes and formulas."""
