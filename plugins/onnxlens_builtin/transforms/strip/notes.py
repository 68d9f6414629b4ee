"""Doc strings and metadata: the exporter's, which go, and the user's, which go only if they are named."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

from onnxlens.api import ENDS_KEY, TARGET_KEY, Editor, UsageError, parts_of
from onnxlens_builtin.transforms.strip.paths import Paths, decoded

DOC_STRING = "doc_string"
"""What names the user's doc strings among the keys of metadata."""
_FRAME = re.compile(r'File ".*", line \d+|\.py\(\d+\): ')  # as Python and TorchScript write one
_EXPORTERS_PREFIXES = ("pkg.torch.", "pkg.onnxscript.")
_EXPORTERS_NODE_KEY = "namespace"
_MODULE_NAMES = "pkg.torch.onnx.name_scopes"


def is_the_users(part: Any) -> bool:
    """Whether its doc string is one that people write: that of the model, or of an input, an output or a value."""
    return isinstance(part, ModelProto | ValueInfoProto)


def own_fields(part: Any) -> tuple[str, ...]:
    """The texts of one of a model's `parts_of` that exporters write, and that nothing refers to."""
    if is_the_users(part):
        return ()
    return (DOC_STRING, "name") if isinstance(part, GraphProto) else (DOC_STRING,)


def strip_notes(editor: Editor) -> None:
    """Remove what the exporter wrote for its own debugging, and cut the folders from the paths that it left."""
    paths = Paths(editor.proto)
    for part in parts_of(editor.proto):
        if not isinstance(part, ModelProto) and _FRAME.search(decoded(part.doc_string)):
            part.ClearField(DOC_STRING)
            editor.changed("stack trace removed")
        entries = metadata_of(part)
        for position in reversed(exporters_entries(part)):
            is_trace = _FRAME.search(decoded(entries[position].value))
            editor.changed("stack trace removed" if is_trace else "exporter's note removed")
            del entries[position]
        for field in own_fields(part):
            text = decoded(getattr(part, field))
            if found := list(paths.in_text(text)):
                setattr(part, field, paths.shortened(text))
                editor.changed("path cut to its file's name", len(found))


def remove_named_notes(editor: Editor, keys: Collection[str]) -> None:
    """Wherever in the model they are."""
    removed = set()
    for part in filter(is_the_users, parts_of(editor.proto)):
        if DOC_STRING in keys and part.doc_string:
            part.ClearField(DOC_STRING)
            editor.changed("doc string removed")
            removed.add(DOC_STRING)
    for entries in map(metadata_of, parts_of(editor.proto)):
        for entry in [entry for entry in entries if decoded(entry.key) in keys]:
            removed.add(decoded(entry.key))
            entries.remove(entry)
            editor.changed("metadata entry removed")
    for key in (key for key in keys if key not in removed):
        raise UsageError(f"--remove names '{key}', but the model has no such entry.")


def report_own_paths(editor: Editor) -> None:
    """So that nobody takes a stripped model to be free of them."""
    paths = Paths(editor.proto)
    notes = [(DOC_STRING, part.doc_string) for part in filter(is_the_users, parts_of(editor.proto))]
    notes += [(entry.key, entry.value) for part in parts_of(editor.proto) for entry in metadata_of(part)]
    for key, text in notes:
        if any(paths.in_text(decoded(text))):
            editor.left(decoded(key), "your own note, which seems to hold a path; --remove KEY removes it")


def strip_all_notes(editor: Editor) -> None:
    """Remove every doc string, and all metadata but what onnxlens needs to feed and to judge the model."""
    for part in parts_of(editor.proto):
        if part.doc_string:
            part.ClearField(DOC_STRING)
            editor.changed("doc string removed")
        entries = metadata_of(part)
        for position in reversed(range(len(entries))):
            if entries[position].key not in (ENDS_KEY, TARGET_KEY):
                del entries[position]
                editor.changed("metadata entry removed")
    strip_notes(editor)  # a graph's name may be a path


def exporters_entries(part: Any) -> list[int]:
    """Their positions. What the names of modules come from is not among them."""
    keys = [decoded(entry.key) for entry in metadata_of(part)]
    own = {key for key in keys if key.startswith(_EXPORTERS_PREFIXES)}
    if own and isinstance(part, NodeProto):
        own.add(_EXPORTERS_NODE_KEY)
    return [position for position, key in enumerate(keys) if key in own and key != _MODULE_NAMES]


def metadata_of(part: Any) -> Any:
    """An attribute has a doc string only."""
    return getattr(part, "metadata_props", [])
