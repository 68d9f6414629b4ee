"""Results go to stdout or a file; progress, warnings and errors go to stderr."""

from __future__ import annotations

import io
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from onnxlens.support.errors import UsageError, unknown_name
from onnxlens.support.files import atomic, writing
from onnxlens.support.text import printable

if TYPE_CHECKING:
    from onnxlens.registry import Registry
    from onnxlens.reporting.report import Report
    from onnxlens.support.progress import Progress


class Destination:
    """Where a report goes and in what format, checked before any work is done."""

    def __init__(self, registry: Registry, format: str | None, path: Path | None = None) -> None:
        name = format or _format_of(path, registry)
        if name not in registry.formatters:
            raise unknown_name("format", name, registry.formatters)
        if path and path.suffix.lower() == ".onnx":
            raise UsageError(f"-o names the report, and {path} looks like a model. Choose another name.")
        self._formatter = registry.formatters[name]
        self._path = path

    def emit(self, report: Report) -> None:
        """Print the report, or write its file whole."""
        from onnxlens.reporting.report import rendered

        if self._path is None:
            _print(rendered(report, self._formatter, _terminal()))
            return
        text = rendered(report, self._formatter)
        with writing(self._path), atomic(self._path) as file:
            file.write(text.encode(errors="backslashreplace"))
        print(f"Wrote {printable(str(self._path))}", file=sys.stderr)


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
    return (shutil.get_terminal_size().columns, colour) if sys.stdout.isatty() else None


def _print(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a legacy code page has no bars
    sys.stdout.write(text)
    sys.stdout.flush()


def complain(level: str, message: str) -> None:
    """A warning or an error, on one line of stderr."""
    print(f"{level}: {printable(message)}", file=sys.stderr)


@contextmanager
def verifying(destination: Destination) -> Iterator[None]:
    """A failed verification shows its report and exits 1."""
    from onnxlens import VerificationError

    try:
        yield
    except VerificationError as error:
        destination.emit(error.report)
        complain("error", str(error))
        raise typer.Exit(1) from error


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on a terminal, and nothing in a pipe or a log."""
    from onnxlens.support.progress import no_progress

    if not sys.stderr.isatty():
        yield no_progress
        return
    from rich import console, progress

    columns = progress.BarColumn(), progress.TextColumn("{task.description}", markup=False)
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda what, done, steps: bar.update(task, description=printable(what), completed=done, total=steps)
