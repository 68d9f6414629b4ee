"""Cost, partitions and advice on one page."""
