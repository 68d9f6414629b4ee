"""The part of a text that answers a question: a start and an end, together."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnxlens.api import Array, Claim, Metric, Run, Sureness, Task, TaskTarget
from onnxlens_builtin.tasks import evidence

_NAMES = "start_logits", "end_logits"
_LONGEST = 30  # tokens, as in SQuAD's usual decoding


class _Span(NamedTuple):
    start: int
    end: int
    scores: Array
    """A row for the starts, and one for the ends."""


def _claims(target: TaskTarget) -> Iterator[Claim]:
    rows = {name: array.shape for name, array in evidence.floats(target, rank=2) if array.size > 1}
    architectures = str(target.settings(evidence.CONFIG).get("architectures"))
    are_named = rows.keys() >= set(_NAMES)
    names = _NAMES if are_named else list(rows)[:2]
    if len(names) < 2 or rows[names[0]] != rows[names[1]]:
        return
    if "ForQuestionAnswering" in architectures:
        yield Claim(names, Sureness.FILES, evidence.CONFIG)
    elif are_named:
        yield Claim(names, Sureness.FILES, "their names")
    else:
        yield Claim(names, Sureness.ON_REQUEST)


def _best_span(run: Run, claim: Claim) -> _Span:
    scores = np.concatenate([run.outputs[name] for name in claim.outputs]).astype(np.float64)
    if run.mask is not None and run.mask.shape == scores.shape[1:]:
        scores = scores[:, run.mask]
    if not scores.size:  # the sample is all padding
        return _Span(0, 0, scores)
    ends = np.lib.stride_tricks.sliding_window_view(np.r_[scores[1], np.full(_LONGEST - 1, -np.inf)], _LONGEST)
    start, length = divmod(int(np.argmax(scores[0][:, None] + ends)), _LONGEST)
    return _Span(start, start + length, scores)


def _kept(expected: _Span, got: _Span) -> tuple[bool, int] | None:
    return ((expected.start, expected.end) == (got.start, got.end), 1) if expected.scores.size else None


def _loss(expected: _Span, got: _Span) -> float:
    if not expected.scores.size:
        return 0.0
    roots = [np.exp((each.scores - each.scores.max(1, keepdims=True)) / 4) for each in (expected, got)]
    before, after = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in roots)
    return float(np.sum((before - after) ** 2))


TASKS = [
    Task(
        name="answer-span",
        claims=_claims,
        answer=_best_span,
        metrics=[Metric(name="spans", compare=_kept, counts="spans", default=0.95)],
        proxy=_loss,
    )
]
