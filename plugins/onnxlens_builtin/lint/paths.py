"""Paths of the author's machine, which exporters leave in stack traces, and people in their own notes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from onnx import AttributeProto, ModelProto, NodeProto, TensorProto

from onnxlens.api import Fault, Fix, LintRule, ReadOnlyModel, parts_of, plural
from onnxlens_builtin.transforms.strip.notes import DOC_STRING, exporters_entries, is_the_users, metadata_of, own_fields
from onnxlens_builtin.transforms.strip.paths import Paths, decoded

_BY_EXPORTER = ""


class _Found(NamedTuple):
    part: Any
    path: str
    remark: str
    """Where it stands, and what can be done. Empty where plain `strip` removes it."""


def _private_paths(model: ReadOnlyModel) -> Iterator[Fault]:
    paths = Paths(model.proto)
    by_remark = defaultdict(list)
    for part in parts_of(model.proto):
        for found in (*_in_notes(part, paths), *_elsewhere(part, paths)):
            by_remark[found.remark].append(found)
    for remark, group in sorted(by_remark.items()):
        part, path, _ = group[0]
        node = (part.name or next(iter(part.output), None)) if isinstance(part, NodeProto) else None
        message = f"Whoever gets the file can read {plural(len(group), 'path')} of its author's machine, such as {path}"
        yield Fault(message + remark, node, fix=Fix("strip") if remark == _BY_EXPORTER else None)


def _in_notes(part: Any, paths: Paths) -> Iterator[_Found]:
    for field in own_fields(part):
        if text := getattr(part, field):
            yield from (_Found(part, path, _BY_EXPORTER) for path in paths.in_text(decoded(text)))
    if is_the_users(part):
        remark = f", in a doc string. `transform strip --remove {DOC_STRING}` removes that."
        yield from (_Found(part, path, remark) for path in paths.in_text(decoded(part.doc_string)))
    entries = metadata_of(part)
    removed = exporters_entries(part) if entries else ()
    for position, entry in enumerate(entries):
        key = decoded(entry.key)
        own = f", in the metadata '{key}'. `transform strip --remove KEY` removes an entry."
        for path in paths.in_text(f"{key}\n{decoded(entry.value)}"):
            yield _Found(part, path, _BY_EXPORTER if position in removed else own)


def _elsewhere(part: Any, paths: Paths) -> Iterator[_Found]:
    """In what the model or its callers may need, so that no transform can take it out."""
    texts = [] if "name" in own_fields(part) else [getattr(part, "name", "")]
    if isinstance(part, ModelProto):
        texts += [part.producer_name, part.producer_version, part.domain]
    elif isinstance(part, NodeProto):
        texts += part.output
    elif isinstance(part, AttributeProto):
        texts += [part.s, *part.strings]
    elif isinstance(part, TensorProto):
        texts += [*part.string_data, *(entry.value for entry in part.external_data)]
    for path in paths.in_name("\n".join(map(decoded, texts))):
        yield _Found(part, path, ", in a name, an attribute or a tensor. Export the model without it.")


RULES = [LintRule(name="private-paths", severity="warning", find=_private_paths)]
