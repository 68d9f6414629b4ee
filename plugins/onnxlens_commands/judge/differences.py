"""Holding two models' outputs against each other as numbers, one run at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from onnxlens.model.storage import Array
from onnxlens.support.errors import UsageError
from onnxlens_commands.judge.numbers import by_sample
from onnxlens_commands.judge.powers import LEAST_MASK, RUINED, Pair, Powers, Spoilt, cosines, decibels, unpadded
from onnxlens_commands.judge.verification import NOISE_FLOOR, OutputError, Tolerance

Results: TypeAlias = Mapping[str, Any]
"""What one run gave, by output."""

RESHAPED = "is gone, or changed shape"

_ALIKE = 4  # masks may have been added up
_APART = 100
_FLAT = 1e-2  # of an output's size
_STRAYS = 0.005  # of its elements, at either end. They do not make it vary.


class Differences:
    """What the runs so far have shown. It keeps no array."""

    def __init__(self, names: Collection[str], tolerance: Tolerance | None = None, mask: str | None = None) -> None:
        """Without a tolerance, only the size of the errors is of interest."""
        self._names, self._tolerance, self._mask_name = names, tolerance, mask
        self._closeness: dict[str, _Closeness] = defaultdict(_Closeness)

    def add(
        self,
        feed: Mapping[str, Array],
        expected: Results,
        actual: Results,
        is_typical: bool = True,
        slack: Mapping[str, float] = {},
    ) -> bool:
        """Take in one run, and say whether it is within the tolerance. A corner tells of nothing but that.

        `slack` has, by output, an error that is allowed on top.
        """
        wanted = {name: list(arrays_in(expected[name])) for name in self._names}
        mask = feed[self._mask_name] if self._mask_name else None
        if mask is not None and all(each.shape[: mask.ndim] != mask.shape for each in arrays_in(wanted)):
            raise UsageError(f"No output has the axes of '{self._mask_name}', {list(mask.shape)}. Leave out --mask.")
        verdicts = []
        for name, arrays in wanted.items():
            closeness = self._closeness[name]
            got = list(arrays_in(actual.get(name)))
            if [array.shape for array in arrays] != [array.shape for array in got]:
                closeness.problem = RESHAPED
                verdicts.append(False)
                continue
            for pair in zip(arrays, got, strict=True):
                a, b = (_unpadded(array, mask) for array in pair)
                verdicts.append(closeness.add(a, b, self._tolerance, slack.get(name, 0)))
                if is_typical:
                    closeness.add_typical(a, b)
        return all(verdicts)

    def absorb(self, other: Differences) -> None:
        """Take in the runs that another has seen."""
        for name, theirs in other._closeness.items():
            self._closeness[name].absorb(theirs)

    def problem(self, name: str) -> str | None:
        """A fault of one output that no figure describes."""
        return self._closeness[name].problem

    @property
    def outputs(self) -> tuple[OutputError, ...]:
        """How far each output moved."""
        return tuple(closeness.result(name) for name, closeness in self._closeness.items())

    @property
    def tell_something(self) -> bool:
        """Whether anything was finite, and so could be compared."""
        return any(each.powers or each.has_labels or each.problem for each in self._closeness.values())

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
    problem: str | None = None
    powers: list[Powers] = field(default_factory=list)
    has_labels: bool = False
    least: float = np.inf
    greatest: float = -np.inf
    floats: int = 0

    def add(self, wanted: Array, got: Array, tolerance: Tolerance | None, slack: float) -> bool:
        same = wanted == got
        if wanted.dtype.kind not in "fiub" or got.dtype.kind not in "fiub":
            if np.all(same):
                return True
            self.largest_error, self.within = np.inf, False
            return False
        is_rough = tolerance is None and wanted.dtype == got.dtype == np.float32  # which halves the time
        a, b = (array if is_rough else array.astype(np.float64) for array in (wanted, got))
        self.largest_value = max(self.largest_value, float(abs(a).max(where=np.isfinite(a), initial=0)))
        with np.errstate(invalid="ignore", over="ignore"):
            error = abs(a - b)
        if not np.isfinite(error.max(initial=0)):
            error = np.where(same | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(error, nan=np.inf, posinf=np.inf))
        self.largest_error = max(self.largest_error, float(error.max(initial=0)))
        if tolerance is None:
            return True
        size = np.maximum(abs(a), abs(b))  # of both, so that their order does not matter
        size = np.where(np.isfinite(size), size, 0)
        coarser = min(wanted.dtype, got.dtype, key=lambda dtype: dtype.itemsize)
        rtol, atol = tolerance.bounds(coarser.name, _scale(size))
        is_within = bool(np.all(error <= slack + atol + rtol * size))
        self.within &= is_within
        return is_within

    def add_typical(self, wanted: Array, got: Array) -> None:
        if not is_signal(wanted) or not is_signal(got):
            self.has_labels |= bool(wanted.size)
            return
        try:
            powers = Pair.of(wanted, got).powers()
        except Spoilt as fault:
            self.problem = str(fault)
            return
        self.powers += [powers] if powers.numbers else []
        if wanted.dtype.kind == "f" and (self.floats <= 1 or self.is_flat) and powers.numbers:
            finite = wanted[np.isfinite(wanted)].astype(np.float64)
            half_a_peak = 0.5 / np.atleast_1d(wanted).shape[-1]  # a Softmax has one in each row, and it is no stray
            strays = min(_STRAYS, half_a_peak)
            least, greatest = np.quantile(finite, [strays, 1 - strays])
            self._widen(least, greatest, finite.size)

    def _widen(self, least: float, greatest: float, floats: int) -> None:
        self.least = min(self.least, least)
        self.greatest = max(self.greatest, greatest)
        self.floats += floats

    def absorb(self, other: _Closeness) -> None:
        self.largest_error = max(self.largest_error, other.largest_error)
        self.largest_value = max(self.largest_value, other.largest_value)
        self.within &= other.within
        self.problem = self.problem or other.problem
        self.powers += other.powers
        self.has_labels |= other.has_labels
        self._widen(other.least, other.greatest, other.floats)

    @property
    def is_flat(self) -> bool:
        return self.floats > 1 and self.greatest - self.least < _FLAT * max(self.largest_value, NOISE_FLOOR)

    def result(self, name: str) -> OutputError:
        if self.problem == RESHAPED:
            return OutputError(name, None, None, within_tolerance=False, problem=RESHAPED)
        error = self.largest_error if np.isfinite(self.largest_error) else None
        figures: dict[str, Any] = {"problem": self.problem}
        if self.powers or self.problem:
            sums = by_sample([RUINED] if self.problem else self.powers)
            for figure, each in ("cosine", cosines(sums)), ("sqnr_db", decibels(sums)):
                figures |= {figure: float(each.min()), f"mean_{figure}": float(each.mean())}
        return OutputError(name, error, self.largest_value, self.within, **figures)


def is_signal(array: Array) -> bool:
    """Whether its numbers are amounts. Pictures and sound come in narrow integers, and labels in wide ones."""
    return array.dtype.kind == "f" or (array.dtype.kind in "iu" and array.dtype.itemsize <= 2)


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


def require_answer(sample: str, feed: Mapping[str, Array], results: Results) -> None:
    """NaN may stand for a missing value, but not where it spoils the original's answer."""
    for name, array in feed.items():
        is_spoilt = array.dtype.kind == "f" and not np.all(array < np.inf)
        if is_spoilt and any(each.dtype.kind == "f" and not np.all(each < np.inf) for each in arrays_in(results)):
            raise UsageError(
                f"{sample} has NaN or an infinity in '{name}', and so has the original's answer to it. "
                "Mend that sample, or leave it out."
            )
