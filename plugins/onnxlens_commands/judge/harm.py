"""What each layer's error costs the outputs, found by adding it alone to the first model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
from onnx import GraphProto, helper

from onnxlens.model.dtypes import dtype_code
from onnxlens.model.flatten import flattened, forget_shapes
from onnxlens.model.graph import Graph
from onnxlens.model.storage import Array, Model
from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.session import Session
from onnxlens.sized_model import SizedModel
from onnxlens_commands.judge.differences import Results, arrays_in
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.layers import OWN, counterparts, exposed, principal_nodes
from onnxlens_commands.judge.powers import Powers
from onnxlens_commands.judge.purposes import Outputs, Reading
from onnxlens_commands.judge.rounding import is_worth_packing
from onnxlens_commands.judge.saturation import as_on_target
from onnxlens_commands.judge.seeding import seeded
from onnxlens_commands.judge.tally import Tally

_NOISE = "/onnxlens_noise"
_HARMLESS_DB = 100
_FIRST_GROUPS = 64
_MAX_RUNS = 200
_NOTABLE = 0.01  # of all the harm. A group with more is split, to find the layers that cause it.


def layer_harm(
    judge: Judge, before: SizedModel, after: SizedModel, feeds: Sequence[Mapping[str, Array]]
) -> dict[str, float]:
    """By node of the main graph, the mean of 1 - cosine on these feeds."""
    pairs = counterparts(before, after)
    nodes = {value: node.name for value, node in principal_nodes(before, pairs).items()}
    if not nodes:
        return {}
    meter = _Meter(before.view.graph, judge.focus.outputs)
    harm: dict[str, float] = defaultdict(float)
    with (
        Session(exposed(before, pairs)) as first,
        Session(as_on_target(after.view, exposed(after, pairs.values(), cut=True))) as pieces,
        Session(_with_noise(before, nodes, meter.values), Setup(deployed=is_worth_packing(before.view))) as noisy,
    ):
        for done, feed in enumerate(feeds):
            judge.progress("ranking layers", done, len(feeds))
            values = first.run(feed)
            own = pieces.run({**feed, **{theirs: values[ours] for ours, theirs in pairs.items()}})
            errors = _errors(values, {name: own[pairs[name] + OWN] for name in nodes})
            quiet = {**feed, **{name + _NOISE: np.zeros((), values[name].dtype) for name in nodes}}
            for name, loss in _losses(list(errors), _Trials(noisy, quiet, errors, meter).loss).items():
                harm[nodes[name]] += loss / len(feeds)
    return dict(harm)


def _errors(expected: Mapping[str, Array], actual: Mapping[str, Array]) -> dict[str, Array]:
    alike = (name for name in actual if actual[name].shape == expected[name].shape)
    harmful = (name for name in alike if Powers.of(expected[name], actual[name]).sqnr_db < _HARMLESS_DB)
    with np.errstate(invalid="ignore"):
        return {name: np.where(actual[name] == expected[name], 0, actual[name] - expected[name]) for name in harmful}


def _losses(names: Sequence[str], loss_of: Callable[[Sequence[str]], float]) -> dict[str, float]:
    """Neighbours are tried together, so that the number of runs does not grow with the model."""
    size = -(-len(names) // _FIRST_GROUPS) or 1
    groups = {group: loss_of(group) for group in (tuple(names[n : n + size]) for n in range(0, len(names), size))}
    for _ in range((_MAX_RUNS - len(groups)) // 2):
        worst = max((group for group in groups if len(group) > 1), key=groups.__getitem__, default=None)
        if worst is None or groups[worst] <= _NOTABLE * sum(groups.values()):
            break
        del groups[worst]
        middle = len(worst) // 2
        groups |= {half: loss_of(half) for half in (worst[:middle], worst[middle:])}
    return {name: loss / len(group) for group, loss in groups.items() for name in group}


class _Meter:
    """Labels change too seldom to rank by, so the scores that they are picked from stand in for them."""

    def __init__(self, graph: Graph, judged: Collection[str]) -> None:
        self._outputs = Outputs(graph)
        self._behind = set(filter(None, map(self._outputs.scores_behind, judged or graph.outputs)))
        self.values = list(dict.fromkeys([*(judged or graph.outputs), *sorted(self._behind)]))

    def loss(self, expected: Results, actual: Results) -> float:
        losses = [0.0]
        for name in self.values:
            for a, b in zip(arrays_in(expected[name]), arrays_in(actual[name]), strict=False):
                reading = Reading("scores", -1) if name in self._behind else self._outputs.reading(name, a)
                if reading.purpose != "cache":
                    losses.append(Tally.loss_of(reading, a, b))
        return max(losses)


class _Trials:
    """Runs on one feed, with the errors of some values added."""

    def __init__(
        self, session: Session, quiet: Mapping[str, Array], errors: Mapping[str, Array], meter: _Meter
    ) -> None:
        self._session, self._quiet, self._errors, self._meter = session, quiet, errors, meter
        self._expected = session.run(quiet)

    def loss(self, names: Sequence[str]) -> float:
        noise = {name + _NOISE: self._errors[name] for name in names}
        return self._meter.loss(self._expected, self._session.run({**self._quiet, **noise}))


def _with_noise(model: SizedModel, names: Collection[str], outputs: Sequence[str]) -> Model:
    """Each of these values has a new input added to it."""
    tensors = model.inference.body.scope.tensors

    def finish(graph: Graph, proto: GraphProto) -> None:
        forget_shapes(proto)
        if graph is not model.view.graph:
            return
        del proto.output[:]
        for name in outputs:
            proto.output.add(name=name)
        for node in proto.node:
            node.output[:] = [name + OWN if name in names else name for name in node.output]
        for name in names:  # the runtime sorts the nodes
            proto.input.append(helper.make_tensor_value_info(name + _NOISE, dtype_code(tensors[name].dtype), None))
            proto.node.append(helper.make_node("Add", [name + OWN, name + _NOISE], [name]))

    return seeded(flattened(model.view, finish))
