"""Written-out attention as ONNX Runtime's MultiHeadAttention, which saves the transposes and several passes."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from onnxlens.api import Dim, Draft, Editor, GraphEditor, Recipe, Shape, Transform, Unsuitable, require
from onnxlens_builtin.transforms.rewriting import indices, scalar
from onnxlens_builtin.transforms.transformer import rotations
from onnxlens_builtin.transforms.transformer.attention import Attention, Mask, Operand, attentions
from onnxlens_builtin.transforms.transformer.stepping import Stepping

_ABSORBING = -1e30  # a score that is added to this is lost, as it is when it is replaced
_FIRST_OPSET = 10  # of Slice with inputs, and so of all that is written here


def _apply(editor: Editor, options: object) -> None:
    """Norms are left as they are written, as fusing them gained nothing on SmolLM2."""
    editor.assume_usual_sizes()
    for graph in editor.graphs():
        biases: dict[Hashable, str] = {}
        stepping = Stepping(graph)
        for attention in attentions(graph):
            try:
                _fuse(graph, attention, biases)
            except Unsuitable as reason:
                if not stepping.tighten(attention):
                    editor.left(attention.nodes[0], str(reason))
        rotations.fuse_in(graph)


def _fuse(graph: GraphEditor, attention: Attention, biases: dict[Hashable, str]) -> None:
    require(attention.weights, "it is one op already")
    require(graph.editor.opset >= _FIRST_OPSET, f"the model's opset is below {_FIRST_OPSET}")
    require(graph.tensor(attention.context).dtype == "float32", "the runtime's op is for float32")
    last = attention.merged and graph.producer(attention.merged)
    if not last:
        raise Unsuitable("its heads are not merged again")
    require(not attention.outside_readers(graph), "its scores are also read elsewhere, which `simplify` may mend")
    draft = Draft(graph, last)
    queries, keys, values = (_split_shape(draft, operand) for operand in attention.operands)
    batch, length, heads, depth = queries
    width = heads * depth
    require(keys == values, "its keys and its values differ in shape")
    require((keys[0], *keys[2:]) == (batch, heads, depth), "its queries and its keys differ in batch or in heads")
    require(draft.shape(last.output[0])[-1] == width, "a mask makes more heads of it")
    scores = batch, heads, length, keys[1]
    require(all(mask.scores == scores for mask in attention.masks), "a mask is not one for each score")
    query, key, value = (_flat(draft, operand, width) for operand in attention.operands)
    shared = tuple(attention.masks)
    maker = graph.producer(biases.get(shared, ""))
    is_made = maker is not None and graph.position(maker) < graph.position(last)
    bias = biases[shared] if is_made else _bias(draft, attention, query, key)
    settings = {"domain": "com.microsoft", "num_heads": attention.heads, "scale": float(attention.scale)}
    context = draft.MultiHeadAttention(query, key, value, *(["", "", bias] if bias else []), **settings)
    if attention.is_guarded:
        context = draft.Where(draft.IsNaN(context), np.zeros((), np.float32), context)
    if len(draft.shape(last.output[0])) == 2:
        draft.Reshape(context, indices(-1, width))
    draft.commit()
    biases[shared] = bias
    graph.editor.changed("attention fused into MultiHeadAttention")


def _split_shape(draft: Draft, operand: Operand) -> Shape:
    if operand.flat is None or operand.split is None:
        raise Unsuitable("its heads change after they are split, as by a rotation or a cache")
    return draft.shape(operand.split)


def _flat(draft: Draft, operand: Operand, width: Dim) -> str:
    """With an axis for the batch, which a Gemm's result lacks."""
    if operand.flat and len(draft.shape(operand.flat)) == 3:
        return operand.flat
    return draft.Reshape(operand.split, indices(0, 0, width))


def _bias(draft: Draft, attention: Attention, query: str, key: str) -> str:
    """One for each score, as releases up to 1.20 load a smaller one, and then give wrong answers for a batch."""
    if not attention.masks:
        return ""
    require(len(attention.masks) == 1 or all(each.how == "added" for each in attention.masks), "it has several masks")
    total, *others = (_addend(draft, mask) for mask in attention.masks)
    for other in others:
        total = draft.Add(total, other)
    queries, keys = draft.Shape(query), draft.Shape(key)
    batch = draft.Gather(queries, indices(0))
    lengths = (draft.Gather(shape, indices(1)) for shape in (queries, keys))
    return draft.Expand(total, draft.Concat(batch, indices(attention.heads), *lengths, axis=0))


def _addend(draft: Draft, mask: Mask) -> str:
    if mask.fill is None:
        return mask.value
    require((scalar(draft.graph, mask.fill) or 0) <= _ABSORBING, "the scores that it hides are given a small number")
    choices = mask.fill, np.zeros((), np.float32)
    return draft.Where(mask.value, *(choices if mask.how == "true hides" else choices[::-1]))


TRANSFORM = Transform(
    name="fuse-attention",
    summary="Fuse written-out attention, with or without a cache, into ONNX Runtime's own ops.",
    apply=_apply,
    recipes=[Recipe("fused attention", objectives=["speed"], promise=lambda macs: 0.1, promise_in_steps=0.8)],
)
