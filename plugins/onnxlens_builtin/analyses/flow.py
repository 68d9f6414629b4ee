"""Following a decoder's inputs through its graph, to find its cache and what limits its positions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from onnxlens.api import NodeView, ReadOnlyModel, Tensor, is_mask, is_static

_MOVING = {"Cast", "DequantizeLinear", "Identity", "QuantizeLinear", "Reshape", "Slice", "Transpose", "Unsqueeze"}
_WRITING = {"Concat", "ScatterElements", "ScatterND", "TensorScatter", "Where"}
_KEEPING_POSITIONS = {*_MOVING, "Expand", "Flatten", "Squeeze"}
_LOOKING_UP = ("Gather", "GatherBlockQuantized", "RotaryEmbedding")
_CACHE_RANK = 3
_AFTER_QKV = 3  # the first input of a fused attention that may be a cache


def cache_inputs(model: ReadOnlyModel) -> list[str]:
    """Those that come out again with new entries. An encoder's keys only pass through, and a picture does neither."""
    returned = defaultdict(list)
    for inner, outer in model.branch_outputs():
        returned[inner].append(outer)
    outputs = model.outputs

    def comes_out(name: str, start: Tensor) -> bool:
        pending, seen = [(name, False)], set()
        while pending:
            value, is_written = state = pending.pop()
            if state in seen:
                continue
            seen.add(state)
            if is_written and value in outputs and _is_like(outputs[value], start):
                return True
            pending += [(outer, is_written) for outer in returned[value]]
            for node in model.consumers(value):
                pending += [(made, is_written or writes) for made, writes in _carried(node, value)]
        return False

    ranked = {name: tensor for name, tensor in model.inputs.items() if len(tensor.shape or ()) >= _CACHE_RANK}
    return [name for name, tensor in ranked.items() if comes_out(name, tensor)]


def _carried(node: NodeView, value: str) -> Iterator[tuple[str, bool]]:
    """The outputs that hold a value's contents, and whether the node adds to them."""
    if node.op_type in _MOVING and node.input_names[0] == value:
        yield node.output_names[0], False
    elif node.op_type in _WRITING:
        yield node.output_names[0], True
    elif "Attention" in node.op_type and node.input_names.index(value) >= _AFTER_QKV:
        yield from ((name, True) for name in node.output_names[1:])


def _is_like(output: Tensor, start: Tensor) -> bool:
    if output.shape is None or start.shape is None:
        return output.dtype == start.dtype
    differences = sum(type(a) is type(b) is int and a != b for a, b in zip(output.shape, start.shape, strict=False))
    return (output.dtype, len(output.shape)) == (start.dtype, len(start.shape)) and differences <= 1


def position_limit(model: ReadOnlyModel) -> int | None:
    """The rows of the shortest table that positions are looked up in. They are an input, or are counted off a mask."""
    limits = []
    pending = [(name, 0) for name in model.inputs if "pos" in name.lower()]
    pending += [(name, 1) for name in _running_counts(model)]
    while pending:
        name, offset = pending.pop()
        for node in model.consumers(name):
            others = [each for each, given in zip(node.inputs, node.input_names, strict=True) if each and given != name]
            is_first = node.input_names[0] == name
            if is_first and node.op_type in _KEEPING_POSITIONS:
                pending.append((node.output_names[0], offset))
            elif (step := _step(model, node, name, others)) is not None:
                pending.append((node.output_names[0], offset + step))
            elif node.op_type in _LOOKING_UP and not is_first:
                tables = (each.shape for each in others if len(each.shape or ()) == 2 and is_static(each.shape or ()))
                limits += [int(shape[0]) - offset for shape in tables if shape]
    return min(limits, default=None)


def _running_counts(model: ReadOnlyModel) -> Iterator[str]:
    masks = _masks(model)
    return (node.output_names[0] for node in model.nodes("CumSum") if node.input_names[0] in masks)


def _masks(model: ReadOnlyModel) -> set[str]:
    """The inputs that are named so, RoBERTa's test of its ids for padding, and those in other types."""
    given = {name for name in model.inputs if is_mask(name)}
    is_padding = (node.output_names[0] for node in _readers(model, model.inputs, "Equal"))
    given |= {node.output_names[0] for node in _readers(model, is_padding, "Not")}
    return given | {node.output_names[0] for node in _readers(model, given, "Cast")}


def _readers(model: ReadOnlyModel, names: Iterable[str], op_type: str) -> list[NodeView]:
    return [node for name in names for node in model.consumers(name) if node.op_type == op_type]


def _step(model: ReadOnlyModel, node: NodeView, name: str, others: Sequence[Tensor]) -> int | None:
    """What a node adds to each position that is not masked. None if it does anything else."""
    if node.op_type == "Mul" and _masks(model).intersection(node.input_names):
        return 0
    if not others or others[0].value is None or others[0].value.size != 1:
        return None
    step = others[0].value.item()
    if not isinstance(step, int | float):
        return None
    if node.op_type == "Sub" and node.input_names[0] == name:
        return -int(step)
    return int(step) if node.op_type == "Add" else None
