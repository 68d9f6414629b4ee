"""Temporary folders that go away however the process ends."""

import errno
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxlens.support.errors import NoRoom
from onnxlens.support.files import tidy_termination
from onnxlens.support.janitor import Janitor

_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class TemporaryFolder:
    """It goes even if this process is killed."""

    def __init__(self) -> None:
        with naming_full_folder():
            self.path = Path(tempfile.mkdtemp(prefix="onnxlens-"))
        self._janitor = Janitor(self.path)

    def remove(self) -> None:
        """Returns once it has gone."""
        shutil.rmtree(self.path, ignore_errors=True)
        self._janitor.dismiss()


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A folder for the length of a `with` block."""
    with tidy_termination():
        folder = TemporaryFolder()
        try:
            with naming_full_folder():
                yield folder.path
        finally:
            folder.remove()


@contextmanager
def naming_full_folder() -> Iterator[None]:
    """Around writes to the temporary folder, turns a lack of room into an error that says so."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM or "No usable temporary directory" in str(error):
            raise no_room() from error
        raise


def no_room() -> NoRoom:
    """The error for a full temporary folder."""
    return NoRoom("The temporary folder has no room left. Free some, or set TMPDIR to a folder that has more.")
