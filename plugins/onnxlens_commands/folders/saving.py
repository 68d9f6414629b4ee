"""Saving a folder whole or not at all, and only over one that we wrote ourselves."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Collection, Hashable
from pathlib import Path

from onnxlens.model.load import load
from onnxlens.model.save import save
from onnxlens.model.storage import Extent
from onnxlens.support.errors import ModelError, UsageError
from onnxlens.support.files import exclusive, is_among, read_text, require_writable, tidy_termination, writing
from onnxlens.support.janitor import Janitor
from onnxlens.support.text import capped
from onnxlens_commands.folders.joining import FolderModel, contents_key
from onnxlens_commands.folders.parting import file_of

_RECEIPT = ".onnxlens"
"""In a folder that we wrote: the size and the time of each file, by which a later save knows that it is ours."""


def claim_folder(output: Path, source: FolderModel) -> None:
    """Before any work: raise unless what is made from `source` can be saved there."""
    if output.suffix.lower() == ".onnx":
        raise UsageError(f"{source.folder.path} has several models, so -o must name a folder, and not {output}.")
    if output.is_dir() and (os.path.ismount(output) or output.samefile(Path.cwd())):
        raise UsageError(f"{output} is mounted or in use, and cannot be replaced whole. Name a new folder inside it.")
    _require_ours(output)
    require_writable(Path(os.path.realpath(output)).with_name(f".{output.name}.part"))
    _require_same_decoders(source)


def _require_ours(output: Path) -> None:
    if output.exists() and not output.is_dir():
        raise UsageError(f"{output} is a file, and a folder is to be saved. Choose another name.")
    try:
        written = json.loads(read_text(output / _RECEIPT))
    except (UsageError, ValueError):
        written = {}
    ours = written.items() if isinstance(written, dict) else ()
    if others := [name for name, stamp in _stamps(output).items() if (name, stamp) not in ours]:
        raise UsageError(
            f"{output} holds files that onnxlens did not write, or that were changed since: "
            f"{', '.join(capped(others, 4))}. Saving there would lose them, so name a new folder."
        )


def _stamps(folder: Path) -> dict[str, str]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_symlink() or not path.is_dir())
    found = {path.relative_to(folder).as_posix(): path.lstat() for path in files}
    return {name: f"{each.st_size} {each.st_mtime_ns}" for name, each in found.items() if name != _RECEIPT}


def _require_same_decoders(model: FolderModel) -> None:
    """Separate decoders are written anew from the merged one, which is right only if they hold the same."""
    known: dict[Extent, Hashable] = {}
    spare = [load(file) for held, file in model.folder.files.items() if held not in model.sources]
    held = {contents_key(model, tensor, known) for tensor in model.proto.graph.initializer} if spare else set()
    for other in spare:
        matrices = (tensor for tensor in other.proto.graph.initializer if len(tensor.dims) > 1)
        if any(contents_key(other, tensor, known) not in held for tensor in matrices):
            raise ModelError(f"{other.path} has other weights than the merged decoder beside it. Move one of them out.")


def save_folder(model: FolderModel, output: Path, unwanted: Collection[Path], external_data: bool) -> None:
    """It is written under another name, and then takes the old one's place. `unwanted` files are not copied."""
    target = Path(os.path.realpath(output))
    stem = f".{target.name[:100]}.{os.urandom(4).hex()}"
    partial, old = target.with_name(f"{stem}.part"), target.with_name(f"{stem}.old")
    root = model.folder.path
    with writing(output), tidy_termination(), Janitor(partial):
        try:
            for file in (file for file in model.folder.side_files() if not is_among(file, unwanted)):
                shutil.copyfile(file, _made(partial / file.relative_to(root)))
            for held, file in model.folder.files.items():
                source = model.sources.get(held) or load(file)
                own = file_of(model, held, source.proto) if model.parts else model
                save(own, _made(partial / file.relative_to(root)), source, external_data=external_data)
            (partial / _RECEIPT).write_text(json.dumps(_stamps(partial), indent=1), "utf-8")
            with exclusive(target):
                _require_ours(target)
                _switch(partial, target, old)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def _made(file: Path) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def _switch(new: Path, target: Path, old: Path) -> None:
    try:
        if target.exists():
            shutil.copymode(target, new)
            target.rename(old)
        new.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
    shutil.rmtree(old, ignore_errors=True)
