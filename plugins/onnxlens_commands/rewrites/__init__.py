"""Holding a rewrite to rounding, on real inputs and on made-up ones."""
