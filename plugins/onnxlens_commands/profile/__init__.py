"""Where the time and the memory go in a real run."""
