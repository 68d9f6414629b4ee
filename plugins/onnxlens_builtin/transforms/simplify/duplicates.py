"""Nodes that compute the same, and weights that hold the same."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, defs, helper

from onnxlens.api import Array, Editor, GraphEditor
from onnxlens_builtin.transforms.simplify.sweeping import live_nodes

_COMMUTING = ("Add", "And", "Equal", "Mul", "Or", "Xor")
_SMALL_ELEMENTS = 64
_PIECE_ELEMENTS = 1 << 21
_WORTH_A_TRANSPOSE = 1 << 14  # elements


def merge_nodes(editor: Editor) -> None:
    """And small constants, as equal nodes often read separate copies of one."""
    for graph in editor.graphs():
        _merge_small_constants(graph)
        seen: dict[Hashable, NodeProto] = {}
        for node in live_nodes(graph):
            if not _is_pure(node.domain, node.op_type) or graph.inner(node):
                continue
            key = _computation(node)
            earlier = seen.get(key)
            if earlier is None or not graph.owns(earlier):
                seen[key] = node
            elif not _are_both_returned(graph, earlier, node) and graph.bypass(node, earlier.output[:]):
                editor.changed("duplicate node dropped")


def _are_both_returned(graph: GraphEditor, *nodes: NodeProto) -> bool:
    """One would become an Identity, which saves no node, and takes no map nor, in older opsets, a sequence."""
    return all(any(map(graph.is_output, node.output)) for node in nodes)


@cache
def _is_pure(domain: str, op_type: str) -> bool:
    """Whether the same inputs give the same outputs. Nothing is known of other domains' ops, or of functions."""
    domain = "" if domain == "ai.onnx" else domain
    if domain == "com.microsoft":
        return not any(word in op_type for word in ("Dropout", "Sampling", "Context"))
    if op_type in ("Constant", "Identity") or not defs.has(op_type, domain):
        return False
    return "seed" not in defs.get_schema(op_type, domain).attributes


def _computation(node: NodeProto) -> Hashable:
    inputs = sorted(node.input[:]) if node.op_type in _COMMUTING else node.input[:]
    settings = sorted(attribute.SerializeToString() for attribute in node.attribute[:])
    return node.domain, node.op_type, tuple(inputs), tuple(settings), tuple(map(bool, node.output[:]))


def _merge_small_constants(graph: GraphEditor) -> None:
    """By their bytes, so that 0 and -0 stay apart."""
    seen: dict[Hashable, str] = {}
    for tensor in _mergeable(graph):
        if math.prod(tensor.dims[:]) <= _SMALL_ELEMENTS and tensor.data_location != TensorProto.EXTERNAL:
            key = tensor.data_type, tuple(tensor.dims[:]), tensor.raw_data or graph.editor.array(tensor).tobytes()
            if seen.setdefault(key, tensor.name) != tensor.name:
                _redirect(graph, tensor.name, seen[key])
                graph.editor.changed("duplicate constant dropped")


def _mergeable(graph: GraphEditor) -> Iterator[TensorProto]:
    for tensor in graph.proto.initializer[:]:
        if tensor.data_type != TensorProto.STRING and graph.stored(tensor.name) and not graph.is_output(tensor.name):
            yield tensor


def _redirect(graph: GraphEditor, old: str, new: str) -> None:
    graph.replace_uses(old, new)
    graph.remove_dead([old])


class _Weight(NamedTuple):
    graph: GraphEditor
    tensor: TensorProto


def merge_weights(editor: Editor) -> None:
    """In whichever graphs. A matrix that is another one's transpose, as a tied embedding is, becomes a Transpose."""
    alike: dict[Hashable, list[_Weight]] = defaultdict(list)
    for graph in editor.graphs():
        for tensor in _mergeable(graph):
            if math.prod(tensor.dims) > _SMALL_ELEMENTS:
                alike[tensor.data_type, *sorted(tensor.dims)].append(_Weight(graph, tensor))
    for weights in (weights for weights in alike.values() if len(weights) > 1):
        kept: dict[bytes, list[_Weight]] = defaultdict(list)
        for weight in weights:
            candidates = kept[_corners(editor, weight.tensor)]
            if not any(_merge(editor, weight, candidates, index) for index in range(len(candidates))):
                candidates.append(weight)


def _corners(editor: Editor, tensor: TensorProto) -> bytes:
    """The first and the last element, which a transpose shares. They tell nearly all weights apart."""
    count = math.prod(tensor.dims)
    return editor.elements(tensor, 0, 1).tobytes() + editor.elements(tensor, count - 1, count).tobytes()


def _merge(editor: Editor, weight: _Weight, kept: list[_Weight], index: int) -> bool:
    is_same = _are_equal(editor, weight.tensor, kept[index].tensor)
    if not (is_same or _are_transposes(editor, weight.tensor, kept[index].tensor)):
        return False
    if kept[index].graph not in (weight.graph, editor.main):
        kept[index] = _hoisted(editor, kept[index])
    source = kept[index].tensor.name
    if not is_same:
        result = editor.fresh(weight.tensor.name)
        turning = helper.make_node("Transpose", [source], [result], editor.fresh(f"{result}_Transpose"), perm=[1, 0])
        weight.graph.insert(0, [turning])
        source = result
    _redirect(weight.graph, weight.tensor.name, source)
    editor.changed("weight that was stored twice dropped")
    return True


def _hoisted(editor: Editor, weight: _Weight) -> _Weight:
    """Moved into the main graph, where every graph sees it."""
    name = editor.main.add_constant(weight.tensor.name, weight.tensor)
    _redirect(weight.graph, weight.tensor.name, name)
    return _Weight(editor.main, editor.proto.graph.initializer[-1])


def _are_equal(editor: Editor, a: TensorProto, b: TensorProto) -> bool:
    starts = range(0, math.prod(a.dims), _PIECE_ELEMENTS)
    pieces = ([editor.elements(each, start, start + _PIECE_ELEMENTS) for each in (a, b)] for start in starts)
    return a.dims == b.dims and all(_same_bits(*pair) for pair in pieces)


def _are_transposes(editor: Editor, a: TensorProto, b: TensorProto) -> bool:
    """Holds one of the two in memory. Integer weights belong to kernels that want them constant."""
    is_float = a.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16)
    if not is_float or len(a.dims) != 2 or a.dims[:] != b.dims[::-1] or math.prod(a.dims) < _WORTH_A_TRANSPOSE:
        return False
    rows, width = a.dims
    if not _same_bits(editor.elements(a, 1, 2), editor.elements(b, rows, rows + 1)):
        return False
    turned = editor.array(b).T
    step = max(_PIECE_ELEMENTS // width, 1)
    for row in range(0, rows, step):
        if not _same_bits(editor.elements(a, row * width, (row + step) * width), turned[row : row + step].ravel()):
            return False
    return True


def _same_bits(a: Array, b: Array) -> bool:
    return np.array_equal(a.view(np.uint8), b.view(np.uint8))
