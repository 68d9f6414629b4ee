"""Finding the transforms that get a model onto a provider, by trying them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from onnxlens.given import Given, JudgeArguments, takes
from onnxlens.model.load import ModelSource
from onnxlens.support.errors import UsageError
from onnxlens.support.records import outside_plugins
from onnxlens_commands.advise.blockers import blockers
from onnxlens_commands.advise.planning import Planner, State, application
from onnxlens_commands.advise.report import AdviceReport, AdviceStep, Standing
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.verification import Tolerance
from onnxlens_commands.partition.command import release_failures
from onnxlens_commands.partition.result import ProviderResult
from onnxlens_commands.providers.choice import Ep, choose_providers
from onnxlens_commands.providers.grouping import Provider
from onnxlens_commands.shell import command_line
from onnxlens_commands.transform.command import Job
from onnxlens_commands.transform.replaying import drop_flags, option_flags, plugin_flags, sample_flags


@takes(JudgeArguments)
def advise(
    model: ModelSource,
    ep: Ep,
    output: str | os.PathLike[str] | None = None,
    *,
    allow_approximate: bool = False,
    ep_options: Mapping[str, Any] | None = None,
    ort_version: str | None = None,
    optimize: bool = True,
    verify: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    **arguments: Unpack[JudgeArguments],
) -> AdviceReport:
    """An ordered plan of transforms for one provider, each step tried for real.

    The provider's arguments are those of `partition`. The sizes are those at which shapes would be fixed.

    Args:
        output: Carry the plan out, verified as by `transform` with `rtol` and `atol`, and save it here.
            Nothing is saved if `ort_version` would not load the model; see the report's `failures`.
        allow_approximate: Also try transforms that change the outputs a little. With `inputs`, conversions too.
    """
    given = Given.of(arguments)
    registry, progress = given.registry, given.progress
    providers = choose_providers(ep, ep_options or {}, ort_version, registry.ep_checkers)
    if len(providers) != 1:
        raise UsageError("Advice is for one provider. Name it with --ep.")
    sized = given.open(model, output=output)
    planner = Planner(sized.runnable, optimize, progress, Focus.of(arguments))
    with planner.model.view.model.workspace.emptied_after():
        flags = [*sample_flags(arguments, sized), *drop_flags(arguments)]
        report = advice_for(planner, providers[0], allow_approximate, flags)
        failures = release_failures(sized, ort_version, planner.start.result(providers[0]))
    if failures:
        return replace(report, failures=failures)
    if output is None:
        return report
    steps = [application(registry.transforms[step.transform], registry) for step in report.steps]
    sizes = planner.sizes if any(step.transform.fixes_shapes for step in steps) else sized.sizes
    job = Job(planner.model.at(sizes), steps, planner.focus, progress)
    return replace(report, applied=job.run(Path(output), Tolerance(rtol, atol) if verify else None))


def advice_for(
    planner: Planner, provider: Provider, allow_approximate: bool = False, samples: Sequence[str | Path] = ()
) -> AdviceReport:
    """The planner's plan for one provider, as a report. `samples` are the flags that its lossy commands get."""
    states = planner.plan(provider, allow_approximate)
    last = states[-1]
    standings = [Standing._of(state.result(provider)) for state in states]
    commands = _commands(planner, states[1:], provider.checker.name, samples)
    steps = [
        AdviceStep(state.applied[-1].name, command, before, after, state.error)
        for state, before, after, command in zip(states[1:], standings, standings[1:], commands, strict=False)
    ]
    changing = (each.name for each in last.applied if each.changes_ends)
    new_ends = [f"{name} changes the model's inputs or outputs, so your program must change too." for name in changing]
    withheld = [t.name for t in planner.candidates(last, provider, approximate=True) if t.approximate]
    return AdviceReport(
        model=planner.model.view.model.name,
        provider=provider.checker.name,
        before=standings[0],
        steps=tuple(steps),
        blockers=tuple(blockers(last, provider)),
        guessed_sizes=planner.model.input_sizes if last.shapes_fixed else {},
        approximate_left=() if allow_approximate else tuple(withheld),
        notes=(*last.provider_input.notes, *_provider_notes(last.result(provider)), *new_ends),
        fixed_shapes=planner.open_shapes if last.shapes_fixed else {},
        _wants_samples=allow_approximate and not planner.has_samples and standings[-1].verdict != "yes",
        plugins=outside_plugins([provider.checker, *last.applied]),
    )


def _commands(planner: Planner, states: Sequence[State], provider: str, samples: Sequence[str | Path]) -> Iterator[str]:
    """The first step writes a new file, and the others change that file in place."""
    source = planner.model.view.model.path or Path("model.onnx")
    target = source.with_name(f"{source.stem}.{Path(provider).name}.onnx")
    for state in states:
        transform = state.applied[-1]
        flags = _size_flags(planner) if transform.fixes_shapes else []
        flags += option_flags(transform.advised_options or {})
        flags += plugin_flags(planner.registry)
        if state.error and (planner.has_samples or state.error.status != "verified"):
            flags += samples
        yield command_line(["onnxlens", "transform", transform.name, source, *flags, "-o", target])
        source = target


def _size_flags(planner: Planner) -> list[str | Path]:
    """By name if that is shorter, as with a decoder's many caches."""
    shapes = [f"--shape={name}={','.join(map(str, shape))}" for name, shape in planner.open_shapes.items()]
    sizes = {**planner.model.sizes.dims, **planner.model.input_sizes}
    names_suffice = not planner.model.sizes.shapes and not planner.model.sizes.values
    named = [f"--dim={name}={size}" for name, size in sizes.items()]
    return list(named if names_suffice and 0 < len(named) < len(shapes) else shapes)


def _provider_notes(result: ProviderResult) -> list[str]:
    failure = [result.failure] if result.live and result.failure else []
    return [*failure, *(f"Warning for {result.name}: {text}" for text in result.warnings), *result.notes]
