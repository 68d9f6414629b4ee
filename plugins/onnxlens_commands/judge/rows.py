"""Where the samples lie in a run's inputs and outputs. A file with a batch of twelve holds twelve."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from onnxlens.answers.task import Run
from onnxlens.model.graph import Graph
from onnxlens.model.storage import Array
from onnxlens.model.view import ModelView
from onnxlens.shapes.binding import declared_axes
from onnxlens.shapes.roles import is_mask
from onnxlens.support.errors import UsageError
from onnxlens_commands.judge.differences import Results, arrays_in
from onnxlens_commands.judge.focus import Focus

Feed: TypeAlias = Mapping[str, Array]

A_BATCH = re.compile(r"batch(_?size)?", re.IGNORECASE)
_NOT_A_BATCH = re.compile(r"height|seq|time|frame|length|token|node|^[st]$", re.IGNORECASE)


def row_count(graph: Graph, feed: Feed, output_shapes: Collection[tuple[object, ...]]) -> int:
    """The first axis of the first input that has several, if it is called a batch or an output has it too."""
    leading = leading_sizes(output_shapes)
    for value in graph.inputs:
        array = feed.get(value.name)
        if array is not None and (array.ndim > 1 or (array.ndim and array.dtype.kind in "OU")):
            label, *_ = declared_axes(value) or [None]
            is_kept = len(array) in leading and not _NOT_A_BATCH.search(str(label))
            return max(len(array), 1) if is_kept or A_BATCH.fullmatch(str(label)) else 1
    return 1


def leading_sizes(output_shapes: Collection[tuple[object, ...]]) -> set[object]:
    """Those that may be a batch: the first, or the second where a recurrent layer puts time or its direction first."""
    return {size for shape in output_shapes for size in shape[: 2 if len(shape) > 2 else 1]}


def open_batches(graph: Graph, feed: Feed, rows: int) -> dict[str, int]:
    """By input, the axis that holds these rows. Empty unless they can be taken apart."""
    found = {}
    for value in (value for value in graph.inputs if value.name in feed):
        shape = feed[value.name].shape
        labels = declared_axes(value) or [None] * len(shape)
        leading = _axes_of(shape, rows)
        opened = [axis for axis in leading if not isinstance(labels[axis], int)]
        if opened and labels[opened[0]] and labels.count(labels[opened[0]]) > 1:
            return {}  # it relates each row to the others
        if opened:
            found[value.name] = opened[0]
        elif 0 in leading and (rows > 1 or len(shape) > 1):
            return {}
    return found


def _axes_of(shape: tuple[int, ...], rows: int) -> list[int]:
    return [axis for axis in range(2 if len(shape) > 2 else 1) if shape[axis : axis + 1] == (rows,)]


def some_rows(feed: Feed, axes: Mapping[str, int], rows: Sequence[int]) -> dict[str, Array]:
    """A feed with only these rows of the inputs that are batched."""
    return {name: array.take(rows, axes[name]) if name in axes else array for name, array in feed.items()}


def in_one_batch(feeds: Sequence[Feed], axes: Mapping[str, int]) -> dict[str, Array]:
    """The rows of them all. An input that is not batched is the first feed's."""
    batched = {name: np.concatenate([feed[name] for feed in feeds], axis) for name, axis in axes.items()}
    return {**feeds[0], **batched}


def padding_mask(view: ModelView, feed: Feed) -> str | None:
    """An input with a row for each sample, that is named so or, beside others, holds nothing but ones."""
    rows = {name: array for name, array in feed.items() if array.ndim == 2 and array.shape[1] > 1}
    masks = {name: array for name, array in rows.items() if is_mask(name, view.model.proto)}
    named = [name for name, array in masks.items() if np.isin(array, (0, 1)).all() and array.any()]
    full = [name for name, array in rows.items() if len(feed) > 1 and np.all(array == 1)]
    return next(iter(named + full), None)


