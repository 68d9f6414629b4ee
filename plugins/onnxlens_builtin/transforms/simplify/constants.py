"""Computing what follows from weights alone, wherever the file does not grow by it."""

from __future__ import annotations

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, SparseTensorProto, helper

from onnxlens.api import Array, Editor, GraphEditor, is_float
from onnxlens_builtin.transforms.simplify.sweeping import SMALL_BYTES, live_nodes

# onnx's reference evaluator agrees with the runtime on these. DequantizeLinear would undo a quantization.
_FOLDABLE = """
    Abs Add And Cast CastLike Ceil Clip Concat ConstantOfShape Cos CumSum Div Equal Erf Exp Expand EyeLike Flatten Floor
    Gather GatherND Gemm Greater GreaterOrEqual Identity Less LessOrEqual Log MatMul Max Min Mod Mul Neg Not Or Pad Pow
    Range Reciprocal ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape ScatterND Sigmoid Sign
    Sin Slice Softplus Split Sqrt Squeeze Sub Sum Tanh Tile Transpose Trilu Unsqueeze Where Xor
"""
_ACCUMULATING = "CumSum", "Reduce", "Sum"
_MAX_WORKING_BYTES = 1 << 26  # of values that are computed on the way, beyond what the inputs take
_MAX_CONE = 256  # nodes; so that trying each result of a large region stays linear


def store(editor: Editor) -> int:
    """Turns Constant nodes into initializers, and returns how many."""
    count = 0
    editor.require_ir_version(4)
    for graph in editor.graphs():
        for node in graph.nodes("Constant"):
            name = node.output[0]
            attribute = node.attribute[0]
            if attribute.name != "sparse_value" and not graph.is_output(name):
                contents: Any = attribute.t if attribute.name == "value" else graph.constant(name)
                graph.make_constant(node, [contents])
                count += 1
    return count


def fold(editor: Editor) -> None:
    """Node by node; then whole regions, whose inner values may be large; then each result of those that would grow."""
    for graph in editor.graphs():
        waiting: dict[str, NodeProto] = {}
        for node in live_nodes(graph, *_FOLDABLE.split()):
            sources = [name for name in node.input[:] if name]
            if not all(name in waiting or graph.stored(name) is not None for name in sources):
                continue
            if any(name in waiting for name in sources) or not _fold_together(graph, [node]):
                waiting |= dict.fromkeys(node.output, node)
        for region in _regions(graph, waiting):
            if len(region) > 1 and not _fold_together(graph, region):
                for node in filter(graph.owns, reversed(region)):
                    _fold_together(graph, _cone(graph, node))


def _regions(graph: GraphEditor, waiting: dict[str, NodeProto]) -> Iterator[list[NodeProto]]:
    """Nodes that are joined by a computed value or by a large weight."""
    users = defaultdict(list)
    nodes = {id(node): node for node in waiting.values()}
    for node in nodes.values():
        for name in filter(None, (*node.input, *node.output)):
            if name in waiting or _bytes(graph, name) > SMALL_BYTES:
                users[name].append(node)
    while nodes:
        region = [nodes.popitem()[1]]
        for node in region:
            neighbours = (other for name in (*node.input, *node.output) for other in users.pop(name, ()))
            region += [other for other in neighbours if nodes.pop(id(other), None)]
        yield sorted(filter(graph.owns, region), key=graph.position)


def _cone(graph: GraphEditor, last: NodeProto) -> list[NodeProto]:
    """The node and all that it is computed from, or nothing if those are too many."""
    cone = {id(last): last}
    pending = [last]
    while pending and len(cone) <= _MAX_CONE:
        makers = {id(maker): maker for maker in map(graph.producer, pending.pop().input) if maker}
        pending += [maker for key, maker in makers.items() if key not in cone]
        cone |= makers
    return [] if pending else sorted(cone.values(), key=graph.position)


