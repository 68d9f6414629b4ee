"""What transforms are written with."""
