"""Scored boxes, from whatever head a detector has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from onnxlens.api import COSINE, Array, Claim, Metric, Run, Task, UsageError
from onnxlens_builtin.tasks import evidence
from onnxlens_builtin.tasks.boxes import (
    Boxes,
    Truth,
    box_loss,
    hits,
    kept_boxes,
    kept_pairs,
    mean_average_precision,
    suppressed,
)
from onnxlens_builtin.tasks.heads import LARGEST_SHARE, Head, claims
from onnxlens_builtin.tasks.labels import Classes, one_value

MOST_OVERLAP = 0.7  # the IoU above which non-maximum suppression drops a raw YOLO box
MOST_BOXES = 300

_LEAST_SCORE = 0.001
_MOST_ANCHORS = 3000
_BEST_SCORES = 100


def rows_of(run: Run, claim: Claim) -> Array:
    """As the head reads them, with each box as its corners."""
    head: Head = claim.layout
    rows = head.read(*(run.outputs[name].astype(np.float64) for name in claim.outputs))
    centres, sides = rows[:, :2], rows[:, 2:4]
    return rows if head.are_corners else np.c_[centres - sides / 2, centres + sides / 2, rows[:, 4:]]


def are_shares(rows: Array) -> bool:
    """Whether the boxes are in shares of the picture."""
    return bool(abs(rows[:, :4]).max(initial=0) <= LARGEST_SHARE)


def boxes_above(run: Run, claim: Claim, least: float = _LEAST_SCORE, most: int | None = None) -> Boxes:
    """Those that score more, of the best so many."""
    head: Head = claim.layout
    rows = rows_of(run, claim)
    corners, scores = rows[:, :4], rows[:, 4]
    if are_shares(rows):
        corners = corners * np.tile(_extent(run, head)[::-1], 2)
    order = np.argsort(-scores, kind="stable")[: np.sum(scores > least)][:most]
    boxes = Boxes(corners, scores, rows[:, 5].astype(int), rows[:, 6:], head.threshold).only(order)
    return suppressed(boxes, MOST_OVERLAP, MOST_BOXES) if head.needs_suppression else boxes


def _extent(run: Run, head: Head) -> Sequence[int]:
    """What boxes in shares are shares of: the input, less any padding that the model is told of."""
    size = evidence.picture_size(run) or (1, 1)
    if head.preparation:
        return list(head.preparation.extent(np.array(size)))
    mask = run.inputs.get(head.mask)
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


def _overlaps(expected: Boxes, got: Boxes) -> list[float]:
    return [pair.overlap for pair in kept_pairs(expected, got)]


def _mean_overlap(terms: Sequence[list[float]]) -> float | None:
    return float(np.concatenate(terms).mean()) if any(terms) else None


def _best_scores(expected: Boxes, got: Boxes) -> Any:
    """These show a loss even on pictures in which no box is confident."""
    sides = ((each.unsuppressed or each).scores[:_BEST_SCORES] for each in (expected, got))
    return COSINE.compare(*(np.pad(scores, (0, _BEST_SCORES - len(scores))) for scores in sides))


def _details(expected: Boxes, got: Boxes) -> Any:
    pairs = kept_pairs(expected, got) if expected.details.size else []
    if not pairs:
        return None
    return COSINE.compare(np.array([pair.ours for pair in pairs]), np.array([pair.theirs for pair in pairs]))


def _cosine_of_all(terms: Sequence[Any]) -> float | None:
    return COSINE.total and COSINE.total([np.sum(terms, 0)])


TASKS = [
    Task(
        name="detection",
        claims=claims,
        answer=partial(boxes_above, most=_MOST_ANCHORS),
        metrics=[
            Metric(name="boxes", compare=kept_boxes, counts="boxes", default=0.95),
            Metric(name="overlap", compare=_overlaps, total=_mean_overlap, default=0.9),
            Metric(name="box_scores", compare=_best_scores, total=_cosine_of_all, unit="correlation", default=0.9),
            Metric(name="box_details", compare=_details, total=_cosine_of_all, unit="correlation", default=0.98),
        ],
        proxy=box_loss,
        label=_truth,
        label_metrics=[Metric(name="map", compare=hits, total=mean_average_precision)],
        any_length=True,
    )
]
