"""Classes that compete, at one position or at many, and the metrics that all such answers share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onnxlens.api import COSINE, Array, Claim, Metric, Run
from onnxlens_builtin.tasks.labels import Classes

_TIE = 2.0**-9  # of the scores' spread, which is a few steps of float16
_LEAST_PROBABILITY = 1e-12
_MASKED = -9e3  # exporters mask a score by adding -10,000 or less
_NARROW = 16  # with fewer classes, one row is too few numbers to show the size of the scores
_BACKGROUND = 0.8  # of all labels. A commoner one could carry the verdict alone.


class Form(NamedTuple):
    """How an output holds its classes."""

    axis: int | None
    """None if it holds the labels themselves."""
    are_probabilities: bool
    classes: Classes
    is_ranked: bool = False
    """Whether it lists the best few labels, of which the first is the answer."""


class Decisions:
    """One sample's."""

    def __init__(self, output: Array, form: Form) -> None:
        self.form = form
        self.scores: Array | None = None
        """With a row for each position. One score stands for two classes."""
        if form.axis is None:
            output = output[..., :1] if form.is_ranked else output
            self.shape, self.labels = output.shape[1:], output.ravel()
            return
        scores = np.moveaxis(output, form.axis, -1).astype(np.float32, copy=False)
        self.shape = scores.shape[1:-1]
        scores = scores.reshape(-1, scores.shape[-1]) if scores.size else np.zeros((0, 2), np.float32)
        if scores.shape[1] == 1:
            scores = np.c_[1 - scores, scores] if form.are_probabilities else np.c_[-scores, scores] / 2
        self.scores, self.labels = scores, scores.argmax(1)

    @cached_property
    def log_probabilities(self) -> Array:
        """Only where it has scores."""
        scores = np.asarray(self.scores, np.float64)
        logits = np.log(np.maximum(scores, _LEAST_PROBABILITY)) if self.form.are_probabilities else scores
        return log_softmax(logits)


def log_softmax(rows: Array) -> Array:
    shifted = rows - rows.max(1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(1, keepdims=True))
    return np.asarray(shifted)


def decide(run: Run, claim: Claim) -> Decisions:
    """The answer of a claim whose layout is a `Form`."""
    return Decisions(run.outputs[claim.outputs[0]], claim.layout)


def changed(expected: Decisions, got: Decisions) -> Array:
    """For each position. A tie within rounding is no change, and scores that are all equal decide nothing."""
    differs = np.asarray(expected.labels != got.labels)
    if expected.scores is None or got.scores is None:
        return differs
    best = expected.scores.max(1)
    spread = best - expected.scores.min(1, where=expected.scores > _MASKED, initial=np.inf)
    margin = best - expected.scores[np.arange(len(best)), got.labels]
    is_undecided = got.scores.max(1) == got.scores.min(1)
    return np.asarray(np.where(is_undecided, spread > 0, differs & ~(margin <= _TIE * spread)))


def _kept(expected: Decisions, got: Decisions) -> tuple[int, int]:
    return len(expected.labels) - int(changed(expected, got).sum()), len(expected.labels)


def _divergence(expected: Decisions, got: Decisions) -> tuple[float, int] | None:
    if expected.scores is None:
        return None
    log_p, log_q = expected.log_probabilities, got.log_probabilities
    return float(np.nansum(np.exp(log_p) * (log_p - log_q))), len(log_p)  # a masked class is -inf on both sides


def _mean_divergence(terms: Sequence[tuple[float, int]]) -> float:
    total, count = np.sum(terms, 0)
    return max(float(total / count), 0.0) if count else 0.0


def loss(expected: Decisions, got: Decisions) -> float:
    """How far the scores move about their mean. Unlike a divergence, that shows on a confident sample too."""
    if expected.scores is None or got.scores is None:
        return float(np.mean(expected.labels != got.labels)) if expected.labels.size else 0.0
    weights = np.exp(expected.log_probabilities / 2)  # so that the runners-up count, and the hopeless do not
    weights /= weights.sum(1, keepdims=True)
    moves = np.nan_to_num(got.log_probabilities - expected.log_probabilities, posinf=0, neginf=0)
    moves -= (weights * moves).sum(1, keepdims=True)
    return float((weights * moves**2).sum() / max(len(moves), 1))


def _by_label(expected: Decisions, got: Decisions) -> tuple[Counter[Any], Counter[Any]]:
    return _counted(expected.labels), _counted(expected.labels[changed(expected, got)])


def _counted(labels: Array) -> Counter[Any]:
    found, times = np.unique(labels, return_counts=True)
    return Counter(dict(zip(found.tolist(), times.tolist(), strict=True)))


def _rare_share(terms: Sequence[tuple[Counter[Any], Counter[Any]]]) -> float | None:
    """Of the labels beside a common background, those that are kept."""
    made, lost = Counter[Any](), Counter[Any]()
    for own, own_lost in terms:
        made.update(own)
        lost.update(own_lost)
    for background, times in made.most_common(1):
        if _BACKGROUND * made.total() < times < made.total():
            return 1 - (lost.total() - lost[background]) / (made.total() - times)
    return None


def _about_the_mean(expected: Decisions, got: Decisions) -> tuple[Any, bool] | None:
    if expected.scores is None or got.scores is None or not expected.scores.size:
        return None
    counts = expected.scores > _MASKED
    powers = COSINE.compare(_centred(expected.scores, counts), _centred(got.scores, counts))
    return powers and (powers, expected.scores.size < _NARROW)


def _centred(scores: Array, counts: Array) -> Array:
    """A row may be masked whole."""
    means = scores.sum(1, where=counts, keepdims=True) / np.maximum(counts.sum(1, keepdims=True), 1, dtype=scores.dtype)
    return np.where(counts, scores - means, 0)


def _cosine(terms: Sequence[tuple[Any, bool]]) -> float | None:
    """A few classes are taken over all samples at once, or a near tie would decide."""
    powers = [each for each, _ in terms]
    pooled = [np.sum(powers, 0)] if all(is_narrow for _, is_narrow in terms) else powers
    return COSINE.total and COSINE.total(pooled)


TOP1 = Metric(name="top1", compare=_kept, counts="labels", default=0.96)
KL = Metric(name="kl", compare=_divergence, total=_mean_divergence, unit="number", lower_is_better=True)
RARE_LABELS = Metric(name="rare_labels", compare=_by_label, total=_rare_share, default=0.75)
SCORES_COSINE = replace(COSINE, compare=_about_the_mean, total=_cosine)
