"""The user's sample inputs, and the record by which a plugin reads a kind of them."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnxlens.model.storage import Array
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
    label: Callable[[], Any] | None = None
    """Gives the right answer, or a list of them if the inputs have several rows."""
    parts: Sequence[Sample] = ()
    """For a pair of texts, each alone."""
    is_prompt: bool = False
    """Whether a language model is to answer it. Any other text is scored as it stands."""

    def read(self) -> dict[str, Array]:
        """The arrays, by input name."""
        return {name: np.asarray(array) for name, array in self.load().items()}


class Padding(NamedTuple):
    """How short samples are filled up in a batch."""

    values: Mapping[str, int] = {}
    """By input. Others get 0."""
    on_left: bool = False


class SampleSet(NamedTuple):
    """All the samples of one call."""

    samples: Sequence[Sample] = ()
    notes: tuple[str, ...] = ()
    """How they were read, such as with which tokenizer."""
    agree: Agree | None = None
    preprocess: Path | None = None
    """The tokenizer or the preprocessor that was used."""
    folders: Sequence[Path] = ()
    """Where the files lie that describe the model."""
    padding: Padding = Padding()
    read_for: Callable[[Any], SampleSet] | None = None
    """Reads the same files for another model."""


@dataclass(frozen=True, kw_only=True)
class SampleReader(NamedRecord):
    """Turns one kind of file into a model's inputs."""

    suffixes: Collection[str]
    """In lower case, with the dot."""
    read: Callable[[Sequence[Path], Any], Iterable[Sample]]
    """Gets the files and a `SampleTarget`. It raises `UsageError` for a bad file, and names the file."""
    runs_code: bool = False
    """Such a file is read only if it is named itself, and never from a config file."""
    label_suffixes: Collection[str] = ()
    """Of files that may lie among its own and hold their labels. They are in the target's `label_files`."""
