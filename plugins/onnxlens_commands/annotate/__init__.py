"""Costs written into a model."""
