"""What each execution provider would take of a model, and why it would leave the rest."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnxlens.commands.partition.report import Partition, PartitionReport, ProviderResult, Rejection
from onnxlens.commands.sized_model import SizedModel
from onnxlens.model.graph import op_label
from onnxlens.model.load import ModelSource
from onnxlens.providers.choice import Ep, choose_providers
from onnxlens.providers.grouping import Assignment, Provider
from onnxlens.providers.offer import Group, OfferedNode, Operand
from onnxlens.providers.provider_input import ProviderInput
from onnxlens.registry import Registry
from onnxlens.runtime.hosted import LiveProvider
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.reference import dynamic_inputs
from onnxlens.shapes.samples import Samples
from onnxlens.support.errors import SizeError
from onnxlens.support.records import outside_plugins
from onnxlens.support.text import plural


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
    explain: bool = False,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Samples | None = None,
    registry: Registry | None = None,
) -> PartitionReport:
    """The partitions that each provider would form. The size arguments are those of `cost`.

    Args:
        ep: Checkers by name, or paths of tables. By default, every registered checker.
        ep_options: Options for the checkers, such as `{"api_level": 29}`.
        ort_version: The ONNX Runtime release whose rules apply, such as "1.23". By default, the newest known.
        optimize: Judge the graph after ONNX Runtime's basic optimisations, as a provider would.
        live: An installed provider to ask for its true assignment. Then no checker runs unless `ep` names it.
        live_options: That provider's options.
        live_library: That provider's shared library, if it is a plugin.
        explain: List every refused node in the report's tables.
    """
    registry, given = registry or Registry(), Sizes.of(dims, shapes, values, inputs)
    asked = LiveProvider.of(live, live_options, live_library)
    providers = [] if live and not ep else choose_providers(ep, ep_options or {}, ort_version, registry.ep_checkers)
    sized = SizedModel.open(model, given, registry)
    provider_input = sized.provider_input(optimize)
    report = report_partitions(sized, provider_input, providers)
    if asked:
        result = _live(provider_input, asked, optimize)
        report = replace(report, providers=(*report.providers, result))
    return replace(report, explain=explain)


def report_partitions(
    model: SizedModel, provider_input: ProviderInput, providers: Sequence[Provider]
) -> PartitionReport:
    """What each provider takes, as the model is and with its shapes fixed."""
    results, notes = [judge(provider_input, provider) for provider in providers], list(provider_input.notes)
    if model.input_sizes and providers:
        try:
            fixed = model.at_reference.provider_input(provider_input.optimized)
            results = [replace(r, if_fixed=judge(fixed, p)) for r, p in zip(results, providers, strict=True)]
        except SizeError:
            notes.append("The model does not run at the sizes tried for fixed shapes. Give some with --dim.")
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
    )


def judge(provider_input: ProviderInput, provider: Provider) -> ProviderResult:
    """What one provider takes."""
    return _result(
        provider_input, provider.checker.name, provider.assign(provider_input.offer.graphs()), provider.notes()
    )


def _result(provider_input: ProviderInput, name: str, assignment: Assignment, notes: Sequence[str]) -> ProviderResult:
    def macs(nodes: Iterable[OfferedNode]) -> int | None:
        return None if provider_input.macs is None else sum(provider_input.macs.get(node.index, 0) for node in nodes)

    def crossing(operands: Iterable[Operand]) -> int | None:
        sizes = [provider_input.value_bytes.get(operand.name) for operand in operands if not operand.stored]
        return None if None in sizes else sum(filter(None, sizes))

    partitions = [
        Partition(tuple(n.name for n in g.nodes), macs(g.nodes), crossing(g.inputs), crossing(g.outputs))
        for g in assignment.groups
    ]
    offered = [node for nodes in assignment.graphs for node in nodes]
    refused = (node for node in offered if node in assignment.refused)
    return ProviderResult(
        name=name,
        order=tuple(node.name for node in assignment.order),
        subgraph_nodes=sum(map(len, assignment.graphs[1:])),
        macs=macs(offered),
        partitions=tuple(partitions),
        rejected=tuple(
            Rejection(n.name, op_label((n.domain, n.op_type)), assignment.refused[n], macs([n])) for n in refused
        ),
        warnings=tuple(
            f"{text} ({plural(n, 'time')})" if n > 1 else text for text, n in Counter(assignment.warnings).items()
        ),
        notes=tuple(notes),
    )


def _live(provider_input: ProviderInput, provider: LiveProvider, optimize: bool) -> ProviderResult:
    """The nodes are the runtime's own. Those that are also in our graph bring their MACs and bytes."""
    from onnxlens.runtime.live import placement

    placed, graphs = placement(provider_input.loaded, provider, optimize), provider_input.offer.graphs()
    ours = {node.name: node for nodes in graphs for node in nodes}

    def known(nodes: Iterable[tuple[str, str]]) -> list[OfferedNode]:
        names = (name if name in ours else re.sub(r"(_token_\d+)+$", "", name) for name, _ in nodes)
        return [ours[name] for name in dict.fromkeys(names) if name in ours]

    result = _result(
        provider_input, placed.provider, Assignment(graphs, [Group(known(part)) for part in placed.partitions]), ()
    )
    partitions = [
        replace(partition, nodes=tuple(name for name, _ in part))
        for partition, part in zip(result.partitions, placed.partitions, strict=True)
    ]
    reason = "left on the CPU; ONNX Runtime gives no reason"
    return replace(
        result,
        live=True,
        order=tuple(name for part in (*placed.partitions, placed.on_cpu) for name, _ in part),
        partitions=tuple(partitions),
        rejected=tuple(Rejection(name, op, reason, None) for name, op in placed.on_cpu),
    )
