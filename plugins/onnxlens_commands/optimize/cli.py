from pathlib import Path
from typing import Annotated

from typer import Option

import onnxlens
from onnxlens.cli.command import Call, command
from onnxlens.cli.flags import FORMAT_FLAGS, JUDGE_FLAGS, ExternalData, ModelOrFolder, pairs
from onnxlens.cli.output import tell


@command("improve", JUDGE_FLAGS, FORMAT_FLAGS)
def optimize(
    call: Call,
    model: ModelOrFolder,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="OUT", help="Where to save the result. Without it, a dry run.")
    ] = None,
    min: Annotated[
        list[str] | None,
        Option(metavar="K=V", help="The least that a metric may be, such as top1=99% or cosine=0.995."),
    ] = None,
    max: Annotated[
        list[str] | None, Option(metavar="K=V", help="The most that a metric may be, such as kl=0.01.")
    ] = None,
    goal: Annotated[str, Option(metavar="speed|size", help="Optimize for latency or for file size.")] = "speed",
    test_inputs: Annotated[
        list[Path] | None, Option(metavar="PATH", help="A test set that only judges the result, read as --inputs are.")
    ] = None,
    prune: Annotated[
        bool, Option("--prune", help="Also remove neurons, heads or tokens. That fits the model to your samples.")
    ] = False,
    seconds: Annotated[
        float | None, Option(metavar="N", help="The time limit in seconds: by default 300, or 900 with --prune.")
    ] = None,
    target: Annotated[
        str, Option(metavar="any|vnni|arm", help="The CPUs that will run the result. vnni and arm allow 8-bit weights.")
    ] = "any",
    ort_version: Annotated[
        str | None, Option(metavar="X.Y", help="The release of ONNX Runtime that must run the result.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write the report here, such as to a page.")] = None,
    external_data: ExternalData = False,
) -> None:
    """Find the fastest model that is still right on your samples, and save it.

    Example: onnxlens optimize model.onnx --inputs reviews.txt --min top1=99% -o fast.onnx
    """
    call.report_to(report)
    call.arguments.update(
        min=dict(pairs("--min", min, "top1=99%")),
        max=dict(pairs("--max", max, "kl=0.01")),
        goal=goal,
        test_inputs=test_inputs,
        seconds=seconds,
        prune=prune,
        target=target,
        ort_version=ort_version,
        external_data=external_data,
    )
    result = onnxlens.optimize(model, output, **call.arguments)
    if report:
        tell(result.title)
    call.emit(result)
