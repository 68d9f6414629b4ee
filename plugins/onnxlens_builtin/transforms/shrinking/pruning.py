"""Fewer neurons and heads, with the rest refitted by least squares to do their work."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from onnxlens.api import INTEGER_GOAL, Array, Editor, Recipe, Transform, Unsuitable, require
from onnxlens_builtin.transforms.shrinking.least_squares import removals
from onnxlens_builtin.transforms.shrinking.levels import (
    NO_BLOCKS,
    WHOLE,
    LevelOptions,
    layer_numbers,
    transformer_share,
)
from onnxlens_builtin.transforms.shrinking.plain import plain_blocks
from onnxlens_builtin.transforms.shrinking.recording import Recording
from onnxlens_builtin.transforms.shrinking.units import Units, projections_of
from onnxlens_builtin.transforms.transformer.attention import Attention
from onnxlens_builtin.transforms.transformer.blocks import Block

_KERNEL_WIDTH = 32  # products work on so many columns at a time
_FEWEST_STEPS = 8  # in which a narrow layer is pruned
_TRIAL = 0.4  # the share that is kept to see what pruning costs

_Kept = Mapping[Units, Array]


def _apply(editor: Editor, options: LevelOptions) -> None:
    if options.share == 1:
        return
    plain = editor.copy()
    blocks, refused = plain_blocks(plain)
    excluded = editor.runs.excluded(plain)
    layers = []
    for block in blocks:
        nodes = [each.node for each in projections_of(block)]
        try:
            require(block.total not in refused, refused.get(block.total, ""))
            require(not any(plain.name_of(node) in excluded for node in nodes), "excluded")
            layers.append(Units(plain.main, block))
        except Unsuitable as reason:
            editor.left(plain.name_of(nodes[-1]), str(reason))
    if layers:
        options.shrink(editor, _Pruner(plain, blocks, layers).pruned)
    elif not blocks:
        editor.left(WHOLE, NO_BLOCKS)


class _Pruner:
    """Learns from the samples once, and then gives any level."""

    def __init__(self, model: Editor, blocks: Sequence[Block], layers: Sequence[Units]) -> None:
        self._model, self._blocks = model, blocks
        self._recording = Recording(model, blocks, layers)
        self._prices: list[tuple[float, Units, Array]] = []
        """For each removal: the smooth loss for each MAC that it saves, and the units that it leaves."""
        for done, layer in enumerate(layers):
            model.runs.progress("ranking units", done, len(layers))
            self._prices += self._priced(layer)
        self._prices.sort(key=lambda each: each[0])
        self._layers = layers

    def pruned(self, keep: float) -> Editor:
        """With at most this share of the blocks' MACs, as far as that can be reached."""
        kept = self._shared_out(keep)
        model = self._with(kept)
        if self._gains_by_turns:
            self._recording.refit_in_turn(model, kept)
        numbers = layer_numbers(self._blocks)
        for layer, units in kept.items():
            model.changed(f"{layer.what.removesuffix('s')} removed", layer.count - len(units))
            model.kept(numbers[layer.block.total], layer.what, len(units), layer.count)
        return model

    def _priced(self, layer: Units) -> Iterator[tuple[float, Units, Array]]:
        """The answers' loss is taken to grow in step with the block's own error. One trial gives the rate."""
        step = 1 if layer.what == "heads" else min(_KERNEL_WIDTH, max(layer.count // _FEWEST_STEPS, 1))
        matrix = layer.weights.matrix * layer.importance
        steps = list(removals(self._recording.moments[layer].gram, matrix, layer.size, step))
        if not steps:
            return
        tried = steps[: max(round(len(steps) * (1 - _TRIAL)), 1)]
        loss = self._model.runs.loss(self._with({layer: tried[-1].units}))
        rate = loss / max(sum(each.error for each in tried), 1e-30)
        errors = np.maximum.accumulate([each.error for each in steps])  # so that they stay in order
        saved = step * self._macs(layer.block) / layer.count
        yield from ((rate * error / saved, layer, each.units) for error, each in zip(errors, steps, strict=True))

    def _macs(self, block: Block) -> float:
        """Of its projections. Where `simplify` has left it one token, keys and values are still made for all."""
        tokens = self._recording.tokens
        *first, last = (each.macs for each in projections_of(block))
        read = max(tokens.values()) if isinstance(block.layer, Attention) else tokens[block.total]
        return sum(first) * read + last * tokens[block.total]

    def _shared_out(self, keep: float) -> _Kept:
        """The cheapest removals come first, in whichever block they are."""
        kept = {layer: np.arange(layer.count) for layer in self._layers}
        excess = (1 - keep) * sum(map(self._macs, self._blocks))
        for _, layer, units in self._prices:
            if excess <= 0:
                break
            excess -= (len(kept[layer]) - len(units)) * self._macs(layer.block) / layer.count
            kept[layer] = units
        return kept

    def _with(self, kept: _Kept) -> Editor:
        """Each block is fitted by itself, to what it gave before."""
        model = self._model.copy()
        for layer, units in kept.items():
            if len(units) < layer.count:
                fitted = self._recording.moments[layer].without_others(layer.columns(units), layer.weights)
                layer.keep(model.main, units, fitted)
        return model

    @cached_property
    def _gains_by_turns(self) -> bool:
        """Fitting in turn helps where every token counts, and may learn the samples' quirks where few do."""
        kept = self._shared_out(_TRIAL)
        model = self._with(kept)
        apart = model.runs.loss(model)
        self._recording.refit_in_turn(model, kept)
        return model.runs.loss(model) < apart


TRANSFORM = Transform(
    name="prune",
    summary="Remove a transformer's neurons and heads, and refit the rest to your samples.",
    apply=_apply,
    options=LevelOptions,
    approximate=True,
    default_goal=INTEGER_GOAL,
    caution="It is fitted to your samples. On inputs of another kind it may lose far more than it did here.",
    recipes=[Recipe("pruned", stage="smaller", promise=lambda macs: 0.9 * transformer_share(macs))],
)
