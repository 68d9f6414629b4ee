"""Keeping what was dear to compute, for as long as a command runs."""

from __future__ import annotations

import pickle
import shutil
import tempfile
import weakref
from collections.abc import Hashable
from contextlib import suppress
from functools import cached_property
from typing import IO, Any

_MOST_ON_DISK = 4 << 30
_SHARE_OF_DISK = 0.25  # of what is free, as the candidates need room too


class Spool:
    """In memory, and once that is full in a file without a name, which no one can open and nothing leaves behind.

    What there is no room for is not kept.
    """

    def __init__(self, memory: int) -> None:
        """`memory` is in bytes."""
        self._held: dict[Hashable, Any] = {}
        self._places: dict[Hashable, tuple[int, int]] = {}
        self._memory = memory
        self._end = 0

    def __contains__(self, key: Hashable) -> bool:
        return key in self._held or key in self._places

    def __getitem__(self, key: Hashable) -> Any:
        if key in self._held:
            return self._held[key]
        start, length = self._places[key]
        self._file.seek(start)
        return pickle.loads(self._file.read(length))

    def keep(self, key: Hashable, contents: object, size: int) -> None:
        """`size` is in bytes, roughly."""
        if size <= self._memory:
            self._held[key] = contents
            self._memory -= size
            return
        with suppress(OSError):
            if self._end + size <= self._room:
                written = pickle.dumps(contents, pickle.HIGHEST_PROTOCOL)
                self._file.seek(self._end)
                if self._file.write(written) == len(written):
                    self._places[key] = self._end, len(written)
                    self._end += len(written)

    @cached_property
    def _room(self) -> float:
        return min(_SHARE_OF_DISK * shutil.disk_usage(tempfile.gettempdir()).free, _MOST_ON_DISK)

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file
