"""Whether a model is accurate enough, on real samples."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

from onnxlens.model.storage import Array
from onnxlens.model.view import ModelView
from onnxlens.runtime.measure import subgraphs_not_run
from onnxlens.runtime.session import Session
from onnxlens.shapes.samples import Sample
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import Crash, NotInstalled, OutOfMemory, RunError, UsageError
from onnxlens.support.progress import Progress
from onnxlens.support.text import capped
from onnxlens_commands.judge.differences import Differences, Focus, Results, arrays_in
from onnxlens_commands.judge.goals import Goal, limit_text
from onnxlens_commands.judge.rounding import deployed_session, judged_session, needs_rounding
from onnxlens_commands.judge.saturation import target_notes
from onnxlens_commands.judge.seeding import random_nodes
from onnxlens_commands.judge.shares import LEAST_TO_SPLIT, Shares, Unseen
from onnxlens_commands.judge.variants import variants
from onnxlens_commands.judge.verification import Coverage, Verification, original_fails

_MAX_REMEMBERED_BYTES = 256 << 20
_NOTHING_HELD_OUT = "Every held-out sample repeats one that tuned the result. Give --inputs more that differ."
_RANKED = "Near ties may only have changed places. To match results up, give a script's agree() and --min agree=X."


class _OriginalFails(Exception):
    pass


class Judge:
    """Holds candidates against one original, whose session it keeps until its `with` block ends."""

    def __init__(self, original: SizedModel, focus: Focus, progress: Progress, shares: Shares | None = None) -> None:
        focus.check(original.view.graph)
        self.original, self.progress = original, progress
        self.focus = replace(focus, agree=original.sizes.agree)
        self.shares = shares or Shares(original)
        self._session: Session | None = None
        self._remembered: dict[int, tuple[Unseen, Results]] = {}
        self._remembered_bytes = 0
        self._measured: dict[tuple[int, int], Verification] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._session:
            self._session.close()

    def require_samples(self, otherwise: str = "") -> None:
        """Raise unless there are real samples of every input."""
        if not self.shares.all:
            names = ", ".join(capped(self.shares.missing_inputs, 4))
            wanted = f"real samples of {names}" if names else "real samples"
            raise UsageError(
                f"Accuracy cannot be judged on made-up inputs. Give {wanted} with --inputs{otherwise}. "
                "It takes pictures, lines of text, or files from numpy.savez(path, input_name=array)."
            )

    def require_two_shares(self) -> None:
        """Raise unless some samples can tune a result, and others judge it."""
        if not self.shares.can_split:
            lack = f"at least {LEAST_TO_SPLIT} that differ, and --inputs has {self.shares.distinct}"
            lack = lack if self.shares.distinct < LEAST_TO_SPLIT else "two batches, as the model's batch is fixed"
            raise UsageError(
                f"Samples that tune a result cannot also judge it, so this takes {lack}. Give more, or add --no-verify."
            )

    def verdict(self, candidate: ModelView, goal: Goal) -> Verification:
        """On the samples that did not tune it. Those that did must pass too."""
        shares = self.shares
        if shares.have_tuned:
            self.require_two_shares()
        found = held_to(goal, self.measure(candidate, shares.judging))
        if found.status == "failed" and found.outputs and "agree" not in goal.asked and self._ranks_its_results:
            found = replace(found, reason=f"{found.reason} {_RANKED}")
        if found.status == "verified" and shares.have_tuned:
            tuned = held_to(goal, self.measure(candidate, shares.tuning))
            if tuned.status != "verified":
                return replace(tuned, reason=f"{tuned.reason} That is on the samples that tuned it.")
        if found.status == "verified" and (fault := self._deployed_fault(candidate)):
            return _does_not_run(fault)
        if found.coverage is None:
            return found
        feeds = (self.original.feed(sample) for sample in shares.all)
        coverage = replace(
            found.coverage,
            subgraphs_not_run=tuple(subgraphs_not_run(self.original.view, feeds)),
            tuning_samples=shares.tuning_rows if shares.have_tuned else 0,
            looks=max(shares.looks, 1),
        )
        return replace(found, coverage=coverage)

    def measure(self, candidate: ModelView, samples: Sequence[Sample]) -> Verification:
        """The figures. It is "verified" if they could be measured, whatever they are."""
        key = hash(candidate.model.proto.SerializeToString()), id(samples)
        if key not in self._measured:
            self._measured[key] = self._measure(candidate, samples)
        return self._measured[key]

    def _measure(self, candidate: ModelView, samples: Sequence[Sample]) -> Verification:
        graph, runs = self.original.view.graph, 0
        differences = Differences(graph, self.focus)
        try:
            with judged_session(candidate) as session:
                for (feed, repeats), expected in self._expected(samples):
                    differences.add(feed, expected, session.run(feed), repeats=repeats)
                    runs += 1
        except _OriginalFails as error:
            return Verification(status="not verified", reason=str(error))
        except (OutOfMemory, NotInstalled):
            raise
        except (RunError, Crash) as error:
            return _does_not_run(str(error))
        if not runs:
            return Verification(status="not verified", reason=_NOTHING_HELD_OUT)
        is_rounded = needs_rounding(candidate)
        provider = candidate.model.run_settings.provider
        coverage = Coverage(
            runs=runs,
            samples=differences.rows,
            given_inputs=tuple(value.name for value in graph.inputs),
            optimized=True,
            errors_optimized=not is_rounded,
            rounded=is_rounded,
            notes=(*self.original.sizes.sample_notes, *target_notes(candidate)),
            provider=provider.name if provider else None,
            nearly_constant=differences.nearly_constant,
        )
        return Verification(status="verified", outputs=differences.outputs, coverage=coverage)

    def on_variants(self, candidate: ModelView, fixed: Container[str]) -> Iterator[tuple[str, Verification]]:
        """The figures on each kind of input that is made from the samples, where the original runs it."""
        if not any(value.name in node.reads for node in candidate.graph.nodes for value in candidate.graph.inputs):
            return  # it is a stored answer, which is meant for the samples alone
        with judged_session(candidate) as session:
            for variant in variants(self.original, fixed):
                for feed in variant.attempts:
                    try:
                        expected = self._run_original(Sample(variant.name, dict), feed)
                    except _OriginalFails:
                        continue
                    yield variant.name, self._on_variant(session, feed, expected, variant.mask)
                    break

    def _on_variant(
        self, session: Session, feed: Mapping[str, Array], expected: Results, mask: str | None
    ) -> Verification:
        shapes = (array.shape for array in arrays_in([expected[name] for name in self.focus.outputs or expected]))
        has_positions = mask and any(shape[: feed[mask].ndim] == feed[mask].shape for shape in shapes)
        differences = Differences(self.original.view.graph, Focus(self.focus.outputs, mask if has_positions else None))
        try:
            differences.add(feed, expected, session.run(feed))
        except OutOfMemory:
            raise
        except (RunError, Crash) as error:
            return _does_not_run(str(error))
        return Verification(status="verified", outputs=differences.outputs)

    def _expected(self, samples: Sequence[Sample]) -> Iterator[tuple[Unseen, Results]]:
        """A search comes back to the tuning share, so its answers are kept as far as they fit."""
        is_held_out = samples is self.shares.judging
        is_tuning = self.shares.have_tuned and samples is self.shares.tuning
        if self._session and self._is_random:  # it must draw its numbers from the start, as a candidate does
            self._session.close()
            self._session = None
        for done, sample in enumerate(samples):
            self.progress("comparing", done, len(samples))
            if id(sample) in self._remembered:
                yield self._remembered[id(sample)]
                continue
            whole = self.original.feed(sample)
            unseen = self.shares.unseen(whole) if is_held_out else Unseen(whole)
            if unseen is None:
                continue
            expected = self._run_original(sample, unseen.feed)
            if is_tuning and self._remembered_bytes < _MAX_REMEMBERED_BYTES:
                self._remembered[id(sample)] = unseen, expected
                self._remembered_bytes += sum(array.nbytes for array in arrays_in([*unseen.feed.values(), expected]))
            yield unseen, expected

    @property
    def _ranks_its_results(self) -> bool:
        """After its last layer, as a detector does and a router of experts does not."""
        ops = [node.op[1] for node in self.original.view.graph.nodes]
        last_layer = max((at for at, op in enumerate(ops) if op in ("Conv", "Gemm", "MatMul")), default=0)
        return not {"NonMaxSuppression", "TopK"}.isdisjoint(ops[last_layer:])

    @cached_property
    def _is_random(self) -> bool:
        return bool(random_nodes(self.original.view.model))

    def _run_original(self, sample: Sample, feed: Mapping[str, Array]) -> Results:
        self._session = self._session or judged_session(self.original.view)
        try:
            return self._session.run(feed)
        except (OutOfMemory, NotInstalled):
            raise
        except (RunError, Crash) as error:
            raise _OriginalFails(original_fails(error, sample.name)) from error

    def _deployed_fault(self, candidate: ModelView) -> str | None:
        """A rounded model ran without optimisation, which is not how it will be used."""
        if not needs_rounding(candidate):
            return None
        try:
            with deployed_session(candidate) as session:
                session.run(self.original.feed(self.shares.all[0]))
        except OutOfMemory:
            raise
        except (RunError, Crash) as error:
            return str(error)
        return None


def _does_not_run(error: str) -> Verification:
    return Verification(status="failed", reason=f"The result does not run. {error.rstrip('.')}.")


def held_to(goal: Goal, measured: Verification) -> Verification:
    """The verdict on figures that have been measured."""
    if not measured.outputs:
        return measured
    for figure in goal.meaningless(measured.outputs):
        if figure == "agree":
            raise UsageError("--min agree needs a script among --inputs that defines agree(before, after).")
        raise UsageError(f"No output has {figure}, so that limit cannot be judged. `diff --run` shows their figures.")
    missed = [demand for demand in goal.demands(measured.outputs) if not demand.is_met]
    short = {demand.output.name for demand in missed}
    outputs = tuple(replace(output, within_tolerance=output.name not in short) for output in measured.outputs)
    found = replace(measured, status="verified", reason="", outputs=outputs, goal=goal.text(measured.outputs))
    if not missed:
        return found
    worst = missed[0]
    if worst.output.problem or worst.value is None:
        return replace(found, status="failed", reason=f"The output {worst.finding}.")
    reason = f"The goal of {limit_text(worst.figure, worst.limit)} was not met: {worst.finding}."
    if worst.figure == "top1" and worst.output.purpose == "scores or values" and "top1" not in goal.asked:
        reason += " If its numbers are not scores of classes, add --min top1=0."
    return replace(found, status="failed", reason=reason)
