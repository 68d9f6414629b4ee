"""One run of `optimize`: its samples, its search within the time, and its report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from onnxlens.editing.transform import Objective
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import UsageError
from onnxlens.support.records import outside_plugins
from onnxlens_commands.generation.pace import Pace
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.goals import Goal
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.sections import deciding_figures
from onnxlens_commands.judge.shares import LEAST_TO_SPLIT, Shares, count_rows
from onnxlens_commands.judge.verification import Verification
from onnxlens_commands.optimize.attempts import Attempt, Deployment, attempts
from onnxlens_commands.optimize.campaign import MOST_REFUSALS, Campaign
from onnxlens_commands.optimize.contest import Contest
from onnxlens_commands.optimize.explaining import Explanation
from onnxlens_commands.optimize.report import OptimizeReport, limited_name
from onnxlens_commands.optimize.standings import NO_CHANGE, Entry, Standings
from onnxlens_commands.optimize.stopwatch import Stopwatch
from onnxlens_commands.releases.needs import NewerRuntime
from onnxlens_commands.timing.deadline import Deadline
from onnxlens_commands.transform.affording import affordable_shares, time_for
from onnxlens_commands.transform.application import Application
from onnxlens_commands.transform.shrunk import cautions

_UNCHANGED = Verification(status="unchanged", reason="The model is unchanged.")
_PROMISING = 0.5
_PRUNED_PACE = 1.5
_TRY_PRUNING = "If this transformer will only see inputs like these, --prune may make it faster and smaller still."
_PADDING = "Padded positions of its outputs are not the original's. Real ones are not affected."


class Optimization:
    """`tested` is the original with the samples that are for the verdict alone."""

    def __init__(
        self,
        original: SizedModel,
        tested: SizedModel | None,
        floors: Goal,
        focus: Focus,
        deadline: Deadline,
        objective: Objective,
        deployment: Deployment,
        may_prune: bool,
    ) -> None:
        self._original, self._tested, self._floors, self._focus = original, tested, floors, focus
        self._deadline, self._deployment = deadline, deployment
        self._standings = Standings(Entry("the original", original.view.model, NO_CHANGE, _UNCHANGED), objective)
        self._judges: list[Judge] = []
        self._stopwatch: Stopwatch | None = None
        self._campaign: Campaign | None = None
        self._lacks_release = deployment.ort_version is not None
        self._was_interrupted = False
        self._may_prune = may_prune
        self._smaller: list[Attempt] = []
        self._paces: Sequence[Sequence[Pace]] = ()

    def run(self) -> OptimizeReport:
        """Ctrl-C ends the search as the deadline does, once there is something to save."""
        Judge(self._original, self._focus, self._deadline).require_samples()
        saving = self._deadline.time_to_save(self._original.view.model_bytes)
        try:
            with ExitStack() as sessions, self._deadline.keeping(saving):
                self._search(sessions)
        except KeyboardInterrupt:
            if self._lacks_release or not self._winner.base:
                raise
            self._was_interrupted = True
        if self._lacks_release:
            raise UsageError("The time ran out before the model was retargeted. Raise --seconds. Nothing was written.")
        return self._report()

    @property
    def _winner(self) -> Entry:
        return self._campaign.winner if self._campaign else self._standings.exact

    def _search(self, sessions: ExitStack) -> None:
        original, standings = self._original, self._standings
        judge = self._tuning_judge(sessions)
        self._stopwatch = sessions.enter_context(Stopwatch(judge))
        contest = Contest(judge, self._floors, self._stopwatch, standings)
        self._campaign = Campaign(contest, standings, self._judges, self._floors, self._stopwatch.writes)
        recipes = attempts(original, standings.objective, self._deployment, self._focus.batch, self._stopwatch.stepping)
        self._smaller = [each for each in recipes if each.stage == "smaller" and each.promise > 0]
        recipes = [each for each in recipes if each.stage != "smaller"] + (self._smaller if self._may_prune else [])
        self._campaign.untried = recipes
        for attempt in self._groundwork():
            self._campaign.lay_groundwork(attempt)
        self._lacks_release = False
        contest.ort_version = self._deployment.ort_version
        with self._deadline.keeping(self._stopwatch.pace_seconds):
            self._campaign.run(recipes)
        if self._winner.base:
            self._deadline.doing = "the pace"
            self._paces = self._stopwatch.paces(self._winner.model)

    def _groundwork(self) -> Iterator[Attempt]:
        transforms = self._original.registry.transforms
        if "simplify" in transforms:
            yield Attempt(transforms["simplify"], "simplified", {}, "exact", is_groundwork=True)
        if release := self._deployment.ort_version:
            label, options = f"retargeted to {release}", {"ort_version": release}
            retarget = Application.of("retarget", self._original.registry).transform
            yield Attempt(retarget, label, options, "exact", is_groundwork=True, is_needed=True)

    def _tuning_judge(self, sessions: ExitStack) -> Judge:
        """Raises for whatever no search could mend."""
        original, deadline = self._original, self._deadline
        pace = _PRUNED_PACE if self._may_prune else 1
        shares = affordable_shares(original, deadline, self._focus, [self._floors], pace)
        _require_enough(shares)
        shares.have_tuned = True
        shares.have_fitted = self._may_prune
        # Where only the test samples have labels, the default limits steer.
        steers_by_labels = not self._tested or any(sample.label for sample in original.sizes.samples)
        focus = self._focus if steers_by_labels else replace(self._focus, drops={})
        judge = sessions.enter_context(Judge(original, focus, deadline, shares))
        self._judges.append(judge)
        if self._tested:
            self._judges.append(sessions.enter_context(self._test_judge(self._tested, shares)))
        self._judges[-1].require_fit(self._floors)
        itself = judge.held(self._floors, original.view, shares.tuning)
        if not itself.outputs or any(demand.score.value is None for demand in itself._demands):
            raise UsageError(itself.reason)
        return judge

    def _test_judge(self, tested: SizedModel, tuning: Shares) -> Judge:
        """A test sample that is among the inputs too is no test."""
        seen = {digest for case in tuning.all for digest in case.digests}
        shares = Shares(tested, self._deadline, tuning.most, seen)
        if not shares.all:
            raise UsageError("Every sample of --test-inputs is among --inputs too. Give others.")
        return Judge(tested, self._focus, self._deadline, shares)

    def _report(self) -> OptimizeReport:
        original, winner, campaign, stopwatch = self._original, self._winner, self._campaign, self._stopwatch
        verdict = winner.verdict or winner.accuracy
        timed_feed = stopwatch.feed if stopwatch else {}
        is_out_of_looks = campaign is not None and campaign.refusals >= MOST_REFUSALS
        was_late = self._was_stopped and not is_out_of_looks
        no_verdict = "not judged in time" if was_late else "not judged, as too many had failed"
        explanation = Explanation(self._standings, winner, no_verdict)
        # An exact result may have had no time for the tasks, whose limits the others were still held to.
        measured = verdict, *(entry.accuracy for entry in self._standings.entries)
        judged = next((each for each in measured if each.answers), verdict)
        demands = (each for each in judged._demands if each.score.task or each.is_asked)
        transforms = [each.transform for each in winner.recipes]
        return OptimizeReport(
            model=original.view.model.name,
            goal=self._standings.objective,
            speedup=winner.speedup,
            bytes_before=original.view.model_bytes,
            bytes_after=winner.model_bytes,
            verification=verdict,
            floors={limited_name(each.score): each.limit for each in demands},
            steps=tuple(winner.steps),
            max_samples=self._judges[0].shares.limit if self._judges else None,
            candidates=tuple(explanation.rows([each.label for each in campaign.untried] if campaign else [])),
            notes=tuple(self._notes(winner, explanation)),
            cautions=(*cautions(transforms, verdict), *map(_on_inputs, winner.on_inputs)),
            kept=tuple(kept for each in winner.lineage for kept in each.kept),
            input_shapes={name: array.shape for name, array in timed_feed.items() if array.size},
            paces=self._paces,
            machine=stopwatch.conditions if stopwatch else "",
            seconds=self._deadline.spent,
            plugins=outside_plugins(transforms),
            newer_runtime=NewerRuntime.of(original, original.beside(winner.model)) if winner.base else None,
            _scores=list(judged._metrics.values()),
            _chosen=winner.name,
            _result=winner.model,
        )

    @property
    def _was_stopped(self) -> bool:
        return self._was_interrupted or self._deadline.has_cut_short

    def _notes(self, winner: Entry, explanation: Explanation) -> Iterator[str]:
        if winner.is_exact:
            yield explanation.why_exact(self._was_stopped)
        if winner.changes_padding:
            yield _PADDING
        writes = self._stopwatch is not None and self._stopwatch.writes
        if self._may_prune and self._campaign and winner.keep is None:
            yield explanation.why_whole(self._smaller)
        elif not (self._may_prune or writes) and any(each.promise > _PROMISING for each in self._smaller):
            yield _TRY_PRUNING
        for judge, what in zip(self._judges, ("samples", "test samples"), strict=False):
            if judge.shares.is_cut:
                yield time_for(judge.shares, what)
        if self._was_interrupted:
            yield "The search was interrupted. This is the best result that had been verified by then."
        elif self._deadline.has_cut_short:
            yield "The time ran out before all was tried. Raise --seconds to go on."


def _on_inputs(measured: Verification) -> str:
    count = measured.answers.samples if measured.answers else 0
    return f"On the {count:,} samples of --inputs that it was not fitted to: {', '.join(deciding_figures(measured))}."


def _require_enough(shares: Shares) -> None:
    if not shares.can_split:
        raise UsageError(
            f"The samples are split for calibration and validation, so it takes at least {LEAST_TO_SPLIT} that differ, "
            f"in two batches or more. --inputs has {count_rows(shares.all)}. A few hundred are better."
        )
