"""Shape arithmetic: what is known becomes a constant, and each formula is computed once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto

from onnxlens.api import Dim, Draft, Editor, GraphEditor, Shape, is_float, numpy_dtype
from onnxlens_builtin.transforms.rewriting import indices, set_attributes
from onnxlens_builtin.transforms.simplify.sweeping import has_one_reader, is_made_by, is_op, live_nodes, made_by, sweep

_SHAPE_HAS_BOUNDS = 15  # the opset


def fold(editor: Editor) -> None:
    """Targets first, as they leave the most arithmetic unused. Arithmetic on sizes is taken not to overflow."""
    sweep(editor, {"Reshape": _constant_target})
    for graph in editor.graphs():
        formulas = _Formulas(graph)
        for node in live_nodes(graph):
            if node.op_type != "Constant" and (what := _as_constant(graph, node) or formulas.reuse(node)):
                editor.changed(what)
    if editor.opset >= _SHAPE_HAS_BOUNDS:
        sweep(editor, {"Gather Slice": _part_of_shape})


def known_elements(graph: GraphEditor, name: str) -> list[Any] | None:
    """A small value's contents, flat, if each is a number or an exact formula."""
    tensor = graph.tensor(name)
    if tensor.value is None or tensor.dtype is None:
        return None
    elements = tensor.value.ravel().tolist()
    if all(map(_is_number, elements)):
        may_have_overflowed = tensor.dtype == "float16" and np.isinf(elements).any()  # where float32 would not
        return None if may_have_overflowed else elements
    if None in elements or is_float(tensor.dtype):  # a formula does not say how floats round
        return None
    return [each if _is_number(each) else graph.resolved(each) for each in elements]


def _is_number(element: object) -> bool:
    return isinstance(element, int | float)


def _as_constant(graph: GraphEditor, node: NodeProto) -> str | None:
    arrays = []
    for name in node.output[:]:
        elements = known_elements(graph, name) if name else None
        tensor = graph.tensor(name)
        if elements is None or tensor.value is None or not all(map(_is_number, elements)):
            return None
        arrays.append(np.array(elements, object).astype(numpy_dtype(tensor.dtype)).reshape(tensor.value.shape))
    graph.make_constant(node, arrays)
    return "known value made a constant"


class _Formulas:
    """The values that a graph has computed so far, by their contents."""

    def __init__(self, graph: GraphEditor) -> None:
        self._graph = graph
        self._makers: dict[Hashable, NodeProto] = {}
        self._shapes: dict[Dim, list[tuple[NodeProto, list[Any]]]] = defaultdict(list)
        """By size, the Shape nodes that give it."""

    def reuse(self, node: NodeProto) -> str | None:
        graph = self._graph
        name = node.output[0]
        elements = known_elements(graph, name) if len(node.output) == 1 else None
        if elements is None:
            return None
        tensor = graph.tensor(name)
        key = tensor.dtype, tensor.shape, *elements
        earlier = self._makers.get(key)
        if earlier and graph.owns(earlier):
            return "repeated shape arithmetic dropped" if graph.bypass(node, earlier.output[:]) else None
        is_read = tensor.dtype == "int64" and self._read_off_a_shape(node, elements, tensor.shape or ())
        self._makers[key] = graph.producer(name) or node
        if is_op(node, "Shape"):
            for size in elements:
                self._shapes[size].append((node, elements))
        return "size read straight from a shape" if is_read else None

    def _read_off_a_shape(self, node: NodeProto, elements: list[Any], shape: Shape) -> bool:
        """One Gather then stands for any chain of nodes."""
        graph = self._graph
        is_direct = is_op(node, "Gather", "Slice") and is_made_by(graph, node.input[0], "Shape")
        if is_direct or is_op(node, "Shape", "Identity"):
            return False
        formula = next(each for each in elements if not _is_number(each))
        for measuring, sizes in self._shapes[formula]:
            if graph.owns(measuring) and set(elements) <= set(sizes):
                draft = Draft(graph, node)
                draft.Gather(measuring.output[0], indices(*map(sizes.index, elements)).reshape(shape))
                draft.commit()
                return True
        return False


def _part_of_shape(draft: Draft) -> str | None:
    graph = draft.graph
    measuring = made_by(graph, draft.input(0), "Shape")
    wanted = known_elements(graph, draft.node.output[0])
    if not wanted or len(draft.shape(draft.node.output[0])) != 1 or not has_one_reader(graph, draft.input(0)):
        return None
    sizes = list(measuring.shape())
    for start in range(len(sizes)):
        if sizes[start : start + len(wanted)] == wanted:
            draft.become(draft.Shape(measuring.input(0), start=start, end=start + len(wanted)))
            return "size read straight from a shape"
    return None


def _constant_target(draft: Draft) -> str | None:
    graph, node = draft.graph, draft.node
    if not draft.input(1) or graph.stored(draft.input(1)) is not None:
        return None
    target = target_for(graph, draft.shape(), _result_of(draft))
    if target is None:
        return None
    graph.set_inputs(node, [node.input[0], graph.add_constant(draft.input(1), indices(*target))])
    set_attributes(node, allowzero=None)
    return "Reshape given a constant target"


def _result_of(reshape: Draft) -> Shape:
    """Where the target repeats an axis of the input, so does the result, whatever else is known."""
    source = reshape.shape()
    result = list(reshape.shape(reshape.node.output[0]))
    target = reshape.graph.tensor(reshape.input(1)).value
    for axis, (size, asked) in enumerate(zip(source, () if target is None else target.flat, strict=False)):
        if asked is not None and reshape.graph.resolved(asked) == size:
            result[axis] = size
    return tuple(result)


def target_for(graph: GraphEditor, source: Shape, result: Shape) -> list[int] | None:
    """A constant target that turns one shape into another at every size, if there is one.

    0 copies an axis. -1 is worked out by dividing by the other axes, so none of those may be empty.
    """
    target = [_entry(size, source[axis : axis + 1]) for axis, size in enumerate(result)]
    others = [size for size, entry in zip(result, target, strict=True) if entry != -1]
    if -1 in target and (target.count(-1) > 1 or not all(graph.at_least(size, 1) for size in others)):
        return None
    return target


def _entry(size: Dim, same_axis: Sequence[Dim]) -> int:
    if type(size) is int and size > 0:
        return size
    return 0 if size in same_axis else -1
