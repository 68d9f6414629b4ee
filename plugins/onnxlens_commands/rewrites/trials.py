"""The inputs on which two models are compared: the user's, and made-up ones that are chosen to show faults."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnxlens.algebra import dims
from onnxlens.runtime.feeds import SampleFeeds, feeds
from onnxlens.shapes.conditions import completed, decided_sizes
from onnxlens.shapes.reference import open_symbols
from onnxlens.shapes.roles import is_mask
from onnxlens.shapes.steps import Step
from onnxlens.shapes.walk import Inference
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import SizeError, UsageError
from onnxlens_commands.judge.rows import Feed, in_one_batch, open_batches

_QUIET = 1e-3  # at this amplitude a variance is near an epsilon, so a wrong epsilon shows
_MAX_LONE_SIZES = 8
_MAX_SETTINGS = 8
_MAX_REALISTIC_MACS = 10**11


class Trial(NamedTuple):
    """Inputs for one run, the open sizes that they have, and words for what is special about them."""

    feed: Feed
    sizes: Mapping[str, int]
    contents: str = "noise"
    is_extreme: bool = False
    """Whether it is a corner, which shows a fault but says nothing of accuracy."""
    sample: str | None = None
    """The name of the sample, for those after the first."""


Attempts: TypeAlias = Iterable[Trial]
"""Ways to try one thing, of which the first that the original runs is used."""


def small_trials(model: SizedModel) -> Iterator[Trial]:
    """Attempts at small sizes, and then at larger ones."""
    names = _input_symbols(model.inference)
    for choice in dict.fromkeys(tuple(sizes[name] for name in names) for sizes in model.small_sizes()):
        yield from _at(model, dict(zip(names, choice, strict=True)))


def sample_trials(model: SizedModel, first: Trial, start: int = 0) -> Iterator[Trial]:
    """The user's samples, each read when its turn comes."""
    sample_feeds = SampleFeeds(model.view.graph, model.sizes, first.sizes)
    for sample in model.sizes.samples[start:]:
        yield first._replace(feed=sample_feeds.of(sample), sample=sample.name)


