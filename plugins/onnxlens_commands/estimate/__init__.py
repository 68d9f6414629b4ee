"""Latency from a device file, for the commands that take --device."""
