"""Samples from the user's own code: `samples()`, and perhaps `agree(before, after)`."""

from __future__ import annotations

import pickle
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO, Any

from onnxlens.api import Array, Sample, SampleTarget, UsageError, UserCode, naming_full_folder
from onnxlens_builtin.samples.script_host import Script

_TIMEOUTS_IN_ALL = 10


def read(files: Sequence[Path], target: SampleTarget) -> Iterator[Sample]:
    (path,) = files
    script = target.apart(str(path), Script, path)
    try:
        has_agree = script.call("start")
        spool = _Spool()
        for number, arrays in _yielded(path, script):
            yield from target.samples_in(f"sample {number} of {path}", spool.kept(arrays))
        target.also_read(script.call("opened"))
    except BaseException:
        script.close()
        raise
    if has_agree:
        target.agree = partial(_agreement, script, target)
    else:
        script.close()


def _agreement(script: UserCode, target: SampleTarget, *outputs: object) -> float:
    score: float = script.call("agreement", *outputs)
    target.also_read(script.call("opened"))
    return score


def _yielded(path: Path, script: UserCode) -> Iterator[tuple[int, dict[str, Array]]]:
    seconds = _TIMEOUTS_IN_ALL * script.timeout
    deadline = time.monotonic() + seconds
    for number in count(1):
        arrays = script.call("next_sample", number)
        if arrays is None:
            return
        if time.monotonic() > deadline:
            raise UsageError(
                f"{path} had not ended after {number:,} samples and {seconds:g} s, and was stopped. "
                "If it does have an end, raise --timeout."
            )
        yield number, arrays


class _Spool:
    """A generator runs once, and samples are read many times. They wait in a file that has no name."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)

    def kept(self, arrays: dict[str, Array]) -> Callable[[], Any]:
        with naming_full_folder():
            offset = self._file.seek(0, 2)
            pickle.dump(arrays, self._file)
            self._file.flush()
        return partial(self._load, offset)

    def _load(self, offset: int) -> Any:
        self._file.seek(offset)
        return pickle.load(self._file)


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk, closing tries the failed write again
        file.close()
