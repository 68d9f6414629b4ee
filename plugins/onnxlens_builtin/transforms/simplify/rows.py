"""Computing only the row that is read, as a classifier reads only the first token of its last layer."""

from __future__ import annotations

import heapq
from copy import copy
from typing import NamedTuple

from onnx import NodeProto

from onnxlens.api import Draft, Editor, GraphEditor, Unsuitable, require
from onnxlens_builtin.transforms.rewriting import indices
from onnxlens_builtin.transforms.simplify.sweeping import ELEMENTWISE, is_op, sweep

_REDUCING = "ReduceL2", "ReduceMax", "ReduceMean", "ReduceSum"
_SOFTMAX_HAS_ONE_AXIS = 13  # the opset


class _Row(NamedTuple):
    """The axis is counted from the end, where broadcasting keeps it in place."""

    axis: int
    number: int
    may_be_absent: bool
    """Whether the model also runs without such a row, as it does where a Slice takes it."""

    def taken(self, draft: Draft, name: str) -> str:
        axis = len(draft.shape(name)) + self.axis
        if not self.may_be_absent:
            return draft.Gather(name, indices(self.number), axis=axis)
        return draft.Slice(name, starts=[self.number], ends=[self.number + 1 or 2**63 - 1], axes=[axis])


def narrow(editor: Editor) -> None:
    """In every graph."""
    sweep(editor, {"Gather Slice": _move_back})


def _move_back(pick: Draft) -> str:
    graph = pick.graph
    row = row_of(pick)
    region = _region(pick, row)
    require(any(node.op_type == "MatMul" for node in region), "it would save less than the new nodes cost")
    narrowed: dict[str, str] = {}
    for node in region:
        draft = Draft(graph, node)
        varying = _varying_inputs(draft, row)
        for name in (name for name in varying if name not in narrowed):
            narrowed[name] = row.taken(draft, name)
        draft.insert()
        twin = copy(node)
        twin.input[:] = [narrowed[name] if name in varying else name for name in node.input]
        twin.output[0] = narrowed[node.output[0]] = graph.editor.fresh(f"{node.output[0]}_row")
        graph.insert(graph.position(node), [twin])
    result = narrowed[pick.input(0)]
    if len(pick.shape(pick.node.output[0])) < len(pick.shape()):
        result = pick.Squeeze(result, axes=[len(pick.shape()) + row.axis])
    pick.become(result)
    return "last layers computed for only the row that is read"


def row_of(pick: Draft) -> _Row:
    """The one that a Gather or a Slice takes. Raises `Unsuitable` if it takes more."""
    rank = len(pick.shape())
    if pick.node.op_type == "Gather":
        index = pick.constant(1) if pick.graph.tensor(pick.input(1)).is_small else indices()
        require(index.size == 1 and index.ndim <= 1, "it takes several rows")
        row = _Row(pick.setting("axis") % rank - rank, int(index.item()), may_be_absent=False)
    else:
        starts, ends, axes = map(pick.setting, ("starts", "ends", "axes"))
        require(len(starts) == 1 and pick.setting("steps") in (None, [1]), "it slices several axes, or skips")
        is_last = starts == [-1] and ends[0] >= 2**31 - 1
        require(is_last or (starts != [-1] and ends[0] == starts[0] + 1), "it takes several rows")
        row = _Row((axes or [0])[0] % rank - rank, starts[0], may_be_absent=True)
    require(pick.shape()[row.axis] != 1, "there is only one row")
    return row


def _region(pick: Draft, row: _Row) -> list[NodeProto]:
    """In order, the nodes that work row by row and whose results only the pick needs."""
    graph = pick.graph
    inside = {id(pick.node): pick.node}
    pending: list[tuple[int, str]] = []
    _add_maker(graph, pick.input(0), pending)
    while pending:
        _, name = heapq.heappop(pending)  # the latest first, so that all its readers have been judged
        node = graph.producer(name)
        if node is None or id(node) in inside or graph.is_output(name) or len(node.output) > 1:
            continue
        readers = graph.consumers(name)
        if not all(id(each) in inside and _reads_by_row(graph, each, name, row, pick.node) for each in readers):
            continue
        try:
            varying = _varying_inputs(Draft(graph, node), row)
        except Unsuitable:
            continue
        inside[id(node)] = node
        for source in varying:
            _add_maker(graph, source, pending)
    return list(inside.values())[:0:-1]


def _add_maker(graph: GraphEditor, name: str, pending: list[tuple[int, str]]) -> None:
    if (node := graph.producer(name)) and graph.owns(node):
        heapq.heappush(pending, (-graph.position(node), name))


def _reads_by_row(graph: GraphEditor, reader: NodeProto, name: str, row: _Row, pick: NodeProto) -> bool:
    return reader is pick or name in _varying_inputs(Draft(graph, reader), row)


def _varying_inputs(draft: Draft, row: _Row) -> list[str]:
    """The inputs of which one row gives one row of the result. Raises `Unsuitable` if rows mix."""
    node = draft.node
    if is_op(node, *ELEMENTWISE):
        return _broadcast_inputs(draft, row)
    shape = draft.shape()
    require(-row.axis <= len(shape) == len(draft.shape(node.output[0])), "it changes the rank")
    require(node.input[0] not in node.input[1:], "it meets itself")
    if is_op(node, "MatMul"):
        mixed = [-1]
        require(len(draft.shape(1)) == 2, "its second operand is no matrix")
    elif is_op(node, "LayerNormalization", "RMSNormalization"):
        mixed = list(range(draft.setting("axis") % len(shape), len(shape)))
        require(all(len(draft.shape(name)) < -row.axis for name in node.input[1:] if name), "its scale has rows")
    elif is_op(node, *_REDUCING):
        mixed = draft.setting("axes") or list(range(len(shape)))
    elif is_op(node, "Softmax", "LogSoftmax") and draft.graph.editor.opset >= _SOFTMAX_HAS_ONE_AXIS:
        mixed = [draft.setting("axis")]
    else:
        raise Unsuitable("it is not known to work row by row")
    require(all((axis - row.axis) % len(shape) for axis in mixed), "it mixes rows")
    return [node.input[0]]


def _broadcast_inputs(draft: Draft, row: _Row) -> list[str]:
    """The first and the last row are there whether or not an operand is broadcast. Any other needs the full axis."""
    full = draft.shape(draft.node.output[0])[row.axis]
    shapes = {name: draft.shape(name) for name in draft.node.input if name}
    sizes = {name: shape[row.axis] for name, shape in shapes.items() if len(shape) >= -row.axis}
    varying = [name for name, size in sizes.items() if size != 1]
    require(row.number in (0, -1) or all(sizes[name] == full for name in varying), "an operand may be broadcast")
    return varying
