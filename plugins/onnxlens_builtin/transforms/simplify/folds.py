"""What a Conv, a Gemm or a MatMul can do for the node beside it, through its own weights and settings."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

import numpy as np

from onnxlens.api import Array, Draft, Editor, GraphEditor, Unsuitable, is_float, require
from onnxlens_builtin.transforms.rewriting import set_attributes
from onnxlens_builtin.transforms.simplify.affine import affine_of, apply_after, apply_before
from onnxlens_builtin.transforms.simplify.steps import before_steps
from onnxlens_builtin.transforms.simplify.sweeping import Rule, is_made_by, is_op, made_by, sweep

_LAYERS = "BatchNormalization", "Conv", "ConvTranspose", "Gemm", "MatMul"
_MOVING = "Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"
_PLAIN_GEMM = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}
_PATTERN_DEPTH = 4
_ROUNDS_OTHERWISE = "it would round otherwise, and a step follows"


def fold(editor: Editor) -> None:
    """In every graph."""
    stepped = cache(partial(before_steps, editor))
    rules: dict[str, Rule] = {
        "Add BatchNormalization Div Mul Sub": partial(_into_the_layer_before, stepped),
        "Add": _gemm,
        "Conv AveragePool": _padding,
        "Conv Gemm MatMul": partial(_into_the_layer_after, stepped),
        "Gemm": _transposed_operand,
        "Reshape": _batched_gemm,
    }
    sweep(editor, rules)


def fold_batch_norms(editor: Editor) -> None:
    """Only those, for a conversion that would leave them between its layers."""
    sweep(editor, {"BatchNormalization": partial(_into_the_layer_before, set)})


def _into_the_layer_before(stepped: Callable[[], set[str]], draft: Draft) -> str:
    graph = draft.graph
    x, affine = affine_of(draft)
    path = [x]
    while affine.is_one_factor and is_made_by(graph, path[-1], *_MOVING):
        path.append(made_by(graph, path[-1], *_MOVING, only_for_one=True).input(0))
    layer = made_by(graph, path[-1], *_LAYERS, "Add", only_for_one=True)
    if len(path) > 1:
        require(affine.rank <= len(draft.shape(x)), "it adds axes")
        affine = affine.scalar
    require(draft.node.output[0] not in stepped(), _ROUNDS_OTHERWISE)
    apply_after(layer, affine)
    if layer.node.op_type == "Add":
        path += [name for name in layer.node.input if graph.producer(name)]
    for name in path[1:]:  # a name means the same before and after, so that `diff` can match layers
        graph.rename(name, graph.editor.fresh(f"{name}_scaled"))
    result = draft.node.output[0]
    draft.become(x)
    if not graph.producer(result):
        graph.rename(x, result)
    return f"{draft.node.op_type} folded into the layer before it"


def _into_the_layer_after(stepped: Callable[[], set[str]], draft: Draft) -> str:
    before = made_by(draft.graph, draft.input(0), "Add", "BatchNormalization", "Div", "Mul", "Sub", only_for_one=True)
    x, affine = affine_of(before)
    require(not _ends_a_pattern(draft.graph, x, _PATTERN_DEPTH), "a runtime fuses it with what comes before")
    require(before.shape(x) == draft.shape(), "it broadcasts")
    require(draft.node.output[0] not in stepped(), _ROUNDS_OTHERWISE)
    apply_before(draft, affine)
    draft.graph.set_inputs(draft.node, [x, *draft.node.input[1:]])
    return f"{before.node.op_type} folded into the layer after it"


def _ends_a_pattern(graph: GraphEditor, name: str, depth: int) -> bool:
    """Whether a value is inside a written-out GELU or norm, which needs its last Mul and Add to be recognised."""
    node = graph.producer(name)
    if node is None or not depth:
        return False
    if is_op(node, "Add", "Cast", "Div", "Mul", "Reciprocal"):
        return any(_ends_a_pattern(graph, source, depth - 1) for source in node.input)
    return is_op(node, "Erf", "Sqrt", "Tanh")


def _gemm(draft: Draft) -> str | None:
    graph = draft.graph
    for own, other in (0, 1), (1, 0):
        with suppress(Unsuitable):
            product = made_by(graph, draft.input(own), "MatMul", only_for_one=True)
            require(len(product.shape(0)) == len(product.shape(1)) == 2, "it is no product of two matrices")
            require(is_float(graph.tensor(draft.input(own)).dtype), "Gemm is for floats")
            require(graph.stored(draft.input(other)), "its addend is not constant")
            require(draft.shape(other) in ((product.shape(1)[1],), (1, product.shape(1)[1])), "its addend is no bias")
            require(graph.at_least(product.shape(1)[0], 1), "the runtime's Gemm may skip the bias of an empty sum")
            draft.become(draft.Gemm(*product.node.input, draft.input(other)))
            keep_identity(product, draft.node.output[0])
            return "MatMul and Add merged into a Gemm"
    return None


def keep_identity(layer: Draft, result: str) -> None:
    """The node that now does a layer's product goes by its name, and lies in its module."""
    node = layer.graph.producer(result)
    if node is not None:
        node.name = layer.node.name
        del node.metadata_props[:]
        node.metadata_props.extend(layer.node.metadata_props)


