"""Verified rewrites."""
