"""The groups of flags that commands share, and what their words mean."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from typer import Argument, Option

from onnxlens.support.errors import UsageError
from onnxlens.support.run_settings import DEFAULT_TIMEOUT

FlagGroup: TypeAlias = Sequence[Callable[..., dict[str, Any]]]
"""Functions whose parameters are flags, and which give the library's keyword arguments for them."""

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="An ONNX file.", show_default=False)]
ModelOrFolder = Annotated[
    Path, Argument(metavar="MODEL", help="An ONNX file, or an exported folder.", show_default=False)
]
ExternalData = Annotated[bool, Option("--external-data", help="Save the weights in OUT.data.")]


def _sizes(
    dim: Annotated[list[str] | None, Option(metavar="NAME=N", help="Bind a named size.")] = None,
    shape: Annotated[
        list[str] | None, Option(metavar="INPUT=1,3,H,W", help="An input's shape, as numbers or new names.")
    ] = None,
    value: Annotated[
        list[str] | None, Option(metavar="INPUT=V[,V...]", help="An input's contents, broadcast to its shape.")
    ] = None,
) -> dict[str, Any]:
    return {
        "dims": {name: whole_number(text, f"--dim {name}") for name, text in pairs("--dim", dim, "batch=1")},
        "shapes": {name: _shape(name, text) for name, text in pairs("--shape", shape, "x=1,3,224,224")},
        "values": {name: _value(name, text) for name, text in pairs("--value", value, "sr=16000")},
    }


def _samples(
    inputs: Annotated[
        list[Path] | None, Option(metavar="PATH", help="Samples: arrays, pictures, text, a script or a folder.")
    ] = None,
    preprocess: Annotated[
        Path | None, Option(metavar="FILE", help="The samples' tokenizer.json or preprocessor_config.json.")
    ] = None,
) -> dict[str, Any]:
    return {"inputs": inputs, "preprocess": preprocess}


def _live(
    live: Annotated[str | None, Option(metavar="PROVIDER", help="The execution provider to run on.")] = None,
    live_option: Annotated[list[str] | None, Option(metavar="K=V", help="An option of the --live provider.")] = None,
    live_library: Annotated[Path | None, Option(metavar="FILE", help="The --live provider's plugin library.")] = None,
) -> dict[str, Any]:
    return {"live": live, "live_options": settings("--live-option", live_option), "live_library": live_library}


def _threads(
    threads: Annotated[int | None, Option(min=1, metavar="N", help="How many CPU threads run the model.")] = None,
) -> dict[str, Any]:
    return {"threads": threads}


def _timeout(
    timeout: Annotated[
        float, Option(metavar="S", help="The seconds that a run, or a script's work on one sample, may take.")
    ] = DEFAULT_TIMEOUT,
) -> dict[str, Any]:
    return {"timeout": timeout}


def _judging(
    task: Annotated[
        list[str] | None, Option(metavar="[OUTPUT=]NAME", help="What the answers are, such as classification.")
    ] = None,
    labels: Annotated[Path | None, Option(metavar="FILE", help="The samples' labels, if they lie elsewhere.")] = None,
    max_drop: Annotated[
        list[str] | None,
        Option(metavar="K=V", help="How far a score against your labels may fall, such as accuracy=1%."),
    ] = None,
    batch: Annotated[int | None, Option(min=1, metavar="N", help="How many samples run at a time.")] = None,
    judge: Annotated[
        list[str] | None, Option(metavar="OUTPUT", help="Judge only this output, or a row such as states[0].")
    ] = None,
    mask: Annotated[
        str | None, Option(metavar="INPUT", help="The input whose zeros mark padding, which is not judged.")
    ] = None,
) -> dict[str, Any]:
    drops = dict(pairs("--max-drop", max_drop, "accuracy=1%"))
    return {"task": task, "labels": labels, "max_drop": drops, "batch": batch, "judge": judge, "mask": mask}


def _format(
    format: Annotated[
        str | None,
        Option(metavar="NAME", help="The report's format: text, json, markdown, csv, csv-table, html or a plugin's."),
    ] = None,
) -> dict[str, Any]:
    return {"format": format}


def _report_file(
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="FILE", help="Write the report here; its suffix picks the format."),
    ] = None,
) -> dict[str, Any]:
    return {"report_file": output}


SIZE_FLAGS: FlagGroup = (_sizes,)
SAMPLE_FLAGS: FlagGroup = (*SIZE_FLAGS, _samples, _timeout)
LIVE_FLAGS: FlagGroup = (_live,)
RUN_FLAGS: FlagGroup = (_threads, _timeout, _live)
MEASURE_FLAGS: FlagGroup = (*SAMPLE_FLAGS, *RUN_FLAGS)
JUDGE_FLAGS: FlagGroup = (*SAMPLE_FLAGS, _judging, *RUN_FLAGS)
FORMAT_FLAGS: FlagGroup = (_format,)
REPORT_FLAGS: FlagGroup = (_format, _report_file)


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


def settings(flag: str, words: Sequence[str] | None) -> dict[str, str]:
    """Unlike sizes, these are split at the first `=`: the names are plain, and the values need not be."""
    parts = [word.partition("=") for word in words or ()]
    if not all(name and equals for name, equals, _ in parts):
        raise UsageError(f"{flag} takes NAME=VALUE.")
    return {name: text for name, _, text in parts}
