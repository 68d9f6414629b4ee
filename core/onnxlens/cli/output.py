"""Results go to stdout or a file; progress, warnings and errors go to stderr."""

from __future__ import annotations

import errno
import io
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from onnxlens.support import ledger
from onnxlens.support.errors import UsageError, unknown_name
from onnxlens.support.files import atomic, claim, writing
from onnxlens.support.progress import Progress
from onnxlens.support.text import printable

if TYPE_CHECKING:
    import rich.progress

    from onnxlens.registry import Registry
    from onnxlens.reporting.report import Report

_SILENT_SECONDS = 30


class Destination:
    """Where a report goes and in what format, checked before any work is done."""

    def __init__(self, registry: Registry, format: str | None, path: Path | None = None) -> None:
        name = format or _format_of(path, registry)
        if name not in registry.formatters:
            raise unknown_name("format", name, registry.formatters)
        self._formatter = registry.formatters[name]
        self._path = path
        if path:
            _check_report_file(path, self._formatter.suffix)

    def emit(self, report: Report) -> None:
        """Print the report, or write its file whole."""
        from onnxlens.reporting.report import rendered

        if self._path is None:
            _print(rendered(report, self._formatter, _terminal()))
            return
        text = rendered(report, self._formatter)
        ledger.writes(self._path)  # again, as a command with many models goes on past a clash with one of them
        with writing(self._path), atomic(self._path) as file:
            file.write(text.encode(errors="backslashreplace"))
        tell(f"Wrote {self._path}")


def _check_report_file(path: Path, usual_suffix: str) -> None:
    if path.suffix.lower() == ".onnx":
        raise UsageError(f"The report is to be {path}, which looks like a model. Choose another name.")
    claim(path)
    if path.is_file() and path.suffix.lower() != usual_suffix:
        from onnxlens.model.neighbours import data_of_others

        if owner := data_of_others(path).get(path.resolve()):
            raise UsageError(f"The report is to be {path}, which holds the weights of {owner.name}. Choose another.")


def _format_of(path: Path | None, registry: Registry) -> str:
    if path is None:
        return "text"
    by_suffix = {formatter.suffix: name for name, formatter in sorted(registry.formatters.items(), reverse=True)}
    if path.suffix.lower() not in by_suffix:
        raise UsageError(f"The name {path} picks no format. End it in {', '.join(by_suffix)}, or add --format.")
    return by_suffix[path.suffix.lower()]


def _terminal() -> tuple[int, bool] | None:
    """If stdout is a terminal, its width and whether it wants colour."""
    colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return (shutil.get_terminal_size().columns, colour) if sys.stdout and sys.stdout.isatty() else None


def _print(text: str) -> None:
    if sys.stdout is None:
        raise UsageError("The report cannot be printed, as standard output is closed.")
    try:
        _write(sys.stdout, text)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        reader_has_left = error.errno == errno.EPIPE or (os.name == "nt" and error.errno == errno.EINVAL)
        if not reader_has_left:  # as `head` does, which must not change the exit code
            raise UsageError(f"The report cannot be printed to standard output: {error.strerror}.") from error


def _write(stream: TextIO, text: str) -> None:
    """A terminal keeps its own encoding. A file or a pipe gets UTF-8, whatever the code page."""
    if isinstance(stream, io.TextIOWrapper):
        encoding, errors = (None, "replace") if stream.isatty() else ("utf-8", "backslashreplace")
        stream.reconfigure(encoding=encoding, errors=errors)
    stream.write(text)
    stream.flush()


def complain(level: str, message: str) -> None:
    """A warning or an error, on one line of stderr."""
    tell(f"{level}: {message}")


def tell(line: str) -> None:
    """Print a line beside the report, on standard error."""
    with suppress(OSError):  # the exit code still tells
        _write(sys.stderr or io.StringIO(), f"{printable(line)}\n")


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on a terminal, from the first news of progress on, and a line every half a minute in a pipe or a log."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield _logged_progress()
        return
    with ExitStack() as shown:
        bar = cache(lambda: shown.enter_context(_new_bar()))
        yield lambda what, done, steps: bar().update(
            bar().task_ids[0], description=printable(what), completed=done, total=steps
        )


def _logged_progress() -> Progress:
    start = told = time.monotonic()

    def log(what: str, done: int, steps: int) -> None:
        nonlocal told
        if time.monotonic() - told >= _SILENT_SECONDS:
            told = time.monotonic()
            tell(f"After {told - start:.0f} s: {what}")

    return log


def _new_bar() -> rich.progress.Progress:
    from rich import console, progress

    columns = progress.BarColumn(), progress.TextColumn("{task.description}", markup=False)
    bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True)
    bar.add_task("", total=None)
    return bar
