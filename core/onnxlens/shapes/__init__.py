"""Dimension algebra, input binding and the inference walk."""
