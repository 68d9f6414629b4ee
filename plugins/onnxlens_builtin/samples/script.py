"""Samples from the user's own code: `samples()`, and perhaps `agree(before, after)`."""

from __future__ import annotations

import pickle
import runpy
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from onnxlens.api import Array, Sample, SampleTarget, UsageError, naming_full_folder


def read(files: Sequence[Path], target: SampleTarget) -> Iterator[Sample]:
    (path,) = files
    with _running(path):
        defined = runpy.run_path(str(path))
    if not callable(defined.get("samples")):
        raise UsageError(f"{path} has no function samples(). It should yield a dict of arrays for each sample.")
    if "agree" in defined:
        target.agree = partial(_agreement, path, defined["agree"])
    spool = _Spool()
    for number, arrays in enumerate(_yielded(path, defined["samples"]), 1):
        yield from target.samples_in(f"sample {number} of {path}", spool.kept(arrays))


def _yielded(path: Path, samples: Callable[[], Any]) -> Iterator[dict[str, Array]]:
    with _running(path):
        remaining = iter(samples())
    while True:
        with _running(path):
            sample = next(remaining, None)
            if sample is None:
                return
            named = sample if isinstance(sample, Mapping) else {"array": sample}
            arrays = {name: np.asarray(array) for name, array in named.items()}
        yield arrays


def _agreement(path: Path, agree: Callable[..., Any], before: Mapping[str, Any], after: Mapping[str, Any]) -> float:
    with _running(path):
        score = float(agree(before, after))
    if not 0 <= score <= 1:
        raise UsageError(f"agree() of {path} gave {score}. It must give a number from 0 to 1.")
    return score


@contextmanager
def _running(path: Path) -> Iterator[None]:
    """It can import what lies beside it, and what it prints stays out of the report."""
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        raise UsageError(f"{path} failed with {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)


class _Spool:
    """A generator runs once, and samples are read many times. They wait in a file that has no name."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def kept(self, arrays: dict[str, Array]) -> Callable[[], Any]:
        with naming_full_folder():
            offset = self._file.seek(0, 2)
            pickle.dump(arrays, self._file)
            self._file.flush()
        return partial(self._load, offset)

    def _load(self, offset: int) -> Any:
        self._file.seek(offset)
        return pickle.load(self._file)
