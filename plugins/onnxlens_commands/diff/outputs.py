"""Running two models side by side: on real samples for their answers, and otherwise on made-up inputs."""

from __future__ import annotations

from dataclasses import replace

from onnxlens.support.errors import UsageError
from onnxlens.support.progress import Progress
from onnxlens_commands.judge.goals import Goal
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.verification import Tolerance, Verification
from onnxlens_commands.rewrites.verify import compare_models, computes_in_half
from onnxlens_commands.transform.ends import Pair


def compared_outputs(pair: Pair, tolerance: Tolerance, progress: Progress) -> Verification:
    """It is "verified" if the scores keep within the drops that are allowed or, without any, the tolerance holds."""
    old, new, focus, obstacle = pair
    if obstacle:
        return Verification(status="not verified", reason=obstacle)
    tolerance = replace(tolerance, half_precision=computes_in_half(old) or computes_in_half(new))
    with Judge(old, focus, progress, tolerance=tolerance) as judge:
        if focus.drops or focus.tasks or focus.batch:
            judge.require_samples()
        if not judge.shares.are_real:
            return compare_models(old, new, tolerance, focus, progress)
        if focus.drops:
            return judge.verdict(new.view, Goal())
        found = judge.measure(new.view, judge.shares.all)
        if found.status == "not verified" and "does not run on" in found.reason:
            raise UsageError(found.reason)
        if found.coverage is None:
            return found
        untaken = tuple(judge.not_run_in(judge.original.view))
        found = replace(found, coverage=replace(found.coverage, subgraphs_not_run=untaken))
    if not all(output.within_tolerance for output in found.outputs):
        return replace(found, status="failed", reason="Outputs differ beyond the tolerance.")
    if all(output.cosine is None and output.decisions is None and not output.largest_value for output in found.outputs):
        return replace(found, status="not verified", reason="No output has anything to compare.")
    return found
