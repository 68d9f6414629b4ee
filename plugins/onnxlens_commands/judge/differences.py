"""Holding two models' outputs against each other, one run at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeAlias

import numpy as np

from onnxlens.model.graph import Graph
from onnxlens.model.storage import Array
from onnxlens.shapes.samples import Agree
from onnxlens.support.errors import UsageError, unknown_name
from onnxlens_commands.judge.powers import LEAST_MASK, unpadded
from onnxlens_commands.judge.purposes import Outputs, Purpose
from onnxlens_commands.judge.rows import row_count
from onnxlens_commands.judge.tally import Tally
from onnxlens_commands.judge.verification import NOISE_FLOOR, OutputError, Tolerance

Results: TypeAlias = Mapping[str, Any]
"""What one run gave, by output."""

_ALIKE = 4  # masks may have been added up
_APART = 100
_FLAT = 1e-2  # of an output's size


@dataclass(frozen=True)
class Focus:
    """What the user wants compared."""

    outputs: Collection[str] = ()
    """By default, all."""
    mask: str | None = None
    """An input whose zeros mark padding."""
    agree: Agree | None = None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Focus:
        """From a caller's `judge` and `mask`."""
        outputs = arguments.get("judge") or ()
        return cls([outputs] if isinstance(outputs, str) else outputs, arguments.get("mask"))

    def check(self, graph: Graph) -> None:
        """Raise if it names what the graph lacks."""
        inputs = [value.name for value in graph.inputs]
        if self.mask is not None and self.mask not in inputs:
            raise unknown_name("input", self.mask, inputs)
        for name in self.outputs:
            if name not in graph.outputs:
                raise unknown_name("output", name, graph.outputs)


class Differences:
    """What the runs so far have shown. It keeps no array."""

    def __init__(self, graph: Graph, focus: Focus, tolerance: Tolerance | None = None) -> None:
        """`graph` is the original's. Without a tolerance, only accuracy is of interest."""
        focus.check(graph)
        self._graph, self._focus, self._tolerance = graph, focus, tolerance
        self._readings = Outputs(graph)
        self._closeness: dict[str, _Closeness] = defaultdict(_Closeness)
        self._tallies: dict[str, Tally] = {}
        self._purposes: dict[str, Purpose] = {}
        self._scores: list[float] = []
        self.rows = 0
        """How many samples the typical runs held."""

    def add(
        self,
        feed: Mapping[str, Array],
        expected: Results,
        actual: Results,
        is_typical: bool = True,
        repeats: Sequence[int] = (),
    ) -> bool:
        """Take in one run, and say whether it is within the tolerance.

        A corner tells of nothing but that, and neither do the rows in `repeats`.
        """
        wanted = {name: list(arrays_in(expected[name])) for name in self._focus.outputs or expected}
        shapes = [array.shape for arrays in wanted.values() for array in arrays]
        mask = self._mask(feed, shapes)
        rows = row_count(self._graph, feed, shapes)
        self.rows += max(rows - len(repeats), 1) if is_typical else 0
        if is_typical and self._focus.agree:
            self._scores.append(self._focus.agree(expected, actual))
        verdicts = []
        for name, arrays in wanted.items():
            got = list(arrays_in(actual.get(name)))
            closeness = self._closeness[name]
            verdicts.append(closeness.add(arrays, got, mask, self._tolerance))
            if is_typical and closeness.same_shapes:
                for a, b in zip(arrays, got, strict=True):
                    closeness.note_range(a)
                    self._tally(name, a, b, rows, mask, repeats)
        return all(verdicts)

    def _mask(self, feed: Mapping[str, Array], shapes: Sequence[tuple[int, ...]]) -> Array | None:
        if self._focus.mask is None:
            return None
        mask = feed[self._focus.mask]
        if all(shape[: mask.ndim] != mask.shape for shape in shapes):
            raise UsageError(f"No output has the axes of '{self._focus.mask}', {list(mask.shape)}. Leave out --mask.")
        return mask

    def _tally(
        self, name: str, expected: Array, actual: Array, rows: int, mask: Array | None, repeats: Sequence[int]
    ) -> None:
        if expected.shape == (rows,):  # one number for each sample, and not one sample's classes
            expected, actual = expected[:, None], actual[:, None]
        if name not in self._tallies or not self._tallies[name].has_content:
            reading = self._readings.reading(name, expected)
            self._tallies[name] = Tally(reading)
            self._purposes[name] = reading.purpose
        self._tallies[name].add(expected, actual, rows, mask, repeats)

    @property
    def outputs(self) -> tuple[OutputError, ...]:
        """How far each output moved."""
        found = tuple(map(self._result, self._closeness))
        if not self._scores:
            return found
        return OutputError("agree()", 0, 0, True, agree=fmean(self._scores), purpose="script"), *found

    def _result(self, name: str) -> OutputError:
        closeness = self._closeness[name]
        if not closeness.same_shapes:
            return OutputError(name, None, None, within_tolerance=False, problem="is gone, or changed shape")
        error = closeness.largest_error if np.isfinite(closeness.largest_error) else None
        figures = self._tallies[name].figures() if name in self._tallies else {}
        purpose = self._purposes.get(name, "values")
        if purpose == "cache" and self._focus.outputs:  # it was asked for by name
            purpose = "values"
        return OutputError(name, error, closeness.largest_value, closeness.within, purpose=purpose, **figures)

    @property
    def tell_something(self) -> bool:
        """Whether anything was finite, and so could be compared."""
        return any(tally.has_content for tally in self._tallies.values())

    @property
    def nearly_constant(self) -> tuple[str, ...]:
        """The float outputs that hardly varied, so that much could be wrong without showing in them."""
        return tuple(name for name, closeness in self._closeness.items() if closeness.is_flat)


