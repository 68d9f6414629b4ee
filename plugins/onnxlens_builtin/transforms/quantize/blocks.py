"""4-bit weights, with a scale and a zero point for each block. Activations stay float32."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from onnx import NodeProto

from onnxlens.api import Draft, Editor, GraphEditor, require
from onnxlens_builtin.transforms.quantize.codes import BLOCK, in_blocks
from onnxlens_builtin.transforms.quantize.layers import FUSED_ATTENTION, FUSED_EMBEDDING, TABLES, Layer, StoredWeight
from onnxlens_builtin.transforms.quantize.rewritten import (
    Rewritten,
    contents,
    finish_look_up,
    finish_product,
    ids_of,
    product_input,
)

_HAS_RANGE = 11  # the opset
_ROW_STEP = 2 * BLOCK  # ONNX Runtime 1.23 misreads the zero points of a table whose rows have an odd number of blocks


class InBlocks(Rewritten):
    """As the runtime's MatMulNBits and GatherBlockQuantized, which can share one tied weight."""

    opset = 7
    label = "int4"

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[tuple[int, bool], list[str]] = {}

    def require_suitable(self, graph: GraphEditor, node: NodeProto, layer: Layer) -> None:
        super().require_suitable(graph, node, layer)
        shape = layer.weights[0].shape
        require(len(shape) == 2, "only a weight with two axes has a 4-bit form")
        require(node.op_type != FUSED_ATTENTION, "the runtime has no 4-bit Attention")
        require(node.op_type != FUSED_EMBEDDING or graph.editor.opset >= _HAS_RANGE, f"its opset is below {_HAS_RANGE}")
        require(
            node.op_type not in TABLES or shape[1] % _ROW_STEP == 0, f"its rows are no multiple of {_ROW_STEP} long"
        )

    def prepare(self, editor: Editor, layers: Mapping[str, Layer]) -> None:
        graphs = editor.graphs()
        for layer in layers.values():
            (weight,) = layer.weights
            key = _key(weight, layer.op_type)
            if key not in self._blocks:
                array = contents(graphs, weight)
                blocks = in_blocks(array if key[1] else array.T)._asdict()
                self._blocks[key] = [self._store(editor, f"{weight.name}_{part}", blocks[part]) for part in blocks]

    def _rewrite(self, draft: Draft, layer: Layer) -> None:
        (weight,) = layer.weights
        key = _key(weight, layer.op_type)
        codes, scales, zero_points = self._blocks[key]
        rows, width = weight.shape if key[1] else weight.shape[::-1]
        settings = {"domain": "com.microsoft", "bits": 4, "block_size": BLOCK}
        draft.graph.editor.import_domain("com.microsoft", 1)
        if layer.op_type in TABLES:
            table = draft.add("Reshape", codes, np.array([rows, -1], np.int64))
            found = draft.add("GatherBlockQuantized", table, ids_of(draft), scales, zero_points, **settings)
            finish_look_up(draft, found, layer)
            return
        product = draft.add(
            "MatMulNBits", product_input(draft), codes, scales, zero_points, K=width, N=rows, **settings
        )
        finish_product(draft, product)


def _key(weight: StoredWeight, op_type: str) -> tuple[int, bool]:
    """The weight, and whether its blocks run along its rows."""
    return weight.identity, weight.is_transposed or op_type in TABLES
