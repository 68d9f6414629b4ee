"""A written-out rotary embedding as the runtime's RotaryEmbedding: one pass in place of seven."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from onnxlens.api import Draft, GraphEditor, Match, Matcher, Unsuitable, pattern, require
from onnxlens_builtin.transforms.rewriting import indices, scalar
from onnxlens_builtin.transforms.simplify.sweeping import is_op, made_by

_FIRST_OPSET = 11  # of Range

_PART = pattern(lambda op, x: op.Slice(x, starts=..., ends=..., axes=..., steps=...))
_SWAPPED = pattern(lambda op, first, second: op.Concat(op.Neg(second & _PART), first & _PART, axis=...))
_ROTATED = pattern(lambda op, x, cos, sin: x * cos + _SWAPPED * sin)


def fuse_in(graph: GraphEditor) -> None:
    """The model's own cosines and sines are the op's tables, a row for each token. So no length is built in."""
    tables: dict[tuple[str, str], list[str]] = {}
    for node in graph.nodes("Add") if graph.editor.opset >= _FIRST_OPSET else ():
        for found in Matcher(graph).at(_ROTATED, node.output[0]):
            with suppress(Unsuitable):
                _fuse(Draft(graph, node), found, tables)
                break


def _fuse(draft: Draft, found: Match, tables: dict[tuple[str, str], list[str]]) -> None:
    graph = draft.graph
    x, cos, sin = (found.bound[name] for name in ("x", "cos", "sin"))
    shape = draft.shape(x)
    if len(shape) != 4 or not isinstance(shape[3], int) or shape[3] % 2 or graph.tensor(x).dtype != "float32":
        raise Unsuitable("it does not turn heads of float32")
    half = shape[3] // 2
    (joining,) = (node for node in found.nodes if is_op(node, "Concat"))
    require(Draft(graph, joining).setting("axis") in (-1, 3), "it turns other pairs")
    require(_span(graph, found.bound["first"]) == range(half), "it turns other pairs")
    require(_span(graph, found.bound["second"]) == range(half, 2 * half), "it turns other pairs")
    for name in cos, sin:
        is_by_token = draft.shape(name) in [(rows, 1, *shape[2:]) for rows in (1, shape[0])]
        require(is_by_token and _has_equal_halves(graph, name), "its angles are not one for each pair and token")
    require(draft.shape(cos) == draft.shape(sin), "its cosines and sines differ in shape")
    if (cos, sin) not in tables:
        tables[cos, sin] = [_row_numbers(draft, x, cos), *(_table(draft, name, half) for name in (cos, sin))]
    draft.RotaryEmbedding(x, *tables[cos, sin], domain="com.microsoft")
    draft.commit()
    graph.editor.changed("rotary embedding fused")


def _span(graph: GraphEditor, name: str) -> range | None:
    """What a Slice takes of the last axis, if it cuts no other."""
    cut = made_by(graph, name, "Slice")
    if cut.setting("axes") not in ([3], [-1]):
        return None
    (start,), (end,), (step,) = cut.setting("starts"), cut.setting("ends"), cut.setting("steps") or [1]
    return range(int(cut.shape()[3]))[start:end:step]


def _has_equal_halves(graph: GraphEditor, name: str) -> bool:
    """Along its last axis: it is made of one value joined to itself, or looked up in such a table."""
    node, rank = graph.producer(name), len(graph.tensor(name).shape or ())
    if (table := graph.constant(name)) is not None:
        first, second = np.array_split(np.atleast_1d(table), 2, -1)
        return np.array_equal(first, second)
    if node is None:
        return False
    draft = Draft(graph, node)
    if is_op(node, "Concat"):
        return node.input[:] == [node.input[0]] * 2 and draft.setting("axis") in (-1, rank - 1)
    if is_op(node, "Unsqueeze", "Slice"):
        keeps_halves = {-1, rank - 1}.isdisjoint(draft.setting("axes") or [-1])
    elif is_op(node, "Gather"):
        keeps_halves = draft.setting("axis") == 0 and len(draft.shape()) > 1
    else:
        keeps_halves = is_op(node, "Cast", "Cos", "Sin") or (is_op(node, "Mul") and bool(scalar(graph, node.input[1])))
    return keeps_halves and _has_equal_halves(graph, node.input[0])


def _table(draft: Draft, angles: str, half: int) -> str:
    return draft.Reshape(draft.Slice(angles, indices(0), indices(half), indices(3)), indices(-1, half))


def _row_numbers(draft: Draft, x: str, angles: str) -> str:
    """One row of angles may serve the whole batch."""
    own, wanted = (draft.Gather(draft.Shape(name), indices(0, 2)) for name in (angles, x))
    counting = draft.Range(np.array(0, np.int64), draft.ReduceProd(own, keepdims=0), np.array(1, np.int64))
    return draft.Expand(draft.Reshape(counting, own), wanted)
