"""What each execution provider would take of a model, and why it would leave the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from onnxlens.given import Given, LiveArguments, SampleArguments, takes
from onnxlens.model.load import ModelSource
from onnxlens.runtime.placement import TIMEOUT_SECONDS
from onnxlens.shapes.reference import dynamic_inputs
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import SizeError
from onnxlens.support.records import outside_plugins
from onnxlens_commands.partition.judging import judge
from onnxlens_commands.partition.report import PartitionReport
from onnxlens_commands.partition.result import ProviderResult
from onnxlens_commands.providers.choice import Ep, choose_providers
from onnxlens_commands.providers.grouping import Provider
from onnxlens_commands.providers.live import installed_provider
from onnxlens_commands.providers.provider_input import ProviderInput, is_narrowed, provider_input_of
from onnxlens_commands.releases.refusals import load_failures

_FILE_IS_OPEN = (
    "The file leaves the given sizes open. To get this result, save a copy with `transform fix-shapes`; "
    "to judge the file as it is, give no sizes."
)


class _Arguments(SampleArguments, LiveArguments):
    pass


@takes(_Arguments)
def partition(
    model: ModelSource,
    ep: Ep | Sequence[Ep] = (),
    *,
    ep_options: Mapping[str, Any] | None = None,
    ort_version: str | None = None,
    optimize: bool = True,
    live_timeout: float = TIMEOUT_SECONDS,
    explain: bool = False,
    **arguments: Unpack[_Arguments],
) -> PartitionReport:
    """The partitions that each provider would form. The size arguments are those of `cost`.

    Args:
        ep: Checkers by name, or paths of tables. By default, every checker that is not live.
        ep_options: Options for the checkers, such as `{"api_level": 29}`.
        ort_version: The ONNX Runtime release whose rules apply, such as "1.23". By default, the newest known.
            If it would not load the model, the report's `failures` say why.
        optimize: Judge the graph after ONNX Runtime's basic optimisations, as a provider would.
        live: An installed provider to ask for its true assignment. Then no checker runs unless `ep` names it.
        live_timeout: How many seconds that provider may take to load the model.
        explain: List every refused node in the report's tables.
    """
    given = Given.of(arguments)
    asked, checkers = given.run_settings.provider, given.registry.ep_checkers
    providers = [] if asked and not ep else choose_providers(ep, ep_options or {}, ort_version, checkers)
    if asked:
        providers.append(installed_provider(asked, live_timeout))
    sized = given.open(model)
    report = report_partitions(sized, provider_input_of(sized, optimize), providers, ort_version)
    return replace(report, explain=explain)


def report_partitions(
    model: SizedModel, provider_input: ProviderInput, providers: Sequence[Provider], ort_version: str | None
) -> PartitionReport:
    """What each provider takes, as the model is and with its shapes fixed."""
    results = [judge(provider_input, provider) for provider in providers]
    notes = list(provider_input.notes)
    if model.input_sizes and providers:
        try:
            fixed = provider_input_of(model.at_reference, provider_input.optimize)
            results = [replace(r, if_fixed=judge(fixed, p)) for r, p in zip(results, providers, strict=True)]
        except SizeError:
            notes.append("The model does not run at the sizes tried for fixed shapes. Give some with --dim.")
    refusals = [release_failures(model, ort_version, result) for result in results]
    results = [_refused(result, reasons) for result, reasons in zip(results, refusals, strict=True)]
    if narrowed := is_narrowed(model.inference):
        notes.append(_FILE_IS_OPEN)
    graphs = provider_input.offer.graphs()
    ports = {o.name: o for node in graphs[0] for o in (*node.reads, *node.outputs) if o}
    made = {output: None for nodes in graphs for node in nodes for output in node.outputs if output}
    return PartitionReport(
        model=model.view.model.name,
        optimized=provider_input.optimized,
        providers=tuple(results),
        dynamic_inputs=dynamic_inputs(model.inference),
        dynamic_outputs=tuple(n for n in model.view.graph.outputs if n in ports and not ports[n].static),
        fixed_values=sum(value.static for value in made),
        dynamic_values=sum(not value.static for value in made),
        reference_sizes=model.input_sizes,
        notes=tuple(notes),
        plugins=outside_plugins(provider.checker for provider in providers),
        failures=min(refusals, key=len, default=()),
        _narrowed=narrowed,
    )


def release_failures(model: SizedModel, ort_version: str | None, result: ProviderResult) -> tuple[str, ...]:
    """Why a release would not load the model with this provider."""
    return load_failures(model, ort_version, {name for partition in result.partitions for name in partition.nodes})


def _refused(result: ProviderResult, reasons: Sequence[str]) -> ProviderResult:
    if not reasons or result.live:  # a live provider's answer is that of the installed release
        return result
    if_fixed = result.if_fixed and _refused(result.if_fixed, reasons)
    return replace(result, failure=reasons[0], _failing_ops=frozenset(), if_fixed=if_fixed)
