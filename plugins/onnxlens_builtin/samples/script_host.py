"""The user's script, in the process that runs it."""

from __future__ import annotations

import ast
import os
import random
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlens.api import UsageError

_END = object()
_MODULE = "onnxlens_samples"


def _files_named(code: ast.AST, folder: Path) -> Iterator[str]:
    """Python is not told of the files that a library's C code or a child process opens, but most are spelt out."""
    texts = (node.value for node in ast.walk(code) if isinstance(node, ast.Constant) and isinstance(node.value, str))
    paths = (start / text for text in texts for start in (Path.cwd(), folder))
    return map(str, filter(os.path.isfile, paths))


class Script:
    """It can import what lies beside it."""

    def __init__(self, name: Path) -> None:
        self._name = name
        self._file = str(name.absolute())
        self._defined: Mapping[str, Any] = {}
        self._remaining: Iterator[Any] = iter(())
        self._opened: set[str] = set()

    def start(self) -> bool:
        """Whether it defines `agree`."""
        sys.path.insert(0, str(self._name.resolve().parent))
        sys.addaudithook(self._note_opening)
        random.seed(0)  # so that a script which shuffles gives every command the same samples
        np.random.seed(0)
        with self._running():
            code = ast.parse(Path(self._file).read_bytes(), self._file)
            self._opened.update(_files_named(code, Path(self._file).parent))
            module = sys.modules[_MODULE] = ModuleType(_MODULE)  # so that multiprocessing finds its functions
            module.__file__ = self._file
            exec(compile(code, self._file, "exec", dont_inherit=True), vars(module))
            self._defined = vars(module)
        if not callable(self._defined.get("samples")):
            raise UsageError(f"{self._name} has no function samples(). It should yield a dict of arrays for each one.")
        with self._running():
            self._remaining = iter(self._defined["samples"]())
        return "agree" in self._defined

    def next_sample(self, number: int) -> dict[str, NDArray[Any]] | None:
        """None after the last."""
        with self._running():
            sample = next(self._remaining, _END)
            if sample is _END:
                return None
            sample, label = sample if isinstance(sample, tuple) and len(sample) == 2 else (sample, None)
            named = sample if isinstance(sample, Mapping) else {"array": sample}
            arrays = {name: np.asarray(array) for name, array in named.items() if array is not None}
        if not arrays:
            raise UsageError(f"{self._place([])} gave nothing for sample {number}. To leave one out, do not yield it.")
        with self._running():
            return arrays if label is None else {**arrays, "label": np.asarray(label)}

    def agreement(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> float:
        with self._running():
            score = float(self._defined["agree"](before, after))
        if not 0 <= score <= 1:
            raise UsageError(f"agree() of {self._name} gave {score}. It must give a number from 0 to 1.")
        return score

    def opened(self) -> list[Path]:
        """The files that it names or has opened, its imports among them, since this was last asked."""
        files, self._opened = self._opened, set()
        return list(map(Path, files))

    def _note_opening(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            self._opened.add(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == self._file]
            raise UsageError(f"{self._place(lines)} failed with {type(error).__name__}: {error}") from None

    def _place(self, lines: list[int | None]) -> str:
        """The last of these lines, or else the one at which its generator waits."""
        frame = getattr(self._remaining, "gi_frame", None)
        if not lines and frame and frame.f_code.co_filename == self._file:
            lines = [frame.f_lineno]
        return f"{self._name}, line {lines[-1]}," if lines else str(self._name)
