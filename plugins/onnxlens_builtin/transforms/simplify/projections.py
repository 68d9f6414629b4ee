"""Products with a bias that are reshaped anyway, as attention's are into heads. As Gemms they take fewer nodes."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from onnx import NodeProto

from onnxlens.api import Draft, Editor, GraphEditor, Unsuitable, is_float, require
from onnxlens_builtin.transforms.rewriting import indices
from onnxlens_builtin.transforms.simplify.folds import keep_identity
from onnxlens_builtin.transforms.simplify.sweeping import has_one_reader, is_made_by, live_nodes, made_by


class _Projection(NamedTuple):
    product: Draft
    bias: str
    reshape: NodeProto


def flatten(editor: Editor) -> None:
    """Each loses its Add, and those that read one value share the Reshape that lays it flat."""
    for graph in editor.graphs():
        by_source: dict[str, list[_Projection]] = {}
        for reshape in live_nodes(graph, "Reshape"):
            with suppress(Unsuitable):
                found = _projection(graph, reshape)
                by_source.setdefault(found.product.input(0), []).append(found)
        for source, group in by_source.items():
            merges_with_maker = is_made_by(graph, source, "Reshape") and has_one_reader(graph, source)
            for projection in group if len(group) > 1 or merges_with_maker else ():
                _as_gemm(graph, projection)
                editor.changed("MatMul and Add merged into a Gemm")


def _projection(graph: GraphEditor, reshape: NodeProto) -> _Projection:
    target = graph.constant(reshape.input[1])
    require(target is not None and target.all(), "its target may copy a size of its input")
    add = made_by(graph, reshape.input[0], "Add", only_for_one=True)
    bias, result = sorted(add.node.input, key=lambda name: graph.stored(name) is None)
    product = made_by(graph, result, "MatMul", only_for_one=True)
    weight = product.shape(1)
    require(graph.stored(bias) and graph.stored(product.input(1)), "it has no stored weight and bias")
    require(len(product.shape(0)) > 2 and len(weight) == 2 and all(weight), "it is no batched product by a matrix")
    require(graph.tensor(bias).shape == weight[1:], "its addend is no bias")
    require(is_float(graph.tensor(result).dtype), "Gemm is for floats")
    require(graph.tensor(reshape.output[0]).shape != graph.tensor(result).shape, "it reshapes nothing")
    return _Projection(product, bias, reshape)


def _as_gemm(graph: GraphEditor, projection: _Projection) -> None:
    product = projection.product
    draft = Draft(graph, projection.reshape)
    rows = draft.Reshape(product.input(0), indices(-1, product.shape(1)[0]))
    result = draft.Gemm(rows, product.input(1), projection.bias)
    draft.become(draft.Reshape(result, draft.input(1)))
    keep_identity(product, result)
