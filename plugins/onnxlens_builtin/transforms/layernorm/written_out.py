"""A layer norm in means, squares and a root, as PyTorch, TensorFlow, Keras 3 and hand-written modules export it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from onnx import NodeProto

from onnxlens.api import Draft, GraphEditor, Match, Matcher, Pattern, Unsuitable, pattern, require
from onnxlens_builtin.transforms.layernorm.ending import WIDE_TYPES, Core, cast
from onnxlens_builtin.transforms.rewriting import scalar

_MEANS = "ReduceMean", "GlobalAveragePool"


def _mean(op: Any, x: Pattern) -> Pattern:
    either: Pattern = op.ReduceMean(x, axes=..., keepdims=..., noop_with_empty_axes=...) | op.GlobalAveragePool(x)
    return either


def _square(x: Pattern) -> Pattern:
    return x**2 | x * x


def _centred(op: Any, x: Pattern) -> Pattern:
    difference = x - _mean(op, x)
    return difference | cast(op, difference)


def _variance(op: Any, x: Pattern) -> Pattern:
    """It is never negative, so keeping it above 0 changes only a rounding error."""

    def by_moments(value: Pattern) -> Pattern:
        return _mean(op, _square(value)) - _square(_mean(op, value))

    plain = _mean(op, _square(_centred(op, x))) | by_moments(_centred(op, x)) | by_moments(x)
    clamped: Pattern = op.Max(plain, 0) | op.Relu(plain)
    return plain | clamped


def _guarded(variance: Pattern, epsilon: Pattern) -> Pattern:
    return variance + epsilon | variance


def _normalised(op: Any, x: Pattern, guarded: Pattern, scale: Pattern, bias: Pattern, factor: Pattern) -> Pattern:
    """The last forms are TensorFlow's, which scales x and its mean apart, by one factor."""
    deviation = op.Sqrt(guarded) | guarded**0.5
    inverse = op.Reciprocal(deviation) | 1 / deviation | guarded**-0.5
    factor &= inverse | scale * inverse | scale / deviation
    centred = _centred(op, x)
    shift = op.Neg(_mean(op, x)) * factor
    forms: Pattern = (
        (centred | centred * scale) / deviation
        | centred * factor
        | centred * scale * inverse
        | x * factor + (bias - _mean(op, x) * factor | shift + bias | shift)
    )
    return forms


_ROOT = pattern(lambda op, guarded: op.Sqrt(guarded) | guarded**0.5 | guarded**-0.5)
_GUARDED = pattern(lambda op, x, epsilon: _guarded(_variance(op, x), epsilon))
_NORMALISED = pattern(_normalised)
_GUARDED_LATE = pattern(lambda op, root: root + ...)
_DIVIDING = pattern(lambda op, root, x: x / root)
_LOOK_ALIKES = pattern(
    lambda op, x, epsilon: {
        "the input's own mean is not subtracted, as in an RMS norm": _guarded(_mean(op, _square(x)), epsilon),
        "its variance is made of something that is not a square": _guarded(_mean(op, x), epsilon),
        "what is taken from the mean square is not the square of the mean": _guarded(_mean(op, x) - ..., epsilon),
    }
)


def written_out(graph: GraphEditor, root: NodeProto) -> Core | None:
    """Around a Sqrt or a Pow. None if there is nothing like a layer norm here; `Unsuitable` for a look-alike."""
    matcher = Matcher(graph)
    guarded, result = root.input[0], root.output[0]
    if not (_comes_from_a_mean(graph, guarded) and any(matcher.at(_ROOT, result))):
        return None
    spread = next(matcher.at(_GUARDED, guarded), None)
    if spread is None:
        reasons = (reason for reason, look_alike in _LOOK_ALIKES.items() if any(matcher.at(look_alike, guarded)))
        raise Unsuitable(next(reasons, "its variance is not a plain mean of squares: it is summed, scaled or clamped"))
    x = spread.bound["x"]
    rank = len(graph.tensor(x).shape or ())
    axis = _first_axis(graph, spread.nodes, rank)
    epsilon = _epsilon(graph, spread.bound.get("epsilon"), rank or -axis)
    whole = _normalised_after(graph, result, x, guarded)
    nodes = [*whole.nodes, *spread.nodes]
    _first_axis(graph, nodes, rank)
    casts = (graph.tensor(node.output[0]).dtype for node in nodes if node.op_type == "Cast")
    require(set(casts).issubset(WIDE_TYPES), "a Cast inside it narrows the type")
    return Core(x, axis, epsilon, nodes, whole.bound.get("scale"), whole.bound.get("bias"))


def _comes_from_a_mean(graph: GraphEditor, name: str, depth: int = 4) -> bool:
    """This needs no shapes, and spares other roots the search."""
    node = graph.producer(name)
    if node is None or node.op_type in (*_MEANS, "ReduceSum", "ReduceSumSquare"):
        return node is not None
    passes_on = depth and node.op_type in ("Add", "Cast", "Clip", "Div", "Max", "Mul", "Relu", "Sub")
    return bool(passes_on) and any(_comes_from_a_mean(graph, each, depth - 1) for each in node.input)


def _normalised_after(graph: GraphEditor, root: str, x: str, guarded: str) -> Match:
    matcher = Matcher(graph)
    for found in matcher.after(_NORMALISED, root, x=x, guarded=guarded):
        return found
    is_guarded_late = any(matcher.after(_GUARDED_LATE, root, root=root))
    require(not is_guarded_late, "its epsilon is added to the deviation, and not to the variance")
    require(any(matcher.after(_DIVIDING, root, root=root)), "the deviation is used for more than dividing")
    raise Unsuitable("what it divides is not the input less its mean")


def _epsilon(graph: GraphEditor, name: str | None, rank: int) -> float:
    if name is None:
        return 0.0
    epsilon = scalar(graph, name)
    if epsilon is None:
        raise Unsuitable("its epsilon is not one constant")
    require(len(graph.tensor(name).shape or ()) <= rank, "its epsilon adds axes")
    return epsilon


def _first_axis(graph: GraphEditor, nodes: Iterable[NodeProto], rank: int) -> int:
    """Of those that all the means are over, counted from the end."""
    axes, *others = (_axes(Draft(graph, node), rank) for node in nodes if node.op_type in _MEANS)
    require(all(each == axes for each in others), "the mean and the variance are over different axes")
    require(axes == list(range(-len(axes), 0)), "it normalises over axes that are not the last ones")
    return axes[0]


def _axes(mean: Draft, rank: int) -> list[int]:
    """Counted from the end, in order. A rank of 0 is one that is not known."""
    if mean.node.op_type == "GlobalAveragePool":
        require(rank > 2, "the rank of its input is not known")
        return list(range(2 - rank, 0))
    require(mean.setting("keepdims"), "a mean drops its axes (keepdims=0)")
    setting = mean.setting("axes")
    listed = [setting] if isinstance(setting, int) else setting or []
    require(listed or not mean.setting("noop_with_empty_axes"), "a mean is over no axes")
    require(rank or (listed and max(listed) < 0), "the rank of its input is not known")
    return sorted(axis if axis < 0 else axis - rank for axis in listed or range(rank))
