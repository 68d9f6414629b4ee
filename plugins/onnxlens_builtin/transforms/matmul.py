"""A batch of rows times a constant matrix, as the 2-D Gemm that providers take."""

import numpy as np

from onnxlens.api import Draft, require
from onnxlens_builtin.transforms.rewriting import indices, node_rewrite


def _rewrite(draft: Draft) -> str | None:
    (x, weight), graph = draft.node.input, draft.graph
    matrix = graph.tensor(weight)
    if matrix.shape is None or len(matrix.shape) != 2 or len(draft.shape()) < 3:
        return None
    is_stored = graph.stored(weight) is not None  # asked first, as `constant` reads the whole weight
    require(is_stored or graph.constant(weight) is not None, "its second operand is not constant")
    require(0 not in (*draft.shape(), *matrix.shape), "an operand is empty")
    zeros = draft.floats(np.zeros(matrix.shape[1]))
    rows = draft.Reshape(x, indices(-1, matrix.shape[0]))
    bias = [zeros] if graph.editor.opset < 11 else []  # C was required then
    result = draft.Gemm(rows, weight, *bias)
    _restore_axes(draft, result, len(zeros))
    return "MatMul written as Reshape, Gemm and Reshape"


def _restore_axes(draft: Draft, rows: str, width: int) -> None:
    sizes = [size if type(size) is int else -1 for size in draft.shape()[:-1]]
    if sizes.count(-1) <= 1:
        draft.Reshape(rows, indices(*sizes, width))
        return
    require(draft.graph.editor.opset >= 14, "below opset 14, Reshape cannot restore two dynamic axes if one is 0")
    measured = draft.Gather(draft.Shape(draft.input(0)), indices(*range(len(sizes))))
    draft.Reshape(rows, draft.Concat(measured, indices(width), axis=0), allowzero=1)


TRANSFORMS = [node_rewrite("matmul-to-gemm", "Write a batched MatMul by a constant as a Gemm.", "MatMul", _rewrite)]
