"""The runs that a transform asks for."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxlens.editing.editor import Editor
from onnxlens.editing.runs import Runs
from onnxlens.model.storage import Array
from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.session import Session
from onnxlens.sized_model import SizedModel
from onnxlens.support import ledger
from onnxlens.support.errors import NotInstalled, RunError, UsageError
from onnxlens_commands.judge.differences import arrays_in
from onnxlens_commands.judge.goals import Goal
from onnxlens_commands.judge.judge import ROUGHLY, Judge
from onnxlens_commands.judge.readings import Reading, choose_readings, settings_of
from onnxlens_commands.judge.rounding import is_worth_packing
from onnxlens_commands.judge.rows import Layout, row_count
from onnxlens_commands.judge.shares import Case, evenly
from onnxlens_commands.judge.tuning.ladder import LEVELS, Ladder
from onnxlens_commands.judge.tuning.layers import exposed
from onnxlens_commands.judge.tuning.search import Candidate
from onnxlens_commands.judge.verification import original_fails
from onnxlens_commands.rewrites.trials import typical_feeds
from onnxlens_commands.timing.deadline import OutOfTime
from onnxlens_commands.transform.conversion import Conversion
from onnxlens_commands.transform.leaving import excluded

_EXAMPLES = 8  # of which the largest is taken


class SampleRuns(Runs[Editor]):
    """For one transform."""

    def __init__(
        self, judge: Judge, goal: Goal | None, exclude: Sequence[str] = (), base: SizedModel | None = None
    ) -> None:
        """Without a goal nothing is searched for. `base` is the model to change, if not the judge's original."""
        self._judge, self._goal, self._exclude = judge, goal, exclude
        self._model, self._shares = base or judge.original, judge.shares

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

    def _tuning(self) -> Sequence[Case]:
        if self._goal and self._shares.are_real:
            self._judge.require_two_shares()
        self._shares.have_tuned = self._shares.are_real
        return self._shares.tuning

    def _feeds(self, samples: Sequence[Case]) -> Iterator[Mapping[str, Array]]:
        if samples:
            return (feed for case in samples for feed in self._judge.bench.feeds(case))
        return typical_feeds(self._model, most=len(self._model.sizes.samples) or 1)

    def fitting_samples(self) -> Iterator[Mapping[str, Array]]:
        self._judge.require_samples()
        self._tuning()
        self._shares.have_fitted = True
        bench, feeds = self._judge.bench, self._feeds(self._shares.fitting)
        padder, pair = bench.plan.padder, bench.feeds(self._shares.fitting[0])[:1] * 2
        takes_batches = padder.batched and bench.first_that_runs("a pair", padder.stacked(pair))
        return padder.stacked(feeds) if takes_batches else feeds

    def loss(self, candidate: Editor) -> float:
        return self._judge.typical_loss(self._opened(candidate).view, self._shares.steering)

    def excluded(self, model: Editor) -> Container[str]:
        return excluded(model, self._exclude)

    def example(self) -> Mapping[str, Array]:
        feeds = self._feeds(evenly(self._shares.all, _EXAMPLES))
        return max(feeds, key=lambda feed: sum(array.size for array in feed.values()))

    def readings(self, *tasks: str) -> Sequence[Reading]:
        model = self._model
        focus = replace(self._judge.focus, tasks=self._judge.focus.tasks or tasks)
        feed = self.example()
        results = self._judge.bench.run_original(feed)
        rows = row_count(model.view.graph, feed, [array.shape for array in arrays_in(results)])
        first, *_ = Layout(model.view, focus, feed, results, rows).runs(feed, results, rows)
        return choose_readings(model, first, focus)

    def companion(self, *names: str) -> Path | None:
        used = self._model.sizes.preprocess
        beside = (folder / name for folder in self._model.folders for name in names)
        found = used if used and used.is_file() else next(filter(Path.is_file, beside), None)
        ledger.reads([found] if found else [])
        return found

    def settings(self, name: str) -> Mapping[str, Any]:
        return settings_of(self._model, name)

    def progress(self, what: str, done: int, steps: int) -> None:
        self._judge.progress(what, done, steps)

    def observe(
        self,
        names: Iterable[str],
        candidate: Editor | None = None,
        *,
        tunes: bool = True,
        feeds: Iterable[Mapping[str, Array]] | None = None,
    ) -> Iterator[Mapping[str, Any]]:
        samples = self._tuning() if tunes and feeds is None else self._shares.all
        setup = Setup(deployed=is_worth_packing(self._model.view))
        with Session(exposed(self._opened(candidate) if candidate else self._model, names), setup) as session:
            for done, feed in enumerate(self._feeds(samples) if feeds is None else feeds):
                self.progress("observing", done, len(samples) or 1)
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

    def within_goal(
        self, model: Editor, convert: Callable[[Editor, Mapping[str, str]], None], layers: Mapping[str, int]
    ) -> Editor:
        may_run = bool(self._goal and self._shares.are_real)
        conversion = Conversion(self._judge, self._model.view, model, convert, layers, self._exclude, may_run)
        return self._searched(conversion).editor

    def _searched(self, conversion: Conversion) -> Candidate:
        if self._goal is None or not self._shares.are_real:
            return conversion.plain
        self._judge.require_enough(self._judge.held(self._goal, conversion.plain.view, self._shares.tuning), ROUGHLY)
        best = conversion.search(self._goal, conversion.layers, {}).best()
        return best if conversion.changes_anything(best) else conversion.plain  # converting nothing is no success

    def shrink_within_goal(self, model: Editor, shrink: Callable[[float], Editor]) -> None:
        """If no level passes it takes the safest, for the verdict to refuse."""
        judge, best, ladder = self._judge, None, Ladder()
        if self._goal is None:
            raise UsageError("With --no-verify there is no limit to search by. Give the level, as in --keep 50%.")
        judge.require_samples()
        self._tuning()
        with judge.progress.keeping(judge.verdict_seconds):
            for keep in ladder:
                judge.progress.doing = f"keeping {keep}%"
                candidate = shrink(keep / 100)
                verdict = judge.verdict(self._opened(candidate).view, self._goal)
                judge.require_enough(verdict)
                if ladder.holds(verdict) or keep == LEVELS[0]:
                    best = candidate
        if best is None:
            raise OutOfTime
        model.adopt(best)

    def _opened(self, candidate: Editor) -> SizedModel:
        return self._model.beside(candidate._model)
