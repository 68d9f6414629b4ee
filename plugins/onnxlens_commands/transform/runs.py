"""The runs that a transform asks for, and the verdict by its own goal."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnx import TensorProto

from onnxlens.editing.editor import Editor
from onnxlens.editing.runs import Accuracy, Goal, Runs
from onnxlens.model.load import load
from onnxlens.model.protos import remove_named, stored_tensors
from onnxlens.model.save import save
from onnxlens.model.storage import Array, dense_parts
from onnxlens.reporting.figures import accuracy_text
from onnxlens.runtime.accuracy import EXACT_DB
from onnxlens.runtime.child import Child
from onnxlens.runtime.hosted import Tool
from onnxlens.runtime.session import Session
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import RunError
from onnxlens.support.progress import Progress
from onnxlens_commands.judge.harm import layer_harm
from onnxlens_commands.judge.layers import exposed
from onnxlens_commands.judge.trials import typical_feeds
from onnxlens_commands.judge.verification import Tolerance, Verification
from onnxlens_commands.judge.verify import compare_models


class SampleRuns(Runs[Editor]):
    """On the samples that came with a model's sizes."""

    def __init__(self, model: SizedModel, progress: Progress) -> None:
        self._model = model.at(replace(model.sizes, overriding=frozenset()))
        self._progress = progress

    @property
    def sample_count(self) -> int:
        sizes = self._model.sizes
        return len(sizes.samples) if all(value.name in sizes.values for value in self._model.view.graph.inputs) else 0

    def samples(self) -> Iterator[Mapping[str, Array]]:
        return typical_feeds(self._model, most=len(self._model.sizes.samples) or 1)

    def observe(self, names: Iterable[str], candidate: Editor | None = None) -> Iterator[Mapping[str, Any]]:
        with Session(exposed(self._opened(candidate) if candidate else self._model, names)) as session:
            for done, feed in enumerate(self.samples()):
                self._progress("observing", done, self.sample_count or 1)
                yield session.run(feed)

    def accuracy(self, candidate: Editor) -> Accuracy:
        compared = compare_models(self._model, self._opened(candidate), Tolerance(), progress=self._progress)
        if not compared.outputs:
            raise RunError(f"Accuracy cannot be measured. {compared.reason}")
        return _accuracy(compared)

    def harm(self, candidate: Editor) -> dict[str, float]:
        return layer_harm(self._model, self._opened(candidate), self._progress)

    def convert(self, candidate: Editor, tool: Callable[..., object], *arguments: object) -> None:
        self._progress("converting", 0, 1)
        with tempfile.TemporaryDirectory(prefix="onnxlens-") as folder:
            source, target, child = Path(folder, "source.onnx"), Path(folder, "target.onnx"), Child.spare()
            try:
                save(candidate._model, source, candidate._model)
                child.hold(Tool, tool, source, target, *arguments)
            finally:
                child.release()
            result = load(target)
            for tensor in (part for each in stored_tensors(result.proto) for part in dense_parts(each)):
                if tensor.data_location == TensorProto.EXTERNAL:
                    candidate.store(tensor, result.array(tensor))
        _take_graph(candidate, result.proto)

    def _opened(self, candidate: Editor) -> SizedModel:
        return SizedModel.open(candidate._model, self._model.sizes, self._model.registry)


def _take_graph(candidate: Editor, result: Any) -> None:
    """Tools stamp a model with their name, and fill it with shapes that nothing has checked."""
    graph = candidate.proto.graph
    for owner, source, name in (
        (graph, result.graph, "node"),
        (graph, result.graph, "initializer"),
        (candidate.proto, result, "opset_import"),
    ):
        owner.ClearField(name)
        getattr(owner, name).extend(getattr(source, name))
    candidate.proto.ir_version = max(candidate.proto.ir_version, result.ir_version)
    made = {name for node in graph.node for name in node.output}
    remove_named(graph.value_info, {value.name for value in graph.value_info} - made)
    candidate.refresh()


def _accuracy(compared: Verification) -> Accuracy:
    """An output that is gone or has another shape is as wrong as can be."""
    if any(output.largest_value is None for output in compared.outputs):
        return Accuracy(0, -EXACT_DB, 0)
    return Accuracy(*map(compared.worst, ("cosine", "sqnr_db", "mean_top1")))


def judged(before: SizedModel, after: SizedModel, goals: Sequence[Goal], progress: Progress) -> Verification:
    """Outputs that are lost or not finite fail whatever the goals."""
    compared = compare_models(before, after, Tolerance(approximate=True), progress=progress)
    if not compared.outputs:
        is_unknown = compared.status == "not verified" and any(goal.required for goal in goals)
        return replace(compared, status="failed") if is_unknown else compared
    accuracy = _accuracy(compared)
    missed = [goal for goal in goals if not goal.is_met(accuracy)]
    reached = (
        ""
        if accuracy.cosine is None
        else f" The best cosine that was reached is {accuracy_text('cosine', accuracy.cosine)}."
    )
    compared = replace(compared, goal="; ".join(goal.text for goal in goals))
    if any(goal.required for goal in missed):
        return replace(compared, status="failed", reason=f"The goal of {missed[0].text} was not met.{reached}")
    if accuracy.sqnr_db == -EXACT_DB:
        return replace(compared, status="failed", reason="An output changed shape, or is no longer finite.")
    if missed:
        return replace(compared, status="not verified", reason=f"It falls short of {missed[0].text}.")
    return replace(compared, status="verified", reason="")
