"""Any number of tags for each sample, each decided by a score of its own."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onnxlens.api import Array, Claim, Metric, Run, Sureness, Task, TaskTarget
from onnxlens_builtin.tasks import evidence
from onnxlens_builtin.tasks.entities import f1, matches
from onnxlens_builtin.tasks.labels import Classes

_MOST_TAGS = 32  # scores of which more are above 0 are not read so unasked
_TIE = 2.0**-9


class _Form(NamedTuple):
    are_probabilities: bool
    classes: Classes


def _claims(target: TaskTarget) -> Iterator[Claim]:
    for name, scores in evidence.floats(target):
        is_sigmoid = evidence.last_op(target, name) == "Sigmoid"
        form = _Form(is_sigmoid, Classes(evidence.class_names(target), scores.size))
        is_declared = evidence.problem_type(target) == "multi_label_classification"
        if is_declared and evidence.is_head(target, name, "Classification"):
            yield Claim([name], Sureness.FILES, evidence.CONFIG, form)
        elif is_sigmoid and scores.ndim == 2 and scores.size > 1:
            yield Claim([name], Sureness.GRAPH, evidence.GRAPH, form)
        else:
            fits = scores.size > 1 and (is_sigmoid or (scores.ndim == 2 and np.sum(scores > 0) <= _MOST_TAGS))
            yield Claim([name], Sureness.FITS if fits else Sureness.ON_REQUEST, layout=form)


def _probabilities(run: Run, claim: Claim) -> Array:
    scores = run.outputs[claim.outputs[0]].astype(np.float64).ravel()
    return scores if claim.layout.are_probabilities else np.asarray(1 / (1 + np.exp(-scores)))


def _kept(expected: Array, got: Array) -> tuple[int, int]:
    """Only what either model marks counts. A tie within rounding is no change."""
    is_changed = ((expected > 0.5) != (got > 0.5)) & (abs(expected - 0.5) > _TIE)
    either = int(np.sum((expected > 0.5) | is_changed))
    return either - int(is_changed.sum()), either


def _tags(label: Any, run: Run, claim: Claim) -> set[int]:
    """From names or numbers, in a list or with commas between; or from a 0 or a 1 for each class."""
    classes = claim.layout.classes
    values = list(np.asarray(label, object).ravel())
    if len(values) == 1 and isinstance(values[0], str) and classes.named(values[0]) is None:
        words = (word.strip(" '\"") for word in re.split("[,;|]", values[0].strip("[]")))
        values = list(filter(None, words))
    flags = [str(each).removesuffix(".0") for each in values]
    if len(flags) == classes.count and set(flags) <= {"0", "1", "True", "False"}:
        return {place for place, flag in enumerate(flags) if flag in ("1", "True")}
    return set(map(classes.index, values)) - {None}


TASKS = [
    Task(
        name="multi-label",
        claims=_claims,
        answer=_probabilities,
        metrics=[Metric(name="tags", compare=_kept, counts="tags", default=0.95)],
        proxy=lambda expected, got: float(np.nansum((np.sqrt(expected) - np.sqrt(got)) ** 2)),
        label=_tags,
        label_metrics=[
            Metric(name="f1", compare=lambda tags, got: matches(tags, set(np.flatnonzero(got > 0.5))), total=f1)
        ],
    )
]
