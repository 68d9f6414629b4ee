"""Holding two models' outputs against each other, one run at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from statistics import fmean
from typing import Any, TypeAlias

import numpy as np

from onnxlens.model.storage import Array
from onnxlens.runtime.accuracy import Powers, agreements, unmasked
from onnxlens_commands.judge.verification import NOISE_FLOOR, OutputError, Tolerance

Outputs: TypeAlias = Mapping[str, Any]

_FLAT = 1e-2  # of an output's size


class Differences:
    """What the runs so far have shown. It keeps no array."""

    def __init__(self, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self._tallies: dict[str, _Tally] = defaultdict(_Tally)

    def add(self, expected: Outputs, actual: Outputs, is_typical: bool = True, mask: Array | None = None) -> bool:
        """Take in one run, and say whether it is within the tolerance. A corner tells of nothing but that."""
        verdicts = []
        for name, output in expected.items():
            wanted, got = ([unmasked(array, mask) for array in arrays_in(each)] for each in (output, actual.get(name)))
            verdicts.append(self._tallies[name].add(wanted, got, self._tolerance))
            if is_typical:
                self._tallies[name].note_range(wanted)
                self._tallies[name].note_accuracy(name, wanted, got)
        return all(verdicts)

    @property
    def outputs(self) -> tuple[OutputError, ...]:
        """How far each output moved."""
        return tuple(tally.result(name) for name, tally in self._tallies.items())

    @property
    def tell_something(self) -> bool:
        """Whether anything that was compared was finite."""
        return any(tally.has_content for tally in self._tallies.values())

    @property
    def nearly_constant(self) -> tuple[str, ...]:
        """The float outputs that hardly varied, so that much could be wrong without showing in them."""
        return tuple(name for name, tally in self._tallies.items() if tally.is_flat)


@dataclass
class _Tally:
    """One output."""

    largest_error: float = 0.0
    largest_value: float = 0.0
    within: bool = True
    same_shapes: bool = True
    has_content: bool = False
    least: float = np.inf
    greatest: float = -np.inf
    floats: int = 0
    powers: list[Powers] = field(default_factory=list)
    agreeing: list[tuple[int, int]] = field(default_factory=list)
    """For each run, how many rows agree and how many there are."""

    def add(self, wanted: Sequence[Array], got: Sequence[Array], tolerance: Tolerance) -> bool:
        alike = [array.shape for array in wanted] == [array.shape for array in got]
        within = alike and all([self._add_array(a, b, tolerance) for a, b in zip(wanted, got, strict=True)])  # noqa: C419
        self.same_shapes &= alike
        self.within &= within
        return within

    def _add_array(self, wanted: Array, got: Array, tolerance: Tolerance) -> bool:
        same = wanted == got
        if wanted.dtype.kind not in "fiub" or got.dtype.kind not in "fiub":
            self.largest_error = self.largest_error if np.all(same) else np.inf
            return bool(np.all(same))
        a, b = wanted.astype(np.float64), got.astype(np.float64)
        self.largest_value = max(self.largest_value, float(abs(a[np.isfinite(a)]).max(initial=0)))
        with np.errstate(invalid="ignore"):
            error = np.where(
                same | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf)
            )
        self.largest_error = max(self.largest_error, float(error.max(initial=0)))
        size = np.nan_to_num(np.maximum(abs(a), abs(b)), posinf=0)  # of both, so that their order does not matter
        coarser = min(wanted.dtype, got.dtype, key=lambda dtype: dtype.itemsize)
        rtol, atol = tolerance.bounds(coarser.name, float(size.max(initial=0)))
        return bool(np.all(error <= atol + rtol * size))

    def note_range(self, arrays: Sequence[Array]) -> None:
        for array in arrays:
            finite = array[np.isfinite(array)] if array.dtype.kind == "f" else array
            self.has_content |= bool(finite.size)
            if array.dtype.kind == "f" and finite.size:  # a few stray elements do not make it vary
                low, high = np.quantile(finite.astype(np.float64), [0.005, 0.995])
                self.least, self.greatest = min(self.least, low), max(self.greatest, high)
                self.floats += finite.size

    def note_accuracy(self, name: str, wanted: Sequence[Array], got: Sequence[Array]) -> None:
        pairs = list(zip(wanted, got, strict=True)) if self.same_shapes else []
        if powers := [Powers.of(a, b) for a, b in pairs if a.dtype.kind == b.dtype.kind == "f" and a.size]:
            self.powers.append(reduce(Powers.plus, powers))
        if len(pairs) == 1 and (rows := agreements(name, *pairs[0])) is not None:
            self.agreeing.append((int(rows.sum()), rows.size))

    @property
    def is_flat(self) -> bool:
        return self.floats > 1 and self.greatest - self.least < _FLAT * max(self.largest_value, NOISE_FLOOR)

    def result(self, name: str) -> OutputError:
        if not self.same_shapes:
            return OutputError(name, None, None, within_tolerance=False)
        error = self.largest_error if np.isfinite(self.largest_error) else None
        cosines, decibels = [each.cosine for each in self.powers], [each.sqnr_db for each in self.powers]
        rows = sum(count for _, count in self.agreeing)
        return OutputError(
            name,
            error,
            self.largest_value,
            self.within,
            cosine=min(cosines, default=None),
            mean_cosine=fmean(cosines) if cosines else None,
            sqnr_db=min(decibels, default=None),
            mean_sqnr_db=fmean(decibels) if decibels else None,
            top1=min((same / count for same, count in self.agreeing), default=None),
            mean_top1=sum(same for same, _ in self.agreeing) / rows if rows else None,
        )


def arrays_in(output: Any) -> Iterator[Array]:
    """The tensors in an output, which may be a sequence or a map."""
    if isinstance(output, list | dict):
        for item in output.values() if isinstance(output, dict) else output:
            yield from arrays_in(item)
    elif output is not None:
        yield np.asarray(output)
