"""Inputs that are made from the user's samples, for faults that short, unpadded samples cannot show."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np

from onnxlens.algebra import dims
from onnxlens.model.storage import Array
from onnxlens.shapes.binding import Sizes, declared_axes
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import SizeError
from onnxlens_commands.judge.trials import typical_feeds

Feed: TypeAlias = Mapping[str, Array]

_BATCH = 8
_MAX_TOKENS = 2048
_MAX_GROWTH = 8  # for a signal, which has no table to end it
_MAX_MACS = 10**11


class Variant(NamedTuple):
    """Feeds to try in turn, of which the first that the baseline runs is used."""

    name: str
    attempts: Sequence[Feed]
    mask: str | None = None


def variants(model: SizedModel, fixed: Container[str]) -> Iterator[Variant]:
    """Batched with padding, and as long as the model allows, where its inputs are open and not among the `fixed`."""
    feeds = list(typical_feeds(model, _BATCH))
    axes = {value.name: declared_axes(value) or [] for value in model.view.graph.inputs}
    opened = {name: [n for n, axis in enumerate(each) if not isinstance(axis, int)] for name, each in axes.items()}
    opened = {name: [] if name in fixed else each for name, each in opened.items()}
    batched = [name for name in axes if 0 in opened[name] and len(axes[name]) > 1]
    sequences = _sequences(opened, feeds[0])
    lengths = [_length(feed, sequences) for feed in feeds]
    mask = _mask(feeds[0])
    if mask in sequences:
        padded = [_padded(feed, sequences, 2 * max(lengths)) for feed in feeds]
        tight = [_padded(feed, sequences, max(lengths)) for feed in feeds]
        yield Variant("padded", [_stacked(padded, batched), _stacked(tight, batched)], mask)
    elif mask:
        yield Variant("padded", [_stacked([_half_masked(feed, mask) for feed in feeds], batched)], mask)
    elif batched:
        yield Variant("batched", [_stacked(feeds * 2, batched)])
    if 0 not in lengths:
        longest = _longest(model, feeds[0], sequences)
        tried = [length for length in (longest, longest // 2, longest // 4) if length > max(lengths)]
        yield Variant("long", [_lengthened(feeds, sequences, length) for length in tried])


def _sequences(opened: Mapping[str, Sequence[int]], feed: Feed) -> dict[str, int]:
    """By input, its one open axis beside the batch, if that is as long as the first such input's."""
    inner = {name: [axis for axis in axes if axis] for name, axes in opened.items()}
    found = {name: axes[0] for name, axes in inner.items() if len(axes) == 1}
    return {name: axis for name, axis in found.items() if feed[name].shape[axis] == _length(feed, found)}


def _length(feed: Feed, sequences: Mapping[str, int]) -> int:
    return next((int(feed[name].shape[axis]) for name, axis in sequences.items()), 0)


def _mask(feed: Feed) -> str | None:
    """A row for each sample, that is named so or, beside other inputs, holds nothing but ones."""
    rows = {name: array for name, array in feed.items() if array.ndim == 2 and array.shape[1] > 1}
    named = (name for name in rows if "mask" in name.lower())
    full = (name for name, array in rows.items() if len(feed) > 1 and np.all(array == 1))
    return next(chain(named, full), None)


def _padded(feed: Feed, sequences: Mapping[str, int], length: int) -> dict[str, Array]:
    def pad(array: Array, axis: int) -> Array:
        widths = [(0, 0)] * array.ndim
        widths[axis] = 0, length - array.shape[axis]
        return np.pad(array, widths)

    return {name: pad(array, sequences[name]) if name in sequences else array for name, array in feed.items()}


def _half_masked(feed: Feed, mask: str) -> dict[str, Array]:
    """Where the length is fixed, padding takes the place of the second half."""
    is_kept = np.arange(feed[mask].shape[1]) < feed[mask].shape[1] // 2
    return {**feed, mask: (feed[mask] * is_kept).astype(feed[mask].dtype)}


def _stacked(feeds: Sequence[Feed], batched: Sequence[str]) -> dict[str, Array]:
    alike = [feed for feed in feeds if all(feed[name].shape == feeds[0][name].shape for name in batched)]
    return {**feeds[0], **{name: np.concatenate([feed[name] for feed in alike]) for name in batched}}


def _lengthened(feeds: Sequence[Feed], sequences: Mapping[str, int], length: int) -> dict[str, Array]:
    """The first sample over and over, and then another, or a model that drops the end would give the same mean."""
    first = feeds[0]
    others = (feed for feed in feeds[1:] if _differ_only_in_length(first, feed, sequences))
    other = next(others, first)

    def repeat(name: str, array: Array) -> Array:
        if "position" in name.lower() and array.ndim == 2:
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
