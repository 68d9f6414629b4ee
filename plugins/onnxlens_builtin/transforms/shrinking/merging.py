"""Fewer tokens in a vision transformer's later layers.

After the attention of a few layers, the tokens that the answer attends to most are kept. Each of the others is averaged
into the kept one with the nearest key, and later attention counts a token as often as the patches that it stands for.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise

import numpy as np
from onnx import NodeProto, TensorProto

from onnxlens.api import INTEGER_GOAL, Draft, Editor, GraphEditor, Recipe, Transform, Unsuitable, UsageError, require
from onnxlens_builtin.transforms.rewriting import indices
from onnxlens_builtin.transforms.shrinking.levels import (
    NO_BLOCKS,
    WHOLE,
    LevelOptions,
    layer_numbers,
    transformer_share,
)
from onnxlens_builtin.transforms.shrinking.plain import plain_blocks
from onnxlens_builtin.transforms.shrinking.units import picked_row, projections_of
from onnxlens_builtin.transforms.simplify.rows import row_of
from onnxlens_builtin.transforms.simplify.sweeping import is_op
from onnxlens_builtin.transforms.transformer.attention import Attention
from onnxlens_builtin.transforms.transformer.blocks import Block
from onnxlens_builtin.transforms.transformer.projections import origin

_FIRST_OPSET = 12  # of GatherND with a batch
_MERGES = {0.25: 1.0, 0.45: 1.0, 0.6: 1.5, 0.75: 2.5}
"""How deep in the model each is, and how hard it merges: late layers miss their tokens least."""
_RATIOS = np.linspace(1, 0.05, 951)
_TINY = np.float32(1e-9)
_END = 2**63 - 1


def _apply(editor: Editor, options: LevelOptions) -> None:
    if options.exclude:
        raise UsageError("merge-tokens changes every later layer, so it takes no --exclude.")
    plain = editor.copy()
    blocks, refused = plain_blocks(plain)
    try:
        require(_attentions(blocks), NO_BLOCKS)
        require(not any(each.masks for each in _attentions(blocks).values()), "its attention has a mask or a bias")
        has_mean = _reads_a_mean(plain.main, blocks)
        for reason in refused.values():
            raise Unsuitable(f"in one attention, {reason}")
        require(plain.opset >= _FIRST_OPSET, f"its opset is below {_FIRST_OPSET}; `simplify --opset` raises it")
        _require_one_stream(plain.main, blocks)
    except Unsuitable as reason:
        editor.left(WHOLE, str(reason))
        return
    if options.share < 1:
        (seen,) = plain.runs.observe([blocks[0].total], plain, feeds=[plain.runs.example()])
        options.shrink(editor, partial(_merged, plain, blocks, has_mean, seen[blocks[0].total].shape[1]))


def _attentions(blocks: Sequence[Block]) -> dict[int, Attention]:
    return {place: block.layer for place, block in enumerate(blocks) if isinstance(block.layer, Attention)}


def _require_one_stream(graph: GraphEditor, blocks: Sequence[Block]) -> None:
    for before, block in pairwise(blocks):
        require(origin(graph, block.stream) == before.result, "its tokens are worked on between its blocks")
    require(len(_attentions(blocks)) > 1, "it has only one layer")
    sources = ({origin(graph, each.input) for each in projections_of(block)[:-1]} for block in blocks)
    require(all(len(each) == 1 for each in sources), "it attends to other tokens than its own")


def _reads_a_mean(graph: GraphEditor, blocks: Sequence[Block]) -> bool:
    """Raises if an output comes from the tokens in any other way than by their mean, or by the first."""
    has_mean = False
    reached = {blocks[0].total}
    for node in graph.nodes():
        if reached.isdisjoint(graph.reads(node)) or is_op(node, "Shape", "Size") or _picks_first(graph, node):
            continue
        if _averages(graph, node):
            has_mean = True
        else:
            reached.update(node.output)
    narrowed = blocks[-1].total not in reached
    for name in (value.name for value in graph.proto.output if value.name in reached):
        raise UsageError(
            f"Tokens cannot be merged, as the output '{name}' needs each of them. "
            "The answer must come from the class token, or from a mean over the tokens."
        )
    require(not (has_mean and narrowed), "it takes a mean of an inner layer")
    return has_mean


def _picks_first(graph: GraphEditor, node: NodeProto) -> bool:
    draft = Draft(graph, node)
    with suppress(Unsuitable):
        return is_op(node, "Gather", "Slice") and len(draft.shape()) == 3 and row_of(draft)[:2] == (-2, 0)
    return False


def _averages(graph: GraphEditor, node: NodeProto) -> bool:
    draft = Draft(graph, node)
    with suppress(Unsuitable):
        if is_op(node, "ReduceMean"):
            return len(draft.shape()) == 3 and draft.setting("axes") in ([1], [-2])
    return is_op(node, "GlobalAveragePool")


def _shares(blocks: Sequence[Block], keep: float) -> dict[int, float]:
    """By the place of a block, the share of the tokens that go on from it."""
    places = list(_attentions(blocks))[:-1]
    powers: dict[int, float] = {}
    for depth, power in _MERGES.items():
        place = places[min(int(depth * (len(places) + 1)), len(places) - 1)]
        powers[place] = powers.get(place, 0) + power
    macs = [sum(each.macs for each in projections_of(block)) for block in blocks]
    before = np.cumsum([0, *(powers.get(place, 0) for place in range(len(blocks) - 1))])
    left = np.average(_RATIOS[:, None] ** before, 1, macs)
    ratio = _RATIOS[min(int(np.sum(left > keep)), len(_RATIOS) - 1)]
    return {place: float(ratio**power) for place, power in powers.items()}


def _merged(plain: Editor, blocks: Sequence[Block], has_mean: bool, tokens: int, keep: float) -> Editor:
    """`tokens` is how many the model's example has, for the report."""
    model = plain.copy()
    shares = _shares(blocks, keep)
    merger = _Merger(model.main, by_first=not has_mean or picked_row(plain.main, blocks) == 0)
    numbers, left = layer_numbers(blocks), tokens
    for place, attention in _attentions(blocks).items():
        merger.weigh(attention)
        if place in shares:
            merger.merge(blocks[place].result, attention, shares[place])
            model.changed("layer after whose attention tokens are merged")
            left = 1 + math.ceil((left - 1) * shares[place])
        model.kept(numbers[blocks[place].total], "tokens", left, tokens)
    if has_mean:
        merger.spread(blocks[-1].result)
    return model


