"""Writing a file whole or not at all."""

import os
import re
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from onnxlens.support import ledger
from onnxlens.support.errors import UsageError
from onnxlens.support.janitor import Janitor

FilePath: TypeAlias = str | os.PathLike[str]

_LOCK_SECONDS = 600


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a full disk or a missing folder into an error that a user can act on."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}. Nothing was changed.") from error


def claim(path: Path, kind: ledger.Kind = "other") -> None:
    """For each output, before any work: raise unless it can be written, and is no file that the command reads."""
    require_writable(path)
    ledger.writes(path, kind)


def require_writable(path: Path) -> None:
    """Raise if `atomic` would fail for a cause that can be known beforehand."""
    with writing(path):
        if not path.parent.is_dir():
            raise UsageError(f"{path} cannot be written, as there is no folder {path.parent}.")
        if path.is_dir():
            raise UsageError(f"{path} cannot be written, as it is a folder. Name a file.")
        if path.exists() and not os.access(path, os.W_OK):
            raise UsageError(f"{path} cannot be written, as it is read-only.")
        if path.is_file() or not path.exists():
            tempfile.TemporaryFile(dir=Path(os.path.realpath(path)).parent).close()


@contextmanager
def atomic(path: Path, like: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, or of what it links to, only once it is complete.

    It has the mode and the owner of the file that it replaces or, if there is none, of `like`.
    """
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        with path.open("wb") as file:
            yield file
        return
    path = Path(os.path.realpath(path))
    partial = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.part")
    with tidy_termination(), Janitor(partial):
        try:
            with partial.open("xb") as file:
                _copy_rights(path if path.exists() else like, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _copy_rights(source: Path | None, target: Path) -> None:
    if source is None or not source.exists():
        return
    old = source.stat()
    for owner in (old.st_uid, -1) if hasattr(os, "chown") else ():
        with suppress(OSError):  # only root may give a file away, but a member may keep its group
            os.chown(target, owner, old.st_gid)
    shutil.copymode(source, target)


class _Terminated(BaseException):
    pass


@contextmanager
def tidy_termination() -> Iterator[None]:
    """SIGTERM and SIGHUP still end the process, but only after `finally` blocks have run."""

    def stop(number: int, _: object) -> None:
        raise _Terminated(number)

    known = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    may_handle = threading.current_thread() is threading.main_thread()
    handled = [number for number in known if may_handle and signal.getsignal(number) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, stop)
    try:
        yield
    except _Terminated as stopped:
        if stopped.args[0] in handled:
            signal.signal(stopped.args[0], signal.SIG_DFL)
            signal.raise_signal(stopped.args[0])
        raise
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Saves into one folder take turns. The lock is a file that goes afterwards, or once its process has died."""
    from filelock import SoftFileLock, Timeout

    lock = path.with_name(".onnxlens.lock")
    path.parent.stat()  # or the lock would make the folder
    try:
        with SoftFileLock(lock, timeout=_LOCK_SECONDS):
            _remove_old_parts(path)
            yield
    except Timeout:
        raise UsageError(f"Another save into {path.parent} is under way. If it is not, delete {lock}.") from None


def _remove_old_parts(path: Path) -> None:
    """Of this file and of those named after it. They are left where the janitor died too, as in a power cut."""
    part = re.compile(rf"\.{re.escape(path.name[:100])}(\.\d+)?(\.data)?\.[0-9a-f]{{8}}\.part")
    with suppress(OSError):  # a folder may take new files and yet not list them
        for file in path.parent.iterdir():
            if part.fullmatch(file.name):
                file.unlink()


def is_among(path: Path, files: Iterable[Path]) -> bool:
    """Whether it is one of these files, under whatever name."""
    return path.is_file() and any(file.is_file() and path.samefile(file) for file in files)


def read_text(path: Path) -> str:
    """A file that a person wrote, with or without a byte order mark, and with any line endings."""
    ledger.reads([path])
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not in UTF-8. Save it as UTF-8.") from error
