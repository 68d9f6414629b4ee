"""Sizes that the inputs leave open, and that tracing froze inside the graph."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from onnxlens.api import (
    Dim,
    Fault,
    Fix,
    LintRule,
    NodeView,
    ReadOnlyModel,
    SizeError,
    shape_text,
    substitute,
    symbol_names,
)
from onnxlens_builtin.lint.axes import EXTENT, Axis, open_axes, reached_from

_ROUND = 2**8 * 3 * 5 * 7  # adding it to a size keeps the size's remainder by any usual stride or window
_FEATURES = re.compile(r"chan|feat|hidden|head", re.IGNORECASE)
_WHERE_CONSTANTS_ARE_TRACED = "Add Concat Div Expand Mul Reshape Split Squeeze Sub Where".split()


def _fixed_size(model: ReadOnlyModel) -> Iterator[Fault]:
    axes = open_axes(model)
    pinned = dict(_pinned(model, axes))
    for name, axis in axes.items():
        fix = _free_batch(model, axis)
        where = f"Axis {axis.position} of '{axis.input}' is open, as {name}, but"
        if refusal := pinned.get(name):
            if _counts_features(model, axis, refusal.node):
                continue
            culprit = _folding_before(model, axis, refusal.node)
            size = model.resolve(axis.size)
            held = str(size) if type(size) is int else "the size that was traced"
            message = f"{where} the graph holds it to {held}. It fails at {refusal.sizes}."
            yield Fault(message, culprit.name if culprit else refusal.node, axis.input, axis.position, fix)
        elif lost := next(_lost(model, axis), None):
            output, culprit = lost
            shape = shape_text(model.tensor(output).shape)
            loss = "merges" if culprit.op_type == "Reshape" else "makes one of"
            message = f"{where} a {culprit.op_type} {loss} its samples. '{output}' is {shape}, with no row for each."
            yield Fault(message, culprit.name, axis.input, axis.position, fix)


def free_sizes(model: ReadOnlyModel) -> dict[str, int]:
    """Realistic numbers for the open sizes that no others decide."""
    free = {name for name, axis in open_axes(model).items() if model.resolve(axis.size) == axis.size}
    return {name: size for name, size in model.reference_sizes.items() if name in free}


def frozen_sizes(model: ReadOnlyModel) -> set[str]:
    """The open sizes that the graph holds to what was traced."""
    return {name for name, _ in _pinned(model, open_axes(model))}


def outputs_without_batch(model: ReadOnlyModel) -> set[str]:
    """The outputs in which samples that a node merged are never parted again."""
    return {output for axis in open_axes(model).values() for output, _ in _lost(model, axis)}


def _counts_features(model: ReadOnlyModel, axis: Axis, refuser: str | None) -> bool:
    """Some converters leave every axis open. That a layer takes only its own number of channels is no fault."""
    if axis.is_batch or EXTENT.search(axis.label) or type(model.resolve(axis.size)) is not int:
        return False
    is_traced = any(node.name == refuser for node in model.nodes(*_WHERE_CONSTANTS_ARE_TRACED))
    return not is_traced or bool(_FEATURES.search(axis.label))


def _free_batch(model: ReadOnlyModel, axis: Axis) -> Fix | None:
    if not axis.is_batch:
        return None
    shapes = {name: tensor.shape or () for name, tensor in model.inputs.items()}
    positions = {name: shape.index(axis.size) for name, shape in shapes.items() if axis.size in shape[1:]}
    options = {"axis": {name: str(position) for name, position in positions.items()}} if positions else {}
    return Fix("free-batch", options, certain=False)


class _Refusal(NamedTuple):
    """A node, and sizes at which it fails."""

    node: str | None
    sizes: str


def _pinned(model: ReadOnlyModel, axes: Mapping[str, Axis]) -> Iterator[tuple[str, _Refusal]]:
    """An equation with next to no other solution is a suspect. A walk at sizes that break it is the proof."""
    settled = set[str]()
    for zero in model.equations:
        if not symbol_names(zero) <= axes.keys() or not symbol_names(zero) <= model.reference_sizes.keys():
            continue
        usual = {name: model.reference_sizes[name] for name in sorted(symbol_names(zero))}
        names = {name for name in usual if not _cancels(zero, name, usual)}
        if names <= settled:
            continue
        others = _other_sizes({name: size for name, size in usual.items() if name in names})
        breaking = [sizes for sizes in others if not _is_zero(zero, usual | sizes)]
        if not breaking or len(others) - len(breaking) > 1:  # what broadcasts may be 1, or the size that was traced
            continue
        try:
            model.at({**free_sizes(model), **breaking[0]})  # an open size may be 0, and then much fits
        except SizeError as error:
            refusal = _Refusal(error.node, ", ".join(f"{name}={size}" for name, size in breaking[0].items()))
            yield from ((name, refusal) for name in sorted(names - settled))
            settled |= names


def _cancels(zero: Dim, name: str, usual: dict[str, int]) -> bool:
    """Whether a size is a factor of both sides, as the batch is in `batch*seq == batch*3`."""
    return _is_zero(zero, {name: 0}) and _is_zero(zero, usual | {name: usual[name] + 1})


def _other_sizes(usual: Mapping[str, int]) -> list[dict[str, int]]:
    """Larger and smaller ones, changed together and alone. A limit, a stride or a tie between two allows several."""
    columns = {
        name: (2 * size, 3 * size, 4 * size, size + _ROUND, size + 2 * _ROUND, size // 2, size // 4)
        for name, size in usual.items()
    }
    together = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    alone = [{**usual, name: size} for name, column in columns.items() for size in column]
    distinct = {tuple(sizes.values()): sizes for sizes in (*together, *alone)}
    return [sizes for sizes in distinct.values() if sizes != usual and all(sizes.values())]


def _is_zero(zero: Dim, sizes: Mapping[str, int]) -> bool:
    with suppress(ZeroDivisionError):
        return bool(substitute(zero, sizes) == 0)
    return False


def _lost(model: ReadOnlyModel, axis: Axis) -> Iterator[tuple[str, NodeView]]:
    """Each output that should have a row for every sample and does not, with the node that merged them."""
    batch = model.resolve(axis.size)
    if type(batch) is int or not axis.is_batch:
        return
    for culprit in chain(_foldings(model, axis), _collapses(model, axis)):
        reached = reached_from(model, culprit)
        for name, tensor in model.outputs.items():
            if name not in reached or not tensor.shape:
                continue
            shape = [model.resolve(size) for size in tensor.shape]
            declared = model.declared(name).shape or ()
            pairs = zip(declared, shape, strict=False)
            is_promised = any(said == axis.size and type(size) is int for said, size in pairs)
            is_gone = "batch" in axis.label.lower() and all(type(size) is int for size in shape)
            if is_promised or (is_gone and culprit.op_type == "Reshape"):  # a mean over a batch may be meant
                yield name, culprit


def _foldings(model: ReadOnlyModel, axis: Axis) -> Iterator[NodeView]:
    """The Reshapes that have a number where the batch was, so that a -1 takes it up."""
    for node in model.nodes("Reshape"):
        before, after = node.input(0).shape, node.outputs[0].shape
        if before and after and axis.size in before and axis.size not in after:
            position = min(before.index(axis.size), len(after) - 1)
            if type(after[position]) is int and (position == 0 or after[position] == 1):
                yield node


def _collapses(model: ReadOnlyModel, axis: Axis) -> Iterator[NodeView]:
    """The other nodes that take a batch and give one sample, as a Resize to the sizes that were traced does."""
    for node in model.nodes("Resize", "ReduceMax", "ReduceMean", "ReduceSum"):
        before, after = node.input(0).shape or (), node.outputs[0].shape or ()
        if before[:1] == (axis.size,) and after[:1] == (1,):
            yield node


def _folding_before(model: ReadOnlyModel, axis: Axis, name: str | None) -> NodeView | None:
    """After `x.view(1, -1)` it is a later node that fails."""
    failing = {output for node in model.nodes() if node.name == name for output in node.output_names}
    foldings = _foldings(model, axis) if axis.is_batch else ()
    return next((node for node in foldings if failing & reached_from(model, node)), None)


RULES = [LintRule(name="fixed-size", severity="warning", find=_fixed_size)]
