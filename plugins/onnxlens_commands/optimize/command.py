"""From a model and real samples to the fastest, or the smallest, model that is still right."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack, get_args

from onnxlens.editing.runs import INTEGER_GOAL
from onnxlens.editing.transform import Objective
from onnxlens.given import Given, JudgeArguments, takes
from onnxlens.model.load import ModelSource
from onnxlens.model.save import save, without_scratch
from onnxlens.model.storage import Model
from onnxlens.model.validate import new_checker_error
from onnxlens.shapes.samples import Samples
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import Crash, RunError, UsageError, unknown_name
from onnxlens.support.records import outside_plugins
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.goals import Goal, fewest_answers, known_metrics, read_limits
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.shares import LEAST_TO_SPLIT, Shares, count_rows
from onnxlens_commands.judge.tuning.search import MAX_LOOKS
from onnxlens_commands.judge.verification import Verification
from onnxlens_commands.optimize.again import with_commands
from onnxlens_commands.optimize.contest import WORTHWHILE, Contest, Deployment, Entry, as_rewrite
from onnxlens_commands.optimize.explaining import rows, why_exact
from onnxlens_commands.optimize.report import OptimizeReport, Step, limited_name
from onnxlens_commands.optimize.stopwatch import Deadline, Stopwatch
from onnxlens_commands.releases.needs import NewerRuntime
from onnxlens_commands.releases.release import Release
from onnxlens_commands.timing.clock import Speedup
from onnxlens_commands.transform.application import Application

Target = Literal["any", "vnni", "arm"]

_SEARCHING = 0.7  # of the seconds. The rest is for the verdict.
_CORRECTING = 0.85
_ONE_PASS = 0.04  # of the seconds, for the original to run on one share of the samples
_TIMING = 0.015
_SAMPLES_TO_COUNT = 256
_NO_CHANGE = Speedup(1, 1, 1)


@takes(JudgeArguments)
def optimize(
    model: ModelSource,
    output: str | os.PathLike[str] | None = None,
    *,
    min: Mapping[str, object] | None = None,
    max: Mapping[str, object] | None = None,
    goal: Objective = "speed",
    test_inputs: Samples | None = None,
    seconds: float = 300,
    target: Target = "any",
    ort_version: str | None = None,
    external_data: bool = False,
    **arguments: Unpack[JudgeArguments],
) -> OptimizeReport:
    """Simplify a model, measure the conversions that suit it, and save the best that meets the floors.

    Args:
        output: Where to save. Without it nothing is written; the report's `to_proto()` has the result.
        min, max: Floors such as `{"top1": "99%"}`, and a ceiling on `kl`. The defaults are those of `quantize`.
        test_inputs: Samples for the verdict alone.
        seconds: After about this long, the best so far is taken.
        target: "vnni" or "arm" if every CPU that will run the model is one. Weights then get all 8 bits.
        ort_version: The release of ONNX Runtime that must run the result, such as "1.17".
    """
    _check_choices(goal, target, seconds)
    deployment = Deployment(target, Release(ort_version).name if ort_version else None)
    given = Given.of(arguments)
    floors = Goal(read_limits(given.registry, min or {}, max or {}), INTEGER_GOAL)
    focus = Focus.of(arguments).limiting(floors.asked)
    deadline = Deadline(seconds, given.progress)
    original = given.open(model, output=output).runnable
    tested = given.but(inputs=test_inputs, labels=None).open(model).runnable if test_inputs else None
    source = original.view.model
    with source.workspace.emptied_after():
        with ExitStack() as sessions:
            search = _Optimization(original, tested, floors, focus, deadline, sessions)
            report = search.run(goal, deployment)
        report = with_commands(report, original, Path(output) if output else None, arguments, external_data)
        if not output:
            return replace(report, _result=without_scratch(report._result))
        save(report._result, Path(output), source, external_data=external_data)
    written = original.beside(Path(output)).view
    return replace(report, output=str(output), bytes_after=written.model_bytes, _result=written.model)


def _check_choices(goal: str, target: str, seconds: float) -> None:
    for what, choice, kind in ("goal", goal, Objective), ("target", target, Target):
        if choice not in get_args(kind):
            raise unknown_name(what, choice, get_args(kind))
    if not 0 < seconds < math.inf:
        raise UsageError("The seconds must be a number above zero.")


class _Optimization:
    def __init__(
        self,
        original: SizedModel,
        tested: SizedModel | None,
        floors: Goal,
        focus: Focus,
        deadline: Deadline,
        sessions: ExitStack,
    ) -> None:
        self._floors = floors
        self._focus = focus
        self._deadline = deadline
        self._sessions = sessions
        self._notes: list[str] = []
        self._original = original
        _require_enough(Judge(original, focus, deadline, Shares(original, deadline, _SAMPLES_TO_COUNT)))
        self._stopwatch = sessions.enter_context(Stopwatch(original, focus, deadline))
        most = 2 * self._affordable()
        self._shares = self._shares_of(original, most)
        self._max_samples = most if self._shares.is_cut else None
        self._shares.have_tuned = True
        self._judge = self._judge_of(original, self._shares, replace(focus, drops=self._tuning_drops(tested)))
        self._test_judge = tested and self._judge_by_tests(tested, most)

    def _affordable(self) -> int:
        """How many samples a share may have. There must be enough to show the limits, however long that takes."""
        latency = self._stopwatch.latency() / (self._focus.batch or 1)
        metrics = known_metrics(self._original.registry)
        losses = [1 - limit for name, limit in self._floors.asked.items() if not metrics[name].total]
        needed = map(fewest_answers, [*losses, *self._focus.drops.values()])
        return max(int(_ONE_PASS * self._deadline.seconds / latency), LEAST_TO_SPLIT, *needed)

    def _tuning_drops(self, tested: SizedModel | None) -> Mapping[str, float]:
        """Where only the test samples have labels, the default limits steer."""
        has_labels = any(sample.label for sample in self._original.sizes.samples)
        return self._focus.drops if has_labels or not tested else {}

    def run(self, objective: Objective, deployment: Deployment) -> OptimizeReport:
        (self._test_judge or self._judge).require_fit(self._floors)
        exact, steps = self._exact()
        if deployment.ort_version:
            exact, steps = self._retargeted(exact, steps, deployment.ort_version)
        base = (
            self._judge_of(self._original.beside(exact.model), self._shares, self._judge.focus)
            if steps
            else self._judge
        )
        contest = Contest(base, self._floors, objective, self._stopwatch, self._deadline, exact, deployment)
        with self._deadline.until(_SEARCHING):
            contest.run()
        winner, verdict, speedup = self._winner(contest, objective)
        if winner.attempt:
            steps.append(Step(winner.attempt.transform.name, _options_of(winner)))
        if self._deadline.has_passed:
            self._notes.append("The time ran out before all was tried. Raise --seconds to go on.")
        return OptimizeReport(
            model=self._original.view.model.name,
            goal=objective,
            speedup=speedup,
            bytes_before=self._original.view.model_bytes,
            bytes_after=winner.model_bytes,
            verification=verdict,
            floors={
                limited_name(each.score): each.limit for each in verdict._demands if each.score.task or each.is_asked
            },
            steps=tuple(steps),
            max_samples=self._max_samples,
            candidates=tuple(rows(contest, winner, objective)),
            notes=(*([] if winner.attempt else [why_exact(contest, objective)]), *self._notes),
            input_shapes={name: array.shape for name, array in self._stopwatch.feed.items()},
            machine=self._stopwatch.conditions(),
            seconds=self._deadline.spent,
            plugins=outside_plugins([winner.attempt.transform] if winner.attempt else []),
            newer_runtime=NewerRuntime.of(self._original, self._original.beside(winner.model)),
            _result=winner.model,
        )

    def _judge_of(self, model: SizedModel, shares: Shares, focus: Focus) -> Judge:
        return self._sessions.enter_context(Judge(model, focus, self._deadline, shares))

    def _shares_of(self, model: SizedModel, most: int, seen: Collection[bytes] = ()) -> Shares:
        shares = Shares(model, self._deadline, most, seen)
        if shares.is_cut:
            self._notes.append(f"There was time for {most:,} of {shares.given:,} samples, taken evenly.")
        return shares

    def _judge_by_tests(self, tested: SizedModel, most: int) -> Judge:
        """A test sample that is among the inputs too is no test."""
        shares = self._shares_of(tested, most, {each for case in self._shares.all for each in case.digests})
        if not shares.all:
            raise UsageError("Every sample of --test-inputs is among --inputs too. Give others.")
        return self._judge_of(tested, shares, self._focus)

    def _exact(self) -> tuple[Entry, list[Step]]:
        """The simplified model, unless it fails or is slower."""
        original = self._original
        unchanged = self._exact_entry("the original", original.view.model, _NO_CHANGE)
        if "simplify" not in original.registry.transforms:
            return unchanged, []
        self._deadline("simplifying", 0, 1)
        outcome = Application.of("simplify", original.registry).apply(original, self._judge)
        if not outcome.applied.changes:
            return unchanged, []
        checked = as_rewrite(self._judge, outcome.model)
        if checked.status != "verified":
            self._notes.append(f"The model was not simplified. {checked.reason}")
            return unchanged, []
        simple = self._exact_entry("simplified", outcome.model, self._timed(outcome.model))
        if simple.speedup.verdict == "slower" or simple.overshoot > 1:
            self._notes.append(f"The model was not simplified, as {simple.accuracy.reason or 'that made it slower.'}")
            return unchanged, []
        return simple, [Step("simplify", {})]

    def _retargeted(self, exact: Entry, steps: list[Step], release: str) -> tuple[Entry, list[Step]]:
        """As the release can run it. Raises if it cannot."""
        step = Step("retarget", {"ort_version": release})
        outcome = Application.of(step, self._original.registry).apply(self._original.beside(exact.model), self._judge)
        if not outcome.applied.changes:
            return exact, steps
        if (checked := as_rewrite(self._judge, outcome.model)).status != "verified":
            raise UsageError(f"The model cannot be made to run in ONNX Runtime {release}. {checked.reason}")
        name = f"{exact.name}, for {release}"
        return self._exact_entry(name, outcome.model, self._timed(outcome.model)), [*steps, step]

    def _exact_entry(self, name: str, model: Model, speedup: Speedup) -> Entry:
        judged = self._judge.held(self._floors, self._original.beside(model).view, self._shares.tuning)
        if not judged.outputs or any(demand.score.value is None for demand in judged._demands):
            raise UsageError(judged.reason)  # no search could mend that
        return Entry(name, model, speedup, judged, judged._overshoot)

    def _timed(self, model: Model) -> Speedup:
        return self._stopwatch.speedup(model, _TIMING * self._deadline.seconds)

    def _winner(self, contest: Contest, objective: Objective) -> tuple[Entry, Verification, Speedup]:
        """It is timed afresh, as the fastest of several timings is flattered by luck."""
        while self._shares.looks < MAX_LOOKS:
            entry = contest.best() if self._shares.looks else contest.boldest()
            if not entry.attempt:
                break
            if entry.left:  # so that it is just what its steps give
                entry.model = contest.applied(entry.attempt, _options_of(entry))[0] or entry.model
            self._shares.looks += 1
            verdict = self._verdict(entry.model)
            if verdict.status != "verified":
                entry.failure = verdict.reason
                with self._deadline.until(_CORRECTING):
                    if self._shares.looks < MAX_LOOKS and verdict.outputs:
                        contest.refine(entry, verdict._overshoot)
                if self._deadline.spent > _CORRECTING * self._deadline.seconds:
                    self._deadline.has_passed = True
                    break
            elif (speedup := self._timed(entry.model)).verdict == "slower":
                entry.failure = "It was slower when timed again."
            elif objective == "speed" and speedup.median < WORTHWHILE:
                entry.failure = "It was hardly faster when timed again."
            else:
                return entry, verdict, speedup
        exact = contest.exact
        verdict = self._verdict(exact.model)
        if verdict.status != "verified":
            raise UsageError(f"Not even the exact model passes, so nothing was written. {verdict.reason}")
        return exact, verdict, exact.speedup

    def _verdict(self, model: Model) -> Verification:
        if error := new_checker_error(self._original.view.model, model):
            return Verification(status="failed", reason=f"It is not a valid model. {error}")
        view = self._original.beside(model).view
        try:
            verdict = self._judge.verdict(view, self._floors)
            if self._test_judge and verdict.status == "verified":
                verdict = self._test_judge.verdict(view, self._floors)
        except (RunError, Crash) as error:
            return Verification(status="failed", reason=str(error))
        if verdict.status == "verified":
            (self._test_judge or self._judge).require_enough(verdict)
        return verdict


def _require_enough(judge: Judge) -> None:
    judge.require_samples()
    if not judge.shares.can_split:
        raise UsageError(
            f"Some samples steer the search and others judge it, so it takes at least {LEAST_TO_SPLIT} that differ, "
            f"in two batches or more. --inputs has {count_rows(judge.shares.all)}. A few hundred are better."
        )


def _options_of(entry: Entry) -> dict[str, Any]:
    """Without a run, a conversion must be told of the layers on whose converted form the runtime fails."""
    options = dict(entry.attempt.options) if entry.attempt else {}
    conversion = entry.attempt and entry.attempt.conversion
    left = [*(conversion.failing if conversion else ()), *entry.left]
    return {**options, "exclude": [*options.get("exclude", ()), *left]} if left else options
