"""Doc strings and metadata, and the paths in them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from onnx import ModelProto, NodeProto

from onnxlens.api import Editor, parts_of

_NAME = r"""[^\s\\/"'<>|:;,()\[\]{}]+"""
_FOLDERS = rf"(?:(?:\w+ ){{0,3}}{_NAME}[\\/]+)*"  # with spaces, as in "First Last/"
_PRIVATE_ROOTS = "Users|Volumes|builds|gpfs|home|kaggle|lustre|media|mnt|nfs|root|scratch|workspace"
_COMMON_ROOTS = (
    "content|data|opt|srv|tmp|usr|var"  # also in routes and vocabularies, so only a file or a deep folder counts
)
# A module's name, such as /encoder/layer.0/MatMul, has a path's form. So a path needs a known root or suffix.
_PATH = re.compile(
    rf"""(?<![\w./\\-])(?:
        [A-Za-z]:(?:\\|/(?!/))[\\]*(?-x:{_FOLDERS}){_NAME}
        | \\\\+{_NAME}\\+(?-x:{_FOLDERS}){_NAME}
        | (?:~|(?:file://)?/(?:{_PRIVATE_ROOTS}))/(?-x:{_FOLDERS}){_NAME}
        | (?:file://)?/(?:{_COMMON_ROOTS})/(?-x:{_FOLDERS}){_NAME}\.[A-Za-z]\w*(?![\w/])
        | (?:file://)?/(?:{_COMMON_ROOTS})/(?:{_NAME}/){{2,}}{_NAME}
        | (?<!:)/(?:{_NAME}/)+{_NAME}\.(?:bin|ckpt|h5|ipynb|json|keras|onnx|pb|pth?|py|safetensors|ya?ml)\b
    )""",
    re.VERBOSE,
)
_FRAME = re.compile(r'File ".*", line \d+|\.py\(\d+\): ')  # as Python and TorchScript write one
_EXPORTERS_PREFIXES = ("pkg.torch.", "pkg.onnxscript.")
_EXPORTERS_NODE_KEY = "namespace"
_MODULE_NAMES = "pkg.torch.onnx.name_scopes"


def paths_in(part: Any) -> Iterator[str]:
    """The absolute paths in the notes of one of a model's `parts_of`."""
    for text in part.doc_string, *(entry.value for entry in _metadata(part)):
        if text:
            yield from _PATH.findall(_decoded(text))


def strip_notes(editor: Editor) -> None:
    """Remove what the exporter wrote for its own debugging, and cut the folders from paths in what stays."""
    for part in parts_of(editor.proto):
        if not isinstance(part, ModelProto) and _FRAME.search(_decoded(part.doc_string)):
            part.ClearField("doc_string")
            editor.changed("stack trace removed")
        entries = _metadata(part)
        for position in reversed(_exporters_entries(part)):
            is_trace = _FRAME.search(_decoded(entries[position].value))
            editor.changed("stack trace removed" if is_trace else "exporter's note removed")
            del entries[position]
        for holder, field in (part, "doc_string"), *((entry, "value") for entry in entries):
            text, count = _PATH.subn(_file_name, _decoded(getattr(holder, field)))
            if count:
                setattr(holder, field, text)
                editor.changed("path cut to its file's name", count)


def strip_all_notes(editor: Editor) -> None:
    """Remove every doc string and all metadata."""
    for part in parts_of(editor.proto):
        editor.changed("doc string removed", bool(part.doc_string))
        editor.changed("metadata entry removed", len(_metadata(part)))
        if part.doc_string:
            part.ClearField("doc_string")
        del _metadata(part)[:]


def _exporters_entries(part: Any) -> list[int]:
    """Their positions. What the names of modules come from is not among them."""
    keys = [_decoded(entry.key) for entry in _metadata(part)]
    own = {key for key in keys if key.startswith(_EXPORTERS_PREFIXES)}
    if own and isinstance(part, NodeProto):
        own.add(_EXPORTERS_NODE_KEY)
    return [position for position, key in enumerate(keys) if key in own and key != _MODULE_NAMES]


def _file_name(path: re.Match[str]) -> str:
    """A last part with no suffix is a folder, which may be named after its owner."""
    name = re.split(r"[\\/]", path[0])[-1]
    is_in_home = re.fullmatch(r".*(home|Users)[\\/]+[^\\/]+", path[0])
    return name if "." in name.strip(".") and not is_in_home else "..."


def _metadata(part: Any) -> Any:
    """An attribute has a doc string only."""
    return getattr(part, "metadata_props", [])


def _decoded(text: str | bytes) -> str:
    """protobuf hands over a string that is not UTF-8 as bytes."""
    return text.decode(errors="replace") if isinstance(text, bytes) else text
