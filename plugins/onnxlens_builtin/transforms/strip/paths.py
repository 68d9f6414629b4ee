"""Telling an absolute path from a module's name, a route or a label, all of which have slashes."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from functools import cached_property

from onnx import ModelProto

from onnxlens.api import graphs_in

_NAME = r"""[^\s\\/"'<>|:;,()\[\]{}]+"""
_FOLDERS = rf"(?:(?:[\w&-]+[ ]){{0,5}}{_NAME}[\\/]+)*"  # with spaces, as in "First Last/"
_CANDIDATE = re.compile(rf"(?<![\w./\\-])(?:[A-Za-z]:(?:\\+|/(?!/))|\\\\+|~/|file:///|(?<!:)/){_FOLDERS}{_NAME}")
_SEPARATORS = re.compile(r"[\\/]+")
_HOMES = "Users", "home"
_PRIVATE_ROOTS = *_HOMES, "Volumes", *"builds gpfs kaggle lustre media mnt nfs root scratch workspace".split()
_FILE = re.compile(r".\.[A-Za-z][A-Za-z0-9]{0,10}\.?$")
_USUAL_FILE = re.compile(r"\.(bin|ckpt|h5|ipynb|json|keras|onnx|pb|pth?|py|safetensors|tflite|ya?ml)$")
_ROUTE = re.compile(r"api|v\d[\d.]*")
_ESCAPE = re.compile(r"\\+[nrtu]")  # "Q:\n" and "\\u00e9" in JSON


class Paths:
    """For the texts of one model."""

    def __init__(self, proto: ModelProto) -> None:
        self._proto = proto

    def in_text(self, text: str) -> Iterator[str]:
        """In a note, where a path may lie under any root."""
        return (found for found in _CANDIDATE.findall(text) if self._is_path(found))

    def in_name(self, name: str) -> Iterator[str]:
        """In a name or a model's own strings, where slashes are usual, so only a plain case counts."""
        return (found for found in _CANDIDATE.findall(name) if _is_plain_case(found))

    def shortened(self, text: str) -> str:
        """With each path cut to its file's name."""
        return _CANDIDATE.sub(lambda found: _file_name(found[0]) if self._is_path(found[0]) else found[0], text)

    def _is_path(self, found: str) -> bool:
        if _is_plain_case(found):
            return True
        root, *rest = _parts(found)
        if not found.startswith("/") or not rest or root in self._top_modules:
            return False
        if root in _PRIVATE_ROOTS or _FILE.search(rest[-1]):
            return True
        is_route = any(map(_ROUTE.fullmatch, (root, rest[0])))
        return len(rest) > 1 and root.isalnum() and root.islower() and not is_route

    @cached_property
    def _top_modules(self) -> Container[str]:
        """Of names such as /encoder/layer.0/MatMul, which notes may quote."""
        nodes = (node for graph in graphs_in(self._proto.graph) for node in graph.node)
        names = (decoded(name) for node in nodes for name in (node.name, *node.output))
        return {name.split("/")[1] for name in names if name.startswith("/")}


def decoded(text: str | bytes) -> str:
    """protobuf hands over a string that is not UTF-8 as bytes."""
    return text.decode(errors="replace") if isinstance(text, bytes) else text


def _parts(found: str) -> list[str]:
    return _SEPARATORS.split(found.removeprefix("file:").lstrip("\\/"))


def _is_plain_case(found: str) -> bool:
    root, *rest = _parts(found)
    if found.startswith("/"):
        return bool(rest) and (root in _HOMES or bool(_USUAL_FILE.search(found)))
    if _ESCAPE.match(found, 2 * (found[1] == ":")):
        return bool(_FILE.search(found))
    return bool(rest)


def _file_name(path: str) -> str:
    """A last part with no suffix is a folder, which may be named after its owner."""
    *folders, name = _parts(path)
    is_in_home = any(home in folders[-1:] for home in _HOMES)
    return name if "." in name.strip(".") and not is_in_home else "..."
