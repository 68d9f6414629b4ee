"""Doc strings and metadata: the exporter's, which go, and the user's, which go only if they are named."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto

from onnxlens.api import Editor, UsageError, parts_of
from onnxlens_builtin.transforms.strip.paths import Paths, decoded

DOC_STRING = "doc_string"
"""What names the model's own doc string among the keys of metadata."""
_FRAME = re.compile(r'File ".*", line \d+|\.py\(\d+\): ')  # as Python and TorchScript write one
_EXPORTERS_PREFIXES = ("pkg.torch.", "pkg.onnxscript.")
_EXPORTERS_NODE_KEY = "namespace"
_MODULE_NAMES = "pkg.torch.onnx.name_scopes"


def own_fields(part: Any) -> tuple[str, ...]:
    """The texts of one of a model's `parts_of` that exporters write, and that nothing refers to."""
    if isinstance(part, ModelProto):
        return ()
    return (DOC_STRING, "name") if isinstance(part, GraphProto) else (DOC_STRING,)


def strip_notes(editor: Editor) -> None:
    """Remove what the exporter wrote for its own debugging, and cut the folders from the paths that it left."""
    paths = Paths(editor.proto)
    for part in parts_of(editor.proto):
        if own_fields(part) and _FRAME.search(decoded(part.doc_string)):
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
    if DOC_STRING in keys and editor.proto.doc_string:
        editor.proto.ClearField(DOC_STRING)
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
    notes = [(DOC_STRING, editor.proto.doc_string)]
    notes += [(entry.key, entry.value) for part in parts_of(editor.proto) for entry in metadata_of(part)]
    for key, text in notes:
        if any(paths.in_text(decoded(text))):
            editor.left(decoded(key), "your own note, which seems to hold a path; --remove KEY removes it")


def strip_all_notes(editor: Editor) -> None:
    """Remove every doc string and all metadata."""
    for part in parts_of(editor.proto):
        editor.changed("doc string removed", bool(part.doc_string))
        editor.changed("metadata entry removed", len(metadata_of(part)))
        if part.doc_string:
            part.ClearField("doc_string")
        del metadata_of(part)[:]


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
