"""Two nodes in a row that one can stand for."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxlens.api import Draft, Editor, Shape, Unsuitable, is_static, require
from onnxlens_builtin.transforms.rewriting import indices, set_attributes
from onnxlens_builtin.transforms.simplify import transposes
from onnxlens_builtin.transforms.simplify.sizes import known_elements, target_for
from onnxlens_builtin.transforms.simplify.sweeping import has_one_reader, is_op, made_by, sweep

_RESHAPING = "Flatten Reshape Squeeze Transpose Unsqueeze"
_SIGNIFICANT_BITS = {"float16": 11, "float32": 24, "float64": 53}


def merge(editor: Editor) -> None:
    """In every graph."""
    rules = {
        "Transpose": _transposes,
        _RESHAPING: _reshapes,
        "Reshape": _reshape_anew,
        "Squeeze": _squeezed_slice,
        "Cast": _casts,
        "Slice": _slices,
        "Concat": _concats,
        "Not": _negations,
        "Where": _negated_condition,
        "Relu Ceil Floor Abs": _repeated,
    }
    sweep(editor, rules)
    transposes.cancel(editor)


def _order(transpose: Draft) -> list[int]:
    return transpose.attributes.get("perm") or list(range(len(transpose.shape())))[::-1]


def _transposes(draft: Draft) -> str:
    first = made_by(draft.graph, draft.input(0), "Transpose")
    order = [_order(first)[axis] for axis in _order(draft)]
    set_attributes(draft.node, perm=order or None)
    draft.graph.set_inputs(draft.node, [first.input(0)])
    return "two Transposes merged"


def _require_keeps_order(draft: Draft) -> None:
    """A Transpose that moves only axes of size 1 is a Reshape."""
    if draft.node.op_type == "Transpose":
        moved = [axis for axis in _order(draft) if draft.shape()[axis] != 1]
        require(moved == sorted(moved), "it reorders elements")


def _reshapes(draft: Draft) -> str:
    first = made_by(draft.graph, draft.input(0), *_RESHAPING.split())
    _require_keeps_order(first)
    _require_keeps_order(draft)
    x, source, result = first.input(0), first.shape(), draft.shape(draft.node.output[0])
    if source == result:
        draft.become(x)
        return "reshapes that undo each other dropped"
    require(has_one_reader(draft.graph, draft.input(0)), "the first is needed anyway")
    if (added := _added_axes(source, result)) is not None:
        draft.Unsqueeze(x, axes=added)
    elif (removed := _added_axes(result, source)) is not None:
        draft.Squeeze(x, axes=removed)
    elif (target := target_for(draft.graph, source, result)) is not None:
        draft.Reshape(x, indices(*target))
    else:
        raise Unsuitable("no constant target is right at every size")
    draft.commit()
    return "two reshapes merged"


def _added_axes(short: Shape, long: Shape) -> list[int] | None:
    """The axes of size 1 by which one shape is longer than another, if that is all that differs."""
    added = []
    rest = list(short)
    for axis, size in enumerate(long):
        if rest and rest[0] == size:
            del rest[0]
        elif size == 1:
            added.append(axis)
        else:
            return None
    return None if rest else added


def _reshape_anew(draft: Draft) -> str:
    """A target that copies no axis says the whole result, whatever shape the input had."""
    graph = draft.graph
    first = made_by(graph, draft.input(0), *_RESHAPING.split(), only_for_one=True)
    _require_keeps_order(first)
    target = known_elements(graph, draft.input(1)) or [0]
    copies_none = all(size == -1 or graph.at_least(size, 1) for size in target)
    is_literal = draft.attributes.get("allowzero") and all(graph.at_least(size, 0) for size in target)
    require(copies_none or (is_literal and target != [0]), "a 0 in its target would copy another axis")
    graph.set_inputs(draft.node, [first.input(0), draft.input(1)])
    return "two reshapes merged"


def _squeezed_slice(draft: Draft) -> str:
    """One row of a fixed axis."""
    part = made_by(draft.graph, draft.input(0), "Slice", only_for_one=True)
    bounds = _bounds(part)
    axes = [axis % len(draft.shape()) for axis in draft.setting("axes") or ()]
    require(len(axes) == 1 and axes == list(bounds), "it slices other axes than it squeezes")
    start, _, step = bounds[axes[0]]
    size = part.shape()[axes[0]]
    require(step > 0 and (start >= 0 or draft.graph.at_least(size, -start)), "its start may be clamped")
    draft.Gather(part.input(0), np.array(start, np.int64), axis=axes[0])
    draft.commit()
    return "Slice and Squeeze merged into a Gather"


def _casts(draft: Draft) -> str:
    graph = draft.graph
    first = made_by(graph, draft.input(0), "Cast")
    names = first.input(0), draft.input(0), draft.node.output[0]
    source, between, result = (graph.tensor(name).dtype for name in names)
    require(_holds_all(between, source), "the first Cast loses something")
    require(result in (source, "bool", "float32") or _holds_all(result, source), "the result may round twice")
    graph.set_inputs(draft.node, [first.input(0)])
    return "two Casts merged"


def _holds_all(wide: str | None, narrow: str | None) -> bool:
    """Whether each value of one type is a value of another."""
    plain = ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", *_SIGNIFICANT_BITS)
    if wide is None or narrow is None or wide not in plain or narrow not in plain:
        return False
    if wide in _SIGNIFICANT_BITS and "int" in narrow:
        return np.iinfo(narrow).bits <= _SIGNIFICANT_BITS[wide]
    return bool(np.can_cast(narrow, wide))


def _bounds(part: Draft) -> dict[int, tuple[int, int, int]]:
    """A Slice's start, end and step, by axis."""
    starts, ends = part.setting("starts"), part.setting("ends")
    axes = part.setting("axes") or range(len(starts))
    steps = part.setting("steps") or [1] * len(starts)
    rank = len(part.shape())
    return {axis % rank: (start, end, step) for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)}


