"""The labels of pictures and of sound, wherever people keep them."""

from __future__ import annotations

import json
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from onnxlens.api import Array, SampleTarget, UsageError, plural, read_text
from onnxlens_builtin.samples.reading import naming
from onnxlens_builtin.samples.tables import LABEL_COLUMNS, cell_label, column_among, content_of, rows_in

_FILE_COLUMNS = "file_name filename file image path image_path audio".split()
_TEXT_COLUMNS = "text transcription transcript sentence normalized_text".split()
_LISTS = ".csv", ".json", ".jsonl", ".tsv"


class Drawn(NamedTuple):
    """The boxes on one picture."""

    corners: Array
    """In shares of its width and its height."""
    classes: Sequence[int]
    is_crowd: Sequence[bool]
    categories: Mapping[int, str]


def labels_of(pictures: Sequence[Path], target: SampleTarget, may_be_boxes: bool = True) -> dict[Path, Any]:
    """From --labels; or else from a table or COCO's JSON among them, from YOLO's text files, or from their folders."""
    named = target.labels
    if named and named.is_dir():
        return _noted(_in_text_files(pictures, named, may_be_boxes), named, pictures, target)
    stems = {picture.with_suffix("") for picture in pictures}
    among = [file for file in target.label_files if file.with_suffix("") not in stems and file.suffix.lower() in _LISTS]
    found: dict[Path, Any] = {}
    for file in [named] if named else among:
        by_name = _coco(file) if file.suffix.lower() == ".json" else _listed(file, target)
        own = _noted(_matched(by_name, file, pictures), file, pictures, target)
        if own and found.keys() & own.keys():
            raise UsageError(f"{file} is not the only file with labels for these samples. Pick one with --labels.")
        found |= own
    if found or named:
        return found
    if own := _in_text_files(pictures, None, may_be_boxes):
        return _noted(own, "YOLO's text files" if may_be_boxes else "text files", pictures, target)
    by_folder = {picture: picture.parent.name for picture in pictures if picture.parent != target.folder}
    has_classes = target.folder and len(set(by_folder.values())) > 1
    return _noted(by_folder, "the names of their folders", pictures, target) if has_classes else {}


def _noted(labels: dict[Path, Any], source: object, pictures: Sequence[Path], target: SampleTarget) -> dict[Path, Any]:
    if labels:
        some = "" if len(labels) == len(pictures) else f"{len(labels):,} of "
        target.note(f"The labels of {some}{plural(len(pictures), 'file')} are from {source}")
    return labels


def _matched(by_name: Mapping[str, Any], file: Path, pictures: Sequence[Path]) -> dict[Path, Any]:
    """By the path from the file's folder, or else by a file name that only one label and one picture have."""
    by_path = {os.path.abspath(file.parent / name.replace("\\", "/")): label for name, label in by_name.items()}  # noqa: PTH100
    labels_by_base = defaultdict(list)
    for name, label in by_name.items():
        labels_by_base[PurePosixPath(name.replace("\\", "/")).name].append(label)
    uses = Counter(picture.name for picture in pictures)
    found = {}
    for picture in pictures:
        namesakes = labels_by_base[picture.name] or labels_by_base[picture.stem]
        is_unique = len(namesakes) == uses[picture.name] == 1
        label = by_path.get(os.path.abspath(picture), namesakes[0] if is_unique else None)  # noqa: PTH100
        if label is not None:
            found[picture] = label
    return found


def _listed(file: Path, target: SampleTarget) -> dict[str, Any]:
    rows = list(rows_in(file, [*_FILE_COLUMNS, *LABEL_COLUMNS], target).values())
    columns = list(rows[0]) if rows else []
    is_headless = columns == ["column 1", "column 2"]
    name = columns[0] if is_headless else column_among(_FILE_COLUMNS, columns)
    label = columns[1] if is_headless else column_among(LABEL_COLUMNS + _TEXT_COLUMNS, columns)
    if name and label:
        return {str(row.get(name, "")).strip(): cell_label(row.get(label)) for row in rows}
    if file == target.labels:
        raise UsageError(f"{file} needs the columns 'file_name' and 'label'.")
    target.note(f"{file} was not used, as it lacks the column 'file_name' or 'label'")
    return {}


def _coco(file: Path) -> dict[str, Drawn]:
    """Empty for any other JSON."""
    text = read_text(file)
    if '"annotations"' not in text or '"bbox"' not in text:
        return {}
    with naming(file, "COCO's annotations", "It needs images with their width and height, and annotations."):
        content = json.loads(text)
        categories = {int(each["id"]): str(each["name"]) for each in content.get("categories", ())}
        boxes = defaultdict(list)
        for box in content["annotations"]:
            boxes[str(box["image_id"])].append(box)
        found = {}
        for image in content["images"]:
            own = boxes[str(image["id"])]
            size = np.array([image["width"], image["height"]] * 2, float)
            sides = np.array([box["bbox"] for box in own], float).reshape(-1, 4) / size
            if not np.isfinite(sides).all():
                raise UsageError(f"{file} has a box or a size for {image['file_name']} that is no number.")
            corners = np.c_[sides[:, :2], sides[:, :2] + sides[:, 2:]]
            classes = [int(box["category_id"]) for box in own]
            is_crowd = [str(box.get("iscrowd")) in ("1", "True") for box in own]
            found[image["file_name"]] = Drawn(corners, classes, is_crowd, categories)
        return found


def _in_text_files(pictures: Sequence[Path], folder: Path | None, may_be_boxes: bool) -> dict[Path, Any]:
    """Beside each picture, or in `labels` where that is in `images`. Once any has a file, one without has no boxes."""
    files = {picture: next(filter(Path.is_file, _yolo_places(picture, folder)), None) for picture in pictures}
    if not any(files.values()):
        return {}
    texts = {picture: content_of(file) if file else "" for picture, file in files.items()}
    look_like_boxes = any(text.strip()[:1].isdigit() and len(text.split()) >= 5 for text in texts.values())
    if not (may_be_boxes and (folder or look_like_boxes)):
        return {picture: text.strip() for picture, text in texts.items() if text.strip()}  # each is its picture's text
    return {picture: _drawn(text, files[picture]) for picture, text in texts.items()}


def _yolo_places(picture: Path, folder: Path | None) -> list[Path]:
    name = f"{picture.stem}.txt"
    if folder:
        return [folder / name]
    places = [picture.with_name(name)]
    with suppress(ValueError):
        parts = list(picture.absolute().parent.parts)
        parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
        places.append(Path(*parts, name))
    return places


def _drawn(text: str, file: Path | None) -> Drawn:
    """Each line has a class, a centre and a size, or a class and the points of an outline."""
    corners, classes = [], []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            kind, *numbers = map(float, line.split())
            points = np.reshape(numbers, (-1, 2))
        except ValueError:
            points = np.empty((0, 2))
        if len(points) < 2 or not np.all(abs(points) <= 2):
            raise UsageError(f"{file}, line {number}, is not a class and a box in shares, such as 0 0.5 0.5 0.2 0.1.")
        if len(points) == 2:
            centre, size = points
            corners.append(np.concatenate([centre - size / 2, centre + size / 2]))
        else:
            corners.append(np.concatenate([points.min(0), points.max(0)]))
        classes.append(int(kind))
    return Drawn(np.reshape(corners, (-1, 4)), classes, [False] * len(classes), {})
