"""RNN, GRU and LSTM."""

from onnxlens.api import Dim, NodeView, product
from onnxlens_builtin.op_tables import microsoft


def recurrent_macs(node: NodeView) -> Dim:
    """Every step of every sequence uses W and R once; they hold all gates and both directions.

    Peepholes and gating are elementwise, and `sequence_lens` earns no discount.
    """
    return product((*node.shape(0)[:2], product(node.shape(1)) + product(node.shape(2))))


COUNTERS = {"GRU LSTM RNN" + microsoft("DynamicQuantizeLSTM"): recurrent_macs}
