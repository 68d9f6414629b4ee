"""Which task each output is judged as."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from onnxlens.answers.task import Claim, Run, Sureness, Task
from onnxlens.model.ends import ends_of
from onnxlens.readonly import ReadOnlyModel
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import OnnxLensError, PluginError, PluginFault, UsageError, unknown_name
from onnxlens.support.files import read_text
from onnxlens.support.records import Guard
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.numbers import COSINE, SQNR

UNKNOWN = "its shape alone"


class TaskTarget:
    """What a task may go by when it claims outputs."""

    def __init__(self, model: SizedModel, first: Run) -> None:
        self._model = model
        self.model = ReadOnlyModel(model)
        self.first = first
        """What the original made of the first sample. It has only the outputs that are judged."""
        self.has_pairs = bool(model.sizes.samples and model.sizes.samples[0].parts)
        """Whether the samples are pairs of texts."""
        self.metadata: Mapping[str, str] = {each.key: each.value for each in model.view.model.proto.metadata_props}
        self.ends = ends_of(model.view.model.proto)
        """What was done to the model's inputs and outputs."""

    def first_name(self, name: str) -> str:
        """What an input or an output was called before any `interface --rename`."""
        return str(self.ends["renamed"].get(name, name))

    def settings(self, name: str) -> Mapping[str, Any]:
        """The JSON object in the file of this name beside the model or a folder up, or what the model kept of it."""
        return settings_of(self._model, name)


def settings_of(model: SizedModel, name: str) -> Mapping[str, Any]:
    """As `TaskTarget.settings`. Empty if there are none."""
    if kept := ends_of(model.view.model.proto).get(name):
        return dict(kept)
    for path in (folder / name for folder in model.folders):
        with suppress(ValueError, UsageError):  # some other program's file may have that name
            if path.is_file() and isinstance(content := json.loads(read_text(path)), dict):
                return content
    return {}


class Reading(NamedTuple):
    """Outputs, and a task that they are judged as."""

    task: Task
    claim: Claim

    @property
    def names(self) -> set[str]:
        """Of the metrics that tell this task from others."""
        return {metric.name for metric in (*self.task.metrics, *self.task.label_metrics)} - {COSINE.name, SQNR.name}


@contextmanager
def guarded(task: Task) -> Iterator[None]:
    """Around a task's own code."""
    try:
        with Guard(task, answers=(OnnxLensError,)):
            yield
    except PluginFault as fault:
        raise PluginError(f"The answers cannot be judged: {fault}") from fault


def choose_readings(model: SizedModel, first: Run, focus: Focus) -> list[Reading]:
    """Each judged output is in at least one."""
    target = TaskTarget(model, first)
    offers: list[Reading] = []
    for task in sorted(model.registry.tasks.values(), key=lambda task: task.name):
        if not (task.is_incidental and focus.outputs):
            with guarded(task):
                offers += [Reading(task, claim) for claim in task.claims(target)]
    chosen: list[Reading] = []
    for word in sorted(focus.tasks, key=lambda word: "=" not in word):
        chosen += _named(word, _untaken(offers, chosen), model.registry.tasks, first.outputs)
    for sureness in sorted(Sureness, reverse=True):
        rivals = [each for each in _untaken(offers, chosen) if _sureness(each, focus.limited) == sureness]
        for name in first.outputs:
            winners = _narrowed([each for each in rivals if name in each.claim.outputs], focus.limited)
            rivals = _untaken(rivals, winners)
            chosen += winners
    for name in first.outputs:
        if not any(name in each.claim.outputs for each in chosen):
            raise UsageError(f"No task can read the output '{name}'. Pick the others with --judge.")
    return chosen


def _untaken(offers: Sequence[Reading], chosen: Sequence[Reading]) -> list[Reading]:
    taken = {name for each in chosen for name in each.claim.outputs}
    return [each for each in offers if taken.isdisjoint(each.claim.outputs)]


def _named(word: str, offers: Sequence[Reading], tasks: Collection[str], outputs: Collection[str]) -> list[Reading]:
    """Without an output, the task takes all that it can read, but for those that are known to be something else."""
    output, _, name = word.rpartition("=")
    if name not in tasks:
        raise unknown_name("task", name, tasks)
    if output and output not in outputs:
        raise unknown_name("output", output, outputs)
    own = [each for each in offers if each.task.name == name and (not output or output in each.claim.outputs)]
    if not own:
        unread = f"'{output}'" if output else "any output of this model"
        raise UsageError(f"The task {name} cannot read {unread}, going by its type and its shape.")
    known = [each for each in offers if each.task.name != name and each.claim.sureness > Sureness.FITS]
    return [_from(each, "--task") for each in _untaken(own, known) or own]


def _sureness(offer: Reading, limited: Collection[str]) -> Sureness:
    is_requested = not offer.names.isdisjoint(limited)
    least = Sureness.GRAPH if offer.claim.outputs[1:] else Sureness.FITS  # its parts may each look like something else
    return max(offer.claim.sureness, least) if is_requested else offer.claim.sureness


def _narrowed(rivals: Sequence[Reading], limited: Collection[str]) -> list[Reading]:
    """Of tasks that are equally sure, those that the graph shows to span several outputs, or that have a limit."""
    rivals = [each for each in rivals if each.claim.outputs[1:] and each.claim.sureness >= Sureness.GRAPH] or rivals
    owners = [each for each in rivals if not each.names.isdisjoint(limited)]
    if owners and (len(owners) < len(rivals) or not owners[0].claim.source):
        return [_from(each, f"the limit on {min(each.names.intersection(limited))}") for each in owners]
    return [each if each.claim.source else _from(each, UNKNOWN) for each in rivals]


def _from(reading: Reading, source: str) -> Reading:
    return Reading(reading.task, reading.claim._replace(source=source))