@dataclass
class _Closeness:
    """One output, element by element."""

    largest_error: float = 0.0
    largest_value: float = 0.0
    within: bool = True
    same_shapes: bool = True
    least: float = np.inf
    greatest: float = -np.inf
    floats: int = 0

    def add(self, wanted: list[Array], got: list[Array], mask: Array | None, tolerance: Tolerance | None) -> bool:
        alike = [array.shape for array in wanted] == [array.shape for array in got]
        pairs = zip(wanted, got, strict=True) if alike else ()
        verdicts = [self._add_array(_unpadded(a, mask), _unpadded(b, mask), tolerance) for a, b in pairs]
        self.same_shapes &= alike
        self.within &= alike and all(verdicts)
        return alike and all(verdicts)

    def _add_array(self, wanted: Array, got: Array, tolerance: Tolerance | None) -> bool:
        same = wanted == got
        if wanted.dtype.kind not in "fiub" or got.dtype.kind not in "fiub":
            self.largest_error = self.largest_error if np.all(same) else np.inf
            return bool(np.all(same))
        a = wanted.astype(np.float64)
        b = got.astype(np.float64)
        self.largest_value = max(self.largest_value, float(abs(a).max(where=np.isfinite(a), initial=0)))
        with np.errstate(invalid="ignore"):
            error = abs(a - b)
        if not np.isfinite(error.sum()):
            error = np.where(same | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(error, nan=np.inf, posinf=np.inf))
        self.largest_error = max(self.largest_error, float(error.max(initial=0)))
        if tolerance is None:
            return True
        size = np.nan_to_num(np.maximum(abs(a), abs(b)), posinf=0)  # of both, so that their order does not matter
        coarser = min(wanted.dtype, got.dtype, key=lambda dtype: dtype.itemsize)
        rtol, atol = tolerance.bounds(coarser.name, _scale(size))
        return bool(np.all(error <= atol + rtol * size))

    def note_range(self, array: Array) -> None:
        if array.dtype.kind != "f" or (self.floats > 1 and not self.is_flat):
            return
        finite = array[np.isfinite(array)]
        if finite.size:
            low, high = np.quantile(finite.astype(np.float64), [0.005, 0.995])  # stray elements do not make it vary
            self.least = min(self.least, low)
            self.greatest = max(self.greatest, high)
            self.floats += finite.size

    @property
    def is_flat(self) -> bool:
        return self.floats > 1 and self.greatest - self.least < _FLAT * max(self.largest_value, NOISE_FLOOR)


def _scale(sizes: Array) -> float:
    """The largest, but for masks and other fillers: huge numbers that stand far apart from all the rest."""
    largest = float(sizes.max(initial=0))
    while largest >= LEAST_MASK:
        rest = sizes[sizes < largest / _ALIKE]
        if not rest.size or rest.max() > largest / _APART:
            break
        largest = float(rest.max())
    return largest


def _unpadded(array: Array, mask: Array | None) -> Array:
    kept = unpadded(array.shape, mask)
    return array if kept is None else array[kept]


def arrays_in(output: Any) -> Iterator[Array]:
    """The tensors in an output, which may be a sequence. A classifier's maps of scores are one table."""
    if isinstance(output, list) and output and isinstance(output[0], dict):
        yield np.array([list(scores.values()) for scores in output], np.float32)
    elif isinstance(output, list | dict):
        for item in output.values() if isinstance(output, dict) else output:
            yield from arrays_in(item)
    elif output is not None:
        yield np.asarray(output)
