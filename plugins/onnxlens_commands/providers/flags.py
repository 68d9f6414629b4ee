"""The flags of the commands that ask what a provider takes."""

from typing import Annotated, Any

from typer import Option

from onnxlens.cli.flags import FlagGroup, settings

_EP_HELP = (
    "The execution provider to judge the model for: coreml-mlprogram, coreml-neuralnetwork, webgpu, qnn, nnapi, "
    "a plugin's, or a .toml or .md table."
)


def _providers(
    ep: Annotated[list[str] | None, Option("--ep", metavar="NAME|TABLE", help=_EP_HELP)] = None,
    ep_option: Annotated[list[str] | None, Option(metavar="K=V", help="Set an execution provider's option.")] = None,
    ort_version: Annotated[
        str | None, Option(metavar="X.Y", help="The ONNX Runtime release to judge by. It must load the model.")
    ] = None,
    skip_optimize: Annotated[
        bool, Option("--skip-optimize", help="Judge the graph as written, not as ONNX Runtime optimises it.")
    ] = False,
) -> dict[str, Any]:
    options = settings("--ep-option", ep_option)
    return {"ep": ep or (), "ep_options": options, "ort_version": ort_version, "optimize": not skip_optimize}


PROVIDER_FLAGS: FlagGroup = (_providers,)
