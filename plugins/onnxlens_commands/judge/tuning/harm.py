"""What each layer's error costs the answers, found by adding it alone to the first model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper

from onnxlens.algebra import dims
from onnxlens.model.dtypes import dtype_code
from onnxlens.model.flatten import flattened, forget_shapes
from onnxlens.model.graph import Graph, Node
from onnxlens.model.storage import Array, Model
from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.session import Session
from onnxlens.sized_model import SizedModel
from onnxlens_commands.folders.parting import in_one_run
from onnxlens_commands.judge.differences import Results
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.powers import Powers
from onnxlens_commands.judge.readings import guarded
from onnxlens_commands.judge.rounding import is_worth_packing
from onnxlens_commands.judge.rows import Feed
from onnxlens_commands.judge.saturation import as_on_target
from onnxlens_commands.judge.seeding import seeded
from onnxlens_commands.judge.shares import evenly
from onnxlens_commands.judge.tuning.layers import OWN, counterparts, exposed, principal_nodes, rewire
from onnxlens_commands.judge.verification import Verification

_NOISE = "/onnxlens_noise"
_SEQUENCES = 11  # their first opset
_HARMLESS_DB = 100
_ALL_MACS = 2e12  # that one ranking may spend: under a minute on two cores
_SHARE_OF_TIME = 0.35  # of what is left, if there is a limit
_SLOWER = 2  # than a run of the original, as the graph is not optimised
_LEAST_RUNS, _MOST_RUNS = 18, 96  # for each sample
_LEAST_SAMPLES, _MOST_SAMPLES = 4, 12
_NOTABLE = 0.01  # of all the harm. A group with more is split, to find the layers that cause it.
_RUINOUS = 1e3


def layer_harm(
    judge: Judge, before: SizedModel, after: SizedModel, judged: Verification, turn: int
) -> dict[str, float]:
    """By node of the main graph, the tasks' smooth loss. `judged` is of `after`. Each `turn` has its own samples."""
    before, after = in_one_run(before), in_one_run(after)
    pairs = counterparts(before, after)
    nodes = {value: node.name for value, node in principal_nodes(before, pairs).items()}
    if not nodes:
        return {}
    count, runs = _effort(judge)
    tuning = judge.shares.tuning
    cases = evenly([*tuning[turn:], *tuning[:turn]], count)
    meter = _Meter(judge, before.view.graph, judged)
    harm: dict[str, float] = defaultdict(float)
    noise = _Noise(before, nodes)

    def errors_on(feed: Feed) -> dict[str, Array]:
        values = first.run(feed)
        own = pieces.run({**feed, **{theirs: values[ours] for ours, theirs in pairs.items()}})
        return _errors((name, values.pop(name), own.pop(pairs[name] + OWN)) for name in nodes)

    def losses(feed: Feed, rows: int, shift: float) -> dict[str, float]:
        errors = errors_on(feed)
        expected = noisy.run({**feed, **noise.inputs({})})

        def loss_of(names: Sequence[str]) -> float:
            added = noise.inputs({name: errors[name] for name in names})
            return meter.loss(feed, rows, expected, noisy.run({**feed, **added}))

        return _losses(list(errors), loss_of, runs, shift)

    with (
        Session(exposed(before, pairs)) as first,
        Session(as_on_target(after.view, exposed(after, pairs.values(), cut=True))) as pieces,
        Session(noise.model(meter.values), Setup(deployed=is_worth_packing(before.view))) as noisy,
    ):
        for done, case in enumerate(cases):
            judge.progress("ranking layers", done, len(cases))
            feed = judge.bench.feeds(case)[0]
            for name, loss in losses(feed, len(case.digests), done / len(cases)).items():
                harm[nodes[name]] += loss / len(cases)
    return dict(harm)


