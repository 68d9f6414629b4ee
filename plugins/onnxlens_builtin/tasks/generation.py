"""Text that is written token by token. Its steps are compared along the original's text."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from onnxlens.api import Array, Claim, Metric, Run, Sureness, Task, TaskTarget, Written
from onnxlens_builtin.tasks import evidence
from onnxlens_builtin.tasks.decisions import KL, TOP1, log_softmax
from onnxlens_builtin.tasks.labels import one_value
from onnxlens_builtin.tasks.transcript import WER, word_errors, words_in_common


class _Answer:
    def __init__(self, run: Run, claim: Claim) -> None:
        self.written: Written = run.written
        # The judge keeps some answers for long, and a text's scores take megabytes.
        self._scores = weakref.ref(run.outputs[claim.outputs[0]])

    def log_probabilities(self) -> Array:
        """With a row for each step. Only while its run is at hand."""
        return log_softmax(np.asarray(self._scores(), np.float32)[0])


def _claims(target: TaskTarget) -> Iterator[Claim]:
    if target.first.written:
        source = evidence.CONFIG if target.settings(evidence.CONFIG) else "its cache"
        yield Claim(list(target.first.outputs), Sureness.FILES, source)


def _kept_tokens(expected: _Answer, got: _Answer) -> tuple[int, int]:
    return int(np.equal(expected.written.picks, got.written.picks).sum()), len(expected.written.picks)


@lru_cache(maxsize=1)  # the metric and the proxy ask in turn
def _divergence(expected: _Answer, got: _Answer) -> tuple[float, int]:
    log_p = expected.log_probabilities()
    terms = np.exp(log_p) * (log_p - got.log_probabilities())
    return max(float(np.nansum(terms, dtype=np.float64)), 0), len(log_p)  # a masked token is -inf on both sides


def _loss(expected: _Answer, got: _Answer) -> float:
    total, steps = _divergence(expected, got)
    return total / steps


def _kept_words(expected: _Answer, got: _Answer) -> tuple[int, int] | None:
    """A chat may rightly go another way after one changed token, and a translation may not."""
    if not expected.written.is_bound:
        return None
    wanted, said = (str(answer.written.text).split() for answer in (expected, got))
    return words_in_common(wanted, said)


def _label(label: Any, run: Run, claim: Claim) -> Any:
    """A plain text is its own label, as tokens."""
    return label if isinstance(label, list) else str(one_value(label)) or None


def _surprise(label: Any, got: _Answer) -> tuple[float, int] | None:
    surprises = got.written.surprises
    is_own = surprises and label == list(got.written.tokens[: len(surprises) + 1])
    return (sum(surprises), len(surprises)) if is_own else None


def _perplexity(terms: Sequence[tuple[float, int]]) -> float:
    total, count = np.sum(terms, 0)
    return math.exp(min(total / count, 100))


def _wrong_words(label: Any, got: _Answer) -> tuple[int, int] | None:
    return word_errors(label, got.written.text or "") if isinstance(label, str) else None


TASKS = [
    Task(
        name="generation",
        claims=_claims,
        answer=_Answer,
        metrics=[
            replace(TOP1, compare=_kept_tokens, counts="tokens"),
            replace(KL, compare=_divergence),
            Metric(name="words", compare=_kept_words, counts="words", default=0.9),
        ],
        proxy=_loss,
        label=_label,
        label_metrics=[
            Metric(name="perplexity", compare=_surprise, total=_perplexity, unit="number", lower_is_better=True),
            replace(WER, compare=_wrong_words),
        ],
    )
]
