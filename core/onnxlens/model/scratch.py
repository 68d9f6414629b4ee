"""A temporary file for the large tensors that an edit makes, so that they need not stay in memory."""

from __future__ import annotations

import os
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path


class Scratch:
    """It is deleted with the last model that refers to it."""

    def __init__(self) -> None:
        handle, name = tempfile.mkstemp(prefix="onnxlens-", suffix=".data")
        os.close(handle)
        self.path = Path(name)
        weakref.finalize(self, _remove, self.path)

    def append(self, data: memoryview) -> int:
        """Returns the offset, at which a runtime can map it."""
        with self.path.open("ab") as file:
            file.write(bytes(-file.tell() % 4096))
            offset = file.tell()
            file.write(data)
        return offset


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
