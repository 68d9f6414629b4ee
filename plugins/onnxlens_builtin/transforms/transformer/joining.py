"""Queries, keys and values from one product, so that their input is read and quantized once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from onnxlens.api import Draft, Editor, GraphEditor, Recipe, Transform, Unsuitable, require
from onnxlens_builtin.transforms.simplify.folds import keep_identity
from onnxlens_builtin.transforms.transformer.attention import Attention, attentions
from onnxlens_builtin.transforms.transformer.projections import Projection

_Joined = dict[tuple[object, ...], tuple[str, str | None]]
"""The matrix and the bias that stand for some others. Layers that shared their weights still do."""


def _apply(editor: Editor, options: object) -> None:
    editor.assume_usual_sizes()
    for graph in editor.graphs():
        joined: _Joined = {}
        for attention in attentions(graph):
            try:
                _join(graph, _siblings(graph, attention), joined)
            except Unsuitable as reason:
                editor.left(attention.nodes[0], str(reason))


def _siblings(graph: GraphEditor, attention: Attention) -> list[Projection]:
    """In cross-attention, those of the keys and the values."""
    by_input = defaultdict(list)
    projections = {id(each.node): each for operand in attention.operands if (each := operand.projection)}
    for projection in projections.values():
        if graph.owns(projection.node):
            by_input[projection.input].append(projection)
    require(by_input, "it has no projections with stored weights")
    require(len(projections) > 1, "it has one projection already")
    siblings = max(by_input.values(), key=len)
    require(len(siblings) > 1, "each of its projections has an input of its own")
    return sorted(siblings, key=lambda each: graph.position(each.node))


def _join(graph: GraphEditor, projections: Sequence[Projection], joined: _Joined) -> None:
    first = projections[0]
    draft = Draft(graph, first.node)
    names = (name for each in projections for name in (each.weight, each.bias or each.weight))
    key = tuple(id(graph.tensor(name).weight) for name in names)
    key += tuple(each.is_transposed for each in projections)
    if key not in joined:
        joined[key] = _stored(draft, projections)
    matrix, bias = joined[key]
    product = draft.MatMul(first.input, matrix)
    total = draft.Add(product, bias) if bias else product
    widths = [each.width for each in projections]
    parts = draft.add_several("Split", len(projections), total, axis=-1, split=widths)
    draft.insert()
    for projection, part in zip(projections, parts, strict=True):
        graph.bypass(graph.producer(projection.output) or projection.node, [part])
    keep_identity(draft, product)
    graph.editor.changed("attention's projections joined into one")


def _stored(draft: Draft, projections: Sequence[Projection]) -> tuple[str, str | None]:
    graph = draft.graph
    matrix = np.concatenate([each.matrix(graph) for each in projections], axis=1)
    biases = [
        draft.constant(each.bias, "bias") if each.bias else np.zeros(each.width, matrix.dtype) for each in projections
    ]
    stem = f"{projections[0].weight}_joined"
    weight = graph.add_constant(stem, matrix)
    has_bias = any(each.bias for each in projections)
    bias = graph.add_constant(f"{stem}_bias", np.concatenate(biases)) if has_bias else None
    return weight, bias


TRANSFORM = Transform(
    name="join-qkv",
    summary="Compute an attention's queries, keys and values in one product.",
    apply=_apply,
    recipes=[Recipe("joined QKV", objectives=["speed"], promise=lambda macs: 0.1, promise_in_steps=0.9)],
)
