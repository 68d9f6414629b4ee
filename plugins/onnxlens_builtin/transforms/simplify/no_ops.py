"""Nodes that give back one of their inputs."""

from __future__ import annotations

import numpy as np

from onnxlens.api import Array, Draft, Editor, GraphEditor, Unsuitable, dtype_code, require
from onnxlens_builtin.transforms.simplify.sweeping import element_count, is_op, made_by, sweep

_NEUTRAL = {"Add": 0, "And": True, "Div": 1, "Mul": 1, "Or": False, "Pow": 1, "Sub": 0, "Xor": False}
"""Dropping `x + 0` keeps the sign of -0, which the addition would have lost."""
_EITHER_WAY = ("Add", "And", "Mul", "Or", "Xor")
_BROADCASTING = "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Or Pow Sub Where Xor"
_MAX_READ = 1 << 16  # elements of a constant that are read to see whether all are the same
_DROPPED = "no-op dropped"


def drop(editor: Editor) -> None:
    """In every graph."""
    rules = {
        "Identity": _passes_on,
        "Dropout": _dropout,
        "Cast CastLike": _cast,
        "Expand Flatten Reshape Tile": _keeps_shape,
        "Slice": _whole_slice,
        "Pad": _empty_pad,
        "Transpose": _transpose,
        "Concat": _concat,
        "Max Mean Min Split Sum": _of_one,
        " ".join(_NEUTRAL): _neutral,
        "Where": _where,
        _BROADCASTING: _needless_expand,
    }
    sweep(editor, rules)


def _passes_on(draft: Draft, index: int = 0) -> str | None:
    return _DROPPED if draft.become(draft.input(index)) else None


def _keeps_shape(draft: Draft, index: int = 0) -> str | None:
    return _passes_on(draft, index) if draft.shape(index) == draft.shape(draft.node.output[0]) else None


def _dropout(draft: Draft) -> str | None:
    require(not draft.setting("training_mode"), "it is in training mode")
    require(not any(map(draft.graph.is_used, draft.node.output[1:])), "its mask is used")
    return _passes_on(draft)


def _cast(draft: Draft) -> str | None:
    graph = draft.graph
    wanted = graph.tensor(draft.node.output[0]).dtype
    require(wanted, "its type is not known")
    if graph.tensor(draft.input(0)).dtype == wanted:
        return _passes_on(draft)
    if draft.node.op_type == "Cast":
        return None
    draft.become(draft.Cast(draft.input(0), to=dtype_code(wanted), **draft.attributes))
    return "CastLike written as a Cast"


def _whole_slice(draft: Draft) -> str | None:
    return _keeps_shape(draft) if min(draft.setting("steps") or [1]) > 0 else None


def _empty_pad(draft: Draft) -> str | None:
    pads = draft.setting("pads")
    return _passes_on(draft) if pads is not None and not any(pads) else None


def _transpose(draft: Draft) -> str | None:
    order = draft.attributes.get("perm")
    return _passes_on(draft) if order and order == sorted(order) else None


def _of_one(draft: Draft) -> str | None:
    ports = draft.node.output if draft.node.op_type == "Split" else draft.node.input
    return _passes_on(draft) if len(ports) == 1 else None


def _concat(draft: Draft) -> str | None:
    node = draft.node
    if len(node.input) == 1:
        return _passes_on(draft)
    parts = [name for name in node.input if not _adds_nothing(draft, name)]
    if not parts or len(parts) == len(node.input):
        return None
    draft.graph.set_inputs(node, parts)
    return "empty part of a Concat dropped"


def _adds_nothing(concat: Draft, name: str) -> bool:
    shape = concat.graph.tensor(name).shape
    return shape == (0,) or bool(shape and shape[concat.attributes["axis"]] == 0)


def _neutral(draft: Draft) -> str | None:
    op_type = draft.node.op_type
    for own, other in ((0, 1), (1, 0)) if op_type in _EITHER_WAY else ((0, 1),):
        filling = _filling(draft.graph, draft.input(other))
        if filling is not None and filling == _NEUTRAL[op_type]:
            is_scalar = draft.graph.tensor(draft.input(other)).shape == ()
            return _passes_on(draft, own) if is_scalar else _keeps_shape(draft, own)
    return None


def _where(draft: Draft) -> str | None:
    condition = _filling(draft.graph, draft.input(0))
    return None if condition is None else _keeps_shape(draft, 1 if condition else 2)


def _filling(graph: GraphEditor, name: str) -> Array | None:
    """The one number that all of a value's elements are, as a scalar."""
    maker = graph.producer(name)
    if maker and is_op(maker, "ConstantOfShape"):
        return graph.editor.array(maker.attribute[0].t).reshape(()) if maker.attribute else np.zeros((), np.float32)
    if maker and is_op(maker, "Expand"):
        name = maker.input[0]
    array = graph.constant(name) if graph.stored(name) and element_count(graph, name) <= _MAX_READ else None
    if array is None or not array.size or array.dtype.kind not in "biuf":
        return None
    first = array.ravel()[:1]
    return first.reshape(()) if array.tobytes() == first.tobytes() * array.size else None


def _needless_expand(draft: Draft) -> str | None:
    """An op that broadcasts needs no operand spread out along axes that another operand has in full."""
    graph, node = draft.graph, draft.node
    if node.op_type in ("Max", "Min") and graph.editor.opset < 8:
        return None
    for index, name in enumerate(node.input):
        try:
            spread = made_by(graph, name, "Expand", "ConstantOfShape")
            is_expand = spread.node.op_type == "Expand"
            narrow = spread.shape() if is_expand else ()
            others = [draft.shape(other) for position, other in enumerate(node.input) if position != index]
            require(_is_covered(draft.shape(name), [narrow, *others]), "the result would be smaller")
        except Unsuitable:
            continue
        filling = None if is_expand else _filling(graph, name)
        source = spread.input(0) if filling is None else graph.add_constant(name, filling)
        graph.set_inputs(node, [source if position == index else each for position, each in enumerate(node.input)])
        return "Expand left to the op that broadcasts"
    return None


def _is_covered(wide: tuple[object, ...], shapes: list[tuple[object, ...]]) -> bool:
    """Whether each of its axes is also an axis of one of these shapes."""
    for place, size in enumerate(reversed(wide), 1):
        sizes = [shape[-place] for shape in shapes if len(shape) >= place]
        if not sizes or (size != 1 and size not in sizes):
            return False
    return True
