"""A small process that waits on a pipe from this one, and removes a file or a folder if this one is killed."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

_PROGRAM = """
import os, sys
sys.stdin.buffer.read()
import shutil
(shutil.rmtree if os.path.isdir(sys.argv[1]) else os.unlink)(sys.argv[1])
"""


class Janitor:
    """It watches until it is dismissed, or until its `with` block ends."""

    def __init__(self, path: Path) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _PROGRAM, path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of the signals that end a whole job
        )

    def dismiss(self) -> None:
        """Returns once it has gone, and removes nothing."""
        with suppress(OSError), self._process:
            self._process.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.dismiss()
