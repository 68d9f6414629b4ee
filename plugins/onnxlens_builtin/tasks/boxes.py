"""Scored boxes in any order, and how two lists of them are matched."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxlens.api import Array

_SAME_BOX = 0.5  # as IoU
SCORE_SLACK = 0.3  # of the threshold. A box may cross it by so much, as a near tie
_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MOST_BOXES = 100  # of one class in one picture, as COCO counts


class Boxes(NamedTuple):
    """Of one picture, in the pixels of the model's input, with the best score first."""

    corners: Array
    scores: Array
    classes: Array
    details: Array
    """A row for each, such as its keypoints or its mask."""
    threshold: float = 0
    """The score from which a user would be shown a box."""
    unsuppressed: Boxes | None = None
    """Which of two nearly tied boxes suppresses the other is no change, so a box is looked for among these."""

    def only(self, which: Any) -> Boxes:
        """Those that an index picks."""
        return Boxes(self.corners[which], self.scores[which], self.classes[which], self.details[which], self.threshold)


class Truth(NamedTuple):
    """The boxes that people drew on one picture."""

    corners: Array
    classes: Array
    is_crowd: Array


def overlaps(ours: Array, theirs: Array, is_crowd: Array | bool = False) -> Array:
    """The IoU of each with each. Against a crowd, it is the share of our box that lies inside."""
    a, b = ours[:, None], theirs[None]
    shared = np.prod(np.maximum(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0), -1)
    own, other = (np.prod(each[..., 2:] - each[..., :2], -1) for each in (a, b))
    union = np.where(is_crowd, own, own + other - shared)
    return np.asarray(np.where(union > 0, shared / np.where(union > 0, union, 1), np.all(a == b, -1)))


def suppressed(boxes: Boxes, most_overlap: float, most: int) -> Boxes:
    """Without those that a better box of their class covers."""
    kept: list[int] = []
    pending = np.arange(len(boxes.scores))
    while pending.size and len(kept) < most:
        best, pending = pending[0], pending[1:]
        kept.append(best)
        is_covered = overlaps(boxes.corners[[best]], boxes.corners[pending])[0] > most_overlap
        pending = pending[~(is_covered & (boxes.classes[pending] == boxes.classes[best]))]
    return boxes.only(np.array(kept, int))._replace(unsuppressed=boxes)


class Pair(NamedTuple):
    """A box that both models find: their IoU, and the details that each gives it."""

    overlap: float
    ours: Array
    theirs: Array


def kept_pairs(ours: Boxes, theirs: Boxes) -> list[Pair]:
    """Each of our confident boxes takes the nearest of theirs that no better one has taken."""
    ours = ours.only(ours.scores >= ours.threshold)
    pool = theirs.unsuppressed or theirs
    pool = pool.only(pool.scores >= (1 - SCORE_SLACK) * theirs.threshold)
    likeness = overlaps(ours.corners, pool.corners) * (ours.classes[:, None] == pool.classes)
    pairs = []
    for row, details in zip(likeness, ours.details, strict=True):
        if row.max(initial=0) >= _SAME_BOX:
            pairs.append(Pair(float(row.max()), details, pool.details[row.argmax()]))
            likeness[:, row.argmax()] = 0
    return pairs


def kept_boxes(expected: Boxes, got: Boxes) -> tuple[int, int]:
    """Of the original's confident boxes and of any that are new, those that both models find."""
    very_sure = got.only(got.scores >= (1 + SCORE_SLACK) * got.threshold)
    new = len(very_sure.scores) - len(kept_pairs(very_sure, expected))
    return len(kept_pairs(expected, got)), int(np.sum(expected.scores >= expected.threshold)) + new


def box_loss(expected: Boxes, got: Boxes) -> float:
    """Each box against the most alike on the other side, weighed by its score."""
    return _one_way_loss(expected, got.unsuppressed or got) + _one_way_loss(got, expected.unsuppressed or expected)


def _one_way_loss(ours: Boxes, theirs: Boxes) -> float:
    ours = ours.only(slice(_MOST_BOXES))
    moved = (1 - overlaps(ours.corners, theirs.corners)) ** 2
    distance = moved + (ours.scores[:, None] - theirs.scores) ** 2 + (ours.classes[:, None] != theirs.classes) / 4
    return float(ours.scores**2 @ distance.min(1, initial=1))


class Hits(NamedTuple):
    """What one picture adds to the mean average precision."""

    true_classes: Array
    classes: Array
    scores: Array
    outcomes: Array
    """For each box and each IoU: 1 if it is right, 0 if it is wrong, and -1 if it lies in a crowd."""


def hits(truth: Truth, got: Boxes) -> Hits:
    """Best score first, each box takes the true one that it overlaps most and that is still free."""
    ranks = np.array([np.sum(got.classes[:place] == each) for place, each in enumerate(got.classes)], int)
    got = got.only(ranks < _MOST_BOXES)
    likeness = overlaps(got.corners, truth.corners, truth.is_crowd) * (got.classes[:, None] == truth.classes)
    outcomes = np.zeros((len(got.scores), len(_OVERLAPS)), np.int8)
    is_free = np.tile(~truth.is_crowd, (len(_OVERLAPS), 1))
    for place in np.flatnonzero(likeness.max(1, initial=0) >= _OVERLAPS[0]):
        is_near = likeness[place] >= _OVERLAPS[:, None]
        offers = np.where(is_near & is_free, likeness[place], 0)
        is_right = offers.any(1)
        is_free[is_right, offers.argmax(1)[is_right]] = False
        outcomes[place] = np.where(is_right, 1, np.where((is_near & truth.is_crowd).any(1), -1, 0))
    return Hits(truth.classes[~truth.is_crowd], got.classes, got.scores, outcomes)


def mean_average_precision(pictures: Sequence[Hits]) -> float | None:
    """COCO's: over classes, over IoU from 0.5 to 0.95, and over 101 recalls."""
    true_classes, classes, scores, outcomes = map(np.concatenate, zip(*pictures, strict=True))
    order = np.argsort(-scores, kind="stable")
    classes, outcomes = classes[order], outcomes[order]
    precisions = []
    for each, count in zip(*np.unique(true_classes, return_counts=True), strict=True):
        own = outcomes[classes == each]
        right, wrong = (own == 1).cumsum(0), (own == 0).cumsum(0)
        precision = np.r_[right / np.maximum(right + wrong, 1), np.zeros((1, len(_OVERLAPS)))]
        best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
        for column, recalls in zip(best_from_here.T, right.T / count, strict=True):
            precisions.append(column[np.searchsorted(recalls, _RECALLS)].mean())
    return float(np.mean(precisions)) if precisions else None
