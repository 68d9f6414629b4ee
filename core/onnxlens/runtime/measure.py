"""One real run, to learn the sizes, branches and trip counts that depend on data.

The runtime's profiler records the output shapes of every kernel, in subgraphs too. The walk is then
repeated with that record at hand.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from onnx import GraphProto, TensorProto, helper

from onnxlens.model.flatten import flattened, forget_shapes
from onnxlens.model.graph import Graph, Node
from onnxlens.model.storage import Array, Model
from onnxlens.model.view import ModelView
from onnxlens.runtime.feeds import feeds
from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.session import Session
from onnxlens.shapes.binding import Sizes, overridden
from onnxlens.shapes.steps import Call, Trace
from onnxlens.shapes.walk import Inference
from onnxlens.support.errors import RunError
from onnxlens.support.temporary import temporary_folder

_TAG = "onnxlens#"
_KERNEL = re.compile(rf"{_TAG}(\d+)(\.mark)?_kernel_time")
_RUNS_AT_ONCE = 16
_MAX_EVENTS = 1_000_000  # where the profiler stops recording


def measure(inference: Inference, given: Sizes, sizes: Mapping[str, int]) -> Trace:
    """Runs the model with its open sizes at `sizes`."""
    tagged = _Tagged(inference.view, overridden(inference.view.graph, inference.inputs))
    try:
        return tagged.trace(_first_profile(tagged.model, feeds(inference.inputs, given, sizes)))
    except RunError as error:
        advice = "Give real inputs with --inputs or --value, or leave out --run."
        raise RunError(f"{tagged.with_real_names(str(error))}. {advice}") from error


def subgraphs_not_run(view: ModelView, runs: Iterable[Mapping[str, Array]]) -> dict[str, Sequence[Node]]:
    """The nodes of each outermost branch that none of these feeds reaches, under such as "else_branch of 'If_3'"."""
    if all(node.op != ("", "If") for node in view.graph.all_nodes()):
        return {}
    tagged = _Tagged(view, ())
    reached = {view.graph}
    pending = iter(runs)
    try:
        while (batch := list(islice(pending, _RUNS_AT_ONCE))) and not reached.issuperset(view.graph.graphs()):
            reached |= tagged.graphs_run(_profile(tagged.model, batch))
    except RunError:
        return {"possibly some, as the runs could not be traced": []}
    nodes = (node for graph in view.graph.graphs() if graph in reached for node in graph.nodes)
    bodies = {f"{name} of '{node.name}'": body for node in nodes for name, body in node.subgraphs.items()}
    return {name: body.all_nodes() for name, body in bodies.items() if body not in reached}


def _first_profile(model: Model, attempts: Iterable[Mapping[str, Array]]) -> list[dict[str, Any]]:
    errors = []
    for feed in attempts:
        try:
            return _profile(model, [feed])
        except RunError as error:
            errors.append(error)
    raise errors[0]


def _profile(model: Model, runs: Iterable[Mapping[str, Array]]) -> list[dict[str, Any]]:
    with (
        temporary_folder() as folder,
        Session(model, Setup(profile_in=folder, provider=model.run_settings.provider)) as session,
    ):
        for feed in runs:
            session.run(feed)
        events: list[dict[str, Any]] = json.loads(Path(session.call("end_profiling")).read_bytes())
    if len(events) >= _MAX_EVENTS:
        raise RunError(f"The run has more than {_MAX_EVENTS:,} steps, which is too many to record")
    return events


class _Tagged:
    """The model with each node named by its index, and a marker node in each subgraph to show its runs."""

    def __init__(self, view: ModelView, resized: Container[str]) -> None:
        self._resized = resized
        self._nodes = {node.index: node for node in view.graph.all_nodes()}
        self._main = view.graph
        self._graph_of = {node.index: graph for graph in view.graph.graphs() for node in graph.nodes}
        self._marked: list[Graph] = []
        self.model = flattened(view, self._tag)

    def _tag(self, graph: Graph, proto: GraphProto) -> None:
        forget_shapes(proto)  # they may be stale
        for node, copy in zip(graph.nodes, proto.node, strict=True):
            copy.name = f"{_TAG}{node.index}"
        for value in proto.input:
            if graph is self._main and value.name in self._resized:
                value.type.tensor_type.ClearField("shape")
        if graph is not self._main:
            name = f"{_TAG}{len(self._marked)}.mark"
            self._marked.append(graph)
            proto.initializer.append(helper.make_tensor(f"{name}.in", TensorProto.FLOAT, [], [0]))
            proto.node.add(op_type="Identity", name=name, input=[f"{name}.in"], output=[name])

    def trace(self, events: Iterable[Mapping[str, Any]]) -> Trace:
        """A kernel is recorded when it ends, so a subgraph's events come before those of its node."""
        runs: dict[Graph, list[Trace]] = defaultdict(list)
        for event in events:
            if not (kernel := _KERNEL.fullmatch(event["name"])):
                continue
            index = int(kernel[1])
            call = Call()
            if kernel[2]:
                graph, index = self._marked[index], -1
            else:
                graph = self._graph_of[index]
                shapes = event["args"].get("output_type_shape", ())
                inner = {name: runs.pop(body, []) for name, body in self._nodes[index].subgraphs.items()}
                call = Call([tuple(*entry.values()) for entry in shapes], inner)
            if not runs[graph] or index in runs[graph][-1]:
                runs[graph].append({})
            runs[graph][-1][index] = call
        return runs[self._main][0] if runs[self._main] else {}

    def graphs_run(self, events: Iterable[Mapping[str, Any]]) -> set[Graph]:
        kernels = (_KERNEL.fullmatch(event["name"]) for event in events)
        return {self._marked[int(kernel[1])] for kernel in kernels if kernel and kernel[2]}

    def with_real_names(self, message: str) -> str:
        return re.sub(rf"{_TAG}(\d+)\b(?!\.mark)", lambda tag: self._nodes[int(tag[1])].name, message)
