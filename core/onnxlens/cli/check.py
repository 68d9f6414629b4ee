from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

import onnxlens
from onnxlens.cli import options
from onnxlens.cli.output import Destination, complain, progress_bar


def check(
    context: Context,
    models: Annotated[
        list[Path] | None, Argument(metavar="[MODEL...]", help="By default, all that pyproject.toml lists.")
    ] = None,
    max: Annotated[list[str] | None, Option(metavar="K=V", help="A limit, such as macs=2G.")] = None,
    baseline: Annotated[Path | None, Option(metavar="OLD", help="An earlier model or JSON report.")] = None,
    max_increase: Annotated[list[str] | None, Option(metavar="K=V", help="Growth allowed, such as macs=5%.")] = None,
    min: Annotated[list[str] | None, Option(metavar="K=V", help="The least accuracy, such as cosine=0.99.")] = None,
    mask: options.Mask = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="Use this and not the nearest pyproject.toml.")] = None,
    update_baselines: Annotated[
        bool, Option("--update-baselines", help="Write each model's JSON baseline, and judge nothing.")
    ] = False,
    run: options.Run = False,
    ep: options.Providers = None,
    ep_option: options.ProviderOptions = None,
    ort_version: options.OrtVersion = None,
    skip_optimize: options.SkipOptimize = False,
    partitions_as_is: Annotated[
        bool | None,
        Option(
            "--partitions-as-is/--partitions-if-fixed", help="Judge the file, or a copy with the given sizes fixed."
        ),
    ] = None,
    dim: options.Dims = None,
    shape: options.Shapes = None,
    value: options.Values = None,
    inputs: options.Inputs = None,
    device: options.Device = None,
    format: options.Format = None,
    output: options.Output = None,
) -> None:
    """Exit 1 if a model is over budget, or if that cannot be known.

    Example: onnxlens check model.onnx --dim batch=1 --max macs=2G
    """
    from onnxlens_commands.check.config import nearest_config

    registry = context.obj()
    destination = Destination(context, registry, format, output)
    settings: dict[str, Any] = {
        "max": dict(options.pairs("--max", max, "macs=2G")),
        "baseline": baseline,
        "max_increase": dict(options.pairs("--max-increase", max_increase, "macs=5%")),
        "min": dict(options.pairs("--min", min, "cosine=0.99")),
        "mask": mask,
        "config": config or nearest_config(Path.cwd()),
        "partitions_as_is": partitions_as_is,
        "run": run,
        "device": device,
        "registry": registry,
        **options.provider_arguments(ep, ep_option, ort_version, skip_optimize),
        **options.size_arguments(dim, shape, value, inputs),
    }
    report: onnxlens.CheckReport | onnxlens.ProjectReport
    with progress_bar() as progress:
        if models and len(models) == 1 and not update_baselines:
            report = onnxlens.check(models[0], progress=progress, **settings)
        else:
            report = onnxlens.check_project(
                models or (), update_baselines=update_baselines, progress=progress, **settings
            )
    destination.emit(report)
    for failure in report.failures:
        complain("error", failure)
    raise Exit(0 if report.passed else 1)
