"""Which data files the models in a folder refer to."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from onnxlens.model.load import IR_VERSION_TAG, TEXT_FORMATS, load
from onnxlens.model.protos import dense_tensors
from onnxlens.model.storage import Model, is_external
from onnxlens.support.errors import ModelError


def data_files(model: Model) -> set[Path]:
    """The files that hold its external data."""
    return {model.extent(tensor).file for tensor in dense_tensors(model.proto) if is_external(tensor)}


def data_of_others(path: Path) -> dict[Path, Path]:
    """Each data file that a model beside `path` refers to, whether it exists or not, and that model."""
    owners: dict[Path, Path] = {}
    for other in _other_models(path):
        with suppress(ModelError):  # it only starts like a model
            owners |= dict.fromkeys(data_files(load(other)), other)
    return owners


def _other_models(path: Path) -> Iterator[Path]:
    """By their contents, as a backup may be called anything. A link to `path` is the same model."""
    real = os.path.realpath(path)
    with suppress(OSError):  # a folder may take new files and yet not list them
        for file in path.parent.iterdir():
            if os.path.realpath(file) != real and _may_be_a_model(file):
                yield file


def _may_be_a_model(file: Path) -> bool:
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as contents:
                return file.suffix.lower() in TEXT_FORMATS or contents.read(1) == IR_VERSION_TAG
    return False
