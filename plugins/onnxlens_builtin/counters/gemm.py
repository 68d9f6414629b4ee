"""Gemm, and the linear models of ai.onnx.ml. Scaling by alpha and adding C are not MACs."""

from onnxlens.api import Dim, NodeView, product
from onnxlens_builtin.op_tables import in_domain, microsoft


def gemm_macs(node: NodeView) -> Dim:
    """M × K × N: every element of A meets every column of the result."""
    return product((*node.shape(0), node.output_shape()[-1]))


def linear_model_macs(node: NodeView) -> Dim:
    """Each sample meets every coefficient."""
    return product((*node.shape(0)[:-1], len(node.attr("coefficients"))))


COUNTERS = {
    "Gemm" + microsoft("FusedGemm QGemm"): gemm_macs,
    in_domain("ai.onnx.ml", "LinearClassifier LinearRegressor"): linear_model_macs,
}
