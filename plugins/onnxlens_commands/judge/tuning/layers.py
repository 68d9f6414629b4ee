"""Which layer is to blame: the error at each value that two models share, and how much of it is made there.

For a layer's own error the second model is cut at every shared value, and each piece is fed the first model's values.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from onnx import GraphProto, helper

from onnxlens.model.dtypes import dtype_code
from onnxlens.model.flatten import flattened, forget_shapes
from onnxlens.model.graph import Graph, Node, Weight, op_label
from onnxlens.model.protos import graphs_in
from onnxlens.model.storage import Array, Model
from onnxlens.runtime.session import Session
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import UsageError
from onnxlens.support.progress import Progress, no_progress
from onnxlens_commands.judge.powers import Powers, unpadded
from onnxlens_commands.judge.seeding import seeded
from onnxlens_commands.judge.trials import typical_feeds
from onnxlens_commands.judge.tuning.weights import weight_sqnr

MAX_SAMPLES = 16

_MAX_MEMBERS = 32
_FLOATS = ("float16", "float32", "float64")
_INNER = "/onnxlens_inner"
OWN = "/onnxlens_own"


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


def exposed(model: SizedModel, names: Iterable[str], cut: bool = False) -> Model:
    """The model with these values of its main graph as its outputs.

    If it is cut, each is an input too, which its readers get in place of what its node makes.
    """
    tensors = model.inference.body.scope.tensors
    listed = dict.fromkeys(names)

    def finish(graph: Graph, proto: GraphProto) -> None:
        forget_shapes(proto)
        if graph is not model.view.graph:
            _set_apart(proto, listed.keys() & {name for node in graph.nodes for name in node.outputs})
            return
        del proto.output[:]
        for name in listed:
            proto.output.add(name=name + OWN if cut else name)
        for node in proto.node if cut else ():
            node.output[:] = [name + OWN if name in listed else name for name in node.output]
        for name in listed if cut else ():
            proto.input.append(helper.make_tensor_value_info(name, dtype_code(tensors[name].dtype), None))

    return seeded(flattened(model.view, finish))


def _set_apart(body: GraphProto, names: Container[str]) -> None:
    """A branch may name its result as its If does, which an input of the model must not share."""
    for graph in graphs_in(body):
        for node in graph.node:
            node.input[:] = [name + _INNER if name in names else name for name in node.input]
            node.output[:] = [name + _INNER if name in names else name for name in node.output]
        for output in graph.output:
            output.name += _INNER if output.name in names else ""


def layer_errors(
    before: SizedModel, after: SizedModel, mask: str | None = None, progress: Progress = no_progress
) -> list[LayerError]:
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


def principal_nodes(model: SizedModel, shared: Container[str]) -> dict[str, Node]:
    """For each shared value, the node that its layer is named after: one with MACs or a weight, or else its maker.

    A layer is the maker, and the nodes before it whose values are not shared.
    """
    makers = {name: node for node in model.view.graph.nodes for name in node.outputs}
    with_macs = {row.number for row in model.costs.rows if row.macs != 0}
    found = {}
    for value in (name for name in makers if name in shared):
        members = [makers[value]]
        for member in members:
            inner = (makers[name] for name in member.inputs if name in makers and name not in shared)
            members += [node for node in inner if node not in members and len(members) < _MAX_MEMBERS]
        dear = [node for node in members if node.index in with_macs] or [
            n for n in members[:1] if _largest_weight(model, n)
        ]
        found[value] = (dear or members)[0]
    return found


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
        weight = _largest_weight(before, node)
        yield LayerError(
            node=node.name,
            op=op_label(node.op),
            position=position,
            own_sqnr_db=own[value].sqnr_db,
            sqnr_db=built_up[value].sqnr_db,
            weight_sqnr_db=weight_sqnr(before.view.model, weight, after.view.model, stored) if weight else None,
            has_weights=weight is not None,
        )


def _largest_weight(model: SizedModel, node: Node) -> Weight | None:
    weights = (model.inference.body.scope.tensors[name].weight for name in node.inputs if name)
    matrices = [weight for weight in weights if weight and len(weight.shape) > 1 and weight.dtype in _FLOATS]
    return max(matrices, key=lambda weight: np.prod(weight.shape), default=None)


def _activations(model: SizedModel) -> list[str]:
    """The floats that depend on an input."""
    tensors = model.inference.body.scope.tensors
    live = dict.fromkeys(model.inference.inputs)
    for node in model.view.graph.nodes:
        if any(name in live for name in node.reads):
            live |= dict.fromkeys(filter(None, node.outputs))
    made = (name for name in live if name not in model.inference.inputs)
    return [
        n for n in made if tensors[n].dtype in _FLOATS and tensors[n].shape is not None and tensors[n].value is None
    ]


def counterparts(before: SizedModel, after: SizedModel) -> dict[str, str]:
    """Values go by name. One that the second model rounds to integers and back is taken after that."""
    old = before.inference.body.scope.tensors
    theirs = set(_activations(after))
    tensors = after.inference.body.scope.tensors
    readers = defaultdict(list)
    for node in after.view.graph.nodes:
        for name in node.reads:
            readers[name].append(node.first_output)

    def rounded(name: str) -> str:
        codes = readers[name][0] if len(readers[name]) == 1 else name
        back = (
            readers[codes][0] if readers[codes] and codes not in old and tensors[codes].dtype not in _FLOATS else name
        )
        return back if back in theirs and back not in old and tensors[back].shape == tensors[name].shape else name

    return {name: rounded(name) for name in _activations(before) if name in theirs}
