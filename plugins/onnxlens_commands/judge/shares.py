"""Splitting the samples, so that those which tune a result never judge it. A sample is one row, and counts once."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

from onnxlens.model.storage import Array
from onnxlens.runtime.session import Session
from onnxlens.shapes.binding import declared_axes
from onnxlens.shapes.samples import Sample
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import RunError, UsageError
from onnxlens.support.progress import Progress, no_progress
from onnxlens_commands.folders.parting import front_of
from onnxlens_commands.judge.differences import arrays_in
from onnxlens_commands.judge.powers import Powers
from onnxlens_commands.judge.rows import A_BATCH, Feed, leading_sizes, open_batches, row_count, some_rows
from onnxlens_commands.judge.seeding import random_nodes, seeded

T = TypeVar("T")

LEAST_TO_SPLIT = 8

_MOST_TUNING = 128  # more would slow a search, and hardly steer it better
_MOST_FITTING = 2000
_LEAST_HELD_OUT = 200  # before any of them go to fit weights
_ROWS_TRIED = 8
_APART_DB = 15  # a quantized original lets a row feel its neighbours a little


class Case(NamedTuple):
    """What is run at one time: a row, or several if the model's batch is fixed."""

    sample: Sample
    digests: Sequence[bytes]
    """Of each row."""
    counted: Sequence[int] = ()
    """The rows that repeat no other."""


