"""What execution providers accept, as data."""
