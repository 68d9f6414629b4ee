"""Detectors' heads: DETR's queries, YOLO's raw anchors, and lists that the graph has sorted or suppressed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onnxlens.api import Array, Claim, Metric, Run, Sureness, Task, TaskTarget, UsageError
from onnxlens_builtin.tasks import evidence
from onnxlens_builtin.tasks.boxes import (
    Boxes,
    Truth,
    box_loss,
    hits,
    kept_boxes,
    kept_overlaps,
    mean_average_precision,
    suppressed,
)
from onnxlens_builtin.tasks.labels import Classes, one_value

_SHOWN = 0.25  # the score from which Ultralytics shows a box. Scores that compete with "no object" are higher.
_SHOWN_OF_SOFTMAX = 0.7
_LEAST_SCORE = 0.001
_MOST_OVERLAP = 0.7
_MOST_ANCHORS, _MOST_BOXES = 3000, 300
_LARGEST_SHARE = 2  # boxes that lie below it are in shares of the picture, and not in pixels


class _Head(NamedTuple):
    """How to decode a model's outputs."""

    read: Callable[..., tuple[Array, Array, Array]]
    """Gives four numbers, a score and a class for each box."""
    are_corners: bool
    classes: Classes
    threshold: float = _SHOWN
    needs_suppression: bool = False


def _claims(target: TaskTarget) -> Iterator[Claim]:
    classes = Classes(evidence.class_names(target), None)
    claimed: set[str] = set()
    for find in _listed_apart, _queries, _listed_together, _anchors:
        for claim in find(target, classes):
            if claimed.isdisjoint(claim.outputs):
                claimed.update(claim.outputs)
                yield claim


def _is_selected(target: TaskTarget, name: str) -> bool:
    return not {"NonMaxSuppression", "TopK"}.isdisjoint(evidence.ops_after_layers(target, name))


def _are_corners(boxes: Array) -> bool:
    rows = boxes.reshape(-1, 4)
    return bool(np.all(rows[:, 2:] >= rows[:, :2]))


def _are_scores(numbers: Array) -> bool:
    return bool(np.all((numbers >= 0) & (numbers <= 1)))


def _queries(target: TaskTarget, classes: Classes) -> Iterator[Claim]:
    outputs = {name: array for name, array in evidence.floats(target) if array.ndim == 3}
    fours = [name for name, array in outputs.items() if array.shape[2] == 4]  # a model may have four classes too
    for name in sorted(
        fours, key=lambda name: (name != "pred_boxes", name == "logits", outputs[name].min(initial=0) < 0)
    ):
        boxes = outputs[name]
        others = [other for other in outputs if other != name and outputs[other].shape[1] == boxes.shape[1]]
        if not others:
            continue
        scored = "logits" if "logits" in others else others[0]
        scores = outputs[scored][0]
        has_no_object = _has_no_object(scores, classes)
        read = partial(_read_queries, has_no_object, _are_scores(scores))
        head = _Head(read, _are_corners(boxes), classes, _SHOWN_OF_SOFTMAX if has_no_object else _SHOWN)
        if evidence.is_head(target, scored, "ForObjectDetection"):
            yield Claim([name, scored], Sureness.FILES, evidence.CONFIG, head._replace(are_corners=False))
        elif name == "pred_boxes":
            yield Claim([name, scored], Sureness.FILES, evidence.NAME, head._replace(are_corners=False))
        elif evidence.picture_size(target.first) and evidence.last_op(target, name) == "Sigmoid":
            yield Claim([name, scored], Sureness.GRAPH, evidence.GRAPH, head)
        else:
            yield Claim(
                [name, scored],
                Sureness.FITS if evidence.picture_size(target.first) else Sureness.ON_REQUEST,
                layout=head,
            )


