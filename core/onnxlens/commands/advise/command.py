"""Finding the transforms that get a model onto a provider, by trying them."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxlens.commands.advise.planning import Planner, State, merit
from onnxlens.commands.advise.report import AdviceReport, AdviceStep, Blocker, Standing
from onnxlens.commands.partition.command import judge
from onnxlens.commands.partition.report import ProviderResult
from onnxlens.commands.sized_model import SizedModel
from onnxlens.commands.transform.command import Application, Job
from onnxlens.model.graph import op_label
from onnxlens.model.load import ModelSource
from onnxlens.providers.choice import Ep, choose_providers
from onnxlens.providers.grouping import Provider
from onnxlens.providers.offer import OfferedNode
from onnxlens.registry import Registry
from onnxlens.runtime.verification import Tolerance, Verification
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.samples import Samples
from onnxlens.support.errors import UsageError
from onnxlens.support.progress import Progress, no_progress
from onnxlens.support.records import outside_plugins
from onnxlens.support.shell import command_line


def advise(
    model: ModelSource,
    ep: Ep,
    output: str | os.PathLike[str] | None = None,
    *,
    allow_approximate: bool = False,
    ep_options: Mapping[str, Any] | None = None,
    ort_version: str | None = None,
    optimize: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Samples | None = None,
    progress: Progress = no_progress,
    registry: Registry | None = None,
) -> AdviceReport:
    """An ordered plan of transforms for one provider, each step tried for real.

    The provider's arguments are those of `partition`. The sizes are those at which shapes would be fixed.

    Args:
        output: Carry the plan out, verified as by `transform` with `rtol` and `atol`, and save it here.
        allow_approximate: Also try transforms that change the outputs a little.
    """
    registry, given = registry or Registry(), Sizes.of(dims, shapes, values, inputs)
    providers = choose_providers(ep, ep_options or {}, ort_version, registry.ep_checkers)
    if len(providers) != 1:
        raise UsageError("Advice is for one provider. Name it with --ep.")
    planner = Planner(SizedModel.open(model, replace(given, overriding=frozenset()), registry), optimize, progress)
    report = advice_for(planner, providers[0], allow_approximate)
    if output is None:
        return report
    steps = [Application.of(step.transform, registry) for step in report.steps]
    sizes = planner.sizes if any(step.transform.fixes_shapes for step in steps) else given
    job = Job(planner.model.at(sizes), steps, progress)
    return replace(report, applied=job.run(Path(output), Tolerance(rtol, atol)))


def advice_for(planner: Planner, provider: Provider, allow_approximate: bool = False) -> AdviceReport:
    """The planner's plan for one provider, as a report."""
    states = planner.plan(provider, allow_approximate)
    standings = [_standing(state.result(provider)) for state in states]
    commands = _commands(planner, states[1:], provider.checker.name)
    steps = [
        AdviceStep(state.applied[-1].name, command, before, after, _error(planner, earlier, state))
        for earlier, state, before, after, command in zip(
            states, states[1:], standings, standings[1:], commands, strict=False
        )
    ]
    withheld = [t.name for t in planner.candidates(states[-1], provider, approximate=True) if t.approximate]
    return AdviceReport(
        model=planner.model.view.model.name,
        provider=provider.checker.name,
        before=standings[0],
        steps=tuple(steps),
        blockers=tuple(_blockers(states[-1], provider)),
        guessed_sizes=planner.model.input_sizes if states[-1].shapes_fixed else {},
        approximate_left=() if allow_approximate else tuple(withheld),
        notes=states[-1].provider_input.notes,
        plugins=outside_plugins([provider.checker, *states[-1].applied]),
    )


def _standing(result: ProviderResult) -> Standing:
    return Standing(len(result.partitions), result.mac_share, result.node_share, result.verdict)


def _commands(planner: Planner, states: Sequence[State], provider: str) -> Iterator[str]:
    """The first step writes a new file, and the others change that file in place."""
    source = planner.model.view.model.path or Path("model.onnx")
    target = source.with_name(f"{source.stem}.{Path(provider).name}.onnx")
    for state in states:
        transform = state.applied[-1]
        shapes = planner.open_shapes if transform.fixes_shapes else {}
        flags = [f"--shape={name}={','.join(map(str, shape))}" for name, shape in shapes.items()]
        yield command_line(["onnxlens", "transform", transform.name, source, *flags, "-o", target])
        source = target


def _error(planner: Planner, before: State, after: State) -> Verification | None:
    if not after.applied[-1].approximate:
        return None
    from onnxlens.commands.verifying.verify import compare_models

    return compare_models(before.model.at(planner.sizes), after.model.at(planner.sizes), Tolerance(approximate=True))


def _blockers(state: State, provider: Provider) -> list[Blocker]:
    """What would be gained if the provider took all nodes of one op."""
    now, reasons = state.result(provider), defaultdict[str, Counter[str]](Counter)
    for rejection in now.rejected:
        reasons[rejection.op][rejection.reason] += 1
    ranked = []
    for op, counts in reasons.items():

        def lenient(node: OfferedNode, options: Any, op: str = op) -> str | None:
            taken = any(op_label((member.domain, member.op_type)) == op for member in node.unit)
            return None if taken else provider.refusal(node)

        result = judge(state.provider_input, replace(provider, checker=replace(provider.checker, check=lenient)))
        if result.supported_nodes > now.supported_nodes:
            blocker = Blocker(op, counts.total(), counts.most_common(1)[0][0], _standing(result))
            ranked.append((merit(result), blocker.nodes, blocker))
    return [blocker for *_, blocker in sorted(ranked, key=lambda entry: entry[:2], reverse=True)]
