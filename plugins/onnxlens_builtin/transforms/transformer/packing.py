"""Computing only the real tokens of a padded batch.

They are gathered into one matrix, on which products, norms and activations work. Attention gets them spread out again,
with each padded position a copy of the token before it.
"""

from __future__ import annotations

import numpy as np
from onnx import NodeProto, TensorProto

from onnxlens.api import (
    Draft,
    Editor,
    GraphEditor,
    Recipe,
    Shape,
    Transform,
    Unsuitable,
    UsageError,
    is_mask,
    is_static,
    require,
)
from onnxlens_builtin.transforms.rewriting import indices, set_attributes
from onnxlens_builtin.transforms.simplify.sweeping import is_op
from onnxlens_builtin.transforms.transformer.attention import attentions
from onnxlens_builtin.transforms.transformer.probing import Probe, made_of
from onnxlens_builtin.transforms.transformer.projections import projection_at
from onnxlens_builtin.transforms.transformer.reach import NORMS, REDUCING, Reach, is_elementwise

_FIRST_OPSET = 11  # of CumSum


def _apply(editor: Editor, options: object) -> None:
    editor.assume_usual_sizes()
    graph = editor.main
    try:
        masks = [each.name for each in graph.proto.input if _is_padding_mask(editor, each.name)]
        require(len(masks) == 1, "it has several masks" if masks else "no input is a mask of tokens")
        require(editor.opset >= _FIRST_OPSET, f"its opset is below {_FIRST_OPSET}; `simplify --opset` raises it")
        picked_by = {node.input[0] for node in graph.nodes("NonZero")}
        require(picked_by.isdisjoint(made_of(graph, masks[0])), "it picks its real tokens already")
        found = attentions(graph)
        require(found, "no attention was found in its main graph")
    except Unsuitable as reason:
        editor.left("the whole model", str(reason))
        return
    try:
        reach = Reach(graph, found, Probe(editor, masks[0], found))
        require(reach.token_axes, "none of its products has a row for each token")
    except Unsuitable as reason:
        raise UsageError(f"Padding cannot be skipped, as {reason}.") from None
    _Packer(graph, masks[0], reach).pack()


def _is_padding_mask(editor: Editor, name: str) -> bool:
    return is_mask(name, editor.proto) and len(editor.main.tensor(name).shape or ()) == 2


