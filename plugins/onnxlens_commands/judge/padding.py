"""Batches and long inputs that are made from the user's samples, for faults that lone, short ones cannot show."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from onnxlens.algebra import dims
from onnxlens.model.ends import ends_of
from onnxlens.model.storage import Array
from onnxlens.shapes.binding import Sizes, declared_axes
from onnxlens.shapes.samples import Sample
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import SizeError, UsageError
from onnxlens_commands.judge.rows import Feed, in_one_batch, open_batches, padding_mask
from onnxlens_commands.judge.shares import Shares, digest

FIXED_BATCH = "--batch needs a model whose batch is open. `transform free-batch` opens one."

_SPARE = 8  # positions, so that even samples of one length get some padding
_STACK = 256  # elements of an input
_MAX_TOKENS = 2048
_MAX_GROWTH = 8  # for a signal, which has no table to end it
_MAX_MACS = 10**11


class Padder:
    """For one model, going by one of its samples."""

    def __init__(self, model: SizedModel, feed: Feed) -> None:
        self._model = model
        own = {name: array for name, array in feed.items() if name not in model.sizes.fixed_values}
        self.batched = open_batches(model.view.graph, own, 1)
        """By input, the axis of its batch. Empty unless that is open."""
        declared = {value.name: declared_axes(value) or [] for value in model.view.graph.inputs if value.name in own}
        opened = {
            name: [n for n, axis in enumerate(axes) if not isinstance(axis, int)] for name, axes in declared.items()
        }
        self._sequences = _sequences(opened, feed)
        self._mask = padding_mask(model.view, feed)
        self._padded = self._sequences if self._mask in self._sequences else {}
        self.kind = "padded" if self._mask else "batched"

    def groups(self, feeds: Sequence[Feed]) -> list[list[int]]:
        """The places of those that can share a batch."""
        groups = defaultdict(list)
        for place, feed in enumerate(feeds):
            shapes = (np.delete(feed[name].shape, self._padded.get(name, [])).tobytes() for name in self.batched)
            shared = digest({name: array for name, array in feed.items() if name not in self.batched})
            groups[shared, *shapes].append(place)
        return list(groups.values())

    def largest_group(self, feeds: Sequence[Feed]) -> list[int]:
        """Of those."""
        return max(self.groups(feeds), key=len)

    def batch(self, feeds: Sequence[Feed], spare: int = 0) -> Feed:
        """Of one group, padded to `spare` positions more than its longest has."""
        longest = max(_length(feed, self._padded) for feed in feeds)
        return in_one_batch([self._pad(feed, longest + spare) for feed in feeds], self.batched)

    def batches(self, feeds: Sequence[Feed]) -> Iterator[Feed]:
        """Ways to make that batch: with padding to spare, and then with no more than is needed."""
        if self._padded:
            yield self.batch(feeds, _SPARE)
        yield self.batch(feeds)

    def stacked(self, feeds: Iterable[Feed]) -> Iterator[Feed]:
        """Small ones of one shape in batches, without padding. A product then reads its weights less often."""
        waiting: dict[tuple[object, ...], list[Feed]] = defaultdict(list)
        for feed in feeds:
            key = tuple(array.shape if name in self.batched else array.tobytes() for name, array in feed.items())
            waiting[key].append(feed)
            if len(waiting[key]) * max(array.size for array in feed.values()) >= _STACK:
                yield in_one_batch(waiting.pop(key), self.batched)
        yield from (in_one_batch(group, self.batched) for group in waiting.values())

    def _pad(self, feed: Feed, length: int) -> Feed:
        padding = self._model.sizes.padding
        padded = dict(feed)
        for name, axis in self._padded.items():
            lack = length - feed[name].shape[axis]
            widths = [(0, 0)] * feed[name].ndim
            widths[axis] = (lack, 0) if padding.on_left else (0, lack)
            padded[name] = np.pad(feed[name], widths, constant_values=padding.values.get(name, 0))
        return padded

    def hard_inputs(self, feeds: Sequence[Feed]) -> Iterator[tuple[str, Sequence[Feed]]]:
        """Each kind, with feeds of which the first that the original runs is to be used."""
        mask = self._mask
        if mask and not (self._padded and self.batched) and all(feed[mask].all() for feed in feeds):
            is_kept = np.arange(feeds[0][mask].shape[1]) < feeds[0][mask].shape[1] // 2
            yield "padded", [{**feeds[0], mask: (feeds[0][mask] * is_kept).astype(feeds[0][mask].dtype)}]
        lengths = [_length(feed, self._sequences) for feed in feeds]
        if 0 not in lengths:
            longest = _longest(self._model, feeds[0], self._sequences)
            tried = [length for length in (longest, longest // 2, longest // 4) if length > max(lengths)]
            positions = _positions(self._model, feeds[0])
            yield "long", [_lengthened(feeds, self._sequences, positions, length) for length in tried]


def batch_of(model: SizedModel, feeds: Sequence[Feed], size: int) -> Feed:
    """One batch of so many of these, to be timed on."""
    padder = Padder(model, feeds[0])
    if size > 1 and not padder.batched:
        raise UsageError(FIXED_BATCH)
    group = padder.largest_group(feeds)
    return padder.batch([feeds[group[place % len(group)]] for place in range(size)])


def at_batch(model: SizedModel, size: int | None) -> SizedModel:
    """With one such batch in place of all its samples."""
    if size is None:
        return model
    feeds = [model.feed(case.sample) for case in Shares(model, most=size).all]
    if not feeds:
        raise UsageError("--batch needs real samples of every input. Give them with --inputs.")
    batch = batch_of(model, feeds, size)
    shapes = {name: array.shape for name, array in batch.items()}
    samples = [Sample(f"a batch of {size}", lambda: batch)]
    return model.at(replace(model.sizes, dims={}, shapes=shapes, values=batch, samples=samples))


def _sequences(opened: Mapping[str, Sequence[int]], feed: Feed) -> dict[str, int]:
    """By input, its one open axis beside the batch, if that is as long as the first such input's."""
    inner = {name: [axis for axis in axes if axis] for name, axes in opened.items()}
    inner = {name: axes for name, axes in inner.items() if not _is_picture(feed[name])}
    found = {name: axes[0] for name, axes in inner.items() if len(axes) == 1}
    return {name: axis for name, axis in found.items() if feed[name].shape[axis] == _length(feed, found)}


