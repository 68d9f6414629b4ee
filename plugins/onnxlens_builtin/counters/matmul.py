"""MatMul, and its quantized and fused forms."""

from onnxlens.api import Dim, NodeView, product
from onnxlens_builtin.op_tables import microsoft


def matmul_macs(node: NodeView) -> Dim:
    """Each output element is a dot product along A's last axis."""
    return product((*node.output_shape(), node.shape(0)[-1]))


def fused_matmul_macs(node: NodeView) -> Dim:
    """As MatMul, but A may be transposed, with its first axis moved behind the batch axes beforehand."""
    a = node.shape(0)
    if len(a) == 1 or not node.attr("transA", 0):
        return matmul_macs(node)
    return product((*node.output_shape(), a[0 if node.attr("transBatchA", 0) else -2]))


COUNTERS = {
    "GroupedMatMul MatMul MatMulInteger QLinearMatMul": matmul_macs,
    microsoft("DynamicQuantizeMatMul GemmFastGelu MatMulInteger16 MatMulIntegerToFloat"): matmul_macs,
    microsoft("MatMulBnb4 MatMulNBits"): matmul_macs,
    microsoft("FusedMatMul FusedMatMulActivation TransposeMatMul"): fused_matmul_macs,
}
