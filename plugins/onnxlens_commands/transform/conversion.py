"""A transform's conversion of a model, which can be made again with any of its layers left alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from onnxlens.editing.editor import Editor
from onnxlens.model.view import ModelView
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import ModelError, NotInstalled, RunError, UsageError
from onnxlens_commands.folders.parting import first_twin
from onnxlens_commands.judge.goals import Goal
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.tuning.harm import layer_harm
from onnxlens_commands.judge.tuning.search import Candidate, Search
from onnxlens_commands.judge.verification import Verification
from onnxlens_commands.transform.leaving import FAILS, excluded, inner_layers, unconvertible
from onnxlens_commands.transform.report import CAN_SKIP

_NOT_TAKEN = "no sample takes its branch"


class Conversion:
    """It always leaves layers that are excluded, that no sample reaches, or whose converted form does not run."""

    def __init__(
        self,
        judge: Judge,
        base: ModelView,
        model: Editor,
        convert: Callable[[Editor, Mapping[str, str]], None],
        layers: Mapping[str, int],
        exclude: Sequence[str],
        may_run: bool,
    ) -> None:
        """`base` is what the transform was given: the judge's original, or an exact rewrite of it."""
        self._judge = judge
        self._model = model
        self._convert = convert
        self._may_run = may_run
        self._all = layers
        untaken = judge.not_run_in(base).values() if may_run else ()
        self._left = {node.name: _NOT_TAKEN for nodes in untaken for node in nodes} | excluded(model, exclude)
        plain = self._working({})
        if plain is None:
            untried = [name for name in layers if name not in self._left]
            self._left |= unconvertible(untried, lambda more: bool(self._working(more)))
        self.plain = plain or self.converted({})
        """With every layer converted that can be."""
        own = (name for name in layers if first_twin(name) == name or first_twin(name) not in layers)
        self.layers = {name: layers[name] for name in own if name not in self._left}
        """A layer of a decoder's later steps is none of its own, as it shares the weight of one in its first."""

    @property
    def failing(self) -> list[str]:
        """The layers that only a run shows must be left alone."""
        left = self._left.items()
        return [name for name, reason in left if reason == FAILS or (reason == _NOT_TAKEN and name in self._all)]

    @cached_property
    def unconverted(self) -> SizedModel:
        """As the transform prepared it."""
        return self._judge.original.beside(self._model._model)

    def converted(self, also_left: Mapping[str, str]) -> Candidate:
        """From the reason for each layer that is left alone."""
        candidate = self._model.copy()
        candidate._log.add(self._model._log)
        self._convert(candidate, {**also_left, **self._left})
        return Candidate(candidate, self._judge.original.beside(candidate._model).view)

    def changes_anything(self, candidate: Candidate) -> bool:
        """Beyond what the transform prepared."""
        return candidate.editor._log.changes != self._model._log.changes

    def search(self, goal: Goal, gains: Mapping[str, float], also_left: Mapping[str, str]) -> Search:
        """Among the layers that have gains."""
        start = self.converted(also_left) if also_left else self.plain
        return Search(self._judge, goal, lambda left: self.converted({**left, **also_left}), start, gains, self._harm)

    def _working(self, also_left: Mapping[str, str]) -> Candidate | None:
        """Raises if the original does not run."""
        try:
            candidate = self.converted(also_left)
        except (NotInstalled, UsageError):
            raise
        except (RunError, ModelError):
            return None
        if not self._may_run:
            return candidate
        measured = self._judge.measure(candidate.view, self._judge.shares.tuning)
        if measured.status == "not verified":
            raise UsageError(f"{measured.reason} {CAN_SKIP}")
        return candidate if measured.outputs else None

    def _harm(self, candidate: Candidate, judged: Verification, turn: int) -> dict[str, float]:
        """The layers inside an If or a Loop share its harm. That of rounding a sum goes to the layer before it."""
        try:
            converted = self.unconverted.beside(candidate.view.model)
            found = layer_harm(self._judge, self.unconverted, converted, judged, turn)
        except RunError:  # the probe's fault: the search then goes by gain alone
            return {}
        inner = inner_layers(self._model, self.layers)
        harm: dict[str, float] = defaultdict(float)
        latest: Sequence[str] = ()
        for node in self.unconverted.view.graph.nodes:
            latest = [node.name] if node.name in self.layers else inner.get(node.name, latest)
            for name in latest:
                harm[name] += found.get(node.name, 0) / len(latest)
        return harm
