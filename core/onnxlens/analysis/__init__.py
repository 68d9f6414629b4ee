"""Analyses: each turns a model into a frozen report."""
