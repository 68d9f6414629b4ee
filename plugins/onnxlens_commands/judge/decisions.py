"""How many of an output's decisions stay the same, and how far its distributions move."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from onnxlens.model.storage import Array
from onnxlens_commands.judge.powers import Pair
from onnxlens_commands.judge.purposes import Reading

NARROW = 16
"""With fewer classes, one row is too few numbers to show the size of the scores."""

_TIE = 2.0**-9  # of the scores' spread, which is a few steps of float16
_LEAST_MASK_RANK = 3
_LEAST_PROBABILITY = 1e-12


@dataclass
class Decisions:
    """Of one output, over all samples. A language model makes one at each position."""

    made: int = 0
    changed: int = 0
    worst_share: float = 1.0
    """The least that any one sample keeps."""
    _made_by_label: Counter[object] = field(default_factory=Counter)
    _changed_by_label: Counter[object] = field(default_factory=Counter)
    _spread: float = 0.0
    _divergence: float | None = None

    def add_labels(self, expected: Array, actual: Array, kept: Array | None) -> None:
        """Arrays whose first axis is the samples."""
        kept = np.ones(expected.shape, bool) if kept is None else kept
        if expected.dtype == bool and expected.ndim >= _LEAST_MASK_RANK:
            kept = kept & _foreground(expected | actual)
            expected, actual = np.ones_like(expected), expected == actual  # so that it has no rare label
        self._add(expected, kept & (expected != actual), kept)

    def add_scores(self, scores: Pair, reading: Reading) -> Array:
        """Arrays whose first axis is the samples, and whose last is the classes. Returns which samples changed."""
        expected, actual = scores.expected, scores.actual
        if reading.threshold is not None and expected.shape[-1] > 1:
            return self._add_marks(scores, reading.threshold)
        if reading.threshold is not None:
            expected, actual = (_two_classes(side, reading.threshold) for side in (expected, actual))
        kept = np.broadcast_to(True if scores.kept is None else scores.kept, expected.shape)
        is_made = np.asarray(kept.any(-1))
        if scores.kept is not None:
            in_play = kept | ~is_made[..., None]
            expected = np.where(in_play, expected, -np.inf)
            actual = np.where(in_play, actual, -np.inf)
        best = expected.max(-1)
        spread = np.where(is_made, best - expected.min(-1, where=kept, initial=np.inf), 0)
        margins = best - np.take_along_axis(expected, actual.argmax(-1)[..., None], -1)[..., 0]
        is_undecided = actual.max(-1) == actual.min(-1, where=kept, initial=np.inf)
        margins = np.where(is_undecided, spread, margins)
        self._spread += float(spread.sum())
        if expected.shape[-1] < NARROW:
            spread = np.maximum(spread, self._spread / (self.made + is_made.sum()))
        divergence = _divergences(expected, actual, reading.are_probabilities)
        self._divergence = (self._divergence or 0) + float(divergence.sum(where=is_made))
        return self._add(expected.argmax(-1), margins > _TIE * spread, is_made)

    def _add_marks(self, probabilities: Pair, threshold: float) -> Array:
        """Any number of a multi-label model's classes may be marked. As of a mask, the others do not count."""
        expected, actual, _ = probabilities
        is_marked = expected > threshold
        is_tie = abs(expected - threshold) <= _TIE
        is_changed = (is_marked != (actual > threshold)) & ~is_tie
        is_made = _foreground(is_marked | is_changed)
        before, after = (_two_classes(side[..., None], threshold) for side in (expected, actual))
        divergence = _divergences(before, after, are_probabilities=True)
        self._divergence = (self._divergence or 0) + float(divergence.sum())
        return self._add(np.ones_like(is_marked), is_changed, is_made)

    def _add(self, labels: Array, is_changed: Array, is_made: Array) -> Array:
        for counts, is_counted in (self._made_by_label, is_made), (self._changed_by_label, is_changed):
            found, times = np.unique(labels[is_counted], return_counts=True)
            counts.update(dict(zip(found.tolist(), times.tolist(), strict=True)))
        changed, made = (each.reshape(len(each), -1).sum(1) for each in (is_changed, is_made))
        self.changed += int(changed.sum())
        self.made += int(made.sum())
        self.worst_share = min(self.worst_share, float((1 - changed / np.maximum(made, 1)).min()))
        return np.asarray(changed > 0)

    @property
    def rare(self) -> tuple[int, int]:
        """How many of the original's decisions are not for its commonest label, and how many of those are kept."""
        ((commonest, times),) = self._made_by_label.most_common(1)
        made = self.made - times
        return made, made - (self.changed - self._changed_by_label[commonest])

    @property
    def kl(self) -> float | None:
        """The mean Kullback–Leibler divergence, in nats. None for labels."""
        return None if self._divergence is None else max(self._divergence / self.made, 0.0)


def _foreground(either: Array) -> Array:
    """A mask's background would outvote all that it finds. One that rightly finds nothing is one decision."""
    rows = either.reshape(len(either), -1)
    rows[:, 0] |= ~rows.any(1)
    return rows.reshape(either.shape)


def _two_classes(score: Array, threshold: float) -> Array:
    other = 1 - score if threshold else np.zeros_like(score)
    return np.concatenate([other, score], axis=-1)


def _divergences(expected: Array, actual: Array, are_probabilities: bool) -> Array:
    log_p, log_q = (_log_probabilities(side, are_probabilities) for side in (expected, actual))
    with np.errstate(invalid="ignore"):  # a masked class is -inf on both sides
        return np.asarray(np.nansum(np.exp(log_p) * (log_p - log_q), axis=-1))


def _log_probabilities(scores: Array, are_probabilities: bool) -> Array:
    logits = np.log(np.maximum(scores, _LEAST_PROBABILITY)) if are_probabilities else scores
    shifted = logits - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))
