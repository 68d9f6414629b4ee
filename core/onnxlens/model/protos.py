"""Finding things in ONNX's protobuf messages, wherever they are nested."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from typing import Any

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from google.protobuf.message import Message
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from onnxlens.model.storage import AnyTensor, dense_parts


def subgraphs(node: NodeProto) -> list[GraphProto]:
    """The graphs in a node's attributes."""
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs_in(graph: GraphProto) -> list[GraphProto]:
    """The graph and all those inside it, each before its own subgraphs."""
    return [graph, *(inner for node in graph.node for body in subgraphs(node) for inner in graphs_in(body))]


def parts_of(message: Any) -> Iterator[Any]:
    """A model or a part of one, and every graph, function, node, attribute, value and tensor in it.

    These are the messages that can hold a `doc_string` or `metadata_props`.
    """
    if "doc_string" in message.DESCRIPTOR.fields_by_name:
        yield message
    for field, content in message.ListFields():
        if field.message_type and field.message_type.name not in ("TypeProto", "StringStringEntryProto"):
            for inner in [content] if isinstance(content, Message) else content:
                yield from parts_of(inner)


def remove_named(items: RepeatedCompositeFieldContainer[Any], names: Container[str]) -> None:
    """Remove from a protobuf list the items that have these names."""
    for position in reversed([position for position, item in enumerate(items) if item.name in names]):
        del items[position]


def replace_nodes(graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
    """Give a graph these nodes, which may be some of its own."""
    copies = GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copies.node)


def stored_tensors(proto: ModelProto) -> Iterator[AnyTensor]:
    """Every tensor in a model, wherever it is."""
    yield from _in_graph(proto.graph)
    for training in proto.training_info:
        yield from _in_graph(training.initialization)
        yield from _in_graph(training.algorithm)
    for function in proto.functions:
        yield from _in_attributes(function.attribute_proto)
        yield from _in_nodes(function.node)


def dense_tensors(proto: ModelProto) -> list[TensorProto]:
    """The same, with each sparse tensor as its values and its indices."""
    return [part for tensor in stored_tensors(proto) for part in dense_parts(tensor)]


def _in_graph(graph: GraphProto) -> Iterator[AnyTensor]:
    yield from graph.initializer
    yield from graph.sparse_initializer
    yield from _in_nodes(graph.node)


def _in_nodes(nodes: Iterable[NodeProto]) -> Iterator[AnyTensor]:
    return _in_attributes(attribute for node in nodes for attribute in node.attribute)


def _in_attributes(attributes: Iterable[AttributeProto]) -> Iterator[AnyTensor]:
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("sparse_tensor"):
            yield attribute.sparse_tensor
        yield from attribute.tensors
        yield from attribute.sparse_tensors
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from _in_graph(graph)
