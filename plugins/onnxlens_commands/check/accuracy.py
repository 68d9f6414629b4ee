"""Floors under a model's accuracy, measured against a baseline model on real samples."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from onnxlens.reporting.quantities import ACCURACY
from onnxlens.shapes.samples import HOW_TO_SAVE
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import UsageError, unknown_name
from onnxlens.support.progress import Progress
from onnxlens.support.text import capped
from onnxlens_commands.check.findings import BudgetResult
from onnxlens_commands.judge.verification import Tolerance


def read_floor(figure: str, written: object) -> float:
    """Such as 0.99 or 99% for a cosine or top1, and 30 or 30 dB for sqnr_db."""
    if figure not in ACCURACY:
        raise unknown_name("accuracy figure", figure, ACCURACY)
    text, is_share = str(written).strip().lower(), figure != "sqnr_db"
    try:
        floor = float(text.removesuffix("%" if is_share else "db")) / (100 if text.endswith("%") else 1)
    except ValueError:
        floor = math.nan
    if not (0 <= floor <= 1 if is_share else math.isfinite(floor)):
        example = "from 0 to 1, such as 0.99" if is_share else "in decibels, such as 30"
        raise UsageError(f"The least {figure} must be a number {example}, not '{written}'.")
    return floor


def accuracy_results(
    baseline: SizedModel, model: SizedModel, floors: Mapping[str, float], mask: str | None, progress: Progress
) -> Iterator[BudgetResult]:
    """Cosine and SQNR are those of the worst output on the worst sample. Top-1 is over all samples."""
    from onnxlens_commands.judge.verify import compare_models

    missing = [name for name in baseline.inference.inputs if name not in baseline.sizes.values]
    if missing or not baseline.sizes.samples:
        names = ", ".join(capped(missing, 4)) or "samples"
        raise UsageError(f"Accuracy cannot be judged on made-up inputs. Give {names} with --inputs. {HOW_TO_SAVE}")
    compared = compare_models(baseline, model, Tolerance(), mask, progress)
    if compared.status == "not verified":
        raise UsageError(f"Accuracy cannot be judged. {compared.reason}")
    for figure, floor in floors.items():
        value, problem = compared.worst("mean_top1" if figure == "top1" else figure), None
        if value is None:
            lost = any(output.largest_value is None for output in compared.outputs)
            problem = "an output is gone, or changed shape" if lost else "it has no meaning for any output"
            problem = problem if compared.outputs else compared.reason.rstrip(".")
        passed = value is not None and value >= floor
        yield BudgetResult(
            quantity=figure, provider=None, value=value or 0, limit=floor, passed=passed, problem=problem, modules={}
        )
