"""Making and measuring candidates. Only the tuning share is seen here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import permutations

from onnxlens.editing.editor import Editor
from onnxlens.editing.runs import GoalOptions
from onnxlens.model.storage import Model
from onnxlens.readonly import ReadOnlyModel
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import Crash, ModelError, PluginError, RunError, UsageError
from onnxlens_commands.judge.goals import Goal
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.shares import LEAST_TO_SPLIT, evenly
from onnxlens_commands.judge.tuning.search import AIM, Candidate, Search
from onnxlens_commands.judge.verification import Tolerance, Verification
from onnxlens_commands.optimize.attempts import Attempt
from onnxlens_commands.optimize.standings import NO_CHANGE, TIES, Entry, Standings
from onnxlens_commands.optimize.stopwatch import Race, Stopwatch
from onnxlens_commands.releases.loading import obstacles
from onnxlens_commands.rewrites.verify import verify_rewrite
from onnxlens_commands.timing.clock import Speedup
from onnxlens_commands.transform.application import Application
from onnxlens_commands.transform.conversion import Conversion
from onnxlens_commands.transform.runs import SampleRuns

_EXACT_SAMPLES = 2
_FEW_SAMPLES = 32
_QUICK_PASS = 0.005  # of all the seconds, for the original to run on those few
_SLOWER = "it is slower when converted"
_SCREENING = 0.01  # of all the seconds, to time one candidate
_BRIEF = 0.005  # the same, for a rewrite that need only be no slower
_DUEL = 0.03  # the same, to tell some apart
_PATIENCE = 4  # times as long, for one that is still too noisy to tell
_LONGEST_RACE = 30  # seconds
_PRECISE = 1.03  # the ends of an interval, one over the other
_NOTABLE_LOSS = 0.03  # of the time. Layers that lose less than this together are converted, as the file shrinks.
_SIZE_WEIGHT = 0.25  # where speed is the goal, so that a table of embeddings is not given up for nothing


@dataclass(eq=False)
class _Layers:
    """What is known of the layers that one recipe converts in one model."""

    conversion: Conversion
    gains: Mapping[str, float] = field(default_factory=dict)
    slow: tuple[str, ...] = ()
    search: Search | None = None


class _Unsearched(SampleRuns):
    """Has a transform convert all that it can, and keeps the means to convert less."""

    conversion: Conversion | None = None

    def _searched(self, conversion: Conversion) -> Candidate:
        self.conversion = conversion
        return conversion.plain


class _Unshrunk(SampleRuns):
    """Keeps the means to make any level, and leaves the model as it is."""

    shrink: Callable[[float], Editor] | None = None

    def shrink_within_goal(self, model: Editor, shrink: Callable[[float], Editor]) -> None:
        self.shrink = shrink


class Contest:
    """Enters what it makes in the standings."""

    def __init__(self, judge: Judge, goal: Goal, stopwatch: Stopwatch, standings: Standings) -> None:
        self._judge, self._goal, self._stopwatch, self._standings = judge, goal, stopwatch, standings
        self._deadline = judge.progress
        self._layers: dict[tuple[Attempt | None, Entry | None], _Layers] = {}
        self._unsearched: dict[tuple[Attempt, Entry], Entry | None] = {}
        self.ort_version: str | None = None
        """The release that must load whatever is made from now on."""

    @contextmanager
    def trying(self, attempt: Attempt, base: Entry) -> Iterator[None]:
        """A recipe that does not work here is noted, and the others go on."""
        self._deadline.doing = attempt.label
        try:
            yield
        except PluginError as error:  # its cause does not say that nothing was written
            self._standings.broken[_name(attempt, base)] = str(error.__cause__ or error)
        except (RunError, Crash, ModelError, UsageError) as error:
            self._standings.broken[_name(attempt, base)] = str(error)

    def exact(self, attempt: Attempt, base: Entry, is_brief: bool) -> Entry | None:
        """None if it changes nothing. It has raced its base. Raises `ModelError` unless it is right to rounding."""
        model, _ = self._applied(attempt, base)
        if model is None:
            return None
        entry = Entry(_name(attempt, base), model, NO_CHANGE, Verification(status="not verified"), base, attempt)
        entry.accuracy = self._to_rounding(entry)
        self._race([entry, base], _BRIEF if is_brief else _DUEL)
        self._standings.entries.append(entry)
        return entry

    def _to_rounding(self, entry: Entry) -> Verification:
        original = self._judge.original
        few = original.at(replace(original.sizes, samples=original.sizes.samples[:_EXACT_SAMPLES]))
        self._deadline("verifying", 0, 1)
        result, focus = few.beside(entry.model), self._judge.focus
        found = verify_rewrite(few, result, Tolerance(), focus, self._deadline, changes_padding=entry.changes_padding)
        if found.status != "verified":
            raise ModelError(f"It is meant to be exact, and is not. {found.reason}")
        for name in self._goal.asked.keys() & {"cosine", "sqnr_db"}:
            worst = found.worst(name)
            if worst is not None and worst < self._goal.asked[name]:
                raise ModelError(f"Even its rounding misses the limit on {name}.")
        return found

    def lossy(self, attempt: Attempt, base: Entry) -> Entry | None:
        """With every layer converted, which shows the most that it can gain. None if that is nothing new."""
        if (attempt, base) in self._unsearched:
            return self._unsearched[attempt, base]
        self._unsearched[attempt, base] = None  # so that one that raises is not tried again
        model, conversion = self._applied(attempt, base)
        if model is None:
            return None
        if conversion:
            self._layers[attempt, base] = _Layers(conversion)
        self._unsearched[attempt, base] = self._enter(attempt, base, model, ())
        return self._unsearched[attempt, base]

    def without_slow_layers(self, entry: Entry) -> Entry:
        """The profiler shows which lose time when converted. If leaving them does not help, it is the entry itself."""
        layers = self._layers.get((entry.attempt, entry.base))
        if not (layers and entry.attempt and entry.base) or layers.gains:
            return entry
        slow = self._measure_gains(layers)
        if not 0 < len(slow) < len(layers.gains):
            return entry
        converted = layers.conversion.converted(dict.fromkeys(slow, _SLOWER))
        partial = self._enter(entry.attempt, entry.base, converted.view.model, slow)
        if self._standings.gain(partial, entry) <= 1:
            return entry
        layers.slow = slow
        return partial

    def refine(self, entry: Entry, held_out: float | None = None) -> None:
        """Enter the same with more layers left alone: enough for the tuning share, or to make up for the other."""
        layers = self._layers.get((entry.attempt, entry.base))
        if not (layers and entry.attempt and entry.base) or (layers.search and held_out is None):
            return
        if layers.search is None:
            if not layers.gains:
                self._measure_gains(layers)
            slow = dict.fromkeys(layers.slow, _SLOWER)
            gains = {name: gain for name, gain in layers.gains.items() if name not in slow}
            layers.search = layers.conversion.search(self._goal, gains, slow)
        search = layers.search
        search.spare_seconds = self.race_seconds
        left = search.left
        candidate = search.tuned(AIM) if held_out is None else search.corrected(held_out)
        if search.left != left:
            self._enter(entry.attempt, entry.base, candidate.view.model, (*layers.slow, *search.left))

    def shrinker(self, attempt: Attempt, base: Entry) -> Callable[[float], Editor]:
        """What makes each level of a recipe of the stage "smaller". Raises `ModelError` if it has none here."""
        model = self._opened(base)
        runs = _Unshrunk(self._judge, self._goal, base=model)
        step = Application.of((attempt.transform, attempt.options), model.registry)
        reasons = step.apply_with(model, runs).applied.left_alone
        if runs.shrink is None:
            raise ModelError(f"It changes nothing: {'; '.join(reasons) or 'it has no levels'}.")
        return runs.shrink

    @contextmanager
    def on_few_samples(self) -> Iterator[Contest]:
        """Another, whose conversions are good enough to be timed and compared, and take far less time."""
        original = self._judge.original
        affordable = _QUICK_PASS * self._deadline.seconds / self._judge.bench.run_seconds
        cases = evenly(self._judge.shares.tuning, int(min(max(affordable, LEAST_TO_SPLIT), _FEW_SAMPLES)))
        few = original.at(replace(original.sizes, samples=[case.sample for case in cases]))
        with Judge(few, self._judge.focus, self._deadline) as judge:
            yield Contest(judge, self._goal, self._stopwatch, self._standings)

    def loss(self, entry: Entry) -> float:
        """The tasks' typical smooth loss."""
        return self._judge.typical_loss(self._opened(entry).view, self._judge.shares.all)

    def unmeasured(self, attempt: Attempt, base: Entry) -> Entry:
        """The base itself, if the recipe changes nothing."""
        model, conversion = self._applied(attempt, base)
        if model is None:
            return base
        failing = conversion.failing if conversion else ()
        return Entry(_name(attempt, base), model, NO_CHANGE, base.accuracy, base, attempt, failing=failing)

    def time(self, entries: Sequence[Entry]) -> None:
        """Briefly, unless that is too noisy."""
        self._race(entries, _SCREENING)
        if any(entry.speedup.verdict == "too noisy" for entry in entries):
            self._race(entries, _SCREENING * _PATIENCE)

    def duel(self, entries: Sequence[Entry]) -> None:
        """Time them afresh, as the fastest of several timings is flattered by luck."""
        self._race(entries, _DUEL * _PATIENCE)

    def time_precisely(self, entry: Entry) -> None:
        """Again, unless its interval is narrow already, or the time that is left would give a wider one."""
        if not _is_precise(entry.speedup) and self._deadline.left > _PATIENCE * self.race_seconds:
            self.duel([entry])

    @property
    def race_seconds(self) -> float:
        """About what it takes to time one more."""
        return self._stopwatch.least_seconds + _SCREENING * self._deadline.seconds

    def _opened(self, entry: Entry) -> SizedModel:
        return self._judge.original.beside(entry.model) if entry.base else self._judge.original

    def _applied(self, attempt: Attempt, base: Entry) -> tuple[Model | None, Conversion | None]:
        self._deadline("converting", 0, 1)
        model = self._opened(base)
        step = Application.of((attempt.transform, attempt.options), model.registry)
        exclude = step.options.exclude if isinstance(step.options, GoalOptions) else ()
        runs = _Unsearched(self._judge, self._goal, exclude, model)
        outcome = step.apply_with(model, runs)
        has_layers = runs.conversion is None or runs.conversion.layers
        rivals = () if attempt.is_groundwork else (each for each in self._standings.entries if each is not base)
        is_new = not any(_is_same(outcome.model, each.model) for each in rivals)
        if not (outcome.applied.changes and has_layers and is_new):
            return None, None
        if self.ort_version:  # a transform need not have an option for it
            for obstacle in obstacles(ReadOnlyModel(model.beside(outcome.model).unbound), self.ort_version):
                raise ModelError(obstacle.message)
        return outcome.model, runs.conversion

    def _measure_gains(self, layers: _Layers) -> tuple[str, ...]:
        """Returns those that lose time, if together they lose enough to matter."""
        conversion = layers.conversion
        all_bytes = sum(conversion.layers.values()) or 1
        sizes = {name: size / all_bytes for name, size in conversion.layers.items()}
        if self._standings.objective == "size":
            layers.gains = sizes
            return ()
        self._deadline("profiling", 0, 1)
        models = conversion.unconverted, conversion.unconverted.beside(conversion.plain.view.model)
        before, after = (self._stopwatch.layer_seconds(model, sizes) for model in models)
        total = sum(before.values()) or 1
        saved = {name: (before.get(name, 0) - after.get(name, 0)) / total for name in sizes}
        layers.gains = {name: max(saved[name], 0) + _SIZE_WEIGHT * sizes[name] for name in sizes}
        slow = tuple(name for name in sizes if saved[name] + _SIZE_WEIGHT * sizes[name] < 0)
        return slow if -sum(saved[name] for name in slow) > _NOTABLE_LOSS else ()

    def _enter(self, attempt: Attempt, base: Entry, model: Model, left: tuple[str, ...]) -> Entry:
        judge = self._judge
        measured = judge.held(self._goal, judge.original.beside(model).view, judge.shares.tuning)
        if not measured.outputs:
            raise RunError(measured.reason)
        entry = Entry(_name(attempt, base), model, NO_CHANGE, measured, base, attempt, left)
        if layers := self._layers.get((attempt, base)):
            entry.failing = layers.conversion.failing
            count = len(layers.conversion.layers)
            entry.name += f", {count - len(left)} of {count} layers" if left else ""
        self.time([entry])
        self._standings.entries.append(entry)
        return entry

    def _race(self, entries: Sequence[Entry], share: float) -> None:
        def is_decided(race: Race) -> bool:
            if len(entries) == 1:
                return _is_precise(race.speedup(entries[0].model))
            return all(_tells_apart(race.speedup(a.model, b.model)) for a, b in permutations(entries, 2))

        seconds = min(share * self._deadline.seconds, self._deadline.left / 2, _LONGEST_RACE)
        race = self._stopwatch.race([entry.model for entry in entries], seconds, is_decided)
        for entry in entries:
            speedup = race.speedup(entry.model)
            if speedup.verdict != "too noisy" or entry.speedup.verdict not in ("faster", "slower"):
                entry.speedup = speedup  # a burst of noise does not undo what was shown before
            entry.against = {other: race.speedup(entry.model, other.model) for other in entries if other is not entry}


def _is_precise(speedup: Speedup) -> bool:
    return speedup.high / speedup.low < _PRECISE


def _tells_apart(speedup: Speedup) -> bool:
    """Or shows a tie."""
    tie = TIES["speed"]
    return speedup.low > tie or speedup.high < 1 / tie or speedup.high / speedup.low < tie


def _name(attempt: Attempt, base: Entry) -> str:
    """Every candidate is simplified if any is, so that goes without saying."""
    return f"{base.name} + {attempt.label}" if base.attempt and not base.attempt.is_groundwork else attempt.label


def _is_same(a: Model, b: Model) -> bool:
    """Two recipes may differ in nothing that this model has."""
    return a.proto.graph.node == b.proto.graph.node and _small_tensors(a) == _small_tensors(b)


def _small_tensors(model: Model) -> list[bytes]:
    return [tensor.raw_data for tensor in model.proto.graph.initializer]
