"""A folder for each command: what it does, and the frozen report that it returns."""
