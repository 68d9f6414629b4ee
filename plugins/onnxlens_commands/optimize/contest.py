"""Trying every recipe, and choosing among what they give. Only the tuning share is seen here."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from onnxlens.editing.runs import GoalOptions
from onnxlens.editing.transform import Objective, Recipe, Transform
from onnxlens.model.save import saved_size
from onnxlens.model.storage import Model
from onnxlens.readonly import ReadOnlyModel
from onnxlens.support.errors import Crash, ModelError, PluginError, RunError, UsageError
from onnxlens.support.options import field_for
from onnxlens_commands.judge.goals import Goal
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.tuning.search import AIM, Candidate, Search
from onnxlens_commands.judge.verification import Tolerance, Verification
from onnxlens_commands.optimize.stopwatch import Deadline, Stopwatch
from onnxlens_commands.releases.loading import obstacles
from onnxlens_commands.rewrites.verify import verify_rewrite
from onnxlens_commands.timing.clock import Speedup
from onnxlens_commands.transform.application import Application
from onnxlens_commands.transform.conversion import Conversion
from onnxlens_commands.transform.runs import SampleRuns

WORTHWHILE = 1.05
"""What a lossy model must gain over the exact one. A gain within this of the best is a tie, which accuracy breaks."""
_WORTH_A_LOOK = 1.2

_EXACT_SAMPLES = 2
_SLOWER = "it is slower when converted"
_TIMING_SHARE = 1 / 200  # of all the seconds, for each candidate
_NOTABLE_LOSS = 0.03  # of the time. Layers that lose less than this together are converted, as the file shrinks.
_SIZE_WEIGHT = 0.25  # where speed is the goal, so that a table of embeddings is not given up for nothing


class Deployment(NamedTuple):
    """Where the result will run. A transform that has an option of one of these names is given it."""

    target: str = "any"
    ort_version: str | None = None


_ANYWHERE = Deployment()


@dataclass(eq=False)
class Entry:
    """One measured candidate."""

    name: str
    model: Model
    speedup: Speedup
    accuracy: Verification
    overshoot: float
    """Its loss on the tuning share, over the loss that the floors allow."""
    attempt: Attempt | None = None
    """None for the exact model."""
    left: tuple[str, ...] = ()
    """The layers that stay as they were."""
    failure: str = ""
    """Why it was refused when it came to the verdict."""

    @property
    def model_bytes(self) -> int:
        """As it would be saved."""
        return saved_size(self.model)


@dataclass(eq=False)
class Attempt:
    """One recipe, applied."""

    transform: Transform
    label: str
    options: Mapping[str, Any]
    conversion: Conversion | None = None
    gains: Mapping[str, float] = field(default_factory=dict)
    slow: tuple[str, ...] = ()
    search: Search | None = None


class _Unsearched(SampleRuns):
    """Has a transform convert all that it can, and keeps the means to convert less."""

    conversion: Conversion | None = None

    def _searched(self, conversion: Conversion) -> Candidate:
        self.conversion = conversion
        return conversion.plain


class Contest:
    """`judge` has the exact model, which every recipe starts from."""

    def __init__(
        self,
        judge: Judge,
        goal: Goal,
        objective: Objective,
        stopwatch: Stopwatch,
        deadline: Deadline,
        exact: Entry,
        deployment: Deployment = _ANYWHERE,
    ) -> None:
        self._judge = judge
        self._goal = goal
        self._objective = objective
        self._stopwatch = stopwatch
        self._deadline = deadline
        self._deployment = deployment
        self.exact = exact
        self.entries = [exact]
        self.broken: dict[str, str] = {}
        """By recipe, why it gave no model that runs."""

    def run(self) -> None:
        """First each recipe in full, which shows the most that it can gain. Then the searches that could still win."""
        fullest = []
        for attempt in self._attempts():
            self._deadline.doing = attempt.label
            try:
                fullest += self._screen(attempt)
            except (RunError, Crash, ModelError, PluginError, UsageError) as error:
                self.broken[attempt.label] = str(error)
        for entry in sorted(fullest, key=self.gain, reverse=True):
            if entry.overshoot > AIM and self._could_win(entry):
                self.refine(entry)

    @property
    def was_cut_short(self) -> bool:
        """Whether the time ran out."""
        return self._deadline.has_passed

    def gain(self, entry: Entry) -> float:
        """Over the exact model, in what the user asked for."""
        if self._objective == "size":
            return self.exact.model_bytes / entry.model_bytes
        return entry.speedup.median / self.exact.speedup.median

    def best(self) -> Entry:
        """One that leaves no margin above the floors wins only if no other gains anything."""
        return self._best_within(AIM) or self._best_within(1) or self.exact

    def boldest(self) -> Entry:
        """For the first look. One label of a hundred may be all that a far better model lacks of a margin."""
        safe = self.best()
        bold = self._best_within(1)
        return bold if bold and self.gain(bold) > _WORTH_A_LOOK * self.gain(safe) else safe

    def _best_within(self, overshoot: float) -> Entry | None:
        fit = [each for each in self.entries if self._is_useful(each) and each.overshoot <= overshoot]
        most = max(map(self.gain, fit), default=0)
        return min((each for each in fit if self.gain(each) * WORTHWHILE >= most), key=_loss, default=None)

    def applied(self, attempt: Attempt, options: Mapping[str, Any]) -> tuple[Model | None, Conversion | None]:
        """The transform's result with no search, unless it changes nothing."""
        base = self._judge.original
        step = Application.of((attempt.transform, options), base.registry)
        runs = _Unsearched(
            self._judge, self._goal, step.options.exclude if isinstance(step.options, GoalOptions) else ()
        )
        outcome = step.apply_with(base, runs)
        has_layers = runs.conversion is None or runs.conversion.layers
        return outcome.model if outcome.applied.changes and has_layers else None, runs.conversion

    def refine(self, entry: Entry, held_out: float | None = None) -> None:
        """Enter the same with more layers left alone: enough for the tuning share, or to make up for the other."""
        attempt = entry.attempt
        conversion = attempt and attempt.conversion
        if attempt is None or not conversion:
            return
        self._deadline.doing = attempt.label
        if attempt.search is None:
            self._measure_gains(attempt, conversion)
            slow = dict.fromkeys(attempt.slow, _SLOWER)
            gains = {name: gain for name, gain in attempt.gains.items() if name not in slow}
            attempt.search = conversion.search(self._goal, gains, slow)
        search = attempt.search
        left = search.left
        candidate = search.tuned(AIM) if held_out is None else search.corrected(held_out)
        if search.left != left:
            self._enter(attempt, candidate.view.model, (*attempt.slow, *search.left))

    def _attempts(self) -> Iterator[Attempt]:
        model = self._judge.original
        is_live = model.view.model.run_settings.provider is not None
        for transform in model.registry.transforms.values():
            for recipe in transform.recipes:
                if self._objective in recipe.objectives and (is_live or not recipe.needs_live):
                    yield Attempt(transform, recipe.label, _options(transform, recipe, self._deployment))

    def _screen(self, attempt: Attempt) -> list[Entry]:
        self._deadline("converting", 0, 1)
        model, attempt.conversion = self.applied(attempt, attempt.options)
        if model is None or any(_is_same(model, each.model) for each in self.entries):
            return []
        self._require_loading(model)
        if not (attempt.transform.approximate or attempt.transform.default_goal is not None):
            checked = as_rewrite(self._judge, model)
            if checked.status != "verified":
                raise ModelError(f"It is meant to be exact, and is not. {checked.reason}")
        entry = self._enter(attempt, model, ())
        if attempt.conversion is None or self._objective == "size":
            return [entry]
        self._measure_gains(attempt, attempt.conversion)
        if 0 < len(attempt.slow) < len(attempt.gains):
            converted = attempt.conversion.converted(dict.fromkeys(attempt.slow, _SLOWER))
            partial = self._enter(attempt, converted.view.model, attempt.slow)
            if self.gain(partial) > self.gain(entry):
                return [partial]
        attempt.slow = ()
        return [entry]

    def _require_loading(self, model: Model) -> None:
        """A transform need not have an option for the release."""
        if release := self._deployment.ort_version:
            found = obstacles(ReadOnlyModel(self._judge.original.beside(model).unbound), release)
            if found:
                raise ModelError(found[0].message)

    def _measure_gains(self, attempt: Attempt, conversion: Conversion) -> None:
        if attempt.gains:
            return
        all_bytes = sum(conversion.layers.values()) or 1
        attempt.gains = {name: size / all_bytes for name, size in conversion.layers.items()}
        if self._objective == "size":
            return
        self._deadline("profiling", 0, 1)
        models = conversion.unconverted, conversion.unconverted.beside(conversion.plain.view.model)
        before, after = (self._stopwatch.layer_seconds(model, conversion.layers) for model in models)
        total = sum(before.values()) or 1
        saved = {name: (before.get(name, 0) - after.get(name, 0)) / total for name in conversion.layers}
        attempt.gains = {name: max(saved[name], 0) + _SIZE_WEIGHT * share for name, share in attempt.gains.items()}
        slow = [name for name in saved if saved[name] + _SIZE_WEIGHT * conversion.layers[name] / all_bytes < 0]
        if -sum(saved[name] for name in slow) > _NOTABLE_LOSS:
            attempt.slow = tuple(slow)

    def _enter(self, attempt: Attempt, model: Model, left: tuple[str, ...]) -> Entry:
        judge = self._judge
        measured = judge.held(self._goal, judge.original.beside(model).view, judge.shares.tuning)
        if not measured.outputs:
            raise RunError(measured.reason)
        speedup = self._stopwatch.speedup(model, _TIMING_SHARE * self._deadline.seconds)
        count = len(attempt.conversion.layers) if attempt.conversion else 0
        name = f"{attempt.label}, {count - len(left)} of {count} layers" if left else attempt.label
        self.entries.append(Entry(name, model, speedup, measured, measured._overshoot, attempt, left))
        return self.entries[-1]

    def pays(self, entry: Entry) -> bool:
        """Whether it gains enough, and beyond the noise, whatever its accuracy."""
        allowed = ("faster",) if self._objective == "speed" else ("faster", "same")
        return self.gain(entry) >= WORTHWHILE and entry.speedup.verdict in allowed

    def _is_useful(self, entry: Entry) -> bool:
        return self.pays(entry) and not entry.failure

    def _could_win(self, entry: Entry) -> bool:
        best = self.best()
        to_beat = self.gain(best) if best.overshoot <= AIM else 1
        return self._is_useful(entry) and self.gain(entry) > to_beat * WORTHWHILE


def as_rewrite(judge: Judge, model: Model) -> Verification:
    """Whether it is the judge's original to rounding."""
    sizes = judge.original.sizes
    few = judge.original.at(replace(sizes, samples=sizes.samples[:_EXACT_SAMPLES]))
    return verify_rewrite(few, few.beside(model), Tolerance(), judge.focus)


def _options(transform: Transform, recipe: Recipe, deployment: Deployment) -> dict[str, Any]:
    told = {name: value for name, value in deployment._asdict().items() if value != getattr(_ANYWHERE, name)}
    return {**recipe.options, **{name: value for name, value in told.items() if field_for(transform.options, name)}}


def _loss(entry: Entry) -> float:
    """By the tasks' smooth loss, as counts of labels are too coarse to tell close ones apart."""
    return entry.accuracy.answers.loss if entry.accuracy.answers else entry.overshoot


def _is_same(a: Model, b: Model) -> bool:
    """Two recipes may differ in nothing that this model has."""
    return a.proto.graph.node == b.proto.graph.node and _small_tensors(a) == _small_tensors(b)


def _small_tensors(model: Model) -> list[bytes]:
    return [tensor.raw_data for tensor in model.proto.graph.initializer]
