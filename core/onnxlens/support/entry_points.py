"""What installed packages offer to onnxlens."""

from importlib import metadata

PLUGINS = "onnxlens.v1"
COMMANDS = "onnxlens.commands"
ANALYSIS_COMMAND = "onnxlens.analysis_command"
"""The one function that makes a command of an `Analysis`."""


def entry_points(group: str) -> list[metadata.EntryPoint]:
    """In the order of their names."""
    return sorted(metadata.entry_points(group=group), key=lambda entry: entry.name)