class _Packer:
    def __init__(self, graph: GraphEditor, mask: str, reach: Reach) -> None:
        self._graph, self._mask, self._reach = graph, mask, reach
        self._packed: dict[str, str] = {}
        """For a value with a row for each token, the one with only those that are computed."""
        self._born_packed: set[str] = set()
        names = {name for node in graph.nodes() for name in (*node.input, *node.output) if name}
        self._shapes = {name: tuple(map(graph.resolved, graph.tensor(name).shape or ())) for name in names}
        self._sizes = self._taken = self._spread = self._flat_spread = ""

    def pack(self) -> None:
        graph = self._graph
        for node in graph.nodes():
            if not graph.owns(node):
                continue
            if is_op(node, "Shape") and node.input[0] in self._born_packed:
                self._measure(Draft(graph, node))
            elif self._can_pack(Draft(graph, node)):
                self._pack(node)
        graph.remove_dead([*self._born_packed, self._flat_spread])

    def _row(self, name: str) -> Shape | None:
        """The shape of one token's part, if it is fixed and the value has one for each token."""
        shape = self._shapes[name]
        axis = self._reach.row_axis(shape)
        return shape[axis + 1 :] if axis is not None and is_static(shape[axis + 1 :]) else None

    def _can_pack(self, draft: Draft) -> bool:
        node = draft.node
        row = self._row(node.output[0]) if node.output[0] in self._reach.token_axes else None
        if row is None or len(row) != 1 or any(node.output[1:]):
            return False
        if self._reach.token_axes[node.output[0]] != len(self._shapes[node.output[0]]) - 2:
            return False
        if is_op(node, "Gemm", "MatMul"):
            return self._row(node.input[0]) is not None and projection_at(self._graph, node) is not None
        if self._born_packed.isdisjoint(node.input):
            return False
        if is_op(node, "Reshape"):
            return self._row(node.input[0]) == row
        if is_op(node, *REDUCING):
            return bool(draft.setting("axes") == [-1] and draft.setting("keepdims"))
        operands = [name for name in node.input if name and len(self._shapes[name]) > 1]
        is_known = all(self._graph.tensor(name).shape is not None for name in node.input if name)
        have_rows = all(len(self._row(name) or ()) == 1 for name in operands)
        return (is_elementwise(node) or is_op(node, *NORMS)) and is_known and have_rows

    def _pack(self, node: NodeProto) -> None:
        """The node keeps its name. Its result is spread out again under the old one, for whatever needs that."""
        graph, result = self._graph, node.output[0]
        draft = Draft(graph, node)
        if not self._taken:
            self._count_tokens(draft)
        if is_op(node, "Reshape"):
            self._packed[result] = self._packed[node.input[0]]
        else:
            operands = node.input[:1] if is_op(node, "Gemm", "MatMul", *REDUCING) else node.input
            copy = NodeProto()
            copy.CopyFrom(node)
            copy.input[:] = [self._gathered(draft, name) if name and name in operands else name for name in node.input]
            copy.output[:] = [graph.editor.fresh(f"{result}_packed")]
            if is_op(node, *NORMS):
                set_attributes(copy, axis=-1)
            draft.insert()
            graph.insert(graph.position(node), [copy])
            self._packed[result] = copy.output[0]
            graph.editor.changed("product computed for real tokens only", is_op(node, "Gemm", "MatMul"))
        self._born_packed.add(result)
        draft = Draft(graph, node)
        draft.Gather(self._packed[result], self._spread if len(self._shapes[result]) == 3 else self._flat_spread)
        draft.commit()

    def _gathered(self, draft: Draft, name: str) -> str:
        if len(self._shapes[name]) < 2:
            return name
        if name not in self._packed:
            self._packed[name] = draft.Gather(draft.Reshape(name, indices(-1, self._shapes[name][-1])), self._taken)
        return self._packed[name]

    def _count_tokens(self, draft: Draft) -> None:
        """The first of each row is always computed, so that padding never gets a copy from another sample.

        So is all of a row in which the model reads a padded position, as a classifier does after padding on the left.
        """
        x = draft.input(0)
        sizes = draft.Shape(x if len(self._shapes[x]) == 3 else self._mask)
        self._sizes = draft.Gather(sizes, indices(0, 1))
        is_real = draft.Expand(draft.Cast(self._mask, to=TensorProto.BOOL), self._sizes)
        zero, one = np.array(0, np.int64), np.array(1, np.int64)
        is_kept = draft.Or(is_real, draft.Equal(draft.Range(zero, draft.Gather(sizes, one), one), zero))
        for end in sorted(self._reach.ends_read):
            is_kept = draft.Or(is_kept, draft.Not(draft.Gather(is_real, indices(end), axis=1)))
        self._taken = draft.Reshape(draft.NonZero(draft.Reshape(is_kept, indices(-1))), indices(-1))
        kept = draft.Cast(is_kept, to=TensorProto.INT64)
        in_earlier_rows = draft.CumSum(draft.ReduceSum(kept, axes=[1]), zero, exclusive=1)
        self._spread = draft.Sub(draft.Add(draft.CumSum(kept, one), in_earlier_rows), one)
        self._flat_spread = draft.Reshape(self._spread, indices(-1))

    def _measure(self, draft: Draft) -> None:
        """So that no value is spread out only for its shape."""
        shape = self._shapes[draft.input(0)]
        if len(shape) == 3:
            axes = range(3)[draft.attributes.get("start", 0) : draft.attributes.get("end")]
            draft.Gather(draft.Concat(self._sizes, indices(shape[2]), axis=0), indices(*axes))
            draft.commit()


TRANSFORM = Transform(
    name="skip-padding",
    summary="Compute only the real tokens of a padded batch.",
    apply=_apply,
    changes_padding=True,
    recipes=[Recipe("no padding", objectives=["speed"], needs_batch=True, promise=lambda macs: 1)],
)