def _has_no_object(scores: Array, classes: Classes) -> bool:
    """Whether the last class is "no object": it then has no name, and scores best over all queries."""
    count = scores.shape[1]
    if len(classes.names) in (count, count - 1):
        return len(classes.names) < count
    return bool(count > 1 and scores.mean(0).argmax() == count - 1)


def _read_queries(
    has_no_object: bool, are_probabilities: bool, boxes: Array, logits: Array
) -> tuple[Array, Array, Array]:
    scores = logits[0]
    if not are_probabilities and has_no_object:
        scores = np.exp(scores - scores.max(1, keepdims=True))
        scores = scores / scores.sum(1, keepdims=True)
    elif not are_probabilities:
        scores = 1 / (1 + np.exp(-scores))
    scores = scores[:, :-1] if has_no_object else scores
    return boxes[0], scores.max(1), scores.argmax(1)


def _anchors(target: TaskTarget, classes: Classes) -> Iterator[Claim]:
    """YOLOv8 has a column for each anchor. Earlier ones have a row, with a score for any object before the classes'."""
    is_declared = target.metadata.get("task") == "detect"
    for name, output in ((name, array) for name, array in evidence.floats(target) if array.ndim == 3):
        by_rows = output.shape[1] > output.shape[2]
        rows = output[0] if by_rows else output[0].T
        if rows.shape[1] < 5 or not _are_scores(rows[:, 4:]):
            continue
        has_objectness = rows.shape[1] == 5 + len(classes.names) if classes.names else by_rows and rows.shape[1] > 5
        head = _Head(partial(_read_anchors, by_rows, has_objectness), False, classes, needs_suppression=True)
        has_pixels = rows[:, :4].max(initial=0) > _LARGEST_SHARE
        if is_declared:
            yield Claim([name], Sureness.FILES, "its metadata", head)
        elif has_pixels and "Sigmoid" in evidence.ops_after_layers(target, name):
            yield Claim([name], Sureness.GRAPH, evidence.GRAPH, head)
        else:
            yield Claim([name], Sureness.FITS if has_pixels else Sureness.ON_REQUEST, layout=head)


def _read_anchors(by_rows: bool, has_objectness: bool, output: Array) -> tuple[Array, Array, Array]:
    rows = output[0] if by_rows else output[0].T
    scores = rows[:, 4:5] * rows[:, 5:] if has_objectness else rows[:, 4:]
    return rows[:, :4], scores.max(1), scores.argmax(1)


def _listed_together(target: TaskTarget, classes: Classes) -> Iterator[Claim]:
    """Rows of a box, a score and perhaps a class. YOLOv7's have the picture's number first, and the score last."""
    for name, output in evidence.floats(target):
        width = output.shape[-1]
        if output.ndim <= 3 and width in (5, 6, 7):
            read = partial(_read_columns, [1, 2, 3, 4, 6, 5] if width == 7 else list(range(width)))
            boxes, scores, numbers = read(output)
            if not (_are_scores(scores) and np.all(numbers == np.round(numbers))):
                continue
            head = _Head(read, _are_corners(boxes), classes)
            if _is_selected(target, name):
                yield Claim([name], Sureness.GRAPH, evidence.GRAPH, head)
            elif width > 5 or not numbers.size:
                yield Claim([name], Sureness.ON_REQUEST, layout=head)


def _read_columns(order: Sequence[int], output: Array) -> tuple[Array, Array, Array]:
    rows = output.reshape(-1, output.shape[-1])[:, order]
    return rows[:, :4], rows[:, 4], rows[:, 5] if len(order) > 5 else np.zeros(len(rows))


