"""Asking the installed ONNX Runtime to load the graph, without its weights, for the faults that no rule knows.

onnx's checker and inference cannot stand in for it, as they refuse published models that it runs.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from onnx import helper

from onnxlens.model.dtypes import dtype_code
from onnxlens.model.save import copy_of
from onnxlens.model.storage import Model
from onnxlens.model.view import ModelView
from onnxlens.readonly import ReadOnlyModel
from onnxlens.reporting.lint_rule import Fault
from onnxlens.runtime.hosted import Trial
from onnxlens.runtime.session import Remote
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import NotInstalled, RunError
from onnxlens_commands.lint.trial_runs import run_faults
from onnxlens_commands.releases.loading import obstacles
from onnxlens_commands.releases.table import release_number, releases

_KEPT_BYTES = 1 << 16  # no kernel looks into a larger operand while it is loaded
# The machine lacks a locale, or the trial lacks the optimiser that drops a node with no kernel.
_NO_FAULT_OF_THE_MODEL = re.compile(r"locale|Could not find an implementation")
_PLACE = re.compile(r"Node \((?P<node>.+?)\) Op \(\w+\) (\[\w+\] )?")
_NOISE = re.compile(r"Exception during initialization: |This is an invalid model\. |\S+\.(cc|h):\d+ \w+ ")


class RuntimeFaults(NamedTuple):
    """There are none if the table says why the installed release refuses the model, or if none is installed."""

    in_loading: Sequence[Fault] = ()
    in_running: Sequence[Fault] = ()


def runtime_faults(model: SizedModel) -> RuntimeFaults:
    """Only a model that loads has its nodes run."""
    with Remote(Trial, _skeleton(model.view)) as trial:
        try:
            release = ".".join(map(str, release_number(trial.call("version"))))
        except NotInstalled:
            return RuntimeFaults()
        try:
            trial.call("load")
        except RunError as error:
            is_excused = _NO_FAULT_OF_THE_MODEL.search(str(error)) or _has_known_obstacle(model, release)
            return RuntimeFaults(in_loading=[] if is_excused else [_fault(release, str(error))])
        return RuntimeFaults(in_running=list(run_faults(model, trial)))


def _has_known_obstacle(model: SizedModel, release: str) -> bool:
    return bool(obstacles(ReadOnlyModel(model), release if release in releases() else releases()[-1]))


def _fault(release: str, message: str) -> Fault:
    _, _, reason = message.partition(": ")
    place = _PLACE.search(reason)
    reason = _NOISE.sub("", _PLACE.sub("", reason))
    return Fault(f"ONNX Runtime {release} does not load the model: {reason}.", place["node"] if place else None)


def _skeleton(view: ModelView) -> Model:
    """The large weights of the main graph are inputs, and every node has the name that reports give it."""
    skeleton = copy_of(view.model)
    graph = skeleton.proto.graph
    large = {name: weight for name, weight in view.graph.weights.items() if weight.stored_bytes > _KEPT_BYTES}
    removed = []
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in large:
            removed.append(graph.initializer.pop(index).name)
    for index in reversed(range(len(graph.node))):
        if graph.node[index].op_type == "Constant" and graph.node[index].output[0] in large:
            removed.append(graph.node.pop(index).output[0])
    listed = {value.name for value in graph.input}
    for name in (name for name in removed if name not in listed):
        graph.input.append(helper.make_tensor_value_info(name, dtype_code(large[name].dtype), large[name].shape))
    taken = {node.name for node in graph.node}
    for node in graph.node:
        if not node.name and node.output and node.output[0] not in taken:
            node.name = node.output[0]
    return skeleton
