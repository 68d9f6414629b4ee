"""float32 in place of float16, bfloat16 and float64."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, NodeProto, TensorProto, TypeProto, ValueInfoProto

from onnxlens.api import Array, Editor, ModelError, Transform, dtype_code, dtype_name, parts_of
from onnxlens_builtin.transforms.rewriting import cast_port

OTHER_FLOATS = "float16", "bfloat16", "float64"

_NAMING_A_TYPE = "dtype", "output_datatype", "output_dtype", "precision", "softmax_precision", "stash_type", "to"
_OUR_MODULES = "/preprocessing/", "/postprocessing/"
_LARGEST = np.finfo(np.float32).max

_Op = tuple[str, str, str]
"""A domain, a name and an overload."""


@dataclass(frozen=True)
class SingleOptions:
    keep_io: bool = field(default=False, metadata={"help": "Keep the types of inputs and outputs, with Casts."})


def to_float32(editor: Editor, dtypes: Collection[str], keep_io: bool) -> None:
    """Everywhere: in weights, attributes and declarations, in subgraphs and in functions."""
    if keep_io and not _computes_in(editor, dtypes):
        return
    codes = set(map(dtype_code, dtypes))
    graph = editor.proto.graph
    weights = {tensor.name for tensor in graph.initializer}
    ports = [value for value in (*graph.input, *graph.output) if value.name not in weights]
    old_types = {value.name: value.type.tensor_type.elem_type for value in ports}
    for part in parts_of(editor.proto):
        own = codes - {TensorProto.DOUBLE} if _is_ours(part) else codes
        if isinstance(part, TensorProto) and part.data_type in own:
            editor.changed(f"{dtype_name(part.data_type)} tensor stored in float32")
            editor.store(part, _narrowed(editor.array(part)))
        elif isinstance(part, ValueInfoProto):
            _retype(part.type, own)
        elif isinstance(part, NodeProto):
            _retype_node(editor, part, own)
        elif isinstance(part, FunctionProto):
            _retype_attributes(editor, (part.domain, part.name, part.overload), part.attribute_proto, own)
    editor.refresh()
    _drop_idle_casts(editor)
    for name, old in ((name, old) for name, old in old_types.items() if old in codes):
        if keep_io:
            cast_port(editor, name, old)
        else:
            editor.changed(f"{dtype_name(old)} input or output made float32")


def _is_ours(part: Any) -> bool:
    """Those nodes work out a picture's size in float64, as Python would."""
    return str(getattr(part, "name", "")).startswith(_OUR_MODULES)


def _computes_in(editor: Editor, dtypes: Container[str | None]) -> bool:
    """Whether it has more of these types than the Casts at its ends."""
    tensors = (part for part in parts_of(editor.proto) if isinstance(part, TensorProto) and not _is_ours(part))
    nodes = ((graph, node) for graph in editor.graphs() for node in graph.nodes() if node.op_type != "Cast")
    made = (graph.tensor(name).dtype for graph, node in nodes if not _is_ours(node) for name in node.output if name)
    return any(dtype_name(tensor.data_type) in dtypes for tensor in tensors) or any(dtype in dtypes for dtype in made)


def _narrowed(array: Array) -> Array:
    """The least float64 is a mask, which must not become infinite."""
    if array.dtype == np.float64:
        array = np.where(np.isinf(array), array, array.clip(-_LARGEST, _LARGEST))
    return array.astype(np.float32)


def _retype(declared: TypeProto, codes: Container[int]) -> None:
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        _retype(getattr(declared, kind).elem_type, codes)
    elif kind in ("tensor_type", "sparse_tensor_type") and getattr(declared, kind).elem_type in codes:
        getattr(declared, kind).elem_type = TensorProto.FLOAT


def _retype_node(editor: Editor, node: NodeProto, codes: Container[int]) -> None:
    if node.op_type == "BitCast":
        raise ModelError(f"The node '{editor.name_of(node)}' reads a value's bits, so no type can be changed.")
    _retype_attributes(editor, (node.domain, node.op_type, node.overload), node.attribute, codes)


def _retype_attributes(editor: Editor, op: _Op, attributes: Iterable[AttributeProto], codes: Container[int]) -> None:
    for attribute in attributes:
        if attribute.type == AttributeProto.INT and attribute.i in codes and _names_a_type(editor, op, attribute.name):
            attribute.i = TensorProto.FLOAT
            editor.changed("node made to give float32")


def _names_a_type(editor: Editor, op: _Op, attribute: str) -> bool:
    """A function's attribute does if the body hands it on to one that does."""
    function = next((each for each in editor.proto.functions if (each.domain, each.name, each.overload) == op), None)
    if function is None:
        return attribute in _NAMING_A_TYPE
    nodes = (part for part in parts_of(function) if isinstance(part, NodeProto))
    uses = ((node, each.name) for node in nodes for each in node.attribute if each.ref_attr_name == attribute)
    return any(_names_a_type(editor, (node.domain, node.op_type, node.overload), name) for node, name in uses)


def _drop_idle_casts(editor: Editor) -> None:
    for graph in editor.graphs():
        for node in graph.nodes("Cast"):
            if graph.tensor(node.input[0]).dtype == graph.tensor(node.output[0]).dtype == "float32":
                editor.changed("Cast dropped", graph.bypass(node, node.input[:]))


TRANSFORMS = [
    Transform(
        name="to-fp32",
        summary="Convert from float16, bfloat16 or float64.",
        apply=lambda editor, options: to_float32(editor, OTHER_FLOATS, options.keep_io),
        options=SingleOptions,
        rewrites=OTHER_FLOATS,
        advised_options={"keep_io": True},
    )
]
