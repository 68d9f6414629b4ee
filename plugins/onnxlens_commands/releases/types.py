"""The type of every value, also where shapes are unknown or wrong, and in branches that never run."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import TypeAlias

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper

from onnxlens.model.dtypes import dtype_code, dtype_name
from onnxlens.model.functions import instantiate
from onnxlens.model.graph import Graph, op_key, op_label
from onnxlens.model.storage import Model
from onnxlens.model.view import ModelView
from onnxlens.shapes.schemas import find_schema, standard_function
from onnxlens_commands.releases.table import Types, op_version, releases

_Nesting: TypeAlias = tuple[tuple[NodeProto, str], ...]

_SEQUENCES = {code: f"seq(tensor({name.lower()}))" for name, code in TensorProto.DataType.items() if code}
_ITEMS = {name: code for code, name in _SEQUENCES.items()}
_CONTROL_FLOW = {("", "If"), ("", "Loop"), ("", "Scan")}
_ANY_OPSET = 1 << 30


@dataclass(frozen=True, eq=False)
class TypedNode:
    """A node with the types of its operands, such as "float32". None is unknown, or left out."""

    name: str
    proto: NodeProto
    inputs: Types
    outputs: Types
    opsets: Mapping[str, int]
    written: NodeProto
    """The node in the file: `proto` itself, or the call of the function that it came from."""
    inside: _Nesting
    """The nodes whose subgraphs hold it, outermost first, each with the name of the attribute."""

    @property
    def domain(self) -> str:
        """Empty for ONNX's own ops."""
        return op_key(self.proto)[0]

    @property
    def op(self) -> str:
        """Such as "Conv" or "com.microsoft::Gelu"."""
        return op_label(op_key(self.proto))

    def body(self, prefix: str) -> list[NodeProto]:
        """The node as ONNX defines it in simpler ops, if it does. Inner names start with `prefix`."""
        function = standard_function(self.proto, self.opsets.get(self.domain, 1), map(_type_proto, self.inputs))
        return instantiate(function, self.proto, prefix) if function else []


def typed_nodes(model: ModelProto) -> list[TypedNode]:
    """Every node that may run, with those of subgraphs and of the functions that are called, but for Constants."""
    return nodes_of(ModelView(Model(model)))


def nodes_of(view: ModelView) -> list[TypedNode]:
    """The same, of a view."""
    return list(_walk(view.graph, view.opsets, {}, ()))


def typed_body(node: TypedNode) -> list[TypedNode]:
    """The node's `body`, with types."""
    types = {name: known for name, known in zip(node.proto.input, node.inputs, strict=True) if name}
    inputs = [helper.make_value_info(name, _type_proto(known)) for name, known in types.items()]
    graph = GraphProto(node=node.body(f"{node.name}#/"), input=inputs)
    imports = [helper.make_opsetid(*entry) for entry in node.opsets.items()]
    return typed_nodes(ModelProto(graph=graph, opset_import=imports))


def _type_proto(name: str | None) -> TypeProto:
    """A type with no shape, which is empty if the name is not known."""
    if name in _ITEMS:
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(_ITEMS[name], None))
    return helper.make_tensor_type_proto(dtype_code(name), None) if dtype_code(name) else TypeProto()


def _name(declared: TypeProto) -> str | None:
    item = declared.sequence_type.elem_type.tensor_type.elem_type
    return _SEQUENCES.get(item) or dtype_name(declared.tensor_type.elem_type)


def _walk(
    graph: Graph, opsets: Mapping[str, int], known: MutableMapping[str, str | None], inside: _Nesting
) -> Iterator[TypedNode]:
    """`known` has the types of outer values, and gets those of the graph's own."""
    declared = {value.name: _name(value.type) for value in (*graph.proto.value_info, *graph.proto.output)}
    known.update({value.name: _name(value.type) for value in graph.inputs})
    known.update({name: weight.dtype for name, weight in graph.weights.items()})
    for node in graph.nodes:
        inputs = [known.get(name) for name in node.inputs]
        inferred = _output_types(node.proto, inputs, opsets)
        for attribute, body in node.subgraphs.items():
            inner = ChainMap({}, known)
            yield from _walk(body, opsets, inner, (*inside, (node.proto, attribute)))
            if node.op in _CONTROL_FLOW and len(body.outputs) >= len(node.outputs):
                inferred = [inner.get(name) for name in body.outputs[len(body.outputs) - len(node.outputs) :]]
        known.update((name, t or declared.get(name)) for name, t in zip(node.outputs, inferred, strict=True) if name)
        outputs = [known.get(name) for name in node.outputs]
        yield TypedNode(node.name, node.proto, inputs, outputs, opsets, node.written, inside)


def _output_types(node: NodeProto, inputs: Types, opsets: Mapping[str, int]) -> Types:
    op = op_key(node)
    opset = opsets.get(op[0], _ANY_OPSET)
    version = op_version(releases()[-1], op_label(op), opset)
    told: Types = version.output_types(inputs, len(node.output)) if version else [None] * len(node.output)
    if None not in told:
        return told
    inferred = _inferred_by_onnx(node, inputs, opset)
    return [name or _name(inferred.get(output, TypeProto())) for name, output in zip(told, node.output, strict=True)]


def _inferred_by_onnx(node: NodeProto, inputs: Types, opset: int) -> Mapping[str, TypeProto]:
    """For the ops whose attributes decide, such as Cast."""
    schema = find_schema(*op_key(node), opset)
    types = {name: _type_proto(each) for name, each in zip(node.input, inputs, strict=True) if name}
    if schema is None or any(attribute.HasField("g") for attribute in node.attribute):
        return {}
    if not all(each.WhichOneof("value") for each in types.values()):
        return {}
    try:
        return onnx.shape_inference.infer_node_outputs(schema, node, types)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return {}
