"""What each execution provider would take of a model, and why it would leave the rest."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnxlens.model.load import ModelSource
from onnxlens.registry import Registry
from onnxlens.runtime.hosted import LiveProvider
from onnxlens.runtime.placement import TIMEOUT_SECONDS
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.reference import dynamic_inputs
from onnxlens.shapes.samples import Samples
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import SizeError
from onnxlens.support.records import outside_plugins
from onnxlens_commands.partition.judging import judge
from onnxlens_commands.partition.report import PartitionReport
from onnxlens_commands.providers.choice import Ep, choose_providers
from onnxlens_commands.providers.grouping import Provider
from onnxlens_commands.providers.live import installed_provider
from onnxlens_commands.providers.provider_input import ProviderInput, is_narrowed

_FILE_IS_OPEN = (
    "The file leaves the given sizes open. To get this result, save a copy with `transform fix-shapes`; "
    "to judge the file as it is, give no sizes."
)


def partition(
    model: ModelSource,
    ep: Ep | Sequence[Ep] = (),
    *,
    ep_options: Mapping[str, Any] | None = None,
    ort_version: str | None = None,
    optimize: bool = True,
    live: str | None = None,
    live_options: Mapping[str, str] | None = None,
    live_library: str | os.PathLike[str] | None = None,
    live_timeout: float = TIMEOUT_SECONDS,
    explain: bool = False,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Samples | None = None,
    registry: Registry | None = None,
) -> PartitionReport:
    """The partitions that each provider would form. The size arguments are those of `cost`.

    Args:
        ep: Checkers by name, or paths of tables. By default, every checker that is not live.
        ep_options: Options for the checkers, such as `{"api_level": 29}`.
        ort_version: The ONNX Runtime release whose rules apply, such as "1.23". By default, the newest known.
        optimize: Judge the graph after ONNX Runtime's basic optimisations, as a provider would.
        live: An installed provider to ask for its true assignment. Then no checker runs unless `ep` names it.
        live_options: That provider's options.
        live_library: That provider's shared library, if it is a plugin.
        live_timeout: How many seconds that provider may take to load the model.
        explain: List every refused node in the report's tables.
    """
    registry, given = registry or Registry(), Sizes.of(dims, shapes, values, inputs)
    asked = LiveProvider.of(live, live_options, live_library)
    providers = [] if live and not ep else choose_providers(ep, ep_options or {}, ort_version, registry.ep_checkers)
    if asked:
        providers.append(installed_provider(asked, live_timeout))
    sized = SizedModel.open(model, given, registry)
    return replace(report_partitions(sized, sized.provider_input(optimize), providers), explain=explain)


def report_partitions(
    model: SizedModel, provider_input: ProviderInput, providers: Sequence[Provider]
) -> PartitionReport:
    """What each provider takes, as the model is and with its shapes fixed."""
    results, notes = [judge(provider_input, provider) for provider in providers], list(provider_input.notes)
    if model.input_sizes and providers:
        try:
            fixed = model.at_reference.provider_input(provider_input.optimize)
            results = [replace(r, if_fixed=judge(fixed, p)) for r, p in zip(results, providers, strict=True)]
        except SizeError:
            notes.append("The model does not run at the sizes tried for fixed shapes. Give some with --dim.")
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
        _narrowed=narrowed,
    )
