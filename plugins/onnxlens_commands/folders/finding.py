"""Which files of a folder are its model, and which go with it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from onnxlens.support.errors import ModelError
from onnxlens.support.text import capped

ENCODER, FIRST, LATER = "encoder", "decoder", "decoder_with_past"
"""The parts of a model. The last two are a decoder's first step and its later ones."""
MERGED = "merged"
"""A file that holds both of those."""
WHOLE = "whole"

_NAMES = {
    ENCODER: "encoder_model.onnx",
    FIRST: "decoder_model.onnx",
    LATER: "decoder_with_past_model.onnx",
    MERGED: "decoder_model_merged.onnx",
}
_SIDE_FILE = re.compile(
    r"[^.].*\.(json|jinja|md|model|py|spm|tiktoken)|(vocab|merges|dict|bpe|added_tokens).*|(LICEN[CS]E|NOTICE).*"
)
_SIDE_FOLDER = re.compile(r"\d+_[A-Z]\w+|additional_chat_templates")  # the first is of sentence-transformers
_MOST_LISTED = 12


class Folder(NamedTuple):
    """An export. Its models lie in it, or in its `onnx` sub-folder."""

    path: Path
    files: Mapping[str, Path]
    """By what each holds."""

    @classmethod
    def at(cls, path: Path) -> Folder:
        """Variants, such as a repository's `model_fp16.onnx`, are passed over for the names that Optimum writes."""
        found = _models_in(path) or _models_in(path / "onnx")
        if not found:
            inner = [str(file.relative_to(path)) for file in sorted(path.glob("*/*.onnx"))]
            raise _ambiguous(path, inner) if inner else ModelError(f"{path} is a folder with no .onnx file in it.")
        by_name = {file.name: file for file in found}
        parts = {part: by_name[name] for part, name in _NAMES.items() if name in by_name}
        if len(found) == 1 or not (FIRST in parts or MERGED in parts):
            parts = {WHOLE: by_name.get("model.onnx", found[0])}
        elif list(parts) == [FIRST]:
            parts = {WHOLE: parts[FIRST]}
        variant = re.compile(rf"({'|'.join(re.escape(file.stem) for file in parts.values())})([._-].*)?")
        has_usual_names = len(found) == 1 or WHOLE not in parts or parts[WHOLE].name in ("model.onnx", _NAMES[FIRST])
        if not (has_usual_names and all(variant.fullmatch(file.stem) for file in found)):
            raise _ambiguous(path, [str(file.relative_to(path)) for file in found])
        return cls(path, parts)

    @property
    def in_use(self) -> dict[str, Path]:
        """The files that Optimum loads. It prefers a merged decoder to separate ones."""
        spare = (FIRST, LATER) if MERGED in self.files else ()
        return {part: file for part, file in self.files.items() if part not in spare}

    def side_files(self) -> Iterator[Path]:
        """Settings, vocabularies and notices. Weights in other formats are none, and neither are samples."""
        for home in dict.fromkeys([self.path, next(iter(self.files.values())).parent]):
            for entry in sorted(home.iterdir()):
                if entry.is_dir() and _SIDE_FOLDER.fullmatch(entry.name):
                    yield from filter(Path.is_file, sorted(entry.iterdir()))
                elif entry.is_file() and _SIDE_FILE.fullmatch(entry.name) and not entry.name.endswith(".index.json"):
                    yield entry


def _models_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*.onnx") if not file.name.startswith("."))


def _ambiguous(folder: Path, names: Sequence[str]) -> ModelError:
    listed = ", ".join(capped(names, _MOST_LISTED))
    return ModelError(f"It is not clear which model of the folder {folder} is meant: {listed}. Name one of them.")
