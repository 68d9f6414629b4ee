"""The flags with which a command that we print does what the library did."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnxlens.registry import Registry
from onnxlens.sized_model import SizedModel
from onnxlens.support.run_settings import DEFAULT_TIMEOUT, RunSettings
from onnxlens_commands.judge.focus import Focus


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


def sample_flags(arguments: Mapping[str, Any], model: SizedModel) -> Iterator[str]:
    """They give a model in any folder the samples that this one got.

    Samples that came as arrays have no path, so a name stands for the file that they would be saved in.
    """
    inputs = arguments.get("inputs")
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    paths = [Path(each) for each in listed if isinstance(each, str | os.PathLike)]
    yield from (f"--inputs={path}" for path in paths or [Path("samples.npz")])
    if preprocess := model.sizes.preprocess:
        yield f"--preprocess={preprocess}"
    for name, value in (arguments.get("values") or {}).items():
        yield f"--value={name}={','.join(map(str, np.ravel(value)))}"
    focus = Focus.of(arguments)
    yield from (f"--judge={name}" for name in focus.outputs)
    yield from (f"--task={word}" for word in focus.tasks)
    yield from (f"--{name}={arguments[name]}" for name in ("mask", "labels", "batch") if arguments.get(name))


def drop_flags(arguments: Mapping[str, Any]) -> Iterator[str]:
    """For a command that is to judge its result."""
    return (f"--max-drop={name}={100 * drop:g}%" for name, drop in Focus.of(arguments).drops.items())


def size_flags(arguments: Mapping[str, Any]) -> Iterator[str]:
    """The sizes that the user gave, which decide how samples are padded and cut."""
    yield from (f"--dim={name}={size}" for name, size in (arguments.get("dims") or {}).items())
    for name, shape in (arguments.get("shapes") or {}).items():
        yield f"--shape={name}={','.join(map(str, shape))}"


def run_flags(settings: RunSettings) -> Iterator[str]:
    """How a model is run on the CPU, where that is not the default."""
    if settings.threads:
        yield f"--threads={settings.threads}"
    if settings.timeout != DEFAULT_TIMEOUT:
        yield f"--timeout={settings.timeout:g}"


def plugin_flags(registry: Registry) -> Iterator[str]:
    """For the plugins and the libraries of ops that were given as files."""
    for file in registry._files:
        yield f"--custom-ops={file}" if file in registry.custom_ops else f"--plugin={file}"
