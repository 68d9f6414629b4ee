"""RNN, GRU and LSTM."""

from __future__ import annotations

from onnxlens.api import NodeView, Tensor
from onnxlens_builtin.op_tables import microsoft
from onnxlens_builtin.shapes.common import Rules, shaped

_FIRST_STATES = 5, 6


def recurrent(node: NodeView) -> list[Tensor]:
    inner = 1 if node.op_type == "DynamicQuantizeLSTM" else 2  # it stores its weights transposed
    first, second, features = node.shape(0)
    node.require_equal(features, node.shape(1)[inner])
    directions, hidden = node.shape(2)[0], node.shape(2)[inner]
    if node.attr("layout", 0):
        steps = (first, second, directions, hidden)
        state = (first, directions, hidden)
    else:
        steps = (first, directions, second, hidden)
        state = (directions, second, hidden)
    for index in filter(node.has_input, _FIRST_STATES):
        for given, wanted in zip(node.input(index).shape or (), state, strict=False):
            node.require_equal(given, wanted)
    return [shaped(node, steps), shaped(node, state), shaped(node, state)]


RULES: Rules = {"GRU LSTM RNN" + microsoft("DynamicQuantizeLSTM"): recurrent}
