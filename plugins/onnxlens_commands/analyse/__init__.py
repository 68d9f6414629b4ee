"""Running the analyses that plugins add."""