def _is_picture(array: Array) -> bool:
    return array.dtype == np.uint8 and array.ndim == 3


def _length(feed: Feed, sequences: Mapping[str, int]) -> int:
    return next((int(feed[name].shape[axis]) for name, axis in sequences.items()), 0)


def _positions(model: SizedModel, feed: Feed) -> set[str]:
    """The inputs that number the tokens. They may have been renamed."""
    renamed = ends_of(model.view.model.proto)["renamed"]
    rows = {name: array for name, array in feed.items() if array.ndim == 2}
    return {name for name in rows if "position" in renamed.get(name, name).lower()}


def _lengthened(
    feeds: Sequence[Feed], sequences: Mapping[str, int], positions: Container[str], length: int
) -> dict[str, Array]:
    """The first sample over and over, and then another, or a model that drops the end would give the same mean."""
    first = feeds[0]
    others = (feed for feed in feeds[1:] if _differ_only_in_length(first, feed, sequences))
    other = next(others, first)

    def repeat(name: str, array: Array) -> Array:
        if name in positions:
            return np.broadcast_to(np.arange(length, dtype=array.dtype), (len(array), length)).copy()
        axis = sequences[name]
        start = np.take(array, np.arange(length // 2), axis, mode="wrap")
        end = np.take(other[name], np.arange(length - length // 2), axis, mode="wrap")
        return np.concatenate([start, end], axis)

    return {name: repeat(name, array) if name in sequences else array for name, array in first.items()}


def _differ_only_in_length(first: Feed, other: Feed, sequences: Mapping[str, int]) -> bool:
    return all(
        np.array_equal(np.delete(first[name].shape, axis), np.delete(other[name].shape, axis))
        and other[name].shape[axis] > 0
        for name, axis in sequences.items()
    )


def _longest(model: SizedModel, feed: Feed, sequences: Mapping[str, int]) -> int:
    start = _length(feed, sequences)
    most = _MAX_TOKENS if feed[next(iter(sequences))].dtype.kind in "iu" else _MAX_GROWTH * start

    def is_too_long(length: int) -> bool:
        shapes = {name: list(array.shape) for name, array in feed.items()}
        for name, axis in sequences.items():
            shapes[name][axis] = length
        try:
            macs = dims.total(row.macs for row in model.at(Sizes(shapes=shapes)).costs.rows)
        except SizeError:
            return True
        return type(macs) is int and macs > _MAX_MACS

    if most <= start or not is_too_long(most):
        return max(most, start)
    return start + bisect_left(range(start + 1, most), True, key=is_too_long)
