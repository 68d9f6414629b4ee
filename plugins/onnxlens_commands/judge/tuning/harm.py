"""What each layer's error costs the answers, found by adding it alone to the first model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import pairwise, product

import numpy as np
from onnx import GraphProto, helper

from onnxlens.algebra import dims
from onnxlens.model.dtypes import dtype_code
from onnxlens.model.flatten import flattened, forget_shapes
from onnxlens.model.graph import Graph, Node
from onnxlens.model.storage import Array, Model
from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.session import Session
from onnxlens.sized_model import SizedModel
from onnxlens_commands.judge.differences import Results
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.powers import Powers
from onnxlens_commands.judge.readings import guarded
from onnxlens_commands.judge.rounding import is_worth_packing
from onnxlens_commands.judge.rows import Feed
from onnxlens_commands.judge.saturation import as_on_target
from onnxlens_commands.judge.seeding import seeded
from onnxlens_commands.judge.shares import evenly
from onnxlens_commands.judge.tuning.layers import OWN, counterparts, exposed, principal_nodes
from onnxlens_commands.judge.verification import Verification

_NOISE = "/onnxlens_noise"
_HARMLESS_DB = 100
_ALL_MACS = 2e12  # that one ranking may spend: under a minute on two cores
_LEAST_RUNS, _MOST_RUNS = 18, 96  # for each sample
_LEAST_SAMPLES, _MOST_SAMPLES = 4, 12
_NOTABLE = 0.01  # of all the harm. A group with more is split, to find the layers that cause it.
_RUINOUS = 1e3


def layer_harm(
    judge: Judge, before: SizedModel, after: SizedModel, judged: Verification, turn: int
) -> dict[str, float]:
    """By node of the main graph, the tasks' smooth loss. `judged` is of `after`. Each `turn` has its own samples."""
    pairs = counterparts(before, after)
    nodes = {value: node.name for value, node in principal_nodes(before, pairs).items()}
    if not nodes:
        return {}
    macs = dims.total(row.macs for row in before.costs.rows)
    affordable = int(_ALL_MACS / max(macs, 1)) if isinstance(macs, int) else 0
    count = min(max(affordable // _LEAST_RUNS, _LEAST_SAMPLES), _MOST_SAMPLES)
    runs = min(max(affordable // count, _LEAST_RUNS), _MOST_RUNS)
    tuning = judge.shares.tuning
    cases = evenly([*tuning[turn:], *tuning[:turn]], count)
    meter = _Meter(judge, before.view.graph, judged)
    harm: dict[str, float] = defaultdict(float)
    with (
        Session(exposed(before, pairs)) as first,
        Session(as_on_target(after.view, exposed(after, pairs.values(), cut=True))) as pieces,
        Session(_with_noise(before, nodes, meter.values), Setup(deployed=is_worth_packing(before.view))) as noisy,
    ):
        for done, case in enumerate(cases):
            judge.progress("ranking layers", done, len(cases))
            feed = judge.bench.feeds(case)[0]
            values = first.run(feed)
            own = pieces.run({**feed, **{theirs: values[ours] for ours, theirs in pairs.items()}})
            errors = _errors(values, {name: own[pairs[name] + OWN] for name in nodes})
            quiet = {**feed, **{name + _NOISE: np.zeros((), values[name].dtype) for name in nodes}}
            trials = _Trials(noisy, quiet, errors, partial(meter.loss, feed, len(case.digests)))
            for name, loss in _losses(list(errors), trials.loss, runs, done / len(cases)).items():
                harm[nodes[name]] += loss / len(cases)
    return dict(harm)


def _errors(expected: Mapping[str, Array], actual: Mapping[str, Array]) -> dict[str, Array]:
    alike = (name for name in actual if actual[name].shape == expected[name].shape)
    harmful = (name for name in alike if Powers.of(expected[name], actual[name]).sqnr_db < _HARMLESS_DB)
    with np.errstate(invalid="ignore"):
        return {name: np.where(actual[name] == expected[name], 0, actual[name] - expected[name]) for name in harmful}


def _losses(
    names: Sequence[str], loss_of: Callable[[Sequence[str]], float], runs: int, shift: float
) -> dict[str, float]:
    """Neighbours are tried together, so that the number of runs does not grow with the model.

    The groups begin elsewhere for each sample, so the mean over samples tells their members apart.
    """
    size = -(-2 * len(names) // runs) or 1
    starts = [0, *range(int(shift * size) or size, len(names), size)]
    first = (tuple(names[start:end]) for start, end in pairwise([*starts, len(names)]))
    groups = {group: loss_of(group) for group in first if group}
    for _ in range((runs - len(groups)) // 2):
        worst = max((group for group in groups if len(group) > 1), key=groups.__getitem__, default=None)
        if worst is None or groups[worst] <= _NOTABLE * sum(groups.values()):
            break
        del groups[worst]
        middle = len(worst) // 2
        groups |= {half: loss_of(half) for half in (worst[:middle], worst[middle:])}
    return {name: loss / len(group) for group, loss in groups.items() for name in group}


class _Meter:
    """The tasks' losses in one figure, each weighed by how far it is from its limits."""

    def __init__(self, judge: Judge, graph: Graph, judged: Verification) -> None:
        self._plan = judge.bench.plan
        self._weights: dict[tuple[str, tuple[str, ...]], float] = {}
        for demand in reversed(judged._demands):
            score = demand.score
            self._weights[score.task, score.outputs] = min(max(demand.overshoot, 0.1), _RUINOUS) / (score.loss or 1)
        outputs = judge.focus.judged(graph)
        makers = {name: node for node in graph.nodes for name in node.outputs}
        self._behind = set(filter(None, (_scores_behind(name, makers, graph) for name in outputs)))
        self.values = list(dict.fromkeys([*outputs, *sorted(self._behind)]))

    def loss(self, feed: Feed, rows: int, expected: Results, actual: Results) -> float:
        """Labels change too seldom to rank by, so the scores that they are picked from stand in for them."""
        behind = (Powers.of(expected[name], actual[name]) for name in self._behind)
        total = sum(powers.noise / (powers.expected or 1) for powers in behind)
        runs = zip(*(self._plan.layout.runs(feed, results, rows) for results in (expected, actual)), strict=True)
        for pair, (task, claim) in product(runs, self._plan.readings):
            own = (
                weight
                for (name, outputs), weight in self._weights.items()
                if name == task.name and outputs[0] in claim.outputs
            )
            if not (
                task.any_length or all(pair[0].outputs[n].shape == pair[1].outputs[n].shape for n in claim.outputs)
            ):
                return _RUINOUS
            with guarded(task), np.errstate(all="ignore"):
                weight = max(own, default=float(not self._weights))
                total += weight * task.proxy(*(task.answer(run, claim) for run in pair)) / rows
        return total if total < _RUINOUS else _RUINOUS


def _scores_behind(name: str, makers: Mapping[str, Node], graph: Graph) -> str | None:
    """The value that an output's labels are picked from, if it is plain to see."""
    while (node := makers.get(name)) and node.op[1] in ("Cast", "Gather", "Identity", "Reshape", "Squeeze", "ArgMax"):
        if node.op[1] == "ArgMax":
            return node.inputs[0]
        name = next((each for each in node.inputs if each not in graph.weights), "")
    return None


class _Trials:
    """Runs on one feed, with the errors of some values added."""

    def __init__(
        self, session: Session, quiet: Feed, errors: Mapping[str, Array], loss: Callable[[Results, Results], float]
    ) -> None:
        self._session, self._quiet, self._errors, self._loss = session, quiet, errors, loss
        self._expected = session.run(quiet)

    def loss(self, names: Sequence[str]) -> float:
        noise = {name + _NOISE: self._errors[name] for name in names}
        return self._loss(self._expected, self._session.run({**self._quiet, **noise}))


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
