"""Finding the batch in a model's inputs, and making copies of the model at given sizes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from typing import TypeAlias

from onnx import TensorProto, TensorShapeProto, ValueInfoProto

from onnxlens.api import Editor, GraphEditor, SizeError, UsageError, attributes

SHARED = "none"
"""What --axis takes for an input that serves all samples."""

Axes: TypeAlias = Mapping[str, int]
Shapes: TypeAlias = Mapping[str, Mapping[int, int]]
"""By input, sizes for some of its axes."""

_LENGTH = re.compile(r"seq|len|time|frame|token|height|width", re.IGNORECASE)
_STATE_RANK = 3
_FIRST_STATE = 5  # among a recurrent node's inputs
_LEAST_EXAMPLE = 2  # an open axis of size 1 would pass for one that is broadcast


def dims_of(value: ValueInfoProto) -> Sequence[TensorShapeProto.Dimension]:
    """A value's axes as they are declared."""
    return value.type.tensor_type.shape.dim


def size_of(dim: TensorShapeProto.Dimension) -> int | None:
    """None if it is open."""
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None


def sizes_of(value: ValueInfoProto) -> list[int | None]:
    """As they are declared, with None for those that are open."""
    return list(map(size_of, dims_of(value)))


def fed_inputs(editor: Editor) -> dict[str, ValueInfoProto]:
    """Those that are not weights."""
    weights = {tensor.name for tensor in editor.proto.graph.initializer}
    return {value.name: value for value in editor.proto.graph.input if value.name not in weights}


def batch_axes(editor: Editor, given: Mapping[str, str]) -> dict[str, int]:
    """For each input that holds samples, their axis: the one that is given, or named so, or else the first."""
    inputs = fed_inputs(editor)
    told = {name: _given_axis(inputs, name, word) for name, word in given.items()}
    axes = {name: axis for name, axis in told.items() if axis is not None}
    likely = {name: _likely_axis(editor, value) for name, value in inputs.items() if name not in told}
    guessed = {name: axis for name, axis in likely.items() if axis is not None}
    if not axes and not guessed:
        raise UsageError("No input has an axis that looks like a batch. Say where it is with --axis INPUT=N.")
    sizes = {name: sizes_of(inputs[name])[axis] for name, axis in (axes | guessed).items()}
    if len({sizes[name] for name in axes} - {None}) > 1:
        raise UsageError("The axes that --axis names differ in size, so they are not one batch.")
    # A vector is often a setting, and a first axis above 1 a count of layers, so they are the last to be believed.
    leader = min(axes or guessed, key=lambda name: (len(dims_of(inputs[name])) == 1, sizes[name] not in (1, None)))
    batch = sizes[leader]
    if batch == 0:
        raise UsageError(f"The batch of '{leader}' is fixed at 0. If it is on another axis, give --axis INPUT=N.")
    axes |= {name: axis for name, axis in guessed.items() if sizes[name] in (batch, None)}
    label = dims_of(inputs[leader])[axes[leader]].dim_param
    for name in guessed.keys() - axes.keys():
        if (axis := _later_axis(inputs[name], batch, label)) is not None:
            axes[name] = axis
    for name in set(states(editor).values()) - axes.keys() - told.keys():
        declared = sizes_of(inputs[name])
        if (batch or 1) in declared[1:]:
            axes[name] = declared.index(batch or 1, 1)
    return {name: axes[name] for name in inputs if name in axes}


def states(editor: Editor) -> dict[str, str]:
    """By output, the input that it may be fed back into, as a streaming model's state is: one of its type and shape."""
    inputs = {name: _kind(editor, name) for name in fed_inputs(editor)}
    outputs = {value.name: _kind(editor, value.name) for value in editor.proto.graph.output}
    pairs = [(output, name) for name, kind in inputs.items() for output in outputs if kind and kind == outputs[output]]
    found: dict[str, str] = {}
    for output, name in sorted(pairs, key=lambda pair: -likeness(*pair)):
        if output not in found and name not in found.values():
            found[output] = name
    return found


def likeness(one: str, other: str) -> float:
    """Of two names, from 0 to 1."""
    return SequenceMatcher(None, one, other).ratio()


