"""The flags with which a command that we print does what the library did."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnxlens_commands.judge.differences import Focus


def option_flags(options: Mapping[str, Any]) -> Iterator[str]:
    """For a transform's options."""
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        elif isinstance(value, Mapping):
            yield from (f"--{flag}={key}={each}" for key, each in value.items())
        else:
            yield from (f"--{flag}={each}" for each in (value if isinstance(value, list | tuple) else [value]))


def sample_flags(arguments: Mapping[str, Any]) -> Iterator[str]:
    """Samples that came as arrays have no path, so a name stands for the file that they would be saved in."""
    inputs = arguments.get("inputs")
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    paths = [Path(each) for each in listed if isinstance(each, str | os.PathLike)]
    yield from (f"--inputs={path}" for path in paths or [Path("samples.npz")])
    for name, value in (arguments.get("values") or {}).items():
        yield f"--value={name}={','.join(map(str, np.ravel(value)))}"
    yield from (f"--judge={name}" for name in Focus.of(arguments).outputs)
    yield from (f"--{name}={arguments[name]}" for name in ("preprocess", "mask") if arguments.get(name))
