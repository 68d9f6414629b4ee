"""Timing this machine, for a device file."""
