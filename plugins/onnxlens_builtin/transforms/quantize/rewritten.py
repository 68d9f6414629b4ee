"""What the forms share that are rewrites of our own. They hold one weight in memory at a time."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np
from onnx import NodeProto, TensorProto

from onnxlens.api import Array, Draft, Editor, GraphEditor, UsageError, attributes, require
from onnxlens_builtin.transforms.quantize.layers import FUSED_EMBEDDING, TABLES, Form, Layer, StoredWeight
from onnxlens_builtin.transforms.rewriting import indices


class Rewritten(Form):
    """Every layer's codes are stored in the prepared model, and a candidate drops those that it does not use."""

    def __init__(self) -> None:
        self._stored: list[str] = []

    def require_suitable(self, graph: GraphEditor, node: NodeProto, layer: Layer) -> None:
        require(not node.op_type.startswith("Conv"), "a convolution gains only with --static")
        is_table = attributes(node).get("axis", 0) == 0 and len(layer.weights[0].shape) == 2
        require(node.op_type != "Gather" or is_table, "it does not look up the rows of a table")

    def _rewrite_all(self, candidate: Editor, layers: Mapping[str, Layer]) -> None:
        for graph in candidate.graphs():
            for node in graph.nodes():
                if layer := layers.get(candidate.name_of(node)):
                    self._rewrite(Draft(graph, node), layer)
        candidate.main.remove_dead(self._stored)

    @abstractmethod
    def _rewrite(self, draft: Draft, layer: Layer) -> None: ...

    def _store(self, editor: Editor, name: str, array: Array) -> str:
        self._stored.append(editor.main.add_constant(name, array))
        return self._stored[-1]


def contents(graphs: list[GraphEditor], weight: StoredWeight) -> Array:
    """One that is not finite has no codes."""
    array = graphs[weight.graph].constant(weight.name)
    if array is None or not np.isfinite([array.min(), array.max()]).all():
        raise UsageError(f"The weight '{weight.name}' is not finite, so it cannot be quantized. Export it again.")
    return array


def layout(weight: StoredWeight, op_type: str) -> tuple[int, bool]:
    """The weight, and whether its channels are its rows. Layers that agree in both share their codes."""
    return weight.identity, weight.is_transposed or op_type in (*TABLES, "LSTM")


def product_input(draft: Draft) -> str:
    """The activations of a MatMul or a Gemm, with the summed axis last."""
    x = draft.node.input[0]
    return draft.Transpose(x) if draft.attributes.get("transA") else x


def finish_product(draft: Draft, product: str) -> None:
    """Adds what Gemm does besides multiplying, and commits."""
    alpha = draft.attributes.get("alpha", 1)
    beta = draft.attributes.get("beta", 1)
    bias = draft.input(2)
    if alpha != 1:
        product = draft.Mul(product, np.float32(alpha))
    if bias:
        draft.Add(product, bias if beta == 1 else draft.Mul(bias, np.float32(beta)))
    draft.commit()


def ids_of(draft: Draft) -> str:
    """What a table is looked up by."""
    return draft.input(0 if draft.node.op_type == FUSED_EMBEDDING else 1)


def finish_look_up(draft: Draft, rows: str, layer: Layer) -> None:
    """Commits. A fused embedding stays, and gets the rows that were looked up as its table, with ids that count up."""
    if layer.op_type == FUSED_EMBEDDING:
        ids = ids_of(draft)
        count = draft.Cast(draft.Size(ids), to=TensorProto.INT32)
        counting = draft.Range(np.array(0, np.int32), count, np.array(1, np.int32))
        inputs = draft.node.input[:]
        inputs[0] = draft.Reshape(counting, draft.Shape(ids))
        inputs[2] = draft.Reshape(rows, indices(-1, layer.weights[0].shape[1]))
        draft.add(FUSED_EMBEDDING, *inputs, domain="com.microsoft", **draft.attributes)
    draft.commit(draft.node.output[1:])