def _listed_apart(target: TaskTarget, classes: Classes) -> Iterator[Claim]:
    """Boxes, their scores and their classes as outputs of their own. The scores may be the boxes' fifth column."""
    outputs = target.first.outputs
    for name, boxes in ((name, array) for name, array in evidence.floats(target) if array.shape[-1] in (4, 5)):
        count = boxes.size // boxes.shape[-1]
        columns = [
            other for other, array in outputs.items() if other != name and array.size == count and array.ndim < 4
        ]
        floats = [other for other in columns if outputs[other].dtype.kind == "f" and _are_scores(outputs[other])]
        scored = sorted(floats, key=lambda other: bool(np.all(outputs[other] % 1 == 0)))[: 5 - boxes.shape[-1]]
        numbered = [other for other in columns if other not in scored and outputs[other].dtype.kind in "fiu"][:1]
        if (scored if boxes.shape[-1] == 4 else numbered) and boxes.ndim <= 3:
            head = _Head(_read_apart, _are_corners(boxes[..., :4]), classes)
            sureness, source = (
                (Sureness.GRAPH, evidence.GRAPH) if _is_selected(target, name) else (Sureness.ON_REQUEST, "")
            )
            yield Claim([name, *scored, *numbered], sureness, source, head)


def _read_apart(boxes: Array, *columns: Array) -> tuple[Array, Array, Array]:
    rows = np.column_stack([boxes.reshape(-1, boxes.shape[-1]), *(each.ravel() for each in columns)])
    return _read_columns(range(rows.shape[1]), rows)


def _detected(run: Run, claim: Claim) -> Boxes:
    head: _Head = claim.layout
    numbers, scores, classes = head.read(*(run.outputs[name].astype(np.float64) for name in claim.outputs))
    corners = (
        numbers if head.are_corners else np.c_[numbers[:, :2] - numbers[:, 2:] / 2, numbers[:, :2] + numbers[:, 2:] / 2]
    )
    if abs(corners).max(initial=0) <= _LARGEST_SHARE:
        corners = corners * np.tile(_extent(run)[::-1], 2)
    order = np.argsort(-scores, kind="stable")[: min(np.sum(scores >= _LEAST_SCORE), _MOST_ANCHORS)]
    boxes = Boxes(corners, scores, classes.astype(int), head.threshold).only(order)
    return suppressed(boxes, _MOST_OVERLAP, _MOST_BOXES) if head.needs_suppression else boxes


def _extent(run: Run) -> tuple[int, int]:
    """What boxes in shares are shares of: the input, less any padding that the model is told of."""
    size = evidence.picture_size(run) or (1, 1)
    mask = run.inputs.get("pixel_mask")
    if mask is None or mask.shape[-2:] != size:
        return size
    return int(mask.any(-1).sum()), int(mask.any(-2).sum())


def _truth(label: Any, run: Run, claim: Claim) -> Truth:
    """A data set's categories go by name if the model knows all the names, else by order if it has as many."""
    label = one_value(label) if isinstance(label, np.ndarray) and label.dtype == object else label
    if not isinstance(label, Mapping) or not label.keys() >= {"boxes", "classes"}:
        raise UsageError("It has no boxes. Give COCO's JSON, or YOLO's text files.")
    classes: Classes = claim.layout.classes
    categories = label.get("categories", {})
    numbers = {number: classes.named(name) for number, name in categories.items()}
    if None in numbers.values():
        is_dense = len(categories) == len(classes.names)
        numbers = {number: place if is_dense else number for place, number in enumerate(sorted(categories))}
    own = np.array([numbers.get(each, each) for each in label["classes"]], int)
    is_crowd = np.array(label.get("is_crowd", np.zeros(len(own))), bool)
    return Truth(np.reshape(label["boxes"], (-1, 4)).astype(np.float64), own, is_crowd)


TASKS = [
    Task(
        name="detection",
        claims=_claims,
        answer=_detected,
        metrics=[
            Metric(name="boxes", compare=kept_boxes, counts="boxes", default=0.95),
            Metric(
                name="overlap", compare=kept_overlaps, total=lambda terms: np.concatenate(terms).mean(), default=0.9
            ),
        ],
        proxy=box_loss,
        label=_truth,
        label_metrics=[Metric(name="map", compare=hits, total=mean_average_precision)],
        any_length=True,
    )
]
