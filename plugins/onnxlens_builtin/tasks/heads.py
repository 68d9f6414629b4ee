"""Detectors' heads: DETR's queries, YOLO's raw anchors, and lists that the graph has sorted or suppressed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxlens.api import Array, Claim, Sureness, TaskTarget
from onnxlens_builtin.samples.placing import POSTPROCESSING, Preparation
from onnxlens_builtin.tasks import evidence
from onnxlens_builtin.tasks.boxes import SCORE_SLACK
from onnxlens_builtin.tasks.labels import Classes

LARGEST_SHARE = 2
"""Boxes that lie below it are in shares of the picture, and not in pixels."""

_SHOWN = 0.25  # the score from which Ultralytics shows a box
_SHOWN_OF_SOFTMAX = 0.7  # scores that compete with "no object" are higher
_BACKGROUND_SCORE = 0.05
_DECODED = "boxes", "scores", "labels"
_PIXEL_MASK = "pixel_mask"
_YOLOV7_COLUMNS = [1, 2, 3, 4, 6, 5]


class Head(NamedTuple):
    """How to decode a model's outputs."""

    read: Callable[..., Array]
    """Gives a row for each box: four numbers, its score, its class, and any details, such as keypoints or a mask."""
    are_corners: bool
    classes: Classes
    threshold: float = _SHOWN
    needs_suppression: bool = False
    preparation: Preparation | None = None
    """Of a model that takes raw pictures, and gives boxes in the picture that it made of one."""
    mask: str = _PIXEL_MASK
    """The input that marks the picture's padding, if there is one."""


def claims(target: TaskTarget) -> Iterator[Claim]:
    """Each has a `Head` as its layout."""
    classes = Classes(evidence.class_names(target), None)
    if target.ends.get(POSTPROCESSING, {}).get("task") == "detection":
        yield from _decoded(target, classes)
        return
    preparation = Preparation.noted_in(target.ends)
    mask = next((name for name in target.first.inputs if target.first_name(name) == _PIXEL_MASK), _PIXEL_MASK)
    finders = _listed_apart, _queries, _listed_together, _anchors
    found = [claim for find in finders for claim in find(target, classes)]
    claimed: set[str] = set()
    for claim in sorted(found, key=lambda claim: -claim.sureness):
        if claimed.isdisjoint(claim.outputs):
            claimed.update(claim.outputs)
            yield claim._replace(layout=claim.layout._replace(preparation=preparation, mask=mask))


def _decoded(target: TaskTarget, classes: Classes) -> Iterator[Claim]:
    """The model drops a box that falls below its threshold, so only those well above it are sure to be kept."""
    own = {target.first_name(name): name for name in target.first.outputs}
    cut = target.ends[POSTPROCESSING]["threshold"]
    sure = max(min(cut / (1 - SCORE_SLACK), (1 + cut) / 2), _SHOWN)
    if own.keys() >= {*_DECODED}:
        head = Head(_read_apart, are_corners=True, classes=classes, threshold=sure)
        yield Claim([own[name] for name in _DECODED], Sureness.FILES, evidence.METADATA, head)


def _is_selected(target: TaskTarget, name: str) -> bool:
    """A classifier's best five come from a TopK too, in one row."""
    ops = evidence.ops_after_layers(target, name)
    return "NonMaxSuppression" in ops or ("TopK" in ops and target.first.outputs[name].ndim > 2)


def _listed(target: TaskTarget, names: Sequence[str], head: Head) -> Claim:
    if _is_selected(target, names[0]):
        return Claim(names, Sureness.GRAPH, evidence.GRAPH, head)
    fits = head.are_corners and target.first.outputs[names[0]].ndim > 2 and evidence.picture_size(target.first)
    return Claim(names, Sureness.FITS if fits else Sureness.ON_REQUEST, layout=head)


def _are_corners(boxes: Array) -> bool:
    rows = boxes.reshape(-1, 4)
    return bool(np.all(rows[:, 2:] >= rows[:, :2]))


def _are_scores(numbers: Array) -> bool:
    return bool(np.all((numbers >= 0) & (numbers <= 1)))


def _queries(target: TaskTarget, classes: Classes) -> Iterator[Claim]:
    outputs = {name: array for name, array in evidence.floats(target, rank=3) if array.size}
    fours = [name for name, array in outputs.items() if array.shape[2] == 4]
    # It may have four classes too.
    fours.sort(key=lambda name: (target.first_name(name) != "pred_boxes", outputs[name].min() < 0))
    for name in fours[:1]:
        others = [other for other in outputs if other != name and outputs[other].shape[1] == outputs[name].shape[1]]
        if not others:
            return
        scored = min(others, key=lambda other: target.first_name(other) != "logits")
        scores = outputs[scored][0]
        has_no_object = _has_no_object(scores, classes)
        read = Queries(has_no_object, _are_scores(scores))
        head = Head(read, _are_corners(outputs[name]), classes, _SHOWN_OF_SOFTMAX if has_no_object else _SHOWN)
        names = [name, scored]
        if evidence.is_head(target, scored, "ForObjectDetection"):
            yield Claim(names, Sureness.FILES, evidence.CONFIG, head._replace(are_corners=False))
        elif target.first_name(name) == "pred_boxes":
            yield Claim(names, Sureness.FILES, evidence.NAME, head._replace(are_corners=False))
        elif not evidence.picture_size(target.first):
            yield Claim(names, Sureness.ON_REQUEST, layout=head)
        elif "Sigmoid" in evidence.ops_after_layers(target, name):
            yield Claim(names, Sureness.GRAPH, evidence.GRAPH, head)
        else:
            yield Claim(names, Sureness.FITS, layout=head)


