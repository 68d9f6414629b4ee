"""What the samples show of a model's blocks. Sums stay in memory, and what each sample gives waits on disk."""

from __future__ import annotations

import pickle
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from itertools import tee
from typing import Any

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from onnxlens.api import Array, Editor, is_mask, naming_full_folder
from onnxlens_builtin.transforms.shrinking.least_squares import Sums
from onnxlens_builtin.transforms.shrinking.units import Units, picked_row
from onnxlens_builtin.transforms.simplify.sweeping import is_op
from onnxlens_builtin.transforms.transformer.attention import Attention
from onnxlens_builtin.transforms.transformer.blocks import Block
from onnxlens_builtin.transforms.transformer.projections import origin

_MOST_ON_TAPE = 2 << 30  # bytes


class _Tape:
    """A file without a name, which goes with the process. It is written, and then read from its start."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._length = 0

    def append(self, item: object) -> None:
        with naming_full_folder():
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        self._length += 1

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._length))


class Recording:
    """One pass of the unpruned model over the samples."""

    def __init__(self, model: Editor, blocks: Sequence[Block], layers: Sequence[Units]) -> None:
        self._model, self._blocks = model, blocks
        self._picked = picked_row(model.main, blocks)
        self._targets = {each: _Tape() for each in layers}
        self._feeds = _Tape()
        self.tokens = {block.total: 0 for block in blocks}
        """How many each block has worked on."""
        sums = {each: Sums(each.last.bias is not None) for each in layers}
        attended = (block.layer.weights for block in blocks if isinstance(block.layer, Attention))
        names = [*self.tokens, *(each.last.input for each in layers), *filter(None, attended)]
        feeds, same = tee(model.runs.fitting_samples())
        on_tape = 0
        for values, feed in zip(model.runs.observe(names, model, feeds=feeds), same, strict=True):
            weights = dict(self._token_weights(feed, values))
            if has_room := on_tape < _MOST_ON_TAPE:
                self._feeds.append(feed)
            for name in self.tokens:
                self.tokens[name] += weights[name].size
            for each in layers:
                total, own = values[each.block.total], weights[each.block.total]
                sums[each].add(values[each.last.input].reshape(*own.shape, -1), own)
                if has_room:
                    self._targets[each].append((total, own))
                    on_tape += total.nbytes
        self.moments = {each: sums.pop(each).moments() for each in layers}

    def _token_weights(self, feed: Mapping[str, Array], values: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
        """A token counts by how much of it reaches the answer through attention, and by what a norm scales it by."""
        reach = np.ones(())
        for block in reversed(self._blocks):
            total = values[block.total]
            if reach.shape != total.shape[:-1]:
                reach = _evenly(self._model, feed, total.shape[:-1])
            yield block.total, reach / (total.var(-1) + 1e-12)
            attended = values.get(block.layer.weights or "") if isinstance(block.layer, Attention) else None
            if attended is None or attended.ndim != 4 or attended.shape[2] != attended.shape[3]:
                continue
            if reach.shape != attended.shape[::2]:
                reach = _evenly(self._model, feed, attended.shape[::2])
                if self._picked is not None:
                    reach = np.zeros_like(reach)
                    reach[:, self._picked] = 1
            reach = (reach + (reach[:, None] @ np.nan_to_num(attended.mean(1)))[:, 0]) / 2

    def refit_in_turn(self, pruned: Editor, kept: Mapping[Units, Array]) -> None:
        """Fits each block to what the pruned ones before it really give, so that it makes up for their errors."""
        start, streams = None, _Tape()
        for layer in (each for each in kept if self._adds_directly(each)):
            targets, stream = self._targets[layer], layer.block.stream
            entry = origin(self._model.main, stream)
            part, given = _from(pruned, start, [entry, stream, layer.last.input])
            feeds: Iterator[Mapping[str, Array]] = iter(self._feeds)
            if start:
                feeds = ({**feed, given: each} for feed, each in zip(feeds, streams, strict=True))
            observed = pruned.runs.observe([entry, stream, layer.last.input], part, feeds=feeds)
            sums, entries = Sums(layer.last.bias is not None), _Tape()
            for values, (total, weights) in zip(observed, targets, strict=True):
                sums.add(values[layer.last.input], weights, total - values[stream])
                entries.append(values[entry])
            trained = layer.weights.matrix[layer.columns(kept[layer])]
            layer.refit(pruned.main, sums.moments().towards_targets(trained))
            start, streams = entry, entries

    def _adds_directly(self, layer: Units) -> bool:
        adder = self._model.main.producer(layer.block.total)
        return bool(adder and is_op(adder, "Add") and layer.last.output in adder.input)


def _evenly(model: Editor, feed: Mapping[str, Array], shape: tuple[int, ...]) -> Array:
    """Over each sample's real tokens."""
    masks = (array != 0 for name, array in feed.items() if is_mask(name, model.proto) and array.shape == shape)
    is_real = next(masks, np.ones(shape))
    return np.asarray(is_real / np.maximum(is_real.sum(-1, keepdims=True), 1))


def _from(model: Editor, start: str | None, ends: Sequence[str]) -> tuple[Editor, str]:
    """A copy that computes only these values. `start` is not computed, but given, as the input that is named."""
    part = model.copy()
    proto, given = part.proto.graph, part.fresh("given")
    outputs = [value.name for value in proto.output]
    del proto.output[:]
    proto.output.extend(ValueInfoProto(name=name) for name in dict.fromkeys(ends))
    if start:
        proto.input.append(helper.make_tensor_value_info(given, TensorProto.FLOAT, None))
    part.refresh()
    if start:
        part.main.replace_uses(start, given)
    part.main.remove_dead([*outputs, start or ""])
    return part, given
