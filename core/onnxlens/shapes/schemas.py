"""What onnx itself knows of an op that has no shape rule: its inference, or its function body."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import FunctionProto, NodeProto, TensorProto, TypeProto, defs, helper, numpy_helper

from onnxlens.algebra.dims import formula
from onnxlens.algebra.types import Dim
from onnxlens.model.dtypes import dtype_code, dtype_name, numpy_dtype
from onnxlens.model.graph import Node, op_key
from onnxlens.shapes.node_view import NodeView, attribute_value
from onnxlens.shapes.tensor import Tensor
from onnxlens.support.errors import Unknown, first_line


def find_schema(domain: str, op_type: str, opset: int) -> defs.OpSchema | None:
    """onnx's schema of an op at an opset, if it has one."""
    try:
        return defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


@cache
def schema_facts(domain: str, op_type: str, opset: int) -> tuple[int, Mapping[str, Any]]:
    """The version of the op's schema, and its attributes' defaults."""
    schema = find_schema(domain, op_type, opset)
    if schema is None:
        return 1, {}
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    return schema.since_version, {default.name: attribute_value(default) for default in defaults if default.name}


def function_body(node: Node, view: NodeView) -> FunctionProto | None:
    """A walked node's `standard_function`."""
    return standard_function(node.proto, view.opset, (_input_type(view, index) for index in range(len(node.inputs))))


def standard_function(node: NodeProto, opset: int, input_types: Iterable[TypeProto]) -> FunctionProto | None:
    """The op written in simpler ops, with the schema's default attributes."""
    schema = find_schema(*op_key(node), opset)
    if schema is None:
        return None
    plain = [v for v in schema.function_opset_versions if v <= opset]  # type: ignore[attr-defined]
    typed = [v for v in schema.context_dependent_function_opset_versions if v <= opset]  # type: ignore[attr-defined]
    if plain:
        serialised = schema.get_function_with_opset_version(max(plain))  # type: ignore[attr-defined]
    elif typed:
        types = [each.SerializeToString() for each in input_types]
        build = schema.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
        serialised = build(max(typed), node.SerializeToString(), types)
    else:
        return None
    function = FunctionProto.FromString(serialised)
    function.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.name)
    return function if function.node else None


def infer_outputs(node: Node, view: NodeView, opsets: Mapping[str, int]) -> list[Tensor]:
    """What onnx's inference says of one node."""
    schema = find_schema(*node.op, view.opset)
    if schema is None or not schema.has_type_and_shape_inference_function:
        raise Unknown("no plugin has a shape rule for it")
    present = [index for index in range(len(node.inputs)) if view.has_input(index)]
    types = {node.inputs[index]: _input_type(view, index) for index in present}
    data = {node.inputs[i]: proto for i in present if (proto := _input_data(view.input(i))) is not None}
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    try:
        inferred = onnx.shape_inference.infer_node_outputs(schema, node.proto, types, data, None, imports)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise Unknown(f"onnx's shape inference failed: {first_line(error)}") from error
    symbolic = {formula(size): size for index in present for size in view.shape(index)}
    return [_tensor(inferred.get(name, TypeProto()), symbolic, view) for name in node.outputs]


def _input_type(view: NodeView, index: int) -> TypeProto:
    if not view.has_input(index):
        return TypeProto()
    shape = [size if type(size) is int else formula(size) for size in view.shape(index)]
    return helper.make_tensor_type_proto(dtype_code(view.dtype(index)), shape)


def _input_data(tensor: Tensor) -> TensorProto | None:
    if tensor.value is None or not all(isinstance(element, int | float) for element in tensor.value.flat):
        return None
    return numpy_helper.from_array(np.asarray(tensor.value.tolist()).astype(numpy_dtype(tensor.dtype)))


def _tensor(inferred: TypeProto, symbolic: Mapping[str, Dim], view: NodeView) -> Tensor:
    dtype = dtype_name(inferred.tensor_type.elem_type)
    if not inferred.tensor_type.HasField("shape"):
        return Tensor(dtype)
    sizes = (
        axis.dim_value if axis.HasField("dim_value") else symbolic.get(axis.dim_param)
        for axis in inferred.tensor_type.shape.dim
    )
    return Tensor(dtype, tuple(view.new_size() if size is None else size for size in sizes))
