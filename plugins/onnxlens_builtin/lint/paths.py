"""Paths of the author's machine, which exporters leave in stack traces."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import NodeProto

from onnxlens.api import Fault, Fix, LintRule, ReadOnlyModel, parts_of, plural
from onnxlens_builtin.transforms.strip.notes import paths_in


def _private_paths(model: ReadOnlyModel) -> Iterator[Fault]:
    found = [(part, path) for part in parts_of(model.proto) for path in paths_in(part)]
    if found:
        part, path = found[0]
        node = (part.name or next(iter(part.output), None)) if isinstance(part, NodeProto) else None
        message = f"Whoever gets the file can read {plural(len(found), 'path')} of its author's machine, such as {path}"
        yield Fault(message, node, fix=Fix("strip"))


RULES = [LintRule(name="private-paths", severity="warning", find=_private_paths)]
