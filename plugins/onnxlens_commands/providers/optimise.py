"""A model after ONNX Runtime's basic optimisations, which is when providers are offered it."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from onnxlens.model.protos import graphs_in, remove_named, replace_nodes, stored_tensors
from onnxlens.model.storage import Model, dense_parts
from onnxlens.runtime.hosted import Level, Optimiser
from onnxlens.runtime.session import Remote
from onnxlens_commands.providers.depth_marks import remove_depth_marks, with_depth_marks

_WIDENED = "InsertedPrecisionFreeCast_"
_EXPANDED = "_inlfunc_"
_TYPE_ATTRIBUTES = "to", "dtype", "output_dtype"
LOST_CASTS = (
    "ONNX Runtime 1.23 can drop Casts to and from float16, so a float16 node may be judged as float32. "
    "Use 1.24 or later, or add --skip-optimize."
)


def optimised(model: Model, level: Level = "ENABLE_BASIC") -> tuple[Model, list[str]]:
    """The graph without its large weights, and the types of the ops that the runtime took apart and we restored."""
    marked = with_depth_marks(model) if level == "ENABLE_BASIC" else model  # marks can change a higher level's result
    with Remote(Optimiser, marked, level) as optimiser:
        proto = ModelProto.FromString(optimiser.call("optimised"))
    remove_depth_marks(proto.graph)
    for graph in graphs_in(proto.graph)[::-1]:
        _drop_inserted_casts(graph)
    written = {name: node for graph in graphs_in(model.proto.graph) for node in graph.node for name in node.output}
    restored = [op for graph in graphs_in(proto.graph)[::-1] for op in _collapse_functions(graph, written)]
    return Model(proto), list(dict.fromkeys(restored))


def may_lose_casts(model: Model) -> bool:
    """Whether the installed runtime may leave some of the model's float16 out of the optimised graph."""
    if not _casts_float16(model.proto):
        return False
    with Remote(Optimiser, model) as optimiser:
        return not optimiser.call("has_compiler")


def _casts_float16(model: ModelProto) -> bool:
    """Whether the model has Casts, and float16 values that they may make or read."""
    nodes = [node for graph in graphs_in(model.graph) for node in graph.node]
    if not any(node.op_type in ("Cast", "CastLike") for node in nodes):
        return False
    types = {attribute.i for node in nodes for attribute in node.attribute if attribute.name in _TYPE_ATTRIBUTES}
    types |= {value.type.tensor_type.elem_type for value in model.graph.input}
    types |= {part.data_type for tensor in stored_tensors(model) for part in dense_parts(tensor)}
    return TensorProto.FLOAT16 in types


def _drop_inserted_casts(graph: GraphProto) -> None:
    """ONNX Runtime 1.23 gives the graph only after it has widened the float16 nodes that the CPU lacks."""
    if not any(name.startswith(_WIDENED) for node in graph.node for name in node.output):
        return
    for node in graph.node:
        for names in node.input, node.output:
            names[:] = [name.removeprefix(_WIDENED) for name in names]
    replace_nodes(graph, [node for node in graph.node if node.op_type != "Cast" or node.input != node.output])
    remove_named(graph.value_info, {value.name for value in graph.value_info if value.name.startswith(_WIDENED)})


def _collapse_functions(graph: GraphProto, written: dict[str, NodeProto]) -> list[str]:
    """An op that the CPU lacks, such as HardSwish, comes out in pieces. Providers are offered it whole."""

    def is_inner(name: str) -> bool:
        return name.startswith(_EXPANDED) and name not in written

    makers = {name: node for node in graph.node for name in node.output if is_inner(name)}
    if not makers:
        return []
    defined = {n for node in graph.node for n in node.output} | {v.name for v in graph.input}
    defined |= {tensor.name for tensor in graph.initializer}
    nodes, wholes = [], {}
    for node in graph.node:
        if any(map(is_inner, node.output)):  # only an op's last piece has the op's own outputs
            continue
        inner = next(filter(is_inner, node.input), None)
        if inner is None:
            nodes.append(node)
            continue
        whole = NodeProto(op_type=inner.removeprefix(_EXPANDED).partition("_")[0], output=node.output)
        whole.CopyFrom(written.get(node.output[0], whole))
        if not whole.input or not defined.issuperset(filter(None, whole.input)):
            whole.input[:] = [name for name in dict.fromkeys(_sources(node, makers)) if not is_inner(name)]
        wholes[whole.output[0]] = whole
    replace_nodes(graph, [*nodes, *wholes.values()])
    return [whole.op_type for whole in wholes.values()]


def _sources(node: NodeProto, makers: dict[str, NodeProto]) -> Iterator[str]:
    for name in node.input:
        yield from _sources(makers[name], makers) if name in makers else [name]
