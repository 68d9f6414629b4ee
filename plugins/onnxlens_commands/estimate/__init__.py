"""Latency from a device file, and making such a file."""
