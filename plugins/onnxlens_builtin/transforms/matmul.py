"""A batch of rows times a constant matrix, as the 2-D Gemm that providers take."""

import numpy as np

from onnxlens.api import Array, Shape
from onnxlens_builtin.transforms.rewriting import Draft, indices, node_rewrite, require


def _rewrite(draft: Draft) -> str | None:
    (x, weight), graph = draft.node.input, draft.graph
    matrix = graph.tensor(weight)
    if matrix.shape is None or len(matrix.shape) != 2 or len(draft.shape()) < 3:
        return None
    require(graph.constant(weight) is not None, "its second operand is not constant")
    require(0 not in (*draft.shape(), *matrix.shape), "an operand is empty")
    zeros = draft.floats(np.zeros(matrix.shape[1]))
    rows = draft.add("Reshape", x, indices(-1, matrix.shape[0]))
    result = draft.add("Gemm", rows, weight, *[zeros] * (graph.editor.opset < 11))  # C was required then
    draft.add("Reshape", result, _target(draft, draft.shape()[:-1], len(zeros)))
    return "MatMul written as Reshape, Gemm and Reshape"


def _target(draft: Draft, leading: Shape, width: int) -> str | Array:
    sizes = [size if type(size) is int else -1 for size in leading]
    if sizes.count(-1) <= 1:
        return indices(*sizes, width)
    measured = draft.add("Gather", draft.add("Shape", draft.node.input[0]), indices(*range(len(sizes))))
    return draft.add("Concat", measured, indices(width), axis=0)


TRANSFORMS = [node_rewrite("matmul-to-gemm", "Write a batched MatMul by a constant as a Gemm.", "MatMul", _rewrite)]
