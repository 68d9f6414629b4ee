"""A score for each sample, of which only the order counts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from onnxlens.api import Array, Claim, Metric, Sureness, Task, TaskTarget
from onnxlens_builtin.tasks import evidence
from onnxlens_builtin.tasks.labels import number


def _claims(target: TaskTarget) -> Iterator[Claim]:
    for name in (name for name, scores in evidence.floats(target) if scores.size == 1):
        if target.has_pairs:
            yield Claim([name], Sureness.FILES, "its one score for a pair of texts")
        else:
            yield Claim([name], Sureness.FITS)


def spearman(pairs: Sequence[tuple[float, float]]) -> float | None:
    """None if the expected scores are too few or all alike, and so have no order."""
    expected, got = (_ranks(np.array(side)) for side in zip(*pairs, strict=True))
    if len(pairs) < 3 or not expected.std():
        return None
    if np.array_equal(expected, got):
        return 1.0
    return float(np.corrcoef(expected, got)[0, 1]) if got.std() else 0.0


def _order(pairs: Sequence[tuple[float, float]]) -> float | None:
    """Gini's correlation: each two samples that swap places count by the gap between their expected scores.

    By Spearman's, scores that are all but tied would decide, though the original hardly orders them.
    """
    expected, got = np.array(pairs).T
    if len(pairs) < 3 or expected.min() == expected.max():
        return None
    middle = len(pairs) / 2
    centred = expected - expected.mean()
    kept = centred @ (_ranks(got) - middle)
    whole = centred @ (_ranks(expected) - middle)
    return float(kept / whole)


def _ranks(scores: Array) -> Array:
    """Equal scores share the mean of their places."""
    _, places, times = np.unique(scores, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(times) - times / 2)[places])


TASKS = [
    Task(
        name="ranking",
        claims=_claims,
        answer=lambda run, claim: float(run.outputs[claim.outputs[0]].item()),
        metrics=[
            Metric(name="order", compare=lambda *pair: pair, total=_order, unit="correlation", default=0.99),
            Metric(name="ranks", compare=lambda *pair: pair, total=spearman, unit="correlation", default=0.9),
        ],
        proxy=lambda expected, got: (expected - got) ** 2,
        label=lambda label, *_: number(label),
        label_metrics=[Metric(name="spearman", compare=lambda *pair: pair, total=spearman)],
    )
]
