"""Attention written in one plain way, which holds for any number of tokens and names its heads in few places."""

from __future__ import annotations

import numpy as np

from onnxlens.api import Draft, Editor, GraphEditor, Unsuitable, require
from onnxlens_builtin.transforms.rewriting import indices
from onnxlens_builtin.transforms.simplify import SimplifyOptions, simplify
from onnxlens_builtin.transforms.simplify.folds import keep_identity
from onnxlens_builtin.transforms.simplify.sweeping import is_op
from onnxlens_builtin.transforms.transformer.attention import Attention, Mask, Operand, attentions
from onnxlens_builtin.transforms.transformer.blocks import Block, blocks
from onnxlens_builtin.transforms.transformer.projections import origin

HEADS_AXIS = -3
"""In scores, and in whatever is added to them."""


def plain_blocks(editor: Editor) -> tuple[list[Block], dict[str, str]]:
    """Simplifies the model, and rewrites each attention. Also says why not, by the total of each block that is left."""
    simplify(editor, SimplifyOptions())
    editor.assume_usual_sizes()
    refused = {}
    for attention in attentions(editor.main):
        try:
            _rewrite(editor.main, attention)
        except Unsuitable as reason:
            refused[attention.context] = str(reason)
    del editor.proto.graph.value_info[:]  # they would soon be false
    editor.assume_usual_sizes()
    found = blocks(editor.main)
    contexts = {each.total: each.layer.context for each in found if isinstance(each.layer, Attention)}
    return found, {total: refused[context] for total, context in contexts.items() if context in refused}


def has_heads(graph: GraphEditor, mask: Mask) -> bool:
    """Whether it differs from head to head, as a bias for relative positions does."""
    shape = graph.tensor(mask.value).shape or ()
    return len(shape) >= -HEADS_AXIS and shape[HEADS_AXIS] != 1


def _rewrite(graph: GraphEditor, attention: Attention) -> None:
    last = attention.merged and graph.producer(attention.merged)
    if not (last and attention.heads):
        raise Unsuitable("its heads are not split and merged in the usual way")
    require(graph.tensor(attention.context).dtype == "float32", "it is not in float32")
    require(attention.outside_readers(graph) <= {"Shape"}, "its scores are also read elsewhere")
    require(all(each.flat for each in attention.operands), "its heads are rotated, cached or packed into one")
    draft = Draft(graph, last)
    *tokens, width = draft.shape(last.output[0])
    require(len(tokens) == 2 and isinstance(width, int), "its result has no row for each token")
    require(all(draft.shape(each.flat or "")[-1] == width for each in attention.operands), "its heads share keys")
    require(all(len(mask.scores) == 4 for mask in attention.masks), "its mask has the heads along the batch")
    split = indices(0, 0, attention.heads, width // attention.heads)
    flats = [_with_batch(draft, operand) for operand in attention.operands]
    query, key, value = (draft.Reshape(flat, split) for flat in flats)
    scores = draft.MatMul(draft.Transpose(query, perm=[0, 2, 1, 3]), draft.Transpose(key, perm=[0, 2, 3, 1]))
    if attention.scale != 1:
        scores = draft.Mul(scores, np.float32(attention.scale))
    for mask in attention.masks:
        scores = _masked(draft, scores, mask, attention.heads)
    weights = draft.Softmax(scores, axis=3)
    if attention.is_guarded:
        weights = draft.Where(draft.IsNaN(weights), np.float32(0), weights)
    context = draft.MatMul(weights, draft.Transpose(value, perm=[0, 2, 1, 3]))
    draft.Reshape(draft.Transpose(context, perm=[0, 2, 1, 3]), indices(0, 0, width))
    draft.commit()
    for operand, flat in zip(attention.operands, flats, strict=True):
        if operand.projection and flat != operand.flat and (total := graph.producer(flat)):
            keep_identity(Draft(graph, operand.projection.node), total.input[0] if operand.projection.bias else flat)


def _with_batch(draft: Draft, operand: Operand) -> str:
    """A Gemm's result has lost that axis, so its product is made anew."""
    projection = operand.projection
    if operand.flat and len(draft.shape(operand.flat)) == 3:
        return operand.flat
    if not (projection and projection.output == operand.flat and operand.split):
        raise Unsuitable("its tokens are laid flat")
    source = origin(draft.graph, projection.input)
    require(draft.shape(source)[:-1] == draft.shape(operand.split)[:2], "its tokens are laid flat")
    product = draft.MatMul(source, projection.matrix(draft.graph) if projection.is_transposed else projection.weight)
    return draft.Add(product, projection.bias) if projection.bias else product


def _masked(draft: Draft, scores: str, mask: Mask, heads: int) -> str:
    """One that has heads gets them through a Gather, so that it can be given fewer."""
    graph = draft.graph
    while has_heads(graph, mask) and (maker := graph.producer(mask.value)) and is_op(maker, "Expand"):
        mask = mask._replace(value=maker.input[0])
    rank = len(draft.shape(mask.value))
    value = draft.Gather(mask.value, np.arange(heads), axis=rank + HEADS_AXIS) if has_heads(graph, mask) else mask.value
    if mask.how == "added":
        return draft.Add(scores, value)
    fill = mask.fill or np.float32(-np.inf)
    return draft.Where(value, *((fill, scores) if mask.how == "true hides" else (scores, fill)))
