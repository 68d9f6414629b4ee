"""Measured time: of whole runs, and of the runtime's kernels, traced back to the model's nodes."""
