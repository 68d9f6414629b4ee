"""Matrix products and Einsum."""

from __future__ import annotations

from onnxlens.api import NodeView, Shape, SizeError, Tensor
from onnxlens_builtin.einsum import read_equation
from onnxlens_builtin.op_tables import microsoft
from onnxlens_builtin.shapes.common import Rules, shaped


def _product_shape(node: NodeView, a: Shape, b: Shape) -> Shape:
    if not a or not b:
        raise SizeError("a scalar cannot be an operand of a matrix product")
    node.require_equal(a[-1], b[-2] if len(b) > 1 else b[0])
    columns = b[-1:] if len(b) > 1 else ()
    return (*node.broadcast(a[:-2], b[:-2]), *a[-2:-1], *columns)


def _operand(node: NodeView, index: int, side: str) -> Shape:
    """An operand as it is multiplied, after the transposes that Gemm and FusedMatMul fold in."""
    shape = node.shape(index)
    if len(shape) > 2 and node.attr(f"transBatch{side}", 0):
        shape = (*shape[1:-1], shape[0], shape[-1])
    return (*shape[:-2], *reversed(shape[-2:])) if node.attr(f"trans{side}", 0) else shape


def _multiplied(node: NodeView, dtype: str | None, second: int = 1) -> Tensor:
    return Tensor(dtype, _product_shape(node, _operand(node, 0, "A"), _operand(node, second, "B")))


def matmul(node: NodeView) -> Tensor:
    return _multiplied(node, node.dtype(0))


def gemm(node: NodeView) -> Tensor:
    """Before opset 29 both operands are matrices, though the runtime takes a vector for one row."""
    a, b = _operand(node, 0, "A"), _operand(node, 1, "B")
    if node.domain or node.opset < 29:
        if len(a) > 2 or len(b) > 2:
            raise SizeError("its operands must be matrices")
        a = (1, *a)[-2:]
    return shaped(node, _product_shape(node, a, b))


def packed_matmul(node: NodeView) -> Tensor:
    """The weight is [N, K], and is transposed unless MatMulBnb4 says otherwise."""
    *leading, inner = node.shape(0)
    rows, columns = ("K", "N") if node.attr("transB", 1) else ("N", "K")
    node.require_equal(inner, node.attr(rows))
    return shaped(node, (*leading, node.attr(columns)))


def einsum(node: NodeView) -> Tensor:
    equation = read_equation(node)
    return shaped(node, [equation.broadcast[label] for label in equation.result])


RULES: Rules = {
    "Einsum": einsum,
    "Gemm" + microsoft("FusedGemm"): gemm,
    "MatMul" + microsoft("DynamicQuantizeMatMul GemmFastGelu"): matmul,
    microsoft("FusedMatMul FusedMatMulActivation TransposeMatMul"): matmul,
    "MatMulInteger" + microsoft("MatMulInteger16"): lambda node: _multiplied(node, "int32"),
    "QLinearMatMul": lambda node: _multiplied(node, node.dtype(7), second=3),
    microsoft("MatMulBnb4 MatMulNBits"): packed_matmul,
    microsoft("MatMulIntegerToFloat"): lambda node: _multiplied(node, node.dtype(2)),
    microsoft("QGemm"): lambda node: _multiplied(node, node.dtype(8) if node.has_input(8) else "float32", 3),
}
