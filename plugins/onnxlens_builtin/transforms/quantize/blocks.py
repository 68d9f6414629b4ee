"""4-bit weights, with a scale for each block. The runtime rounds activations to 8 bits, in blocks too."""

from __future__ import annotations

import math
from collections.abc import Mapping

from onnx import NodeProto

from onnxlens.api import Draft, Editor, GraphEditor, require
from onnxlens_builtin.transforms.quantize.codes import BLOCK, MOST_FITTED, Feedback, in_blocks
from onnxlens_builtin.transforms.quantize.layers import FUSED_ATTENTION, FUSED_EMBEDDING, TABLES, Layer
from onnxlens_builtin.transforms.quantize.products import Moments, seen_moments
from onnxlens_builtin.transforms.quantize.rewritten import (
    Rewritten,
    contents,
    finish_look_up,
    finish_product,
    ids_of,
    layout,
    product_input,
)
from onnxlens_builtin.transforms.rewriting import indices

_HAS_RANGE = 11  # the opset
_IN_INTEGERS = 4  # the accuracy level. At any other, a product widens its weights, and is no faster than float32.


class InBlocks(Rewritten):
    """As the runtime's MatMulNBits and GatherBlockQuantized, which can share one tied weight."""

    opset = 7

    def __init__(self, is_mixed: bool) -> None:
        """If it is mixed, the layers that are left get 8 bits."""
        super().__init__()
        self._widths = (4, 8) if is_mixed else (4,)
        self._blocks: dict[tuple[int, bool, int], list[str]] = {}
        self._layers: Mapping[str, Layer] = {}
        self._wide: set[Layer] = set()

    def require_suitable(self, graph: GraphEditor, node: NodeProto, layer: Layer) -> None:
        super().require_suitable(graph, node, layer)
        shape = layer.weights[0].shape
        require(len(shape) == 2, "only a weight with two axes has a 4-bit form")
        require(node.op_type != FUSED_ATTENTION, "the runtime has no 4-bit Attention")
        require(node.op_type != FUSED_EMBEDDING or graph.editor.opset >= _HAS_RANGE, f"its opset is below {_HAS_RANGE}")
        require(node.op_type not in TABLES or shape[1] % BLOCK == 0, f"its rows are no multiple of {BLOCK} long")

    def prepare(self, editor: Editor, layers: Mapping[str, Layer]) -> None:
        graphs = editor.graphs()
        self._layers = layers
        seen = seen_moments(editor, layers, MOST_FITTED) if editor.runs.can_tune else {}
        weights = {layout(layer.weights[0], layer.op_type): layer.weights[0] for layer in layers.values()}
        # Most moments are gone by the time that the largest is reached.
        by_size = sorted(weights.items(), key=lambda item: math.prod(item[1].shape))
        for done, (key, weight) in enumerate(by_size):
            editor.runs.progress("quantizing weights", done, len(weights))
            array = contents(graphs, weight)
            array = array if key[1] else array.T
            feedback = _feedback(seen.pop(weight.identity, None), array.shape[1])
            for bits in self._widths:
                blocks = in_blocks(array, bits, feedback if bits == 4 else None)._asdict()
                self._blocks[*key, bits] = [self._store(editor, f"{weight.name}_{n}", blocks[n]) for n in blocks]

    def convert(self, candidate: Editor, layers: Mapping[str, Layer], left: Mapping[str, str]) -> None:
        wide = {name: layer for name, layer in self._layers.items() if name in left and 8 in self._widths}
        self._wide = set(wide.values())
        self._rewrite_all(candidate, {**layers, **wide})
        candidate.changed("layer given int4 weights", len(layers))
        candidate.changed("layer that is left alone given int8 weights", len(wide))

    def _rewrite(self, draft: Draft, layer: Layer) -> None:
        (weight,) = layer.weights
        key = layout(weight, layer.op_type)
        bits = 8 if layer in self._wide else 4
        codes, scales = self._blocks[*key, bits]
        rows, width = weight.shape if key[1] else weight.shape[::-1]
        settings = {"domain": "com.microsoft", "bits": bits, "block_size": BLOCK}
        if layer.op_type in TABLES:
            table = draft.Reshape(codes, indices(rows, -1))
            finish_look_up(draft, draft.GatherBlockQuantized(table, ids_of(draft), scales, **settings), layer)
            return
        sizes = {"K": width, "N": rows, "accuracy_level": _IN_INTEGERS}
        finish_product(draft, draft.MatMulNBits(product_input(draft), codes, scales, **sizes, **settings))


def _feedback(moments: Moments | None, width: int) -> Feedback | None:
    return Feedback(moments.sums, moments.count) if moments and len(moments.sums) == width else None
