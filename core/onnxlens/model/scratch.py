"""Temporary files for the large tensors that an edit makes, so that they need not stay in memory."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from onnxlens.support.files import tidy_termination

_PAGE_BYTES = 4096


class Scratch:
    """One file. It is deleted with the last model that refers to it, or with its workspace."""

    def __init__(self, path: Path) -> None:
        self.path = path
        weakref.finalize(self, _remove, path)

    def append(self, data: memoryview) -> int:
        """Returns the offset, at which a runtime can map it."""
        from onnxlens.support.temporary import naming_full_folder

        with naming_full_folder(), self.path.open("ab") as file:
            file.write(bytes(-file.tell() % _PAGE_BYTES))
            offset = file.tell()
            file.write(data)
        return offset


class Workspace:
    """The folder that a model and all its copies keep their scratch files in. It is made when first needed."""

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._remove_folder: Any = None
        self._numbers = count()

    def new_scratch(self) -> Scratch:
        """An empty file."""
        from onnxlens.support.temporary import TemporaryFolder

        if self._folder is None:
            folder = TemporaryFolder()
            self._folder = folder.path
            self._remove_folder = weakref.finalize(self, folder.remove)
        return Scratch(self._folder / f"{self._folder.name}-{next(self._numbers)}.data")

    @contextmanager
    def emptied_after(self) -> Iterator[None]:
        """For the length of a call to the library."""
        with tidy_termination():
            try:
                yield
            finally:
                if self._folder:
                    self._folder = None
                    self._remove_folder()

    def __reduce__(self) -> tuple[Any, ...]:
        return Workspace, ()  # the files stay with the process that made them


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
