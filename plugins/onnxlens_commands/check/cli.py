from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import onnxlens
from onnxlens.cli.command import Call, command
from onnxlens.cli.flags import JUDGE_FLAGS, REPORT_FLAGS, pairs
from onnxlens.support import ledger
from onnxlens_commands.cost.flags import Device, Run
from onnxlens_commands.providers.flags import PROVIDER_FLAGS


@command("guard", PROVIDER_FLAGS, JUDGE_FLAGS, REPORT_FLAGS)
def check(
    call: Call,
    models: Annotated[
        list[Path] | None,
        Argument(metavar="[MODEL...]", help="The models to check. By default, all that pyproject.toml lists."),
    ] = None,
    max: Annotated[list[str] | None, Option(metavar="K=V", help="An upper limit, such as macs=2G.")] = None,
    baseline: Annotated[Path | None, Option(metavar="OLD", help="The model or JSON report to compare with.")] = None,
    max_increase: Annotated[list[str] | None, Option(metavar="K=V", help="Growth allowed, such as macs=5%.")] = None,
    min: Annotated[list[str] | None, Option(metavar="K=V", help="The least accuracy, such as cosine=0.99.")] = None,
    accuracy_baseline: Annotated[
        Path | None, Option(metavar="MODEL", help="The model to measure accuracy against, if not --baseline.")
    ] = None,
    lint: Annotated[
        str | None, Option(metavar="errors|warnings", help="Fail on what `lint` finds of this severity or worse.")
    ] = None,
    lint_ignore: Annotated[list[str] | None, Option(metavar="RULE", help="Leave out this rule of `lint`.")] = None,
    profile: Annotated[bool, Option("--profile", help="Measure latency here, in turns with the baseline.")] = False,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="The pyproject.toml with the budgets. By default, the nearest.")
    ] = None,
    update_baselines: Annotated[
        bool, Option("--update-baselines", help="Write each model's JSON baseline, and judge nothing.")
    ] = False,
    run: Run = False,
    partitions_as_is: Annotated[
        bool | None,
        Option(
            "--partitions-as-is/--partitions-if-fixed",
            help="Count partitions in the file as it is, or in a copy with the given sizes fixed.",
        ),
    ] = None,
    device: Device = None,
) -> None:
    """Exit 1 if a model is over budget, or if that cannot be known.

    Example: onnxlens check model.onnx --dim batch=1 --max macs=2G
    """
    from onnxlens_commands.check.config import nearest_config, read_project

    config = config or nearest_config(Path.cwd())
    if config and ledger.has_outputs():
        ledger.reads(read_project(config, call.registry).files(models or ()))
    call.arguments.update(
        max=dict(pairs("--max", max, "macs=2G")),
        max_increase=dict(pairs("--max-increase", max_increase, "macs=5%")),
        min=dict(pairs("--min", min, "cosine=0.99")),
        baseline=baseline,
        accuracy_baseline=accuracy_baseline,
        lint=lint,
        lint_ignore=lint_ignore,
        profile=profile or None,
        config=config,
        partitions_as_is=partitions_as_is,
        run=run,
        device=device,
    )
    report: onnxlens.CheckReport | onnxlens.ProjectReport
    if models and len(models) == 1 and not update_baselines:
        report = onnxlens.check(models[0], **call.arguments)
    else:
        report = onnxlens.check_project(models or (), update_baselines=update_baselines, **call.arguments)
    call.emit(report)
    call.fail(report.failures)