def typical_feeds(model: SizedModel, most: int) -> Iterator[Feed]:
    """Some of the samples, spread over them all; or without any, one feed at the reference sizes."""
    samples, sizes = model.sizes.samples, model.input_sizes
    if model.figures is None:
        raise SizeError("No sizes were found at which the model runs. Give some with --shape, or give --inputs.")
    stride = -(-len(samples) // most) or 1
    yield from map(SampleFeeds(model.view.graph, model.sizes, sizes).of, samples[::stride])
    if not samples:
        yield next(feeds(model.inference.inputs, model.sizes, sizes, model.view.model.proto))


def other_contents(model: SizedModel, first: Trial) -> Iterator[Attempts]:
    """The inputs that were made up, at the same sizes: quiet, all zero, and with ids across their table."""
    made_up = {name: array for name, array in first.feed.items() if name not in model.sizes.values}
    masks = {name for name in made_up if is_mask(name, model.view.model.proto)}
    signals = {name: array for name, array in made_up.items() if array.dtype.kind == "f" and name not in masks}
    if quiet := {name: np.asarray(array * _QUIET, array.dtype) for name, array in signals.items() if array.ndim > 1}:
        yield [Trial({**first.feed, **quiet}, first.sizes, "quiet noise", is_extreme=True)]
    numbers = {name: array for name, array in made_up.items() if array.dtype.kind in "fiu"}
    choices = ({n: a for n, a in numbers.items() if a.ndim > 1 and n not in masks} | signals, signals)
    zeros = [{name: np.zeros_like(array) for name, array in chosen.items()} for chosen in choices if chosen]
    yield [Trial({**first.feed, **each}, first.sizes, "zeros", is_extreme=True) for each in zeros]
    integers = {name: array for name, array in numbers.items() if array.dtype.kind != "f" and array.size}
    readers = _readers(model.inference) if integers else {}
    for name, array in integers.items():
        if (rows := _table_rows(name, readers)) > 2:
            last = min(rows - 1, np.iinfo(array.dtype).max)
            ids = np.random.default_rng(0).permutation(np.linspace(last, 0, array.size)).astype(array.dtype)
            yield [Trial({**first.feed, name: ids.reshape(array.shape)}, first.sizes, "ids across their range")]


def padded(model: SizedModel, first: Trial, on_left: bool) -> Iterator[Attempts]:
    """If it has a mask: rows that are padded on the right, in the middle, and perhaps on the left."""
    mask = mask_of(model, first.feed)
    if mask is None:
        return
    given = first.feed[mask]
    length = given.shape[1]
    positions = np.arange(length)
    rows = [positions < (length + 1) // 2, positions % 2 == 0]
    if on_left:
        rows.append(positions >= length // 2)
    alone = [{**first.feed, mask: np.broadcast_to(row, given.shape).astype(given.dtype)} for row in rows]
    axes = open_batches(model.view.graph, first.feed, len(given))
    for feed in [in_one_batch(alone, axes), *alone] if axes else alone:
        yield [Trial(feed, first.sizes, "padding", is_extreme=True)]


def mask_of(model: SizedModel, feed: Feed) -> str | None:
    """The input that marks padding, if there is one and its rows are long enough to have some."""
    rows = (name for name, array in feed.items() if array.ndim == 2 and array.shape[1] > 1)
    return next((name for name in rows if is_mask(name, model.view.model.proto)), None)


def other_sizes(model: SizedModel) -> Iterator[Attempts]:
    """Small and realistic sizes; and sizes of 1, where broadcasting and Squeeze behave differently."""
    names = _input_symbols(model.inference)
    decided = decided_sizes(model.inference.constraints)
    if not names:
        return
    small = {name: size for name, size in next(model.small_sizes()).items() if name in names}
    yield _at(model, small)
    yield _at(model, dict.fromkeys(names, 1), is_extreme=True)
    for name in names[:_MAX_LONE_SIZES]:
        yield _at(model, {**small, name: 1}, is_extreme=True)
        free = {each: size for each, size in small.items() if each not in decided} | {name: 1}
        following = {each: size for each, size in completed(free, decided).items() if each in names and size >= 0}
        yield _at(model, small | following, is_extreme=True)
    if model.figures and dims.total(row.macs for row in model.figures.costs.rows) <= _MAX_REALISTIC_MACS:
        yield _at(model, small | model.input_sizes)


def other_branches(model: SizedModel) -> Iterator[Attempts]:
    """For each small input that decides an If: 0, 1, and the numbers that it is compared with."""
    deciding = list(model.inference.constraints.table.settings)
    readers = _readers(model.inference) if deciding else {}
    choices = [(name, value) for name in deciding for value in dict.fromkeys([0, 1, *_compared_with(name, readers)])]
    for name, value in choices[:_MAX_SETTINGS]:
        yield _with_value(model, name, value)


def _with_value(model: SizedModel, name: str, value: Any) -> Iterator[Trial]:
    decided = model.at(replace(model.sizes, values={**model.sizes.values, name: np.asarray(value)}))
    with suppress(SizeError, UsageError):  # it cannot run with this value, or cannot hold it
        yield from (trial._replace(contents=f"{name}={value}") for trial in small_trials(decided))


def _at(model: SizedModel, sizes: Mapping[str, int], is_extreme: bool = False) -> Iterator[Trial]:
    for feed in feeds(model.inference.inputs, model.sizes, sizes, model.view.model.proto):
        yield Trial(feed, sizes, is_extreme=is_extreme)


def _input_symbols(inference: Inference) -> list[str]:
    return [name for name, symbol in open_symbols(inference).items() if symbol.origin == "input"]


def _readers(inference: Inference) -> dict[str, list[Step]]:
    readers = defaultdict(list)
    for step in inference.body.all_steps():
        for name in filter(None, step.node.inputs):
            readers[name].append(step)
    return readers


def _downstream(name: str, readers: Mapping[str, list[Step]]) -> Iterator[tuple[Step, int]]:
    """Nearest first, each node that reads these integers or others made from them, and which of its inputs they are."""
    pending = deque([name])
    seen = {name}
    while pending:
        for step in readers.get(name := pending.popleft(), ()):
            yield step, step.node.inputs.index(name)
            for output, tensor in zip(step.node.outputs, step.view.outputs, strict=True):
                if output not in seen and tensor.dtype in ("int32", "int64") and tensor.value is None:
                    pending.append(output)
                    seen.add(output)


def _table_rows(name: str, readers: Mapping[str, list[Step]]) -> int:
    """The length of the first table that an input indexes, or 0. A look-up gives a row of a matrix for each id."""
    for step, index in _downstream(name, readers):
        ids = step.view.input(index).shape
        result = step.view.outputs[0].shape
        if ids is None or not result or result[:-1] != ids:
            continue
        for table in (tensor.shape for tensor in step.view.inputs if tensor is not None):
            if table and len(table) == 2 and dims.is_static(table):
                return int(table[0])
    return 0


def _compared_with(name: str, readers: Mapping[str, list[Step]]) -> Iterator[Any]:
    tests = (step for step, _ in _downstream(name, readers) if step.view.outputs[0].dtype == "bool")
    operands = (tensor.value for step in tests for tensor in step.view.inputs if tensor is not None)
    for value in operands:
        if value is not None and value.size == 1 and isinstance(number := value.item(), int | float):
            yield from (number, number + 1, number - 1)