def _slices(draft: Draft) -> str:
    first = made_by(draft.graph, draft.input(0), "Slice", only_for_one=True)
    bounds = _bounds(first)
    for axis, second in _bounds(draft).items():
        bounds[axis] = _within(bounds[axis], second, first.shape()[axis : axis + 1]) if axis in bounds else second
    starts, ends, steps = zip(*bounds.values(), strict=True)
    stepping = {"steps": steps} if set(steps) != {1} else {}
    draft.Slice(first.input(0), starts=starts, ends=ends, axes=list(bounds), **stepping)
    draft.commit()
    return "two Slices merged"


def _within(first: Sequence[int], second: Sequence[int], size: Shape) -> tuple[int, int, int]:
    require(is_static(size) and first[2] > 0 and second[2] > 0, "they share an axis that is open, or run backwards")
    picked = range(*size)[slice(*first)][slice(*second)]
    require(len(picked) > 1, "so few elements leave the step open")
    return picked.start, picked[-1] + 1, picked.step


def _concats(draft: Draft) -> str | None:
    graph, node = draft.graph, draft.node
    parts: list[str] = []
    for name in node.input:
        inner = graph.producer(name)
        is_nested = inner and is_op(inner, "Concat") and graph.owns(inner) and has_one_reader(graph, name)
        parts += inner.input if inner and is_nested and inner.attribute == node.attribute else [name]
    if parts == node.input[:]:
        return None
    graph.set_inputs(node, parts)
    return "two Concats merged"


def _negations(draft: Draft) -> str:
    draft.become(made_by(draft.graph, draft.input(0), "Not").input(0))
    return "two Nots dropped"


def _negated_condition(draft: Draft) -> str:
    negation = made_by(draft.graph, draft.input(0), "Not", only_for_one=True)
    draft.graph.set_inputs(draft.node, [negation.input(0), draft.input(2), draft.input(1)])
    return "Not merged into a Where"


def _repeated(draft: Draft) -> str:
    made_by(draft.graph, draft.input(0), draft.node.op_type)
    draft.become(draft.input(0))
    return "no-op dropped"
