"""Binding the inputs, and the walk that gives every value a shape."""
