"""Splitting the samples, so that those which tune a result never judge it."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from onnxlens.model.storage import Array
from onnxlens.shapes.samples import Sample
from onnxlens.sized_model import SizedModel
from onnxlens_commands.judge.rows import leading_sizes, open_batches, row_count, some_rows

LEAST_TO_SPLIT = 8

_MOST_TUNING = 128  # files. More would slow a search, and hardly steer it better.


class _Split(NamedTuple):
    tuning: Sequence[Sample]
    held_out: Sequence[Sample]
    rows: int
    """How many different samples were seen."""


class Unseen(NamedTuple):
    """What one sample adds to those that shaped a result."""

    feed: Mapping[str, Array]
    repeats: Sequence[int] = ()
    """Rows that must not count, and that could not be taken out of the batch."""


class Shares:
    """One command's samples, and what has been done with them."""

    def __init__(self, model: SizedModel, seen: Collection[bytes] = ()) -> None:
        """`seen` has the digests of rows that shaped the result elsewhere."""
        self._model = model
        self._seen = seen
        self.missing_inputs = [value.name for value in model.view.graph.inputs if value.name not in model.sizes.values]
        self.all: Sequence[Sample] = () if self.missing_inputs else model.sizes.samples
        """Empty if they leave an input to be made up."""
        self.have_tuned = False
        """Whether the tuning share has shaped the result."""
        self.looks = 0
        """How many results have been held against the other share."""

    @property
    def can_split(self) -> bool:
        """Whether there are enough for two shares."""
        return self._split.rows >= LEAST_TO_SPLIT and bool(self._split.held_out)

    @property
    def distinct(self) -> int:
        """How many different samples there are, where they are few."""
        return self._split.rows

    @property
    def tuning(self) -> Sequence[Sample]:
        """For calibrating and searching. All of them, if they cannot be split."""
        return self._split.tuning if self.can_split else self.all

    @property
    def judging(self) -> Sequence[Sample]:
        """For the verdict. All of them, as long as none has tuned the result."""
        return self._split.held_out if self.have_tuned else self.all

    @property
    def tuning_rows(self) -> int:
        """How many different samples the tuning share has."""
        return len(self._tuning_digests)

    def unseen(self, feed: Mapping[str, Array]) -> Unseen | None:
        """Without the rows that shaped the result, as copies under other names. None if it has no others."""
        seen = self._tuning_digests if self.have_tuned else self._seen
        own = self._row_digests(feed) if seen else []
        repeats = [row for row, each in enumerate(own) if each in seen]
        if not repeats:
            return Unseen(feed)
        others = [row for row in range(len(own)) if row not in repeats]
        if not others:
            return None
        batched = open_batches(self._model.view.graph, feed, len(own))
        return Unseen(some_rows(feed, batched, others)) if batched else Unseen(feed, repeats)

    def digests(self, samples: Iterable[Sample]) -> set[bytes]:
        """Of every row."""
        return {each for sample in samples for each in self._row_digests(self._model.feed(sample))}

    def first_row(self, feed: Mapping[str, Array]) -> Mapping[str, Array]:
        """All of it, if the model's batch is fixed."""
        rows = self._rows(feed)
        return some_rows(feed, open_batches(self._model.view.graph, feed, rows), [0]) if rows > 1 else feed

    def _row_digests(self, feed: Mapping[str, Array]) -> list[bytes]:
        rows = self._rows(feed)
        if rows == 1:
            return [digest(feed)]
        first_axes = {name: 0 for name, array in feed.items() if array.shape[:1] == (rows,)}
        batched = open_batches(self._model.view.graph, feed, rows) or first_axes
        return [digest(some_rows(feed, batched, [row])) for row in range(rows)]

    @cached_property
    def _tuning_digests(self) -> set[bytes]:
        return self.digests(self.tuning)

    @cached_property
    def _split(self) -> _Split:
        """Every other one, as samples are often sorted by their class or their length."""
        spread = self.all[:: max(len(self.all) // (2 * _MOST_TUNING), 1)][: 2 * _MOST_TUNING]
        seen: set[bytes] = set()
        distinct: list[tuple[Sample, list[int]]] = []
        for sample in spread:
            own = self._row_digests(self._model.feed(sample))
            new_rows = {each: row for row, each in enumerate(own) if each not in seen}
            seen.update(new_rows)
            if new_rows:
                distinct.append((sample, sorted(new_rows.values())))
        if len(self.all) < LEAST_TO_SPLIT or len(distinct) < 2:
            pieces = [piece for sample, rows in distinct for piece in self._halves(sample, rows)]
            return _Split(pieces[::2], pieces[1::2], len(seen))
        tuning = [sample for sample, _ in distinct][::2]
        taken = set(map(id, tuning))
        return _Split(tuning, [sample for sample in self.all if id(sample) not in taken], len(seen))

    def _rows(self, feed: Mapping[str, Array]) -> int:
        return row_count(self._model.view.graph, feed, [*self._output_shapes, *self._batches(feed)])

    def _batches(self, feed: Mapping[str, Array]) -> Iterator[tuple[int, ...]]:
        """The first axes of the inputs whose first axis an output has at the first sample, and so at any."""
        first = self._model.sizes.values
        leading = leading_sizes(self._output_shapes)
        return (feed[name].shape[:1] for name in feed if first[name].ndim and len(first[name]) in leading)

    @cached_property
    def _output_shapes(self) -> list[tuple[object, ...]]:
        tensors = self._model.inference.body.scope.tensors
        return [tuple(tensors[name].shape or ()) for name in self._model.view.graph.outputs]

    def _halves(self, sample: Sample, rows: Sequence[int]) -> list[Sample]:
        feed = self._model.feed(sample)
        count = self._rows(feed)
        batched = open_batches(self._model.view.graph, feed, count)
        if count < 2 or not batched:
            return [sample]
        halves = filter(None, (rows[::2], rows[1::2]))
        return [Sample(sample.name, partial(_rows_of, sample, batched, half)) for half in halves]


def _rows_of(sample: Sample, batched: Mapping[str, int], rows: Sequence[int]) -> dict[str, Array]:
    return some_rows(sample.read(), batched, rows)


def digest(feed: Mapping[str, Array]) -> bytes:
    """The same for feeds with the same contents."""
    contents = hashlib.blake2b()
    for name, array in sorted(feed.items()):
        contents.update(f"{name}{array.shape}".encode())
        contents.update(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
    return contents.digest()
