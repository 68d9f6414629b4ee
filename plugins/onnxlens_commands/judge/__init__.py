"""Holding two models against each other on real runs, for the commands that change or compare models."""
