"""Convolutions. A weight is [filters, channels / groups, *kernel], so groups need no arithmetic here."""

from onnxlens.api import Dim, NodeView, product
from onnxlens_builtin.op_tables import NCHWC, NHWC, in_domain, microsoft


def conv_macs(node: NodeView, weight: int = 1) -> Dim:
    """Each output element takes one filter. Dilation adds no taps; DeformConv's sampling is left out."""
    return product(node.output_shape() + node.shape(weight)[1:])


def conv_transpose_macs(node: NodeView) -> Dim:
    """Each input element is spread over its group's filters, whatever the stride."""
    return product(node.shape(0) + node.shape(1)[1:])


COUNTERS = {
    "CausalConvWithState Conv ConvInteger DeformConv" + microsoft("CausalConvWithState FusedConv"): conv_macs,
    microsoft("NhwcConv NhwcFusedConv") + in_domain(NCHWC, "Conv") + in_domain(NHWC, "Conv"): conv_macs,
    "ConvTranspose" + in_domain(NHWC, "ConvTranspose"): conv_transpose_macs,
    "QLinearConv" + microsoft("QLinearConv") + in_domain(NHWC, "QLinearConv"): lambda node: conv_macs(node, weight=3),
}
