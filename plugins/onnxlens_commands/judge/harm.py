"""What each layer's error costs the outputs, found by adding it alone to the first model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, helper

from onnxlens.model.dtypes import dtype_code
from onnxlens.model.flatten import flattened, forget_shapes
from onnxlens.model.graph import Graph
from onnxlens.model.storage import Model
from onnxlens.runtime.accuracy import Powers
from onnxlens.runtime.compare import arrays_in
from onnxlens.runtime.session import Session
from onnxlens.sized_model import SizedModel
from onnxlens.support.progress import Progress
from onnxlens_commands.judge.layers import OWN, counterparts, exposed, principal_nodes
from onnxlens_commands.judge.seeding import seeded
from onnxlens_commands.judge.trials import typical_feeds

_SAMPLES = 4
_NOISE = "/onnxlens_noise"
_HARMLESS_DB = 100


def layer_harm(before: SizedModel, after: SizedModel, progress: Progress) -> dict[str, float]:
    """By node with weights or MACs, the mean of 1 - cosine on a few samples."""
    pairs, harm = counterparts(before, after), defaultdict[str, float](float)
    nodes = {name: node.name for name, node in principal_nodes(before, pairs, only_dear=True).items()}
    if not nodes:
        return {}
    feeds = list(typical_feeds(before, _SAMPLES))
    models = exposed(before, pairs), exposed(after, pairs.values(), cut=True), _with_noise(before, nodes)
    with Session(models[0]) as first, Session(models[1]) as pieces, Session(models[2]) as noisy:
        for done, feed in enumerate(feeds):
            progress("ranking layers", done, len(feeds))
            values = first.run(feed)
            own = pieces.run({**feed, **{b: values[a] for a, b in pairs.items()}})
            quiet = {**feed, **{name + _NOISE: np.zeros((), values[name].dtype) for name in nodes}}
            expected = noisy.run(quiet)
            for name, node in nodes.items():
                actual = own[pairs[name] + OWN]
                if actual.shape == values[name].shape and Powers.of(values[name], actual).sqnr_db < _HARMLESS_DB:
                    with np.errstate(invalid="ignore"):
                        outputs = noisy.run({**quiet, name + _NOISE: np.asarray(actual - values[name])})
                    harm[node] += _loss(expected, outputs) / len(feeds)
    return dict(harm)


def _loss(expected: Mapping[str, Any], actual: Mapping[str, Any]) -> float:
    pairs = zip(arrays_in(dict(expected)), arrays_in(dict(actual)), strict=False)
    return max(
        (1 - Powers.of(a, b).cosine if a.shape == b.shape else 1 for a, b in pairs if a.dtype.kind == "f"), default=0
    )


def _with_noise(model: SizedModel, names: Mapping[str, str]) -> Model:
    """Each of these values has a new input added to it."""
    tensors = model.inference.body.scope.tensors

    def finish(graph: Graph, proto: GraphProto) -> None:
        forget_shapes(proto)
        if graph is model.view.graph:
            for node in proto.node:
                node.output[:] = [name + OWN if name in names else name for name in node.output]
            for name in names:  # the runtime sorts the nodes
                proto.input.append(helper.make_tensor_value_info(name + _NOISE, dtype_code(tensors[name].dtype), None))
                proto.node.append(helper.make_node("Add", [name + OWN, name + _NOISE], [name]))

    return seeded(flattened(model.view, finish))
