"""A model after ONNX Runtime's basic optimisations, which is when providers are offered it.

The runtime's compiler is used, and not a session's `optimized_model_filepath`: a session writes its
file later, after wrapping float16 nodes in Casts that no provider sees.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto

from onnxlens.model.protos import graphs_in, replace_nodes
from onnxlens.model.save import by_reference
from onnxlens.model.storage import Model
from onnxlens.runtime.session import loading, onnxruntime, session_options

_KEPT_BYTES = 1 << 16  # enough for any operand whose contents a provider examines
_EXPANDED = "_inlfunc_"


def optimised(model: Model) -> tuple[Model, list[str]]:
    """The graph without its large weights, and the op types that are expanded if no provider takes them."""
    ort = onnxruntime()

    def place(name: str, value: Any, _: Any) -> Any:
        size = value.tensor_size_in_bytes()
        return ort.OrtExternalInitializerInfo("unwritten", 0, size) if size > _KEPT_BYTES else None

    serialised, folder = by_reference(model)
    with loading():
        compiler = ort.ModelCompiler(
            session_options(folder),
            serialised,
            graph_optimization_level=ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
            get_initializer_location_func=place,
        )
        proto = ModelProto.FromString(compiler.compile_to_bytes())
    written = {name: node for graph in graphs_in(model.proto.graph) for node in graph.node for name in node.output}
    restored = [op for graph in graphs_in(proto.graph)[::-1] for op in _collapse_functions(graph, written)]
    return Model(proto), restored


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
        inner = next(filter(is_inner, node.input), None)
        if inner is None and not any(map(is_inner, node.output)):
            nodes.append(node)
        elif inner and not any(map(is_inner, node.output)):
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
