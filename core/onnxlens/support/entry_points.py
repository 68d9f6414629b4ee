"""What installed packages offer to onnxlens."""

import os
import sys
from functools import lru_cache
from importlib import metadata
from typing import Any

PLUGINS = "onnxlens.v1"
COMMANDS = "onnxlens.commands"
ANALYSIS_COMMAND = "onnxlens.analysis_command"
"""The one function that makes a command of an `Analysis`."""


def entry_points(group: str) -> list[metadata.EntryPoint]:
    """In the order of their names."""
    changed = tuple((folder, _last_change(folder)) for folder in sys.path)
    return sorted(_scanned(changed).select(group=group), key=lambda entry: entry.name)


@lru_cache(maxsize=1)
def _scanned(changed: object) -> Any:
    """A scan opens a file of every installed package. It is repeated only once a folder of packages has changed."""
    return metadata.entry_points()


def _last_change(folder: str) -> int | None:
    try:
        return os.stat(folder or ".").st_mtime_ns  # noqa: PTH116
    except OSError:
        return None