class _Merger:
    """The first token is never merged, and the others are called patches."""

    def __init__(self, graph: GraphEditor, by_first: bool) -> None:
        self._graph, self._by_first = graph, by_first
        self._counts = self._bias = ""
        """How many patches each stands for, as [batch, patches, 1]; and the logarithms, to add to scores."""
        self._choices: list[str] = []
        """For each merge, [batch, patches before, patches after], with a 1 where one went into the other."""

    def weigh(self, attention: Attention) -> None:
        softmax = self._graph.producer(attention.weights or "")
        if self._bias and softmax:
            draft = Draft(self._graph, softmax)
            draft.Softmax(draft.Add(softmax.input[0], self._bias), axis=3)
            draft.commit()

    def merge(self, stream: str, attention: Attention, share: float) -> None:
        draft, readers = self._before_readers(stream)
        if self._by_first:
            attended = draft.ReduceSum(draft.Gather(attention.weights, np.int64(0), axis=2), axes=[1], keepdims=0)
        else:
            attended = draft.ReduceSum(attention.weights, axes=[1, 2], keepdims=0)
        attended = _patches(draft, attended)
        before = draft.Cast(draft.Gather(draft.Shape(attended), indices(1)), to=TensorProto.FLOAT)
        after = draft.Cast(draft.Ceil(draft.Mul(before, np.float32(share))), to=TensorProto.INT64)
        _, kept = draft.add_several("TopK", 2, attended, after)
        keys = _patches(draft, attention.key.flat or "")
        keys = draft.Div(keys, draft.Max(draft.ReduceL2(keys, axes=[2]), _TINY))
        kept_keys = draft.GatherND(keys, draft.Unsqueeze(kept, axes=[2]), batch_dims=1)
        choice = draft.Hardmax(draft.MatMul(keys, draft.Transpose(kept_keys, perm=[0, 2, 1])), axis=2)
        self._choices.append(choice)
        members = draft.Transpose(draft.Mul(choice, self._counts) if self._counts else choice, perm=[0, 2, 1])
        self._counts = draft.Max(draft.ReduceSum(members, axes=[2]), _TINY)  # of two twins, one gets no patch
        logarithms = draft.Pad(draft.Log(self._counts), indices(0, 1, 0, 0, 0, 0))
        self._bias = draft.Unsqueeze(draft.Transpose(logarithms, perm=[0, 2, 1]), axes=[1])
        means = draft.MatMul(draft.Div(members, self._counts), _patches(draft, stream))
        self._hand_on(draft, readers, stream, means)

    def spread(self, stream: str) -> None:
        """Each patch gets the token that it went into, so that a mean weighs them as it did."""
        draft, readers = self._before_readers(stream)
        patches = _patches(draft, stream)
        for choice in reversed(self._choices):
            patches = draft.MatMul(choice, patches)
        self._hand_on(draft, readers, stream, patches)

    def _before_readers(self, stream: str) -> tuple[Draft, list[NodeProto]]:
        readers = self._graph.consumers(stream)
        return Draft(self._graph, min(readers, key=self._graph.position)), readers

    def _hand_on(self, draft: Draft, readers: Sequence[NodeProto], stream: str, patches: str) -> None:
        tokens = draft.Concat(draft.Slice(stream, starts=[0], ends=[1], axes=[1]), patches, axis=1)
        draft.insert()
        for node in readers:
            self._graph.set_inputs(node, [tokens if name == stream else name for name in node.input])


def _patches(draft: Draft, tokens: str) -> str:
    return draft.Slice(tokens, starts=[1], ends=[_END], axes=[1])


def _promise(macs: Mapping[str, float]) -> float:
    """A picture is cut into patches by a convolution."""
    return transformer_share(macs) if "Conv" in macs else 0


TRANSFORM = Transform(
    name="merge-tokens",
    summary="Merge a vision transformer's similar tokens, so that later layers have fewer.",
    apply=_apply,
    options=LevelOptions,
    approximate=True,
    default_goal=INTEGER_GOAL,
    caution="It was judged on your samples. Pictures whose answer lies in small details may lose more.",
    recipes=[Recipe("tokens merged", objectives=["speed"], stage="smaller", promise=_promise)],
)
