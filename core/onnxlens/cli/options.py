"""The flags that several commands share, and what their words mean."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from onnxlens.support.errors import UsageError

Model = Annotated[Path, Argument(metavar="MODEL", help="An ONNX file.", show_default=False)]
Dims = Annotated[list[str] | None, Option("--dim", metavar="NAME=N", help="Bind a named size.")]
Shapes = Annotated[
    list[str] | None, Option("--shape", metavar="INPUT=1,3,H,W", help="An input's shape, as numbers or new names.")
]
Values = Annotated[
    list[str] | None, Option("--value", metavar="INPUT=V[,V...]", help="An input's contents, broadcast to its shape.")
]
Inputs = Annotated[list[Path] | None, Option("--inputs", metavar="FILE.npz|FOLDER", help="Sample inputs, by name.")]
Mask = Annotated[str | None, Option("--mask", metavar="INPUT", help="Leave out the positions where this input is 0.")]
Threads = Annotated[int | None, Option("--threads", min=1, metavar="N", help="By default, the runtime chooses.")]
Seconds = Annotated[float, Option("--seconds", min=0, metavar="S", help="How long to time a model for, at most.")]
Format = Annotated[
    str | None, Option("--format", metavar="NAME", help="text, json, markdown, csv, csv-table, html or a plugin's.")
]
Output = Annotated[
    Path | None, Option("-o", "--output", metavar="FILE", help="Write the report here; its suffix picks the format.")
]
By = Annotated[str | None, Option(metavar="op|module|node", help="What the rows are.  [default: op]")]
Depth = Annotated[int | None, Option(min=1, metavar="N", help="Levels of a module's path.")]
Top = Annotated[int | None, Option(min=0, metavar="N", help="Rows to show; 0 is all.")]
LiveOptions = Annotated[list[str] | None, Option(metavar="K=V", help="Set one of its options.")]
LiveLibrary = Annotated[Path | None, Option(metavar="FILE", help="Its library, if it is a plugin.")]
Device = Annotated[Path | None, Option("--device", metavar="FILE.toml", help="Estimate the latency on this device.")]
Run = Annotated[bool, Option("--run", help="Run once to settle what depends on data.")]
Rtol = Annotated[float | None, Option("--rtol", min=0, metavar="X", help="The relative error allowed.")]
Atol = Annotated[float | None, Option("--atol", min=0, metavar="X", help="The absolute error allowed.")]
ExternalData = Annotated[bool, Option("--external-data", help="Save the weights in OUT.data.")]
Providers = Annotated[
    list[str] | None,
    Option(
        "--ep",
        metavar="NAME|TABLE",
        help="coreml-mlprogram, coreml-neuralnetwork, webgpu, qnn, nnapi, a plugin's, or a .toml or .md table.",
    ),
]
ProviderOptions = Annotated[list[str] | None, Option("--ep-option", metavar="K=V", help="Set a provider's option.")]
OrtVersion = Annotated[str | None, Option("--ort-version", metavar="X.Y", help="Judge by this release's rules.")]
SkipOptimize = Annotated[
    bool, Option("--skip-optimize", help="Judge the graph as written, not as ONNX Runtime optimises it.")
]


def size_arguments(
    dims: Sequence[str] | None,
    shapes: Sequence[str] | None,
    values: Sequence[str] | None,
    inputs: Sequence[Path] | None,
) -> dict[str, Any]:
    """The library's keyword arguments for the size flags."""
    return {
        "dims": {name: whole_number(text, f"--dim {name}") for name, text in pairs("--dim", dims, "batch=1")},
        "shapes": {name: _shape(name, text) for name, text in pairs("--shape", shapes, "x=1,3,224,224")},
        "values": {name: _value(name, text) for name, text in pairs("--value", values, "sr=16000")},
        "inputs": inputs,
    }


def ranking_arguments(by: str | None, depth: int | None, top: int | None) -> dict[str, Any]:
    """The library's keyword arguments for the breakdown's flags. A depth implies modules."""
    ranking = {"by": by or (depth and "module"), "depth": depth, "top": top}
    return {name: given for name, given in ranking.items() if given is not None}


def pairs(flag: str, words: Sequence[str] | None, example: str) -> Iterator[tuple[str, str]]:
    """Each NAME=VALUE of a flag, split at the last `=`, as a model's names may hold one."""
    seen: dict[str, str] = {}
    for word in words or ():
        name, _, text = word.rpartition("=")
        if not name:
            raise UsageError(f"{flag} takes NAME=VALUE, such as {example}, not '{word}'.")
        if seen.setdefault(name, text) != text:
            raise UsageError(f"{flag} gives '{name}' as both {seen[name]} and {text}. Keep one.")
        yield name, text.strip()


def whole_number(text: str, what: str) -> int:
    """A size from the command line. `what` starts the error."""
    if not re.fullmatch(r"[0-9]{1,19}", text.strip()):
        raise UsageError(f"{what} must be a whole number, zero or more, not '{text}'.")
    return int(text)


def _shape(name: str, text: str) -> list[int | str]:
    text = text.strip("[]()")
    crossed = "," not in text and re.search(r"\d[x×]|[x×]\d", text)
    axes = [axis.strip() for axis in re.split("[x×]" if crossed else ",", text.rstrip(","))] if text else []
    return [a if re.match(r"[^\W\d]", a) else whole_number(a, f"Each size in --shape {name}") for a in axes]


def _value(name: str, text: str) -> Any:
    elements = [_element(name, word.strip()) for word in text.strip("[]").split(",")]
    return elements[0] if len(elements) == 1 else elements


def _element(name: str, word: str) -> bool | int | float:
    if word.lower() in ("true", "false"):
        return word.lower() == "true"
    try:
        return int(word) if re.fullmatch(r"[-+]?\d+", word) else float(word)
    except ValueError:
        raise UsageError(f"--value {name} takes numbers, true or false, not '{word}'.") from None


def provider_arguments(
    ep: Sequence[str] | None, ep_option: Sequence[str] | None, ort_version: str | None, skip_optimize: bool
) -> dict[str, Any]:
    """The library's keyword arguments for the provider flags."""
    given = settings("--ep-option", ep_option)
    return {"ep": ep or (), "ep_options": given, "ort_version": ort_version, "optimize": not skip_optimize}


def settings(flag: str, words: Sequence[str] | None) -> dict[str, str]:
    """Unlike sizes, these are split at the first `=`: the names are plain, and the values need not be."""
    parts = [word.partition("=") for word in words or ()]
    if not all(name and equals for name, equals, _ in parts):
        raise UsageError(f"{flag} takes NAME=VALUE.")
    return {name: text for name, _, text in parts}
