"""Cost, partitions and advice together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnxlens.model.load import ModelSource
from onnxlens.registry import Registry
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.samples import Samples
from onnxlens.sized_model import SizedModel
from onnxlens.support.progress import Progress, no_progress
from onnxlens_commands.advise.command import advice_for
from onnxlens_commands.advise.planning import Planner
from onnxlens_commands.cost.breakdown import Ranking
from onnxlens_commands.cost.command import report_costs
from onnxlens_commands.estimate.estimator import DeviceFile, Estimator
from onnxlens_commands.partition.command import report_partitions
from onnxlens_commands.providers.choice import Ep, choose_providers
from onnxlens_commands.report.report import FullReport


def report(
    model: ModelSource,
    ep: Ep | Sequence[Ep] = (),
    *,
    advice: bool = True,
    ep_options: Mapping[str, Any] | None = None,
    ort_version: str | None = None,
    optimize: bool = True,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Samples | None = None,
    progress: Progress = no_progress,
    device: DeviceFile | None = None,
    registry: Registry | None = None,
) -> FullReport:
    """What `cost`, `partition` and `advise` say, with their arguments. As HTML it is an interactive page.

    Args:
        advice: Make a plan for each provider that leaves something. On a large model this takes most of the time.
    """
    registry, given = registry or Registry(), Sizes.of(dims, shapes, values, inputs)
    providers = choose_providers(ep, ep_options or {}, ort_version, registry.ep_checkers)
    progress("counting", 0, 3)
    sized = SizedModel.open(model, given, registry)
    cost, estimator = report_costs(sized, Ranking(by="module")), Estimator.of(sized, device)
    cost = replace(cost, estimate=estimator.estimate()) if estimator else cost
    progress("partitioning", 1, 3)
    partition = report_partitions(sized, sized.provider_input(optimize), providers)
    needy = [p for p, result in zip(providers, partition.providers, strict=True) if result._problems or result.failure]
    planner = Planner(sized, optimize, progress) if advice and needy else None
    plans = tuple(advice_for(planner, provider) for provider in needy if planner)
    return FullReport(
        cost=cost,
        partition=partition,
        advice=plans,
        _costs=sized.costs,
        _constraints=sized.inference.constraints,
        _latency=tuple(estimator.formula()) if estimator else (),
    )
