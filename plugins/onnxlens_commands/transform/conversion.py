"""A transform's conversion of a model, which can be made again with any of its layers left alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import islice

from onnxlens.editing.editor import Editor
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import ModelError, NotInstalled, RunError, UsageError
from onnxlens_commands.judge.goals import Goal
from onnxlens_commands.judge.harm import layer_harm
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.search import Candidate, Search
from onnxlens_commands.transform.leaving import FAILS, excluded, inner_layers, unconvertible
from onnxlens_commands.transform.report import CAN_SKIP

HARM_SAMPLES = 3


class Conversion:
    """Layers that are excluded, or on whose converted form the runtime fails, are always left alone."""

    def __init__(
        self,
        judge: Judge,
        model: Editor,
        convert: Callable[[Editor, Mapping[str, str]], None],
        layers: Mapping[str, int],
        exclude: Sequence[str],
        may_run: bool,
    ) -> None:
        self._judge = judge
        self._model = model
        self._convert = convert
        self._may_run = may_run
        self._left = excluded(model, exclude)
        plain = self._working({})
        if plain is None:
            untried = [name for name in layers if name not in self._left]
            self._left |= unconvertible(untried, lambda more: bool(self._working(more)))
        self.plain = plain or self.converted({})
        """With every layer converted that can be."""
        self.layers = {name: size for name, size in layers.items() if name not in self._left}

    @property
    def failing(self) -> list[str]:
        """The layers on whose converted form the runtime fails."""
        return [name for name, reason in self._left.items() if reason == FAILS]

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

    def _harm(self) -> dict[str, float]:
        """The layers inside an If or a Loop share its harm."""
        samples = self._judge.shares.tuning
        feeds = list(
            map(self._judge.original.feed, islice(samples[:: len(samples) // HARM_SAMPLES or 1], HARM_SAMPLES))
        )
        try:
            harm = layer_harm(self._judge, self.unconverted, self.unconverted.beside(self.plain.view.model), feeds)
        except RunError:  # the probe's fault: the search then goes by gain alone
            return {}
        for owner, names in inner_layers(self._model, self.layers).items():
            harm |= dict.fromkeys(names, harm.get(owner, 0) / len(names))
        return harm