class Shares:
    """One command's samples, and what has been done with them."""

    def __init__(
        self, model: SizedModel, progress: Progress = no_progress, most: int | None = None, seen: Collection[bytes] = ()
    ) -> None:
        """At `most` so many are used. `seen` has the digests of rows that shaped the result elsewhere."""
        model = front_of(model)
        self._model, self._progress, self.most, self._seen = model, progress, most, seen
        self.missing_inputs = [value.name for value in model.view.graph.inputs if value.name not in model.sizes.values]
        self.are_real = bool(model.sizes.samples) and not self.missing_inputs
        """False if an input is left to be made up."""
        self.have_tuned = False
        """Whether the tuning share has shaped the result."""
        self.have_fitted = False
        """Whether weights are fitted to samples, which takes more than that share."""
        self._looked_at: set[int] = set()
        self._are_apart: bool | None = None

    def look_at(self, candidate: int) -> None:
        """Count a result that is held against the held-out share, unless it has been before."""
        self._looked_at.add(candidate)

    @property
    def looks(self) -> int:
        """How many there have been."""
        return len(self._looked_at)

    @property
    def parts(self) -> tuple[Sequence[Case], ...]:
        """All the samples: first the tuning share, and last the held-out one."""
        return self._thirds if self.have_fitted else self._halves

    @cached_property
    def _thirds(self) -> tuple[Sequence[Case], ...]:
        """With those that only fit weights between the two. A third of the rest, at least, stays held out."""
        tuning, rest = self._halves[0], self._halves[-1]
        count = min(len(rest) - max(len(rest) // 3, _LEAST_HELD_OUT), _MOST_FITTING)
        if count <= 0:
            return self._halves
        fitting = evenly(rest, count)
        seen = {*self._seen, *(each for case in tuning for each in case.digests)}
        parts = tuning, _counted(fitting, seen), _counted(_without(rest, fitting), seen)  # batches may share a row
        return parts if parts[-1] else self._halves

    @cached_property
    def steering(self) -> Sequence[Case]:
        """Those of the tuning share that no weight is fitted to, and which so can tell how good a fit is."""
        return evenly(self.tuning, max(len(self.all) // 8, 1))

    @cached_property
    def fitting(self) -> Sequence[Case]:
        """In an order in which any first few are a fair choice."""
        cases = _without([case for part in self._thirds[:-1] or self._thirds for case in part], self.steering)
        return sorted(cases or self.tuning, key=lambda case: case.digests[0])

    @cached_property
    def _halves(self) -> tuple[Sequence[Case], ...]:
        """The tuning share and the held-out one, or one of all if they are too few. Every file is read for this."""
        cases = _counted(self._cases, set(self._seen))
        if count_rows(cases) < LEAST_TO_SPLIT or len(cases) < 2:
            return (cases,)
        tuning = evenly(cases, 2 * _MOST_TUNING)[::2]  # samples are often sorted by their class or their length
        rest = _without(cases, tuning)
        seen = set(self._seen)
        tuning = _counted(tuning, seen)
        held_out = _counted(rest, seen)
        return (tuning, held_out) if held_out else (cases,)

    @cached_property
    def all(self) -> Sequence[Case]:
        """Both shares."""
        return [case for part in self._halves for case in part]

    @property
    def can_split(self) -> bool:
        """Whether there are enough for two shares."""
        return len(self.parts) > 1

    @property
    def tuning(self) -> Sequence[Case]:
        """For calibrating and searching. All of them, if they cannot be split."""
        return self.parts[0]

    @property
    def judging(self) -> Sequence[Case]:
        """For the verdict. All of them, as long as none has tuned the result."""
        return self.parts[-1] if self.have_tuned else self.all

    @property
    def repeats(self) -> int:
        """How many rows were left out, as they are copies."""
        return sum(len(case.digests) for case in self._cases) - count_rows(self.all)

    @property
    def listed(self) -> int:
        """How many were read."""
        return len(self._listed)

    @property
    def given(self) -> int:
        """How many samples there are at the least, before `most` leaves any out."""
        return max(len(self._listed), len(self._model.sizes.samples))

    @property
    def is_cut(self) -> bool:
        """Whether it does."""
        return self.most is not None and self.given > self.most

    @property
    def limit(self) -> int | None:
        """`most`, if it left any out."""
        return self.most if self.is_cut else None

    @property
    def _cases(self) -> Sequence[Case]:
        return evenly(self._listed, self.most)

    @cached_property
    def _listed(self) -> list[Case]:
        samples = evenly(self._model.sizes.samples, self.most) if self.are_real else ()
        cases: list[Case] = []
        for done, sample in enumerate(samples):
            self._progress("reading samples", done, len(samples))
            feed = self._model.feed(sample)
            rows, axes = self.rows_in(feed)
            if rows > 1 and axes:
                for row in range(rows):
                    cases.append(Case(piece(sample, axes, [row], rows), [digest(some_rows(feed, axes, [row]))]))
            else:
                first_axes = {name: 0 for name, array in feed.items() if rows > 1 and array.shape[:1] == (rows,)}
                cases.append(Case(sample, [digest(some_rows(feed, first_axes, [row])) for row in range(rows)]))
        return cases

    def rows_in(self, feed: Feed) -> tuple[int, Mapping[str, int]]:
        """How many samples it holds and, if they can run apart, the axis of each input that holds them."""
        first = self._model.sizes.values
        leading = leading_sizes(self._output_shapes)
        batches = [feed[name].shape[:1] for name in first if first[name].ndim and len(first[name]) in leading]
        rows = row_count(self._model.view.graph, feed, [*self._output_shapes, *batches])
        axes = open_batches(self._model.view.graph, feed, rows) if rows > 1 else {}
        if axes and self._are_apart is None:
            self._are_apart = _rows_are_apart(self._model, feed, axes, rows)
        return (1, {}) if axes and not self._are_apart else (rows, axes)

    @cached_property
    def _output_shapes(self) -> list[tuple[object, ...]]:
        tensors = self._model.inference.body.scope.tensors
        return [tuple(tensors[name].shape or ()) for name in self._model.view.graph.outputs]


def _rows_are_apart(model: SizedModel, feed: Feed, axes: Mapping[str, int], rows: int) -> bool:
    """The rows of a point cloud or of a series are one sample, and each gets another answer alone."""
    labels = (declared_axes(value) for value in model.view.graph.inputs if value.name in axes)
    if any(A_BATCH.fullmatch(str(label)) for each in labels for label in each or ()):
        return True
    count = min(rows, _ROWS_TRIED)
    try:
        with Session(seeded(model.view.model)) as session:
            together, last = (session.run(some_rows(feed, axes, picked)) for picked in (range(count), [count - 1]))
    except RunError:
        return False
    for whole, part in zip(arrays_in(together), arrays_in(last), strict=False):
        sizes = list(zip(whole.shape, part.shape, strict=False))
        own = whole.take([-1], sizes.index((count, 1))) if (count, 1) in sizes else part
        if part.dtype.kind == "f" and own.shape == part.shape and Powers.of(own, part).sqnr_db < _APART_DB:
            return bool(random_nodes(model.view.model))
    return True


def _counted(cases: Sequence[Case], seen: set[bytes]) -> list[Case]:
    """Those that have a row which is not among the `seen`, to which they are added."""
    found = []
    for case in cases:
        new = {each: row for row, each in reversed(list(enumerate(case.digests))) if each not in seen}
        seen.update(new)
        if new:
            found.append(case._replace(counted=sorted(new.values())))
    return found


def _without(cases: Sequence[Case], others: Sequence[Case]) -> list[Case]:
    taken = set(map(id, others))
    return [case for case in cases if id(case) not in taken]


def count_rows(cases: Sequence[Case]) -> int:
    """How many different samples they hold."""
    return sum(len(case.counted) for case in cases)


def evenly(items: Sequence[T], most: int | None) -> Sequence[T]:
    """At most so many, spread over them all."""
    return [items[number * len(items) // most] for number in range(most)] if most and most < len(items) else items


def piece(sample: Sample, axes: Mapping[str, int], picked: Sequence[int], rows: int) -> Sample:
    """Some of the `rows` of a sample, with the label of the first."""
    label = sample.label and partial(label_of_row, sample.label, picked[0], rows)
    name = f"{sample.name}, row {picked[0] + 1}"
    return Sample(name, lambda: some_rows(sample.read(), axes, picked), label, is_prompt=sample.is_prompt)


def label_of_row(labels: Callable[[], Any], row: int, rows: int) -> Any:
    """Of a sample that holds several."""
    given = labels()
    if getattr(given, "ndim", 1) == 0 or len(given) != rows:
        raise UsageError(
            f"Its file has {rows:,} rows, and not a label for each. Save names as strings, and not as objects."
        )
    return given[row]


def digest(feed: Mapping[str, Array]) -> bytes:
    """The same for feeds with the same contents."""
    contents = hashlib.blake2b(digest_size=16)
    for name, array in sorted(feed.items()):
        contents.update(f"{name}{array.shape}".encode())
        contents.update(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
    return contents.digest()