class Layout:
    """Learnt from one run of the original, it takes any run apart into samples without their padding."""

    def __init__(self, view: ModelView, focus: Focus, feed: Feed, results: Results, rows: int) -> None:
        graph = view.graph
        self._judged = focus.judged(graph)
        self._mask = focus.mask or padding_mask(view, feed)
        arrays = {name: _one_array(results[name]) for name in self._judged}
        self._batch_axes = {name: next(iter(_axes_of(array.shape, rows)), None) for name, array in arrays.items()}
        self._ranks = {name: array.ndim for name, array in arrays.items()}
        self._position_axes: dict[str, list[int]] = {}
        if self._mask:
            declared = {value.name: declared_axes(value) for value in (*graph.inputs, *graph.proto.output)}
            mask, mask_axes = feed[self._mask], declared[self._mask]
            for name, array in arrays.items():
                self._position_axes[name] = _positions(array, declared[name], mask, mask_axes, bool(focus.mask))
        if focus.mask and not any(self._position_axes.values()):
            shape = list(feed[focus.mask].shape)
            raise UsageError(f"No output has the axes of '{focus.mask}', {shape}. Leave out --mask.")

    def holds(self, results: Results, rows: int) -> bool:
        """Whether each output has a row for each of so many samples."""
        shapes = {name: _one_array(results[name]).shape for name in self._judged}
        return all(self._axis(name, shape, rows) is not None for name, shape in shapes.items())

    def _axis(self, name: str, shape: tuple[int, ...], rows: int) -> int | None:
        axis = 0 if len(shape) > self._ranks[name] else self._batch_axes[name]  # a Squeeze drops a batch of one
        return axis if axis is not None and axis in _axes_of(shape, rows) else None

    def runs(self, feed: Feed, results: Results, rows: int) -> list[Run]:
        """One for each row."""
        arrays = {name: _one_array(results[name]) for name in self._judged if name in results}
        input_axes = {name: 0 for name, array in feed.items() if array.shape[:1] == (rows,)}
        runs = []
        for row in range(rows):
            inputs = some_rows(feed, input_axes, [row]) if rows > 1 else feed
            mask = inputs[self._mask][0] != 0 if self._mask else None
            outputs = {name: self._row(name, array, row, rows, mask) for name, array in arrays.items()}
            runs.append(Run(inputs, outputs, mask))
        return runs

    def _row(self, name: str, array: Array, row: int, rows: int, mask: Array | None) -> Array:
        axis = self._axis(name, array.shape, rows)
        if axis is not None:
            array = np.moveaxis(array.take([row], axis), axis, 0)
        elif self._batch_axes[name] is None:
            array = array[None]
        if array.ndim == 1:
            array = array[:, None]
        for axis in self._position_axes.get(name, ()):
            if mask is not None and array.shape[axis : axis + mask.ndim] == mask.shape:
                array = array[(slice(None),) * axis + (mask,)]
        picked = self._judged[name]
        if picked is not None and not -array.shape[1] <= picked < array.shape[1]:
            raise UsageError(f"--judge picks row {picked} of '{name}', which has only {array.shape[1]}.")
        return array if picked is None else np.atleast_2d(array[:, picked])


def _positions(
    output: Array, axes: Sequence[object] | None, mask: Array, mask_axes: Sequence[object] | None, is_asked: bool
) -> list[int]:
    """The output's axes that the mask is for. Where the length is fixed, a row of floats may be as long by chance."""
    if output.shape[:1] != mask.shape[:1] or mask.ndim < 2:
        return []
    is_open = not isinstance((mask_axes or [None])[-1], int)
    if is_open and not is_asked:
        own = axes or [None] * output.ndim
        return [n for n in range(1, output.ndim) if output.shape[n] == mask.shape[1] and not isinstance(own[n], int)]
    is_sure = is_asked or output.ndim > 2 or output.dtype.kind != "f"
    return [1] if is_sure and output.shape[: mask.ndim] == mask.shape else []


def _one_array(output: Any) -> Array:
    """A sequence of tensors is laid end to end."""
    arrays = list(arrays_in(output))
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays or [np.empty(0)], axis=None)
