"""float32 in place of float16, bfloat16 and float64."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from onnx import AttributeProto, NodeProto, TensorProto, TypeProto, ValueInfoProto

from onnxlens.api import Array, Editor, ModelError, Transform, dtype_name, parts_of
from onnxlens_builtin.transforms.rewriting import cast_port

OTHER_FLOATS = "float16", "bfloat16", "float64"

_NAMING_A_TYPE = "dtype", "output_datatype", "output_dtype", "precision", "softmax_precision", "stash_type", "to"
_LARGEST = np.finfo(np.float32).max


@dataclass(frozen=True)
class SingleOptions:
    keep_io: bool = field(default=False, metadata={"help": "Inputs and outputs keep their types, behind Casts."})


def to_float32(editor: Editor, options: SingleOptions) -> None:
    """Everywhere: in weights, attributes and declarations, in subgraphs and in functions."""
    if options.keep_io and not _computes_otherwise(editor):
        return
    graph = editor.proto.graph
    weights = {tensor.name for tensor in graph.initializer}
    ports = [value for value in (*graph.input, *graph.output) if value.name not in weights]
    old_types = {value.name: value.type.tensor_type.elem_type for value in ports}
    for part in parts_of(editor.proto):
        if isinstance(part, TensorProto) and _is_other(part.data_type):
            editor.changed(f"{dtype_name(part.data_type)} tensor stored in float32")
            editor.store(part, _narrowed(editor.array(part)))
        elif isinstance(part, ValueInfoProto):
            _retype(part.type)
        elif isinstance(part, NodeProto):
            _retype_node(editor, part)
    editor.refresh()
    _drop_idle_casts(editor)
    for name, old in ((name, old) for name, old in old_types.items() if _is_other(old)):
        if options.keep_io:
            cast_port(editor, name, old)
        else:
            editor.changed(f"{dtype_name(old)} input or output made float32")


def _is_other(code: int) -> bool:
    return dtype_name(code) in OTHER_FLOATS


def _computes_otherwise(editor: Editor) -> bool:
    """Whether it has more of those types than the Casts at its ends."""
    nodes = ((graph, node) for graph in editor.graphs() for node in graph.nodes() if node.op_type != "Cast")
    made = (graph.tensor(name).dtype for graph, node in nodes for name in node.output if name)
    stored = (dtype_name(part.data_type) for part in parts_of(editor.proto) if isinstance(part, TensorProto))
    return any(dtype in OTHER_FLOATS for dtype in stored) or any(dtype in OTHER_FLOATS for dtype in made)


def _narrowed(array: Array) -> Array:
    """The least float64 is a mask, which must not become infinite."""
    if array.dtype == np.float64:
        array = np.where(np.isinf(array), array, array.clip(-_LARGEST, _LARGEST))
    return array.astype(np.float32)


def _retype(declared: TypeProto) -> None:
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        _retype(getattr(declared, kind).elem_type)
    elif kind in ("tensor_type", "sparse_tensor_type") and _is_other(getattr(declared, kind).elem_type):
        getattr(declared, kind).elem_type = TensorProto.FLOAT


def _retype_node(editor: Editor, node: NodeProto) -> None:
    if node.op_type == "BitCast":
        raise ModelError(f"The node '{editor.name_of(node)}' reads a value's bits, so no type can be changed.")
    for attribute in node.attribute:
        if attribute.name in _NAMING_A_TYPE and attribute.type == AttributeProto.INT and _is_other(attribute.i):
            attribute.i = TensorProto.FLOAT
            editor.changed("type in a node's attribute made float32")


def _drop_idle_casts(editor: Editor) -> None:
    for graph in editor.graphs():
        for node in graph.nodes("Cast"):
            if graph.tensor(node.input[0]).dtype == graph.tensor(node.output[0]).dtype == "float32":
                editor.changed("Cast dropped", graph.bypass(node, node.input[:]))


TRANSFORMS = [
    Transform(
        name="to-fp32",
        summary="Convert from float16, bfloat16 or float64.",
        apply=to_float32,
        options=SingleOptions,
        rewrites=OTHER_FLOATS,
        advised_options={"keep_io": True},
    )
]
