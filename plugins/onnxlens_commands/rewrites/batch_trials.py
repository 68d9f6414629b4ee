"""Groups of different samples that can share a batch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from onnxlens.algebra import dims
from onnxlens.model.storage import Array
from onnxlens.shapes.binding import declared_axes
from onnxlens.shapes.roles import is_mask
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import SizeError
from onnxlens_commands.judge.rows import Feed, in_one_batch, some_rows
from onnxlens_commands.judge.shares import digest
from onnxlens_commands.rewrites.trials import (
    Trial,
    other_branches,
    other_contents,
    other_sizes,
    sample_trials,
    small_trials,
)

_GROUP = 3
_MOST_WAITING = 16  # samples that are held until others of their shape come
_FADE = 0.8  # of a made-up neighbour's amplitude, so that their means and maxima differ too


class Group(NamedTuple):
    """Feeds for the original, which make one batch for the result."""

    trial: Trial
    feeds: Sequence[Feed]
    given: int = 0
    """How many of the samples are the user's."""


class Batches:
    """Each method gives ways to try one thing, or several such. The first way that the original runs is used."""

    def __init__(self, model: SizedModel, axes: Mapping[str, int]) -> None:
        self._axes = axes
        self.frozen = _frozen_batch(model, axes)
        """How many samples the original takes at a time."""
        self._model = _with_batch(model, axes, self.frozen)
        self._seen: set[bytes] = set()

    def first(self) -> Iterator[Group]:
        """At small sizes, or from the first of the user's samples. Its neighbours are made up."""
        return self._groups(small_trials(self._model))

    def later_samples(self, first: Trial) -> Iterator[Iterator[Group]]:
        """All the user's samples. Those that are alike in their shapes and their shared inputs go together."""
        waiting: dict[object, list[Trial]] = defaultdict(list)
        for trial in sample_trials(self._model, first):
            for feed in self._split(trial.feed):
                shared = {name: array for name, array in feed.items() if name not in self._axes}
                kind = digest(shared), *(feed[name].shape for name in self._axes)
                waiting[kind].append(trial._replace(feed=feed))
                if len(waiting[kind]) == _GROUP or len(waiting) > _MOST_WAITING:
                    yield self._filled(waiting.pop(kind), are_given=True)
        for trials in waiting.values():
            yield self._filled(trials, are_given=True)

    def corners(self, first: Trial) -> Iterator[Iterator[Group]]:
        """Other ids, sizes and branches.

        Silence is left out. It looks alike in every sample, and a model that scales by its range blows up rounding.
        """
        given = self._model.sizes
        values = {name: value for name, value in given.values.items() if name in given.fixed_values}
        with suppress(SizeError):
            for trials in other_contents(self._model, first):
                yield self._groups(trial for trial in trials if not trial.is_extreme)
            opened = self._model.at(replace(given, dims={}, shapes={}, values=values, samples=(), shared=True))
            opened = _with_batch(opened, self._axes, self.frozen)
            yield from map(self._groups, chain(other_sizes(opened), other_branches(opened)))

    def stacked(self, feeds: Sequence[Feed], rows: Sequence[int]) -> Feed:
        """One batch, of these of the feeds' samples."""
        return some_rows(in_one_batch(feeds, self._axes), self._axes, rows)

    def _groups(self, trials: Iterable[Trial]) -> Iterator[Group]:
        for trial in trials:
            if (contents := digest(trial.feed)) in self._seen:
                return
            self._seen.add(contents)
            yield from self._filled([trial._replace(feed=next(self._split(trial.feed)))])

    def _split(self, feed: Feed) -> Iterator[Feed]:
        """A file may hold a batch for a model that takes only one sample rightly."""
        lengths = {name: feed[name].shape[axis] for name, axis in self._axes.items()}
        for start in range(0, max(lengths.values()), self.frozen):
            rows = range(start, start + self.frozen)
            yield {**feed, **{name: feed[name].take(rows, axis, mode="wrap") for name, axis in self._axes.items()}}

    def _filled(self, trials: Sequence[Trial], are_given: bool = False) -> Iterator[Group]:
        feeds = [trial.feed for trial in trials]
        for is_bold in (True, False) if len(feeds) < _GROUP else (False,):
            neighbours = [self._neighbour(feeds[0], number, is_bold) for number in range(len(feeds), _GROUP)]
            yield Group(trials[0], [*feeds, *neighbours], len(feeds) * self.frozen * are_given)

    def _neighbour(self, feed: Feed, number: int, is_bold: bool) -> Feed:
        names = (name for name in self._axes if name not in self._model.sizes.fixed_values)
        masks = {name for name in self._axes if is_mask(name, self._model.view.model.proto)}
        return {**feed, **{name: _varied(feed[name], name in masks, number, is_bold) for name in names}}


def _varied(array: Array, marks_padding: bool, number: int, is_bold: bool) -> Array:
    """Another sample of the same kind. A bold one has padding, and integers that the first has not."""
    if not array.size:
        return array
    if marks_padding:
        padded = array.copy()
        if is_bold and array.ndim > 1:
            padded[..., max(array.shape[-1] - number, 1) :] = 0
        return padded
    drawn = np.random.default_rng(number).choice(array.ravel(), array.shape)
    if array.dtype.kind == "f":
        return np.asarray(drawn * _FADE**number, array.dtype)
    if is_bold and array.dtype.kind in "iu" and array.min() == array.max():
        return np.asarray(array + number % 2, array.dtype)
    return drawn


def _frozen_batch(model: SizedModel, axes: Mapping[str, int]) -> int:
    """What the inputs fix; or 1, unless the graph cannot run with that."""
    declared = {value.name: declared_axes(value) or [] for value in model.view.graph.inputs}
    for size in (declared[name][axis] for name, axis in axes.items()):
        if isinstance(size, int):
            return size
    with suppress(SizeError):
        if _with_batch(model.unbound, axes, 1).inference:
            return 1
    name, axis = next(iter(axes.items()))
    return int((model.at_reference.inference.inputs[name].shape or ())[axis])


def _with_batch(model: SizedModel, axes: Mapping[str, int], batch: int) -> SizedModel:
    shapes = {name: model.inference.inputs[name].shape or () for name in axes}
    symbols = (symbol for name, axis in axes.items() for symbol in dims.symbol_names(shapes[name][axis]))
    return model.at(replace(model.sizes.with_dims(dict.fromkeys(symbols, batch)), shared=True))
