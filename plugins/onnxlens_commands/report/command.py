"""Cost, partitions and advice together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from onnxlens.given import Given, SampleArguments, takes
from onnxlens.model.load import ModelSource
from onnxlens.support.files import FilePath
from onnxlens_commands.advise.command import advice_for
from onnxlens_commands.advise.planning import Planner
from onnxlens_commands.advise.report import AdviceReport
from onnxlens_commands.cost.breakdown import Ranking
from onnxlens_commands.cost.command import report_costs
from onnxlens_commands.estimate.estimator import Estimator
from onnxlens_commands.lint.command import Linter
from onnxlens_commands.partition.command import report_partitions
from onnxlens_commands.providers.choice import Ep, choose_providers
from onnxlens_commands.providers.provider_input import provider_input_of
from onnxlens_commands.report.rehearsal import rehearsed
from onnxlens_commands.report.report import FullReport

_MOST_NODES_TO_SIMPLIFY = 2000  # beyond it, those trials take longer than the rest of the advice


@takes(SampleArguments)
def report(
    model: ModelSource,
    ep: Ep | Sequence[Ep] = (),
    *,
    advice: bool = True,
    ep_options: Mapping[str, Any] | None = None,
    ort_version: str | None = None,
    optimize: bool = True,
    device: FilePath | None = None,
    **arguments: Unpack[SampleArguments],
) -> FullReport:
    """What `lint`, `cost`, `partition` and `advise` say, with their arguments. As HTML it is an interactive page.

    Args:
        advice: Make a plan for each provider that leaves something. On a large model this takes most of the time.
    """
    given = Given.of(arguments)
    registry, progress = given.registry, given.progress
    providers = choose_providers(ep, ep_options or {}, ort_version, registry.ep_checkers)
    progress("counting", 0, 3)
    sized = given.open(model)
    cost = report_costs(sized, Ranking(by="module"))
    estimator = Estimator.of(sized, device)
    cost = replace(cost, estimate=estimator.estimate()) if estimator else cost
    progress("partitioning", 1, 3)
    partition = report_partitions(sized, provider_input_of(sized, optimize), providers, ort_version)
    needy = [p for p, result in zip(providers, partition.providers, strict=True) if result._problems or result.failure]
    too_slow = ["simplify"] if len(sized.view.graph.nodes) > _MOST_NODES_TO_SIMPLIFY else []
    plans: tuple[AdviceReport, ...] = ()
    if advice and needy and not partition.failures:
        planner = Planner(sized, optimize, progress, without=too_slow)
        plans = rehearsed([advice_for(planner, provider) for provider in needy], planner)
        partition = replace(partition, _planned=tuple(plan.provider for plan in plans if plan._is_worth_following))
    progress("looking for faults", 2, 3)
    return FullReport(
        lint=Linter.of(registry, None).report(sized),
        cost=cost,
        partition=partition,
        advice=plans,
        _costs=sized.costs,
        _constraints=sized.inference.constraints,
        _latency=tuple(estimator.formula()) if estimator else (),
    )