def _kind(editor: Editor, name: str) -> tuple[str | None, list[int | None]] | None:
    """A cache may grow along its open axes."""
    tensor = editor.main.tensor(name)
    return (tensor.dtype, [size if type(size) is int else None for size in tensor.shape]) if tensor.shape else None


def _later_axis(value: ValueInfoProto, batch: int | None, label: str) -> int | None:
    """The axis with the batch's name, or the middle one of a recurrent state: [layers, batch, width]."""
    dims = dims_of(value)
    labels = [dim.dim_param for dim in dims]
    if label.isidentifier() and label in labels:
        return labels.index(label)
    is_state = len(dims) == _STATE_RANK and size_of(dims[1]) == batch and not _LENGTH.search(labels[1])
    return 1 if is_state and size_of(dims[0]) != 1 else None


def _given_axis(inputs: Mapping[str, ValueInfoProto], name: str, word: str) -> int | None:
    if name not in inputs:
        raise UsageError(f"--axis names '{name}', which is no input. The model has: {', '.join(inputs)}.")
    if str(word).lower() == SHARED:
        return None
    rank = len(dims_of(inputs[name]))
    if str(word) not in map(str, range(-rank, rank)):
        raise UsageError(f"--axis {name}={word}: '{name}' has {rank} axes. Give one of them, from 0, or '{SHARED}'.")
    return int(word) % rank


def _likely_axis(editor: Editor, value: ValueInfoProto) -> int | None:
    labels = [dim.dim_param for dim in dims_of(value)]
    for axis, label in enumerate(labels):
        if "batch" in label.lower():
            return axis
    if len(labels) == _STATE_RANK and _starts_a_recurrence(editor.main, value.name):
        return 1
    if len(labels) == 1 and value.type.tensor_type.elem_type == TensorProto.BOOL:  # a switch
        return None
    return 0 if labels and not _LENGTH.search(labels[0].removeprefix(value.name)) else None


def _starts_a_recurrence(graph: GraphEditor, name: str) -> bool:
    """Whether it is a first state, [layers, batch, width], or is cut into such."""
    for node in graph.consumers(name):
        if node.op_type in ("GRU", "LSTM", "RNN") and name in node.input[_FIRST_STATE:]:
            return not attributes(node).get("layout")
        is_cut = node.op_type in ("Cast", "Identity", "Slice", "Split") and node.input[0] == name
        if is_cut and any(_starts_a_recurrence(graph, part) for part in node.output):
            return True
    return False


def at_sizes(editor: Editor, shapes: Shapes) -> Editor:
    """A copy with these sizes in its inputs. Raises `SizeError` if it cannot run at them."""
    copy = editor.copy()
    inputs = fed_inputs(copy)
    for name, sizes in shapes.items():
        for axis, size in sizes.items():
            dims_of(inputs[name])[axis].dim_value = size
    copy.refresh()
    copy.main.tensor(next(iter(inputs)))  # shapes are worked out when the first is asked for
    return copy


def with_batch(axes: Axes, batch: int, shapes: Shapes | None = None) -> Shapes:
    """These shapes, with a batch of this size."""
    others = shapes or {}
    return {**others, **{name: {**others.get(name, {}), axis: batch} for name, axis in axes.items()}}


def example_sizes(editor: Editor, axes: Axes) -> Shapes:
    """Sizes for every open axis, at which the model runs: the batch that it was made for, and no other below 2."""
    inputs = fed_inputs(editor)
    declared = {name: sizes_of(value) for name, value in inputs.items()}
    batch = next(filter(None, (declared[name][axis] for name, axis in axes.items())), 1)
    attempts = [with_batch(axes, batch)]
    if any(None in sizes for sizes in declared.values()):
        feed = next(editor.runs.samples())
        seen = {
            name: {axis: feed[name].shape[axis] for axis, size in enumerate(sizes) if size is None}
            for name, sizes in declared.items()
        }
        roomy = {name: {a: max(size, _LEAST_EXAMPLE) for a, size in sizes.items()} for name, sizes in seen.items()}
        first, axis = next(iter(axes.items()))
        batches = dict.fromkeys((batch, feed[first].shape[axis]))
        attempts = [with_batch(axes, each, shapes) for each in batches for shapes in (roomy, seen)]
    for shapes in attempts[:-1]:
        try:
            at_sizes(editor, shapes)
        except SizeError:
            continue
        return shapes
    return attempts[-1]
