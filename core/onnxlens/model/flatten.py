"""A graph view written back as a model, as a runtime holds it after loading."""

from __future__ import annotations

from collections.abc import Callable

from onnx import GraphProto, ModelProto, SparseTensorProto, helper

from onnxlens.model.graph import Graph
from onnxlens.model.storage import Model
from onnxlens.model.view import ModelView

Finish = Callable[[Graph, GraphProto], None]


def flattened(view: ModelView, finish: Finish) -> Model:
    """Nodes in running order, functions inlined and Constant nodes as initializers.

    `finish` may edit each graph's copy, whose nodes are in the order of the view's.
    """
    source = view.model.proto
    proto = ModelProto(
        ir_version=max(source.ir_version, 4),
        opset_import=[helper.make_opsetid(domain, version) for domain, version in view.opsets.items()],
        functions=source.functions if any(view.local_function(n.proto) for n in view.graph.all_nodes()) else (),
    )
    _copy(view.graph, proto.graph, finish, overridable=source.ir_version >= 4)
    return view.model.with_proto(proto)


def _copy(graph: Graph, proto: GraphProto, finish: Finish, overridable: bool) -> None:
    proto.name = graph.proto.name or "graph"
    proto.input.extend(graph.proto.input if overridable else graph.inputs)
    proto.output.extend(graph.proto.output)
    proto.value_info.extend(graph.proto.value_info)
    for name, weight in graph.weights.items():
        if isinstance(weight.proto, SparseTensorProto):
            proto.sparse_initializer.append(weight.proto)
            proto.sparse_initializer[-1].values.name = name
        else:
            proto.initializer.append(weight.proto)
            proto.initializer[-1].name = name
    for node in graph.nodes:
        proto.node.append(node.proto)
        for attribute in proto.node[-1].attribute if node.subgraphs else ():
            if attribute.name in node.subgraphs:
                attribute.g.Clear()
                _copy(node.subgraphs[attribute.name], attribute.g, finish, overridable)
    finish(graph, proto)


def forget_shapes(graph: GraphProto) -> None:
    """Remove what the graph declares of the shapes that follow from its inputs."""
    del graph.value_info[:]
    for output in graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
