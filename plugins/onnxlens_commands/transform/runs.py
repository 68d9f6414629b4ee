"""The runs that a transform asks for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from onnx import TensorProto

from onnxlens.editing.editor import Editor
from onnxlens.editing.runs import Accuracy, Runs
from onnxlens.model.load import load
from onnxlens.model.protos import dense_tensors, remove_named
from onnxlens.model.save import save
from onnxlens.model.storage import Array
from onnxlens.runtime.child import Child
from onnxlens.runtime.hosted import Setup, Tool
from onnxlens.runtime.session import NEVER_ENDS, Session
from onnxlens.shapes.samples import Sample
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import NotInstalled, RunError, UsageError
from onnxlens.support.temporary import no_room, temporary_folder
from onnxlens_commands.judge.goals import Goal
from onnxlens_commands.judge.harm import layer_harm
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.layers import exposed
from onnxlens_commands.judge.powers import EXACT_DB
from onnxlens_commands.judge.rounding import is_worth_packing
from onnxlens_commands.judge.search import Candidate
from onnxlens_commands.judge.trials import typical_feeds
from onnxlens_commands.judge.verification import Verification, original_fails
from onnxlens_commands.transform.conversion import HARM_SAMPLES, Conversion

_TOOL_TIMEOUTS = 10  # for the tool's own work, besides one for each sample that it may run


class SampleRuns(Runs[Editor]):
    """For one transform."""

    def __init__(self, judge: Judge, goal: Goal | None, exclude: Sequence[str] = ()) -> None:
        """Without a goal, nothing will be judged by one, so nothing is searched for."""
        self._judge, self._goal, self._exclude = judge, goal, exclude
        self._model, self._shares = judge.original, judge.shares

    @property
    def sample_count(self) -> int:
        return len(self._shares.tuning)

    @property
    def can_tune(self) -> bool:
        return self._shares.can_split

    def require_samples(self) -> None:
        if self._goal:
            self._judge.require_samples("" if self._goal.asked else ", or add --no-verify")

    def samples(self) -> Iterator[Mapping[str, Array]]:
        return self._feeds(self._tuning())

    def _tuning(self) -> Sequence[Sample]:
        if self._goal and self._shares.all:
            self._judge.require_two_shares()
        self._shares.have_tuned = bool(self._shares.all)
        return self._shares.tuning

    def _feeds(self, samples: Sequence[Sample]) -> Iterator[Mapping[str, Array]]:
        if samples:
            return map(self._model.feed, samples)
        return typical_feeds(self._model, most=len(self._model.sizes.samples) or 1)

    def observe(
        self, names: Iterable[str], candidate: Editor | None = None, *, tunes: bool = True
    ) -> Iterator[Mapping[str, Any]]:
        samples = self._tuning() if tunes else self._shares.all
        setup = Setup(deployed=is_worth_packing(self._model.view))
        with Session(exposed(self._opened(candidate) if candidate else self._model, names), setup) as session:
            for done, feed in enumerate(self._feeds(samples)):
                self._judge.progress("observing", done, len(samples) or 1)
                try:
                    yield session.run(feed)
                except RunError:
                    self._require_original_runs(feed)
                    raise

    def _require_original_runs(self, feed: Mapping[str, Array]) -> None:
        """So that a fault of the user's model is told from one of a probe."""
        try:
            with Session(self._model.view.model) as session:
                session.run(feed)
        except NotInstalled:
            raise
        except RunError as error:
            raise UsageError(original_fails(error)) from error

    def accuracy(self, candidate: Editor) -> Accuracy:
        self._judge.require_samples()
        measured = self._judge.measure(self._opened(candidate).view, self._tuning())
        if not measured.outputs:
            raise RunError(f"Accuracy cannot be measured. {measured.reason}")
        return accuracy_of(measured)

    def harm(self, candidate: Editor) -> dict[str, float]:
        samples = self._tuning()
        spread = samples[:: len(samples) // HARM_SAMPLES or 1]
        feeds = list(islice(self._feeds(spread), HARM_SAMPLES))
        return layer_harm(self._judge, self._model, self._opened(candidate), feeds)

    def convert(self, candidate: Editor, tool: Callable[..., object], *arguments: object) -> None:
        self._judge.progress("converting", 0, 1)
        seconds = candidate._model.run_settings.timeout * (_TOOL_TIMEOUTS + self.sample_count)
        with temporary_folder() as folder:
            source = folder / "source.onnx"
            target = folder / "target.onnx"
            child = Child.spare()
            try:
                _save_for_tool(candidate, source)
                with child.limited(seconds, NEVER_ENDS):
                    child.hold(Tool, folder, tool, source, target, *arguments)
            finally:
                child.release()
            result = load(target)
            for tensor in dense_tensors(result.proto):
                if tensor.data_location == TensorProto.EXTERNAL:
                    candidate.store(tensor, result.array(tensor))
        _take_graph(candidate, result.proto)

    def within_goal(
        self, model: Editor, convert: Callable[[Editor, Mapping[str, str]], None], layers: Mapping[str, int]
    ) -> Editor:
        may_run = bool(self._goal and self._shares.all)
        return self._searched(Conversion(self._judge, model, convert, layers, self._exclude, may_run)).editor

    def _searched(self, conversion: Conversion) -> Candidate:
        if self._goal is None or not self._shares.all:
            return conversion.plain
        best = conversion.search(self._goal, conversion.layers, {}).best()
        return best if conversion.changes_anything(best) else conversion.plain  # converting nothing is no success

    def _opened(self, candidate: Editor) -> SizedModel:
        return self._model.beside(candidate._model)


def _save_for_tool(candidate: Editor, path: Path) -> None:
    try:
        save(candidate._model, path, candidate._model)
    except UsageError as error:
        raise no_room() from error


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


def accuracy_of(measured: Verification) -> Accuracy:
    """An output that is gone, or is no longer finite, is as wrong as can be."""
    if any(output.problem for output in measured.outputs):
        return Accuracy(0, -EXACT_DB, 0)
    return Accuracy(*map(measured.worst, ("cosine", "sqnr_db", "mean_top1")))
