"""Several costs in one table: one model at several sizes, or several models."""
