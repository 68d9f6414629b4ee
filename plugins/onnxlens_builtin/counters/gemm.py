"""Gemm. Scaling by alpha and adding C are not MACs."""

from onnxlens.api import Dim, NodeView, product
from onnxlens_builtin.op_tables import microsoft


def gemm_macs(node: NodeView) -> Dim:
    """M × K × N: every element of A meets every column of the result."""
    return product((*node.shape(0), node.output_shape()[-1]))


COUNTERS = {
    "Gemm" + microsoft("FusedGemm QGemm"): gemm_macs,
}