def _batched_gemm(draft: Draft) -> str:
    """Rows that are laid flat for a Gemm and then put back, as GPT-2 does, need a MatMul and no shapes."""
    graph = draft.graph
    gemm = made_by(graph, draft.input(0), "Gemm", only_for_one=True)
    flat = made_by(graph, gemm.input(0), "Reshape", "Flatten")
    x = flat.shape()
    require(all(gemm.setting(name) == plain for name, plain in _PLAIN_GEMM.items()), "it does more than multiply")
    require(x[-1:] == gemm.shape(1)[:1], "its rows are not the last axis")
    require(draft.shape(draft.node.output[0]) == (*x[:-1], gemm.shape(1)[1]), "its rows are not put back")
    require(not gemm.input(2) or len(gemm.shape(2)) <= 1, "its bias has rows")
    product = draft.MatMul(flat.input(0), gemm.input(1))
    if gemm.input(2):
        draft.Add(product, gemm.input(2))
    draft.commit()
    keep_identity(gemm, product if gemm.input(2) else draft.node.output[0])
    return "Gemm between two Reshapes written as a MatMul"


def _transposed_operand(draft: Draft) -> str | None:
    for index, flag in enumerate(("transA", "transB")):
        with suppress(Unsuitable):
            turned = made_by(draft.graph, draft.input(index), "Transpose")
            require(turned.attributes.get("perm", [1, 0]) == [1, 0], "it does not swap the axes")
            set_attributes(draft.node, **{flag: 1 - draft.setting(flag)})
            inputs = draft.node.input[:]
            inputs[index] = turned.input(0)
            draft.graph.set_inputs(draft.node, inputs)
            return "Transpose folded into a Gemm"
    return None


def _padding(draft: Draft) -> str:
    """Not for MaxPool, whose own padding never wins, whereas zeros do."""
    pad = made_by(draft.graph, draft.input(0), "Pad")
    require(pad.setting("mode") == "constant" and not pad.input(3), "it does not pad every axis with a constant")
    require(not np.any(pad.setting("constant_value") or pad.setting("value") or 0), "it does not pad with zeros")
    added = np.reshape(pad.setting("pads"), (2, -1))
    require(added.min() >= 0 and not added[:, :2].any(), "it crops, or pads the batch or the channels")
    require(draft.setting("auto_pad") in ("NOTSET", "VALID"), "the layer works out its own padding")
    own = draft.attributes.get("pads", 0) if draft.setting("auto_pad") == "NOTSET" else 0
    pads = added[:, 2:].ravel() + own
    if draft.node.op_type == "AveragePool":
        require(draft.setting("count_include_pad") or not np.any(own), "its own padding does not count")
        require(not draft.setting("ceil_mode"), "its last window would differ")
        require((pads.reshape(2, -1) < draft.setting("kernel_shape")).all(), "the runtime wants less than a window")
        _require_a_whole_window(draft, pad, pads.reshape(2, -1).sum(0))
        set_attributes(draft.node, count_include_pad=1)
    set_attributes(draft.node, pads=pads.tolist(), auto_pad=None)
    draft.graph.set_inputs(draft.node, [pad.input(0), *draft.node.input[1:]])
    return "Pad folded into the layer after it"


def _require_a_whole_window(pool: Draft, pad: Draft, padding: Array) -> None:
    """With less, the runtime divides by another count, and it refuses an input that is empty."""
    for size, window, added in zip(pad.shape()[2:], pool.setting("kernel_shape"), padding.tolist(), strict=True):
        require(pool.graph.at_least(size, max(window - added, 1)), "its input may be smaller than its window")
