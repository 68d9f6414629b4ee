"""The one place that knows which files a command reads and writes, so that it never writes over one that it reads.

Whoever opens a file says so here. A clash is an error at the second mention, whichever of the two came first.
"""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from onnxlens.support.errors import UsageError

Kind: TypeAlias = Literal["model", "other"]
"""A model may take a model's place, as it does when it is saved onto itself. Nothing else may share a file."""


class _Ledger(NamedTuple):
    read: dict[Hashable, Kind]
    written: dict[Hashable, tuple[Path, Kind]]


_current: ContextVar[_Ledger | None] = ContextVar("ledger", default=None)


@contextmanager
def one_command() -> Iterator[None]:
    """The files that are mentioned inside are held against each other. Calls within a command share its ledger."""
    token = _current.set(_current.get() or _Ledger({}, {}))
    try:
        yield
    finally:
        _current.reset(token)


def has_outputs() -> bool:
    """Whether the command has named a file to write, so that it is worth finding out what a model refers to."""
    ledger = _current.get()
    return bool(ledger and ledger.written)


def reads(paths: Iterable[Path], kind: Kind = "other") -> None:
    """Raise if the command is to write one of these."""
    ledger = _current.get()
    if ledger is None:
        return
    for file in map(_identity, paths):
        if ledger.read.get(file) != "other":
            ledger.read[file] = kind
        if file in ledger.written:
            _require_unread(ledger, file)


def writes(path: Path, kind: Kind = "other") -> None:
    """Raise if the command reads this file, or writes something else there."""
    ledger = _current.get()
    if ledger is None:
        return
    file = _identity(path)
    _, earlier = ledger.written.setdefault(file, (path, kind))
    if earlier != kind:
        raise UsageError(f"{path} is named for both the model and the report. Give each its own file.")
    _require_unread(ledger, file)


def _require_unread(ledger: _Ledger, file: Hashable) -> None:
    path, kind = ledger.written[file]
    if file in ledger.read and "other" in (kind, ledger.read[file]):
        raise UsageError(f"The output is to be {path}, which this command reads. Choose another name.")


def _identity(path: Path) -> Hashable:
    """The same for every name of a file, and for every way to spell one that does not exist yet."""
    try:
        found = path.stat()
    except OSError:
        return os.path.realpath(path)
    return found.st_dev, found.st_ino
