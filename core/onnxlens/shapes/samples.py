"""The user's sample inputs, which are read one at a time."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnxlens.model.storage import Array
from onnxlens.support.errors import UsageError, first_line

_Source: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]
Samples: TypeAlias = _Source | Sequence[_Source]
"""Arrays by input name, an .npz file, a folder of such files, or a list of any of these."""

HOW_TO_SAVE = "Write one with numpy.savez(path, input_name=array)."


class Sample(NamedTuple):
    """Inputs for one run."""

    name: str
    source: Mapping[str, Any] | Path

    def read(self) -> dict[str, Array]:
        """The arrays, by input name."""
        if isinstance(self.source, Mapping):
            return {name: np.asarray(array) for name, array in self.source.items()}
        try:
            with self.source.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return {name: np.asarray(archive[name]) for name in archive}
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise UsageError(
                f"{self.name} cannot be read as an .npz file ({first_line(error)}). {HOW_TO_SAVE}"
            ) from error


def list_samples(inputs: Samples | None) -> tuple[Sample, ...]:
    """A folder's files are taken in the order of their names."""
    sources = [inputs] if isinstance(inputs, Mapping | str | os.PathLike) else list(inputs or ())
    samples = list[Sample]()
    for source in filter(None, sources):
        if isinstance(source, Mapping):
            samples.append(Sample(f"sample {len(samples) + 1}", source))
        else:
            samples += [Sample(str(file), file) for file in _files(Path(source))]
    return tuple(samples)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.iterdir() if file.suffix.lower() == ".npz" and not file.name.startswith("."))
    if not files:
        raise UsageError(f"The folder {path} holds no .npz file. {HOW_TO_SAVE}")
    return files
