"""Ways around a kernel that a release lacks, which give the very same values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy

import numpy as np
from onnx import NodeProto, helper

from onnxlens.api import GraphEditor, Release, TypedNode, attributes, dtype_code
from onnxlens_builtin.transforms.retarget.lowering import Lowering, Rule, Value

_WIDER_INTEGERS: Mapping[str, Sequence[str]] = {
    "int8": ("int32", "int64"),
    "uint8": ("int32", "int64"),
    "int16": ("int32", "int64"),
    "uint16": ("int32", "int64"),
    "int32": ("int64",),
    "uint32": ("int64",),
}
_HOLDING_EVERY_VALUE: Mapping[str, Sequence[str]] = {
    **{dtype: (*wider, "float32", "float64") for dtype, wider in _WIDER_INTEGERS.items()},
    "bool": ("uint8", "int32", "int64", "float32"),
    "int32": ("int64", "float64"),
    "uint32": ("int64", "float64"),
    "float32": ("float64",),
}
# The runtime's own kernels for these compute in float32 and round once.
_HALVES: Mapping[str, Sequence[str]] = {"bfloat16": ("float32",), "float16": ("float32",)}

_SELECTING = """
    ArgMax ArgMin Clip Compress Concat DepthToSpace Equal Expand Flatten Gather GatherElements GatherND Greater
    GreaterOrEqual Less LessOrEqual Max Min NonZero OneHot Pad Relu Reshape ReverseSequence ScatterElements ScatterND
    Sign Slice SpaceToDepth Split Squeeze Tile TopK Transpose Trilu Unique Unsqueeze Where
""".split()
"""They move or compare values, so any type that holds those will do."""
_WRAPPING = "Abs Add BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CumSum Div MatMul Mod Mul Neg Sub".split()
"""Arithmetic on wider integers gives the same low bits."""
_READING_BITS = "BitCast"
_SHIFT = 128


def cast_around(graph: GraphEditor, node: TypedNode, release: Release) -> None:
    """Have the node run in a wider type, if there is one in which the result is the same."""
    widened = release.retyped(node, _wider_types(node))
    if widened is None:
        return
    inner = copy(node.proto)
    before, after = [], []
    for index, (old, new) in enumerate(zip(node.inputs, widened.inputs, strict=True)):
        if old != new:
            inner.input[index] = graph.editor.fresh(f"{inner.input[index]}_{new}")
            before.append(_cast(node.proto.input[index], inner.input[index], new))
    for index, (old, new) in enumerate(zip(node.outputs, widened.outputs, strict=True)):
        if old != new:
            inner.output[index] = graph.editor.fresh(f"{inner.output[index]}_{new}")
            after.append(_cast(inner.output[index], node.proto.output[index], old))
    graph.replace(node.proto, [*before, inner, *after])
    old, new = next(pair for pair in zip(node.inputs, widened.inputs, strict=True) if pair[0] != pair[1])
    graph.editor.changed(f"{node.op} on {old} computed in {new}")


def _wider_types(node: TypedNode) -> Mapping[str, Sequence[str]]:
    settings = attributes(node.proto)
    if node.op == _READING_BITS or any(attribute.HasField("g") for attribute in node.proto.attribute):
        return {}
    if node.op in _SELECTING and settings.get("reduction", "none") == "none":
        return {**_HOLDING_EVERY_VALUE, **_HALVES}
    return {**_WIDER_INTEGERS, **_HALVES} if node.op in _WRAPPING else _HALVES


def _cast(source: str, result: str, dtype: str | None) -> NodeProto:
    return helper.make_node("Cast", [source], [result], to=dtype_code(dtype))


def _arg_extreme(draft: Lowering) -> str | None:
    """No type holds every int64, so it looks for where the extreme value is."""
    if draft.dtype() != "int64":
        return None
    x = draft.input(0)
    extreme = draft.add(draft.node.op_type.replace("Arg", "Reduce"), x, axes=[draft.setting("axis")])
    draft.ArgMax(draft.cast(draft.Equal(x, extreme), "bool", "int32"), **draft.attributes)
    return f"{draft.node.op_type} on int64 written with a comparison"


def _relu(draft: Lowering) -> str | None:
    if draft.dtype() != "int64":
        return None
    draft.Max(draft.input(0), draft.number(0))
    return "Relu on int64 written as Max"


def _bounded(draft: Lowering) -> str | None:
    """Min, Max and Clip take integers from opset 12 on."""
    op_type = draft.node.op_type
    if draft.dtype() != "int64":
        return None
    x, *bounds = draft.node.input
    tests = {"Clip": ["Less", "Greater"], "Max": ["Less"] * len(bounds), "Min": ["Greater"] * len(bounds)}[op_type]
    for test, bound in zip(tests, bounds, strict=False):
        x = draft.Where(draft.add(test, x, bound), bound, x) if bound else x
    draft.become(x)
    return f"{op_type} on int64 written with comparisons"


def _reduce_extreme(draft: Lowering) -> str | None:
    """Of an empty set, int32 gives its lowest or highest value. A comparison reads those rightly, and a Cast not."""
    if draft.dtype() != "bool":
        return None
    wide = draft.cast(draft.input(0), "bool", "int32")
    extreme = draft.add(draft.node.op_type, wide, *draft.node.input[1:], **draft.attributes)
    draft.Greater(extreme, draft.number(0, "int32"))
    return f"{draft.node.op_type} on bool computed in int32"


def _conv_integer(draft: Lowering) -> str | None:
    """Old releases have it for uint8 only. Adding 128 to an operand and to its zero point keeps their difference."""
    inputs: list[Value] = [draft.input(index) for index in range(4)]
    signed = [index for index in (0, 1) if draft.dtype(index) == "int8"]
    if not signed:
        return None
    for index in signed:
        zero_point = draft.input(index + 2)
        inputs[index] = _unsigned(draft, draft.input(index))
        inputs[index + 2] = _unsigned(draft, zero_point) if zero_point else np.array(_SHIFT, np.uint8)
    draft.ConvInteger(*inputs, **draft.attributes)
    return "int8 of ConvInteger shifted into uint8"


def _unsigned(draft: Lowering, name: str) -> Value:
    stored = draft.graph.constant(name)
    if stored is not None:
        return np.asarray(stored.astype(np.int16) + _SHIFT).astype(np.uint8)
    wide = draft.cast(name, "int8", "int32")
    return draft.cast(draft.Add(wide, draft.number(_SHIFT, "int32")), "int32", "uint8")


RULES: dict[str, Rule] = {
    "ArgMax": _arg_extreme,
    "ArgMin": _arg_extreme,
    "Clip": _bounded,
    "ConvInteger": _conv_integer,
    "Max": _bounded,
    "Min": _bounded,
    "ReduceMax": _reduce_extreme,
    "ReduceMin": _reduce_extreme,
    "Relu": _relu,
}
