"""Finding the transforms that get a model onto a provider, by trying them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxlens.model.load import ModelSource
from onnxlens.registry import Registry
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.samples import Samples
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import UsageError
from onnxlens.support.progress import Progress, no_progress
from onnxlens.support.records import outside_plugins
from onnxlens.support.shell import command_line
from onnxlens_commands.advise.blockers import blockers
from onnxlens_commands.advise.planning import Planner, State, application, is_conversion
from onnxlens_commands.advise.report import AdviceReport, AdviceStep, Standing
from onnxlens_commands.judge.verification import Tolerance, Verification
from onnxlens_commands.partition.result import ProviderResult
from onnxlens_commands.providers.choice import Ep, choose_providers
from onnxlens_commands.providers.grouping import Provider
from onnxlens_commands.transform.command import Job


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
        allow_approximate: Also try transforms that change the outputs a little. With `inputs`, conversions too.
    """
    registry, given = registry or Registry(), Sizes.of(dims, shapes, values, inputs)
    providers = choose_providers(ep, ep_options or {}, ort_version, registry.ep_checkers)
    if len(providers) != 1:
        raise UsageError("Advice is for one provider. Name it with --ep.")
    planner = Planner(SizedModel.open(model, replace(given, overriding=frozenset()), registry), optimize, progress)
    report = advice_for(planner, providers[0], allow_approximate, _sample_paths(inputs))
    if output is None:
        return report
    steps = [application(registry.transforms[step.transform], registry) for step in report.steps]
    sizes = planner.sizes if any(step.transform.fixes_shapes for step in steps) else given
    job = Job(planner.model.at(sizes), steps, progress)
    return replace(report, applied=job.run(Path(output), Tolerance(rtol, atol)))


def advice_for(
    planner: Planner, provider: Provider, allow_approximate: bool = False, samples: Sequence[str | Path] = ()
) -> AdviceReport:
    """The planner's plan for one provider, as a report. `samples` are what its commands give to --inputs."""
    states = planner.plan(provider, allow_approximate)
    standings = [Standing._of(state.result(provider)) for state in states]
    commands = _commands(planner, states[1:], provider.checker.name, samples)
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
        blockers=tuple(blockers(states[-1], provider)),
        guessed_sizes=planner.model.input_sizes if states[-1].shapes_fixed else {},
        approximate_left=() if allow_approximate else tuple(withheld),
        notes=(*states[-1].provider_input.notes, *_provider_notes(states[-1].result(provider))),
        fixed_shapes=planner.open_shapes if states[-1].shapes_fixed else {},
        _wants_samples=allow_approximate and not planner.has_samples and standings[-1].verdict != "yes",
        plugins=outside_plugins([provider.checker, *states[-1].applied]),
    )


def _commands(planner: Planner, states: Sequence[State], provider: str, samples: Sequence[str | Path]) -> Iterator[str]:
    """The first step writes a new file, and the others change that file in place."""
    source = planner.model.view.model.path or Path("model.onnx")
    target = source.with_name(f"{source.stem}.{Path(provider).name}.onnx")
    for state in states:
        transform = state.applied[-1]
        flags = _size_flags(planner) if transform.fixes_shapes else []
        if is_conversion(transform):
            flags += [*_option_flags(transform.advised_options or {}), *(f"--inputs={path}" for path in samples)]
        yield command_line(["onnxlens", "transform", transform.name, source, *flags, "-o", target])
        source = target


def _size_flags(planner: Planner) -> list[str | Path]:
    """By name if that is shorter, as with a decoder's many caches."""
    shapes = [f"--shape={name}={','.join(map(str, shape))}" for name, shape in planner.open_shapes.items()]
    sizes = {**planner.model.sizes.dims, **planner.model.input_sizes}
    names_suffice = not planner.model.sizes.shapes and not planner.model.sizes.values
    named = [f"--dim={name}={size}" for name, size in sizes.items()]
    return list(named if names_suffice and 0 < len(named) < len(shapes) else shapes)


def _option_flags(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        flag = name.replace("_", "-")
        yield {"True": f"--{flag}", "False": f"--no-{flag}"}.get(str(value), f"--{flag}={value}")


def _sample_paths(inputs: Samples | None) -> list[str | Path]:
    """Samples that came as arrays have no path, so a name stands for the file that they would be saved in."""
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    return [Path(each) for each in listed if isinstance(each, str | os.PathLike)] or ["samples.npz"]


def _provider_notes(result: ProviderResult) -> list[str]:
    failure = [result.failure] if result.live and result.failure else []
    return [*failure, *(f"Warning for {result.name}: {text}" for text in result.warnings), *result.notes]


def _error(planner: Planner, before: State, after: State) -> Verification | None:
    if not after.applied[-1].approximate:
        return None
    from onnxlens_commands.judge.verify import compare_models

    return compare_models(before.model.at(planner.sizes), after.model.at(planner.sizes), Tolerance(approximate=True))
