"""The user's sample inputs, and the record by which a plugin reads a kind of them."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnxlens.model.storage import Array
from onnxlens.support.errors import UsageError
from onnxlens.support.records import NamedRecord

_Source: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]
Samples: TypeAlias = _Source | Sequence[_Source]
"""Arrays by input name, a file that some reader takes, a folder of such files, or a list of any of these."""

Agree: TypeAlias = Callable[[Mapping[str, Any], Mapping[str, Any]], float]
"""Scores one sample's outputs, before and after, from 0 to 1."""


class Sample(NamedTuple):
    """Inputs for one run. They are loaded each time that they are needed, so any number take little memory."""

    name: str
    """What an error calls it, such as its file."""
    load: Callable[[], Mapping[str, Any]]

    def read(self) -> dict[str, Array]:
        """The arrays, by input name. One that is not finite is an error."""
        arrays = {name: np.asarray(array) for name, array in self.load().items()}
        for name, array in arrays.items():
            if array.dtype.kind == "f" and not _is_finite(name, array):
                raise UsageError(f"{self.name} has NaN or an infinity in '{name}'. Mend that sample, or leave it out.")
        return arrays


def _is_finite(name: str, array: Array) -> bool:
    """A mask that is added to scores may hold minus infinity."""
    is_mask = "mask" in name.lower() or "bias" in name.lower()
    return bool(np.all(array < np.inf) if is_mask else np.all(np.isfinite(array)))


class SampleSet(NamedTuple):
    """All the samples of one call."""

    samples: Sequence[Sample] = ()
    notes: tuple[str, ...] = ()
    """How they were read, such as with which tokenizer."""
    agree: Agree | None = None
    preprocess: Path | None = None
    """The tokenizer or the preprocessor that was used."""


@dataclass(frozen=True, kw_only=True)
class SampleReader(NamedRecord):
    """Turns one kind of file into a model's inputs."""

    suffixes: Collection[str]
    """In lower case, with the dot."""
    read: Callable[[Sequence[Path], Any], Iterable[Sample]]
    """Gets the files and a `SampleTarget`. It raises `UsageError` for a bad file, and names the file."""
    runs_code: bool = False
    """Such a file is read only if it is named itself, and never from a config file."""