def _has_no_object(scores: Array, classes: Classes) -> bool:
    """Whether the last class is "no object": it then has no name, and scores best over all queries."""
    count: int = scores.shape[1]
    if len(classes.names) in (count, count - 1):
        return len(classes.names) < count
    return bool(count > 1 and scores.mean(0).argmax() == count - 1)


@dataclass(frozen=True)
class Queries:
    """Reads boxes and their logits."""

    has_no_object: bool
    are_probabilities: bool

    def __call__(self, boxes: Array, logits: Array) -> Array:
        scores = logits[0]
        if not self.are_probabilities and self.has_no_object:
            scores = np.exp(scores - scores.max(1, keepdims=True))
            scores = scores / scores.sum(1, keepdims=True)
        elif not self.are_probabilities:
            scores = 1 / (1 + np.exp(-scores))
        scores = scores[:, :-1] if self.has_no_object else scores
        return np.column_stack([boxes[0], scores.max(1), scores.argmax(1)])


def _anchors(target: TaskTarget, classes: Classes) -> Iterator[Claim]:
    """Each has a box, then scores, and then any details. Before YOLOv8, the first score is for any object at all."""
    is_declared = target.metadata.get("task") in ("detect", "obb", "pose", "segment")
    for name, output in ((name, array) for name, array in evidence.floats(target, rank=3) if array.size):
        by_rows = output.shape[1] > output.shape[2]
        rows = output[0] if by_rows else output[0].T
        count = [*map(_are_scores, rows[:, 4:].T), False].index(False)
        if not count:
            continue
        if classes.names:
            has_objectness = by_rows and count == len(classes.names) + 1
            count = min(count, len(classes.names) + has_objectness)
        else:  # where a score for any object does the rejecting, even the background has a likely class
            has_objectness = by_rows and count > 1 and np.median(rows[:, 5 : 4 + count].max(1)) > _BACKGROUND_SCORE
        head = Head(Anchors(by_rows, count, bool(has_objectness)), False, classes, needs_suppression=True)
        has_pixels = rows[:, :4].max() > LARGEST_SHARE
        if is_declared and not _is_selected(target, name):
            yield Claim([name], Sureness.FILES, evidence.METADATA, head)
        elif has_pixels and "Sigmoid" in evidence.ops_after_layers(target, name):
            yield Claim([name], Sureness.GRAPH, evidence.GRAPH, head)
        else:
            yield Claim([name], Sureness.FITS if has_pixels else Sureness.ON_REQUEST, layout=head)


@dataclass(frozen=True)
class Anchors:
    """Reads one output, in which each anchor has so many `scores` after its box."""

    by_rows: bool
    scores: int
    has_objectness: bool

    def __call__(self, output: Array) -> Array:
        boxes, scores, details = np.split(output[0] if self.by_rows else output[0].T, [4, 4 + self.scores], axis=1)
        scores = scores[:, :1] * scores[:, 1:] if self.has_objectness else scores
        return np.column_stack([boxes, scores.max(1), scores.argmax(1), details])


def _listed_together(target: TaskTarget, classes: Classes) -> Iterator[Claim]:
    """Rows of a box, a score and perhaps a class. YOLOv7's have the picture's number first, and the score last."""
    for name, output in evidence.floats(target):
        width = output.shape[-1]
        if width <= 4 or output.ndim > 3:
            continue
        orders = [list(range(width)), _YOLOV7_COLUMNS] if width == 7 else [list(range(width))]
        for order in orders:
            rows = Columns(order)(output)
            if _are_scores(rows[:, 4]) and evidence.are_whole(rows[:, 5]):
                yield _listed(target, [name], Head(Columns(order), _are_corners(rows[:, :4]), classes))


@dataclass(frozen=True)
class Columns:
    """Reads a list, whose box, score and class are in the columns of this `order`."""

    order: Sequence[int]

    def __call__(self, output: Array) -> Array:
        rows = output.reshape(-1, output.shape[-1])[:, self.order]
        return rows if len(self.order) > 5 else np.column_stack([rows, np.zeros(len(rows))])


def _listed_apart(target: TaskTarget, classes: Classes) -> Iterator[Claim]:
    """Boxes, their scores and their classes as outputs of their own. The scores may be the boxes' fifth column."""
    outputs = {name: array for name, array in target.first.outputs.items() if array.dtype.kind in "fiub"}
    for name, boxes in ((name, array) for name, array in evidence.floats(target) if array.shape[-1] in (4, 5)):
        count = boxes.size // boxes.shape[-1]
        for_each = [other for other, array in outputs.items() if other != name and count in array.shape[:2]]
        columns = [other for other in for_each if outputs[other].size == count]
        floats = [other for other in columns if outputs[other].dtype.kind == "f" and _are_scores(outputs[other])]
        scored = sorted(floats, key=lambda other: evidence.are_whole(outputs[other]))[: 5 - boxes.shape[-1]]
        numbered = [other for other in columns if other not in scored][:1]
        details = [other for other in for_each if other not in columns and numbered]
        if (scored if boxes.shape[-1] == 4 else numbered) and boxes.ndim <= 3:
            head = Head(_read_apart, _are_corners(boxes[..., :4]), classes)
            yield _listed(target, [name, *scored, *numbered, *details], head)


def _read_apart(boxes: Array, *others: Array) -> Array:
    boxes = boxes.reshape(-1, boxes.shape[-1])
    columns = (each.reshape(len(boxes), -1 if len(boxes) else 1) for each in others)
    rows = np.column_stack([boxes, *columns])
    return Columns(range(rows.shape[1]))(rows)
