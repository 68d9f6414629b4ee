"""Trying a plan's first command, so that a page offers none that fails."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from onnxlens.algebra import dims
from onnxlens.shapes.binding import Sizes
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import Hang, OnnxLensError
from onnxlens_commands.advise.planning import Planner, application
from onnxlens_commands.advise.report import AdviceReport
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.verification import Tolerance
from onnxlens_commands.transform.command import Job
from onnxlens_commands.transform.report import VerificationError

_MAX_MACS = 10**10  # verifying a larger model's first step would take too long
_SECONDS = 10  # for one run


def rehearsed(plans: Sequence[AdviceReport], planner: Planner) -> tuple[AdviceReport, ...]:
    """Each with its `refusal`, unless the model is too large to try. The planner's scratch copies do not outlive it."""
    refusal = cache(partial(_refusal, planner))
    is_tried = _is_worth_trying(planner.model)
    return tuple(
        replace(plan, refusal=refusal(plan.steps[0].transform)) if is_tried and plan._is_worth_following else plan
        for plan in plans
    )


def _refusal(planner: Planner, transform: str) -> str | None:
    model = planner.model
    step = application(model.registry.transforms[transform], model.registry)
    stored = model.view.model
    given = Sizes(shapes=planner.open_shapes if step.transform.fixes_shapes else {})
    settings = replace(stored.run_settings, timeout=_SECONDS)
    source = SizedModel.open(stored.with_proto(stored.proto), given, model.registry, settings)
    try:
        Job(source, [step], Focus()).run(None, Tolerance())
    except VerificationError as error:
        return error.report.verification.reason
    except Hang:
        return f"On made-up inputs, a run takes over {_SECONDS} s. Give `advise` real ones, with --inputs."
    except OnnxLensError as error:
        return str(error)
    return None


def _is_worth_trying(model: SizedModel) -> bool:
    """Where data decides sizes, made-up inputs are likeliest to fail."""
    if model.figures is None:
        return False
    has_sizes_from_data = model.reference_sizes.keys() != model.input_sizes.keys()
    return has_sizes_from_data or dims.total(row.macs for row in model.figures.costs.rows) <= _MAX_MACS