def _fold_together(graph: GraphEditor, nodes: Sequence[NodeProto]) -> bool:
    """Store what others read of these nodes, if that takes no more room than it frees."""
    inside = set(map(id, nodes))

    def is_read_outside(name: str) -> bool:
        return graph.is_output(name) or not inside.issuperset(map(id, graph.consumers(name)))

    made = [name for node in nodes for name in node.output if name]
    results = [name for name in made if is_read_outside(name)]
    leaves = {name for node in nodes for name in node.input if name} - set(made)
    freed = sum(_bytes_in_file(graph, name) for name in leaves if not is_read_outside(name))
    freed += sum(node.ByteSize() for node in nodes)
    if not results or sum(_bytes(graph, name) for name in results) > freed:
        return False
    if max(_bytes(graph, name) for name in made) > freed + _MAX_WORKING_BYTES:
        return False
    arrays = _computed(graph, nodes, results)
    if arrays is None:
        return False
    for node in reversed(nodes):
        if graph.owns(node) and any(name in arrays for name in node.output):
            graph.make_constant(node, [arrays.get(name, np.empty(0)) for name in node.output])
    graph.editor.changed("node computed from weights", len(nodes))
    return True


def _bytes(graph: GraphEditor, name: str) -> float:
    """Infinite if it is not known."""
    size = graph.tensor(name).size_in_bytes
    return size if type(size) is int else math.inf


def _bytes_in_file(graph: GraphEditor, name: str) -> float:
    """At the least. Sparse weights and lists of small integers take less than their elements would."""
    stored = graph.stored(name)
    if isinstance(stored, SparseTensorProto):
        return 0
    if stored is not None and (stored.int32_data or stored.int64_data):
        return stored.ByteSize()
    return _bytes(graph, name)


def _computed(graph: GraphEditor, nodes: Sequence[NodeProto], results: Sequence[str]) -> dict[str, Array] | None:
    """None if the runtime might compute anything else."""
    values: dict[str, Any] = {}
    for node in nodes:
        inputs = {name: values[name] if name in values else graph.constant(name) for name in node.input if name}
        outputs = _evaluated(node, inputs, graph.editor.opset)
        if outputs is None:
            return None
        for name, array in zip(node.output, outputs, strict=True):
            expected = graph.tensor(name)
            if array.shape != expected.shape or array.dtype.name != expected.dtype:
                return None
            values[name] = array
    return {name: values[name] for name in results}


def _evaluated(node: NodeProto, inputs: dict[str, Any], opset: int) -> list[Array] | None:
    from onnx.reference import ReferenceEvaluator

    if node.op_type in ("Div", "Mod", "Pow") and any(a.dtype.kind == "i" and (a < 0).any() for a in inputs.values()):
        return None  # numpy rounds these down, and the runtime towards 0
    if node.op_type == "Mod" and any(array.dtype.kind not in "iu" for array in inputs.values()):
        return None  # the evaluator takes no notice of `fmod` for floats
    is_half = any(array.dtype == np.float16 for array in inputs.values())
    if is_half and node.op_type.startswith(_ACCUMULATING):
        return None  # numpy adds up in float16, and the runtime in float32
    graph = GraphProto(node=[node], input=map(helper.make_empty_tensor_value_info, inputs))
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            outputs = [np.asarray(each) for each in ReferenceEvaluator(graph, {"": opset}).run(node.output[:], inputs)]
    except Exception:  # it raises anything for a case that it lacks
        return None
    if is_half and _overflows(inputs.values(), outputs):
        return None
    if node.op_type.startswith("Cast") and not _casts_plainly(inputs[node.input[0]], outputs[0]):
        return None
    return outputs


def _overflows(inputs: Iterable[Array], outputs: Iterable[Array]) -> bool:
    """The runtime's CPU provider may hand such a value on in float32, where it is finite."""
    return any(np.isinf(array).any() for array in outputs) and not any(np.isinf(array).any() for array in inputs)


def _casts_plainly(before: Array, after: Array) -> bool:
    """A float that does not fit an integer type gives what the processor makes of it."""
    if before.dtype.isbuiltin != 1 or after.dtype.isbuiltin != 1 or {before.dtype.kind, after.dtype.kind} - set("biuf"):
        return False
    return not (is_float(before.dtype.name) and after.dtype.kind in "iu") or bool((np.trunc(before) == after).all())
