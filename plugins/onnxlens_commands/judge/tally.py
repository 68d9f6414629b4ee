"""One output's accuracy, sample by sample."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxlens.model.storage import Array
from onnxlens_commands.judge.decisions import NARROW, Decisions
from onnxlens_commands.judge.parts import Parts
from onnxlens_commands.judge.powers import EXACT_DB, Pair, Spoilt, unpadded
from onnxlens_commands.judge.purposes import Reading
from onnxlens_commands.judge.variation import Variation
from onnxlens_commands.judge.worst import FlooredSamples, Summary

_NEAR_ZERO = 0.1  # of the typical amplitude. Below it, a number's own size says nothing of the error that it can bear.
_OWN_FAULT = 0.9  # of all the error. Samples that hold more were not tipped by a common noise, and count alone.
_WORST_LOSS = 2.0


class Tally:
    """It keeps sums, and no array."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._values = FlooredSamples()
        self._scores = Summary()
        self._pooled = np.zeros((1, 4))
        """Of scores with few classes, as one row."""
        self._has_pooled = False
        self._uncentred_db = EXACT_DB
        self._pooled_uncentred = np.zeros((1, 4))
        self._changed = Summary()
        """Of the pooled samples whose decision changed."""
        self._changed_noise = 0.0
        self._parts = Parts()
        self._variation = Variation()
        self._decisions = Decisions()
        self.problem: str | None = None

    def add(self, expected: Array, actual: Array, rows: int, mask: Array | None, repeats: Sequence[int]) -> None:
        """One run, in which `rows` samples were given. Those in `repeats` do not count."""
        if not expected.size or self.problem:
            return
        kept = unpadded(expected.shape, mask)
        class_axis = self._reading.class_axis
        if kept is not None:
            kept = _by_sample(kept, rows, class_axis)
        expected = _by_sample(expected, rows, class_axis)
        actual = _by_sample(actual, rows, class_axis)
        if repeats and len(expected) == rows:
            expected = np.delete(expected, repeats, 0)
            actual = np.delete(actual, repeats, 0)
            kept = None if kept is None else np.delete(kept, repeats, 0)
        if self._reading.purpose == "labels" or expected.dtype.kind not in "fiub":
            self._decisions.add_labels(expected, actual, kept)
            return
        try:
            self._add_numbers(Pair.of(expected, actual, kept))
        except Spoilt as fault:
            self.problem = str(fault)

    def _add_numbers(self, pair: Pair) -> None:
        if pair.kept is not None:
            has_content = pair.kept.reshape(len(pair.kept), -1).any(1)
            pair = Pair(pair.expected[has_content], pair.actual[has_content], pair.kept[has_content])
        if not pair.expected.size:
            return
        purpose = self._reading.purpose
        width = pair.expected[0].size
        plain = pair.summed(0)
        has_classes = purpose in ("scores", "scores or values") and self._reading.threshold is None
        if purpose != "scores":
            share = 1 if has_classes and width < NARROW else _NEAR_ZERO
            self._values.add(plain, share, quiet_share=share if width == 1 or share == 1 else 0)
        if self._reading.has_parts:
            self._parts.add(pair)
        if self._reading.may_be_regression:
            self._variation.add(pair)
        if self._reading.class_axis is not None:
            is_changed = self._decisions.add_scores(pair, self._reading)
            if has_classes:
                self._add_scores(plain, pair.centred().summed(0), is_changed if width < NARROW else None)

    def _add_scores(self, plain: Array, centred: Array, is_changed: Array | None) -> None:
        """A few classes are pooled over all samples, or a near tie would decide."""
        if is_changed is None:
            self._scores = self._scores.plus(Summary.of(centred))
            self._uncentred_db = min(self._uncentred_db, Summary.of(plain).sqnr_db)
            return
        self._has_pooled = True
        self._pooled += centred.sum(0)
        self._pooled_uncentred += plain.sum(0)
        self._changed = self._changed.plus(Summary.of(centred[is_changed]))
        self._changed_noise += float(centred[is_changed, 3].sum())

    @property
    def has_content(self) -> bool:
        """Whether there was anything to compare."""
        return bool(self.problem or self._decisions.made or self._values.has_any)

    @classmethod
    def loss_of(cls, reading: Reading, expected: Array, actual: Array) -> float:
        """One smooth figure for one run, for ranking what harms an output."""
        if expected.shape != actual.shape:
            return _WORST_LOSS
        if reading.purpose == "labels" or expected.dtype.kind not in "fiub":
            return float(np.mean(expected != actual)) if expected.size else 0.0
        try:
            pair = Pair.of(_by_sample(expected, 1, reading.class_axis), _by_sample(actual, 1, reading.class_axis))
        except Spoilt:
            return _WORST_LOSS
        parts = Parts()
        if reading.purpose == "scores":
            pair = pair.centred()
        elif reading.has_parts:
            parts.add(pair)
        return 1 - Summary.of(np.r_[pair.summed(0), parts.powers()]).cosine

    def figures(self) -> dict[str, Any]:
        """The fields of an `OutputError`."""
        if self.problem:
            worst = {"cosine": 0.0, "sqnr_db": -EXACT_DB, "top1": 0.0}
            return worst | {f"mean_{name}": value for name, value in worst.items()} | {"problem": self.problem}
        return self._decision_figures() | self._error_figures() | {"variation_lost": self._variation.lost}

    def _decision_figures(self) -> dict[str, Any]:
        decisions = self._decisions
        if not decisions.made:
            return {}
        return {
            "decisions": decisions.made,
            "decisions_kept": decisions.made - decisions.changed,
            "rare_decisions": decisions.rare[0],
            "rare_decisions_kept": decisions.rare[1],
            "top1": decisions.worst_share,
            "mean_top1": (decisions.made - decisions.changed) / decisions.made,
            "kl": decisions.kl if self._reading.purpose != "values" else None,
        }

    def _error_figures(self) -> dict[str, float]:
        values = self._values.summary
        pooled = Summary.of(self._pooled)
        typical = values if values.samples else pooled if self._has_pooled else self._scores
        if not typical.samples:
            return {}
        worst = values.plus(pooled).plus(self._scores).plus(Summary.of(self._parts.powers()))
        if self._changed_noise > _OWN_FAULT * self._pooled[0, 3]:
            worst = worst.plus(self._changed)
        shifted_db = min(self._uncentred_db, Summary.of(self._pooled_uncentred).sqnr_db)  # a shift is an error too
        return {
            "cosine": worst.cosine,
            "mean_cosine": typical.total_cosine / typical.samples,
            "sqnr_db": min(worst.sqnr_db, shifted_db),
            "mean_sqnr_db": typical.total_db / typical.samples,
        }


def _by_sample(array: Array, rows: int, class_axis: int | None) -> Array:
    """With the samples on the first axis, and any classes on the last."""
    if class_axis is not None and array.ndim:
        array = np.moveaxis(array, min(class_axis, array.ndim - 1), -1)  # its rank may differ from run to run
    candidates = array.shape[:2] if class_axis is None else array.shape[:-1][:2]
    if rows in candidates:
        return np.moveaxis(array, candidates.index(rows), 0)
    return np.atleast_1d(array)[None]
