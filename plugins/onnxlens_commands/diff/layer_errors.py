"""Which layer is to blame: the error at each value that two models share, and how much of it is made there.

For a layer's own error the second model is cut at every shared value, and each piece is fed the first model's values.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from onnxlens.model.dtypes import is_float
from onnxlens.model.graph import Weight, op_label
from onnxlens.model.storage import Array, Model
from onnxlens.runtime.session import Session
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import UsageError
from onnxlens.support.progress import Progress
from onnxlens_commands.judge.powers import Powers, unpadded
from onnxlens_commands.judge.tuning.layers import OWN, counterparts, exposed, largest_weight, principal_nodes
from onnxlens_commands.rewrites.trials import typical_feeds

MAX_SAMPLES = 16  # each runs without optimisation, with all its activations in memory

_CHUNK = 1 << 20


@dataclass(frozen=True)
class LayerError:
    """One node of the first model. Figures are over all samples, and 200 dB stands for no error."""

    node: str
    op: str
    position: int
    """Its place among the layers, in running order."""
    own_sqnr_db: float
    """When it is given the first model's inputs."""
    sqnr_db: float
    """With all the error that has built up before it."""
    weight_sqnr_db: float | None
    """Of its largest weight, dequantized. None without one, or if its counterpart was not found."""
    has_weights: bool


def layer_errors(before: SizedModel, after: SizedModel, mask: str | None, progress: Progress) -> list[LayerError]:
    """The worst own error first. A subgraph is part of its node."""
    pairs = counterparts(before, after)
    if not pairs:
        raise UsageError("The models share no float of a known shape by name, so their layers cannot be matched.")
    own, built_up = defaultdict[str, Powers](Powers), defaultdict[str, Powers](Powers)
    with Session(exposed(before, pairs)) as first, Session(exposed(after, pairs.values())) as second:
        for done, feed in enumerate(typical_feeds(before, MAX_SAMPLES)):
            progress("comparing layers", done, 2 * MAX_SAMPLES)
            expected = first.run(feed)
            actual = second.run(feed)
            pairs = {a: b for a, b in pairs.items() if expected[a].shape == actual[b].shape}
            _add(built_up, expected, {a: actual[b] for a, b in pairs.items()}, feed[mask] if mask else None)
        second.close()
        with Session(exposed(after, pairs.values(), cut=True)) as pieces:
            for done, feed in enumerate(typical_feeds(before, MAX_SAMPLES), MAX_SAMPLES):
                progress("comparing layers", done, 2 * MAX_SAMPLES)
                expected = first.run(feed)
                actual = pieces.run({**feed, **{b: expected[a] for a, b in pairs.items()}})
                _add(own, expected, {a: actual[b + OWN] for a, b in pairs.items()}, feed[mask] if mask else None)
    return sorted(_layers(before, after, own, built_up), key=lambda layer: (layer.own_sqnr_db, layer.position))


def _add(
    totals: dict[str, Powers], expected: Mapping[str, Array], actual: Mapping[str, Array], mask: Array | None
) -> None:
    for name, array in actual.items():
        totals[name] = totals[name].plus(Powers.of(expected[name], array, unpadded(array.shape, mask)))


def _layers(
    before: SizedModel, after: SizedModel, own: Mapping[str, Powers], built_up: Mapping[str, Powers]
) -> Iterator[LayerError]:
    """A node with several values goes by the worst."""
    stored = {weight.name: weight for weight in after.view.weights}
    values = defaultdict(list)
    for value, node in principal_nodes(before, own).items():
        values[node].append(value)
    for position, (node, names) in enumerate(values.items()):
        value = min(names, key=lambda name: own[name].sqnr_db)
        weight = largest_weight(before, node)
        yield LayerError(
            node=node.name,
            op=op_label(node.op),
            position=position,
            own_sqnr_db=own[value].sqnr_db,
            sqnr_db=built_up[value].sqnr_db,
            weight_sqnr_db=_weight_sqnr(before.view.model, weight, after.view.model, stored) if weight else None,
            has_weights=weight is not None,
        )


def _weight_sqnr(model: Model, weight: Weight, other: Model, stored: Mapping[str, Weight]) -> float | None:
    """Against its namesake in another model, or what ONNX Runtime's quantizer names after it."""
    expected = model.array(weight.proto)
    candidates = (each for each in _restored(weight.name, other, stored) if each.size == expected.size)
    aligned = (each if each.shape == expected.shape else each.T for each in candidates)
    return max((_powers(expected, each).sqnr_db for each in aligned), default=None)


def _powers(expected: Array, actual: Array) -> Powers:
    a = expected.ravel()
    b = actual.ravel()
    chunks = (Powers.of(a[n : n + _CHUNK], b[n : n + _CHUNK]) for n in range(0, a.size, _CHUNK))
    return reduce(Powers.plus, chunks, Powers())


def _restored(name: str, model: Model, stored: Mapping[str, Weight]) -> Iterator[Array]:
    """Scales for each channel are tried along every axis that they fit."""
    parts = [stored.get(f"{name}_{part}") for part in ("quantized", "scale", "zero_point")]
    if not all(parts[:2]):
        twins = (stored.get(each) for each in (name, f"{name}_float16"))
        yield from (model.array(twin.proto) for twin in twins if twin and is_float(twin.dtype))
        return
    codes, scale, *offset = (model.array(part.proto).astype(np.float32) for part in parts if part)
    zero = offset[0] if offset else np.zeros_like(scale)
    for axis, length in enumerate(codes.shape):
        if scale.size == zero.size and (scale.size == length or (scale.size == 1 and axis == 0)):
            shape = [-1 if each == axis else 1 for each in range(codes.ndim)]
            yield (codes - zero.reshape(shape)) * scale.reshape(shape)
