"""What the readers share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from onnxlens.api import OnnxLensError, Port, UsageError

T = TypeVar("T")


@contextmanager
def naming(file: Path | str, kind: str, remedy: str) -> Iterator[None]:
    """Around a library's parser, as each has exceptions of its own."""
    try:
        yield
    except (OnnxLensError, MemoryError):
        raise
    except Exception as error:
        said = str(error).strip().partition("\n")[0].partition(". ")[0][:200] or type(error).__name__
        raise UsageError(f"{file} cannot be read as {kind} ({said}). {remedy}") from error


def batches(items: Sequence[T], port: Port, has_batch: bool) -> Iterator[Sequence[T]]:
    """One item at a time, unless the model fixes a larger batch. The last is then filled up from the start."""
    size = (port.shape[0] if has_batch and port.shape else None) or 1
    for start in range(0, len(items), size):
        yield [items[index % len(items)] for index in range(start, start + size)]


def labelled(rows: Sequence[Callable[[], Any] | None]) -> Callable[[], Any] | None:
    """The label of a sample, from those of its rows."""
    if len(rows) == 1 or not any(rows):
        return rows[0]
    return lambda: [label and label() for label in rows]
