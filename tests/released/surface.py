"""What this version offers and its user docs show, one line for each thing that a program could rely on.

At a release, `python tests/released/surface.py > tests/released/COMMIT/surface.txt` pins it, and the last one's goes.
"""

import contextlib
import dataclasses
import inspect
import io
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

import onnxlens
import onnxlens.api
import onnxlens.testing
from onnxlens.cli.app import run

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "docs/examples/sample.onnx"
# Their keys are names from the model, not part of the format.
BY_NAME = {"changes", "decided_sizes", "guessed_sizes", "left_alone", "op_counts", "opsets", "reference_sizes"}
BY_NAME |= {"sizes", "tensors"}


def surface():
    lines = {*flags(), *(line for module in (onnxlens, onnxlens.api, onnxlens.testing) for line in names(module))}
    for handed in handed_to_plugins():
        lines |= {f"field {type(handed).__name__}.{name}" for name in dir(handed) if not name.startswith("_")}
    for report in reports():
        lines |= {*json_keys(report.data(), f"json {report.kind}"), *attributes(report, f"field {report.kind}")}
    return lines


def names(module):
    for name in module.__all__:
        path, exported = f"{module.__name__}.{name}", getattr(module, name)
        yield path
        if inspect.isfunction(exported):
            yield from arguments(exported, path)
        elif inspect.isclass(exported) and exported.__module__.startswith("onnxlens"):
            yield from members(exported, path)


def members(cls, path):
    yield from (f"{path} is {base.__name__}" for base in cls.__mro__ if base.__name__ in onnxlens.__all__)
    if is_built_by_callers(cls):
        yield from arguments(cls, path)
    for name in public_names(cls):
        yield f"{path}.{name}"
        method = getattr(cls, name, None)
        if inspect.isfunction(method) or inspect.ismethod(method):
            yield from arguments(method, f"{path}.{name}")


def is_built_by_callers(cls):
    records = "EpChecker Formatter MacCounter ShapeRule Transform"
    return cls.__name__ in f"{records} Cell Group Note Operand ProviderTable Registry Table Tensor".split()


def public_names(cls):
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    inherited = {*dir(Exception), *dir(tuple)}
    return sorted(name for name in {*dir(cls), *fields} - inherited if not name.startswith("_"))


def arguments(function, path):
    """The needed ones are on one line, so that a new one is a break too."""
    parameters = [each for each in inspect.signature(function).parameters.values() if not each.name.startswith("_")]
    yield f"{path} needs ({', '.join(each.name for each in parameters if each.default is each.empty)})"
    for position, parameter in enumerate(parameters):
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{path}({position}: {parameter.name})"
        if parameter.default is not parameter.empty:
            plain = isinstance(parameter.default, int | str | tuple | None)
            yield f"{path}({parameter.name}={repr(parameter.default) if plain else '...'})"


def flags():
    commands = re.findall(r"(?m)^  ([a-z][\w-]*) ", help_of().partition("\n\nOptions:")[2])
    transforms = [f"transform {name}" for name in onnxlens.Registry().transforms]
    for name in "", *commands, *transforms:
        options = help_of(*name.split()).partition("Options:")[2]
        yield from (f"flag {name} {flag}" for flag in re.findall(r"(?m)(?:^  |, |/ )(--?[\w-]+)", options))


def help_of(*words):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        run([*words, "--help"])
    return text.getvalue()


def documented(lines, root=ROOT):
    """Those in which every name is on some user's page."""
    pages = [root / "README.md", root / "docs/schema.json", *root.glob("docs/*.md")]
    words = set(re.findall(r"[\w-]+", "".join(page.read_text() for page in pages if page.stem != "architecture")))
    words |= {"self", "needs", "is"}
    return [line for line in lines if words.issuperset(re.findall(r"(?<=[.( ])-*[a-zA-Z_][\w-]*", line.split("=")[0]))]


def handed_to_plugins():
    """Objects whose attributes are set when they are made, and so are not on their classes."""
    nodes, editors = [], []
    onnxlens.partition(SAMPLE, onnxlens.api.EpChecker(name="c", summary="", check=lambda node, _: nodes.append(node)))
    watcher = onnxlens.api.Transform(name="t", summary="", apply=lambda editor, _: editors.append(editor))
    onnxlens.transform(SAMPLE, watcher, verify=False)
    return nodes[0], editors[0], editors[0].main


def reports():
    fixed = {"shapes": {"image": [1, 3, 64, 64]}}
    with tempfile.TemporaryDirectory() as folder:
        fused = Path(folder) / "fused.onnx"
        return [
            onnxlens.cost(SAMPLE),
            onnxlens.sweep(SAMPLE, "batch", [1, 2]),
            onnxlens.compare([SAMPLE, "absent.onnx"]),
            onnxlens.partition(SAMPLE),
            onnxlens.transform(SAMPLE, "fuse-layernorm", fused),
            onnxlens.advise(SAMPLE, "nnapi"),
            onnxlens.diff(SAMPLE, fused, run=True),
            onnxlens.check(SAMPLE, max={"nodes": 1}, baseline=fused, max_increase={"macs": "1%"}, **fixed),
            onnxlens.annotate(SAMPLE, Path(folder) / "annotated.onnx"),
            onnxlens.report(SAMPLE, "nnapi"),
            onnxlens.plugins(),
        ]


def json_keys(data, path):
    if isinstance(data, list):
        for item in data:
            yield from json_keys(item, f"{path}[]")
    elif isinstance(data, dict) and "schema" in data and "." in path:
        yield f"{path} is a {data['kind']} report"
    elif isinstance(data, dict):
        for key, value in data.items():
            yield f"{path}.{key}"
            if key not in BY_NAME and not path.endswith("budgets[]"):
                yield from json_keys(value, f"{path}.{key}")


def attributes(record, path):
    """The fields of the records inside a report, whose classes are not exported."""
    for name in public_names(type(record)):
        value = getattr(record, name)
        yield f"{path}.{name}"
        for item in value if type(value) in (tuple, list) else [value]:
            is_ours = type(item).__module__.startswith("onnxlens") and not hasattr(item, "free_symbols")
            if is_ours and not isinstance(item, onnxlens.Report | Mapping):
                yield from attributes(item, f"{path}.{name}")


if __name__ == "__main__":
    print(*sorted(documented(surface())), sep="\n")
