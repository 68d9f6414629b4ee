"""What a command says where `--ort-version` names a release that will not load the model."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from onnxlens.readonly import ReadOnlyModel
from onnxlens.reporting.lint_rule import Fault
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import ModelError, SizeError, Unknown
from onnxlens.support.text import capped
from onnxlens_commands.releases.loading import obstacles, oldest_release
from onnxlens_commands.releases.release import Obstacle
from onnxlens_commands.releases.table import release_number, releases
from onnxlens_commands.shell import command_line

_MAX_NODES = 3
_MALFORMED = ("invalid", "mixed-types")


def load_failures(model: SizedModel, release: str | None, taken: Container[str] = ()) -> tuple[str, ...]:
    """A sentence for each reason, and one on what to try. The nodes that a provider has `taken` need no CPU kernel."""
    if release is None:
        return ()
    nodes = defaultdict(list)
    for obstacle in model.unbound.once(_obstacles, release):
        if obstacle.kind != "no-kernel" or obstacle.node not in taken:
            nodes[obstacle.message].append(obstacle.node)
    malformations = model.unbound.once(_malformations)
    for fault in malformations:
        nodes[fault.message].append(fault.node)
    sentences = [_placed(message, names) for message, names in nodes.items()]
    if sentences and not malformations and (oldest := model.unbound.once(_oldest)):
        sentences.append(f"ONNX Runtime {oldest} loads it.{_fix(model, release)}")
    return tuple(sentences)


def _malformations(model: SizedModel) -> list[Fault]:
    """What no release loads, as far as `lint` knows."""
    rules = [rule for name, rule in model.registry.lint_rules.items() if name in _MALFORMED]
    with suppress(ModelError, SizeError, Unknown):
        return [fault for rule in rules for fault in rule.find(ReadOnlyModel(model))]
    return []


def _obstacles(model: SizedModel, release: str) -> list[Obstacle]:
    """A release before the table's first has at least that one's limits. No more is known of it."""
    view = ReadOnlyModel(model)
    if _is_known(release):
        return obstacles(view, release)
    first, *_, last = releases()
    known = f"The known releases are {first} to {last}."
    warnings.warn(f"Whether ONNX Runtime {release} loads the model is not known. {known}", stacklevel=2)
    if release_number(release) > release_number(last):
        return []
    return [replace(each, release=f"{first} or older") for each in obstacles(view, first)]


def _is_known(release: str) -> bool:
    return release_number(release) in map(release_number, releases())


def _placed(message: str, names: list[str | None]) -> str:
    shown = capped((f"'{name}'" for name in names if name), _MAX_NODES)
    return f"{message.removesuffix('.')} (at {', '.join(shown)})." if shown else message


def _oldest(model: SizedModel) -> str | None:
    return oldest_release(ReadOnlyModel(model))


def _fix(model: SizedModel, release: str) -> str:
    source = model.view.model.path
    if source is None or not _is_known(release):
        return ""
    target = source.with_name(f"{source.stem}.ort{release}.onnx")
    words: list[str | Path] = ["onnxlens", "transform", "retarget", source, f"--ort-version={release}", "-o", target]
    return f" For {release}, try: {command_line(words)}"
