"""Initializers to sparse ones in COO form, and back. This changes storage only: runtimes expand them on load."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxlens.api import Array, Editor, GraphEditor, Transform, Unsuitable, UsageError, dtype_name, is_float, require
from onnxlens_builtin.op_tables import REDUCTIONS, by_op
from onnxlens_builtin.transforms.rewriting import optional_input, stored_names

_SPARSE_IR_VERSION = 6
_INDEX_BYTES = 8
_LOADABLE = """
    bfloat16 bool float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz float16 float32 float64
    int8 int16 int32 int64 uint8 uint16 uint32 uint64
""".split()
_LONGEST_SHAPE_TABLE = 1024
_BROKEN_BY_ZERO = ("Div", "Log", "Pow", "QuantizeLinear", "Reciprocal", "Sqrt")

_SHAPE_INPUTS_TABLE = {
    "BlackmanWindow ConstantOfShape HammingWindow HannWindow MelWeightMatrix Range": (0, 1, 2),
    "AffineGrid CenterCropPad Expand OneHot Reshape Split SplitToSequence Squeeze Tile TopK Unsqueeze Upsample": (1,),
    REDUCTIONS: (1,),
    "Col2Im DFT Resize Slice": (1, 2, 3, 4),
    "MaxUnpool": (2,),
    "Pad STFT": (1, 3),
}
_SHAPE_INPUTS = {op_type: positions for _, op_type, positions in by_op(_SHAPE_INPUTS_TABLE)}
"""The inputs whose contents decide an output's shape."""


@dataclass(frozen=True)
class SparsifyOptions:
    threshold: float = field(
        default=0.5,
        metadata={
            "help": "The fraction of zeros from which a weight is stored as sparse.",
            "metavar": "SHARE",
            "aliases": ["--sparsity_threshold"],
        },
    )
    tolerance: float = field(
        default=0.0, metadata={"help": "The largest magnitude that counts as zero.", "metavar": "X"}
    )
    exclude: tuple[str, ...] = field(default=(), metadata={"help": "Keep this tensor dense.", "metavar": "NAME"})
    allow_growth: bool = field(default=False, metadata={"help": "Convert a weight even if its sparse form is larger."})

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1 or self.tolerance < 0:
            raise ValueError("the threshold must be from 0 to 1, and the tolerance zero or more.")


def _sparsify(editor: Editor, options: SparsifyOptions) -> None:
    excluded = _excluded(editor, options)
    for_shapes = _shape_sources(editor)
    for graph in editor.graphs():
        converted = []
        for position, tensor in enumerate(graph.proto.initializer):
            try:
                require(tensor.name not in excluded, "excluded")
                require(tensor.name not in for_shapes, "shapes depend on it")
                _add_sparse(graph, tensor, options)
                converted.append(position)
            except Unsuitable as reason:
                editor.left(tensor.name, str(reason))
        for node in graph.nodes("Constant"):
            if not graph.tensor(node.output[0]).is_small:
                editor.left(node, "it is a Constant node, not an initializer")
        if converted:
            editor.require_ir_version(_SPARSE_IR_VERSION)
        for position in reversed(converted):
            del graph.proto.initializer[position]
        editor.changed("initializer made sparse", len(converted))


def _excluded(editor: Editor, options: SparsifyOptions) -> set[str]:
    known = {name for graph in editor.graphs() for name in stored_names(graph.proto)}
    names = {name for word in options.exclude for name in ([word] if word in known else word.split(";")) if name}
    for name in sorted(names - known):
        raise UsageError(f"--exclude names '{name}', but the model has no such initializer.")
    return names


def _shape_sources(editor: Editor) -> set[str]:
    """The values that reach an input such as a Reshape's target, directly or through shape arithmetic."""
    nodes = [(graph, node) for graph in editor.graphs() for node in graph.nodes(*_SHAPE_INPUTS)]
    pending = [(graph, optional_input(node, index)) for graph, node in nodes for index in _SHAPE_INPUTS[node.op_type]]
    found = {""}
    while pending:
        graph, name = pending.pop()
        elements = math.prod(size for size in graph.tensor(name).shape or () if type(size) is int)
        if name not in found and elements <= _LONGEST_SHAPE_TABLE:
            found.add(name)
            if (producer := graph.producer(name)) and producer.op_type not in ("Shape", "Size"):
                pending += [(graph, source) for source in producer.input]
    return found


def _add_sparse(graph: GraphEditor, tensor: TensorProto, options: SparsifyOptions) -> None:
    dtype = dtype_name(tensor.data_type)
    require(tensor.dims and all(tensor.dims), "a scalar or an empty tensor cannot be sparse")
    require(dtype in _LOADABLE, f"ONNX Runtime does not load sparse {dtype}")
    require(not graph.is_output(tensor.name), "it is a graph output")
    dense = graph.editor.array(tensor).reshape(-1)
    kept = _nonzero(dense, options.tolerance if is_float(dtype) else 0)
    if not kept.any() or _may_be_an_epsilon(graph, tensor.name):  # then its small numbers are no noise
        kept = _nonzero(dense, 0)
    count = np.count_nonzero(kept)
    require((dense.size - count) / dense.size >= options.threshold, "too few zeros")
    require(options.allow_growth or count * (dense.itemsize + _INDEX_BYTES) < dense.nbytes, "it would grow")
    positions = np.flatnonzero(kept)
    sparse = graph.proto.sparse_initializer.add(dims=tensor.dims)
    _store(sparse.values, dense[positions], like=tensor)
    _store(sparse.indices, positions.astype(np.int64, copy=False), like=TensorProto())


def _may_be_an_epsilon(graph: GraphEditor, name: str) -> bool:
    """Whether it reaches an op that zero breaks, at once or through one that offsets a value."""
    readers = graph.consumers(name)
    offsets = (node for node in readers if node.op_type in ("Add", "Clip", "Max", "Sub", "Sum", "Where"))
    later = [reader for node in offsets for reader in graph.consumers(node.output[0])]
    return any(node.op_type in _BROKEN_BY_ZERO for node in (*readers, *later))


def _nonzero(array: Array, tolerance: float) -> Array:
    """NaN fails every comparison, so what is kept is what is not known to be small."""
    if not tolerance:
        return np.asarray(array != 0)
    wide = array if array.itemsize > 2 else array.astype(np.float32)
    return np.asarray(~((wide <= tolerance) & (wide >= -tolerance)))


def _store(target: TensorProto, array: Array, like: TensorProto) -> None:
    target.CopyFrom(numpy_helper.from_array(array, like.name or None))
    target.metadata_props.extend(like.metadata_props)
    if like.doc_string:
        target.doc_string = like.doc_string


def _densify(editor: Editor, options: object) -> None:
    for graph in editor.graphs():
        for sparse in graph.proto.sparse_initializer:
            _store(graph.proto.initializer.add(), editor.array(sparse), like=sparse.values)
        editor.changed("initializer made dense", len(graph.proto.sparse_initializer))
        del graph.proto.sparse_initializer[:]


TRANSFORMS = [
    Transform(
        name="sparsify",
        summary="Store weights that are mostly zeros as sparse tensors.",
        apply=_sparsify,
        options=SparsifyOptions,
    ),
    Transform(name="densify", summary="Store sparse initializers as ordinary ones.", apply=_densify),
]