def _effort(judge: Judge) -> tuple[int, int]:
    """How many samples, and how many runs on each."""
    macs = dims.total(row.macs for row in judge.original.costs.rows)
    affordable = _ALL_MACS / max(macs, 1) if isinstance(macs, int) else 0
    in_time = _SHARE_OF_TIME * judge.progress.left / (_SLOWER * judge.bench.run_seconds or 1e-9)
    total = int(min(max(affordable, _LEAST_RUNS * _LEAST_SAMPLES), max(in_time, _LEAST_RUNS)))
    count = min(total // _LEAST_RUNS, _MOST_SAMPLES)
    return count, min(total // count, _MOST_RUNS)


def _errors(values: Iterable[tuple[str, Array, Array]]) -> dict[str, Array]:
    """From each value's name, and what both models make of it. One pair is held at a time."""
    alike = (each for each in values if each[1].shape == each[2].shape)
    harmful = (each for each in alike if Powers.of(*each[1:]).sqnr_db < _HARMLESS_DB)
    with np.errstate(invalid="ignore"):
        return {name: np.where(actual == expected, 0, actual - expected) for name, expected, actual in harmful}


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
        self._bench = judge.bench
        self._weights: dict[tuple[str, tuple[str, ...]], float] = {}
        for demand in reversed(judged._demands):
            score = demand.score
            self._weights[score.task, score.outputs] = min(max(demand.overshoot, 0.1), _RUINOUS) / (score.loss or 1)
        outputs = judge.bench.judged(graph)
        makers = {name: node for node in graph.nodes for name in node.outputs}
        self._behind = set(filter(None, (_scores_behind(name, makers, graph) for name in outputs)))
        self.values = list(dict.fromkeys([*outputs, *sorted(self._behind)]))

    def loss(self, feed: Feed, rows: int, expected: Results, actual: Results) -> float:
        """Labels change too seldom to rank by, so the scores that they are picked from stand in for them."""
        behind = (Powers.of(expected[name], actual[name]) for name in self._behind)
        total = sum(powers.noise / (powers.expected or 1) for powers in behind)
        runs = zip(*(self._bench.step_runs(feed, results, rows) for results in (expected, actual)), strict=True)
        for (before, after), (task, claim) in product(runs, self._bench.plan.readings):
            reshaped = (before.outputs[name].shape != after.outputs[name].shape for name in claim.outputs)
            if not task.any_length and any(reshaped):
                return _RUINOUS
            with guarded(task), np.errstate(all="ignore"):
                proxy = task.proxy(task.answer(before, claim), task.answer(after, claim))
                total += self._weight(task.name, claim.outputs) * proxy / rows
        return total if total < _RUINOUS else _RUINOUS

    def _weight(self, task: str, claimed: Sequence[str]) -> float:
        own = (weight for (name, outputs), weight in self._weights.items() if name == task and outputs[0] in claimed)
        return max(own, default=float(not self._weights))


def _scores_behind(name: str, makers: Mapping[str, Node], graph: Graph) -> str | None:
    """The value that an output's labels are picked from, if it is plain to see."""
    while (node := makers.get(name)) and node.op[1] in ("Cast", "Gather", "Identity", "Reshape", "Squeeze", "ArgMax"):
        if node.op[1] == "ArgMax":
            return node.inputs[0]
        name = next((each for each in node.inputs if each not in graph.weights), "")
    return None


class _Noise:
    """Adds an input to each of some values.

    A run's time goes with the square of the number of inputs, so each type's are one sequence if the opset allows.
    """

    def __init__(self, model: SizedModel, names: Collection[str]) -> None:
        self._model = model
        tensors = model.inference.body.scope.tensors
        self._by_type: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._by_type[str(tensors[name].dtype)].append(name)
        self._names = set(names)
        self._has_sequences = model.view.opsets.get("", 0) >= _SEQUENCES

    def inputs(self, errors: Mapping[str, Array]) -> dict[str, Any]:
        """Any other value gets 0."""
        feed: dict[str, Any] = {}
        for dtype, names in self._by_type.items():
            zero = np.zeros((), dtype)
            own = {name + _NOISE: errors.get(name, zero) for name in names}
            feed |= {dtype + _NOISE: list(own.values())} if self._has_sequences else own
        return feed

    def model(self, outputs: Sequence[str]) -> Model:
        def finish(graph: Graph, proto: GraphProto) -> None:
            forget_shapes(proto)
            if graph is not self._model.view.graph:
                return
            rewire(proto, outputs, self._names)
            for dtype, names in self._by_type.items():
                self._declare(proto, dtype, names)
                proto.node.extend(helper.make_node("Add", [name + OWN, name + _NOISE], [name]) for name in names)

        return seeded(flattened(self._model.view, finish))  # the runtime sorts the nodes

    def _declare(self, proto: GraphProto, dtype: str, names: Sequence[str]) -> None:
        if not self._has_sequences:
            proto.input.extend(helper.make_tensor_value_info(name + _NOISE, dtype_code(dtype), None) for name in names)
            return
        proto.input.append(helper.make_tensor_sequence_value_info(dtype + _NOISE, dtype_code(dtype), None))
        for place, name in enumerate(names):
            index = helper.make_tensor(f"{name}{_NOISE}_place", TensorProto.INT64, [], [place])
            proto.node.append(helper.make_node("Constant", [], [index.name], value=index))
            proto.node.append(helper.make_node("SequenceAt", [dtype + _NOISE, index.name], [name + _NOISE]))
