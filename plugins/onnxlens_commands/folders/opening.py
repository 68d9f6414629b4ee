"""What a command does with a MODEL that may be a folder."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from onnxlens.given import Given
from onnxlens.model.load import ModelSource, path_of
from onnxlens.model.save import save
from onnxlens.model.storage import Model
from onnxlens.sized_model import SizedModel
from onnxlens.support import ledger
from onnxlens.support.files import FilePath
from onnxlens_commands.folders.finding import Folder
from onnxlens_commands.folders.joining import FolderModel
from onnxlens_commands.folders.parting import first_part, is_joined
from onnxlens_commands.folders.saving import claim_folder, save_folder

Source = TypeVar("Source")


def folder_at(source: object) -> Folder | None:
    """None for anything but the path of a folder."""
    path = path_of(source)
    return Folder.at(path) if path and path.is_dir() else None


def as_one(source: ModelSource) -> ModelSource | Model:
    """A folder as one model, and anything else as it is."""
    folder = folder_at(source)
    return FolderModel(folder) if folder else source


def as_files(sources: Iterable[Source], in_use: bool) -> list[Source | Path]:
    """With each folder's models in its place: all of them, or those that a program loads."""
    files: list[Source | Path] = []
    for source in sources:
        folder = folder_at(source)
        files += (folder.in_use if in_use else folder.files).values() if folder else [source]
    return files


def open_model(
    given: Given, source: ModelSource, *, shared: bool = False, output: FilePath | None = None
) -> SizedModel:
    """As `Given.open`. The samples of a folder are for its first part."""
    model = as_one(source)
    given = replace(given, kin=as_files(filter(None, given.kin), in_use=True))
    if not isinstance(model, FolderModel):
        return given.open(model, shared=shared, output=output)
    ledger.reads([*model.folder.files.values(), *model.folder.side_files()], "model")
    if output and _is_saved_as_folder(model, Path(output)):
        claim_folder(Path(output), model)
        output = None
    if not is_joined(model):
        return given.open(model, shared=shared, output=output)
    front = given.open(first_part(model), shared=True)
    return front.beside(model, replace(front.sizes, shared=shared))


def _is_saved_as_folder(model: FolderModel, output: Path) -> bool:
    return bool(model.parts) or output.suffix.lower() != ".onnx"


def save_model(result: Model, output: Path, source: Model, external_data: bool, samples: Sequence[Path]) -> None:
    """As a file or as a folder, into which none of the `samples` is copied."""
    if isinstance(result, FolderModel) and _is_saved_as_folder(result, output):
        save_folder(result, output, samples, external_data)
    else:
        save(result, output, source, external_data=external_data)


def sample_files(arguments: Mapping[str, Any]) -> list[Path]:
    """Those that a call names for its samples and their labels."""
    named = (arguments.get(name) for name in ("inputs", "test_inputs", "labels"))
    listed = (each for one in named for each in (one if isinstance(one, list | tuple) else [one]))
    return list(filter(None, map(path_of, listed)))


def place_of(model: Model) -> Path | None:
    """The file or the folder that a command would name it by."""
    return model.folder.path if isinstance(model, FolderModel) else model.path
