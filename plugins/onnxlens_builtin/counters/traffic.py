"""The ops that read less than all of their inputs."""

from collections.abc import Callable, Iterable

from onnxlens.api import Dim, NodeView, Tensor, Unknown, ceil_div, product, total
from onnxlens_builtin.op_tables import microsoft


def _bytes(tensors: Iterable[Tensor | None]) -> Dim:
    sizes = [tensor.size_in_bytes for tensor in tensors if tensor]
    if None in sizes:
        raise Unknown("a size is not known")
    return total(filter(None, sizes))


def selected(node: NodeView) -> Dim:
    """Of the data, as much as comes out; and all of the indices."""
    return _bytes([node.outputs[0], *node.inputs[1:]])


def embedded(node: NodeView) -> Dim:
    """One row of each table for each token, and all other inputs."""
    rows = [Tensor(table.dtype, node.output_shape()) for table in node.inputs[2:5] if table]
    return _bytes([*node.inputs[:2], *rows, *node.inputs[5:]])


def selected_blocks(node: NodeView) -> Dim:
    """The chosen rows of the packed table, of its scales and of its zero points; and the indices."""
    rows = node.shape(0)[node.attr("gather_axis", 0)]
    chosen = product(node.shape(1))
    tables = _bytes([node.input(0), *node.inputs[2:]])
    return product((chosen, ceil_div(tables, rows))) + _bytes([node.input(1)])


BYTES_READ: dict[str, Callable[[NodeView], Dim]] = {
    "Shape Size EyeLike RandomNormalLike RandomUniformLike SequenceLength OptionalHasElement": lambda _: 0,
    "CastLike": lambda node: _bytes(node.inputs[:1]),
    "Compress Gather GatherElements GatherND SequenceAt Slice" + microsoft("GatherND"): selected,
    microsoft("EmbedLayerNormalization QEmbedLayerNormalization"): embedded,
    microsoft("GatherBlockQuantized"): selected_blocks,
}
