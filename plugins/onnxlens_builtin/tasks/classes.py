"""A class for each sample, for each token, or for each pixel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxlens.api import Array, Claim, Metric, Run, Sureness, Task, TaskTarget, UsageError
from onnxlens_builtin.tasks import evidence
from onnxlens_builtin.tasks.decisions import KL, RARE_LABELS, SCORES_COSINE, TOP1, Decisions, Form, decide, loss
from onnxlens_builtin.tasks.entities import entities_in, f1, has_entities, matches
from onnxlens_builtin.tasks.labels import Classes, one_value

_HEADS = {
    "classification": ("ForSequenceClassification", "ForImageClassification", "ForAudioClassification"),
    "tokens": ("ForTokenClassification", "ForCausalLM", "ForMaskedLM", "LMHeadModel"),
    "segmentation": ("ForSemanticSegmentation",),
}
_COLOURS = 3, 4
_UNTAGGED = -1, -100  # the latter is PyTorch's
_IGNORED_PIXEL = 255


def _claims(target: TaskTarget, task: str) -> Iterator[Claim]:
    names = evidence.class_names(target)
    has_other_use = evidence.problem_type(target) in ("multi_label_classification", "regression")
    for name, output in () if target.first.written else target.first.outputs.items():
        axis = None if _holds_labels(target, name, output) else evidence.class_axis(target, name, output)
        count = None if axis is None else output.shape[axis]
        if count == 0:
            continue
        last_op = evidence.last_op(target, name)
        are_probabilities = axis is not None and (evidence.sum_to_one(output, axis) or last_op == "Sigmoid")
        form = Form(axis, are_probabilities, Classes(names, count and max(count, 2)), last_op == "TopK")
        positions = np.delete(output.shape, [0] if axis is None else [0, axis])
        if task != _usual_task(target, positions):
            if positions.size or task == "classification":
                yield Claim([name], Sureness.ON_REQUEST, layout=form)
        elif count != 1 and evidence.is_head(target, name, *_HEADS[task]) and not has_other_use:
            yield Claim([name], Sureness.FILES, evidence.CONFIG, form)
        elif axis is None or last_op in ("Softmax", "LogSoftmax") or (last_op, count) == ("Sigmoid", 1):
            yield Claim([name], Sureness.GRAPH, evidence.GRAPH, form)
        else:
            is_picture = task == "segmentation" and count in _COLOURS and name != "logits" and not are_probabilities
            fits = output.dtype.kind == "f" and not is_picture
            yield Claim([name], Sureness.FITS if fits else Sureness.ON_REQUEST, layout=form)


def _holds_labels(target: TaskTarget, name: str, output: Array) -> bool:
    """Floats and narrow integers are scores, unless an ArgMax picked them."""
    may_be_scores = output.dtype.kind == "f" or (output.dtype.kind in "iu" and output.itemsize <= 2)
    return not may_be_scores or ("ArgMax" in evidence.ops_after_layers(target, name) and evidence.are_whole(output))


def _usual_task(target: TaskTarget, positions: Array) -> str:
    """The one of the three that an output with these axes of positions would be for."""
    if np.count_nonzero(positions > 1) > 1:
        return "segmentation"
    is_sequence = len(positions) == 1 and evidence.takes_tokens(target)
    lengths = {array.shape[1] for array in target.first.inputs.values() if array.ndim == 2}
    real_tokens = 0 if target.first.mask is None else target.first.mask.sum()
    return "tokens" if is_sequence and positions[0] in {*lengths, real_tokens} else "classification"


def _one_class(label: Any, run: Run, claim: Claim) -> Any:
    answer = decide(run, claim)
    if answer.labels.size != 1:
        raise UsageError("The model gives several classes for each sample.")
    classes = claim.layout.classes
    values = np.asarray(label, object).ravel()
    if len(values) == classes.count and set(values) == {0, 1} and values.sum() == 1:
        return int(values.argmax())
    label = one_value(label)
    return (str(label) or None) if answer.labels.dtype.kind in "OU" else classes.index(label)


def _token_classes(label: Any, run: Run, claim: Claim) -> Array:
    """With -1 for each token that has no label, as a word's later pieces have not."""
    values = np.asarray(label, object).ravel()
    if run.mask is not None and len(values) == len(run.mask):
        values = values[run.mask]
    count = decide(run, claim).labels.size
    if len(values) != count:
        raise UsageError(f"It has {len(values):,} classes, for {count:,} tokens.")
    indices = (None if each in _UNTAGGED else claim.layout.classes.index(each) for each in values)
    return np.array([-1 if index is None else index for index in indices])


def _kept_entities(expected: Decisions, got: Decisions) -> tuple[int, int] | None:
    names = expected.form.classes.names
    if not has_entities(names):
        return None
    shared, before, after = matches(entities_in(expected.labels, names), entities_in(got.labels, names))
    return shared, max(before, after)


def _right_tokens(label: Array, got: Decisions) -> tuple[int, int, int]:
    is_labelled = label >= 0
    wanted, said = label[is_labelled], got.labels[: len(label)][is_labelled[: len(got.labels)]]
    names = got.form.classes.names
    if has_entities(names):
        return matches(entities_in(wanted, names), entities_in(said, names))
    return int(np.sum(wanted == said)), len(wanted), len(said)


def _pixel_classes(label: Any, run: Run, claim: Claim) -> Array:
    pixels = np.squeeze(label)
    if pixels.dtype.kind not in "iub" or pixels.ndim != np.count_nonzero(np.array(decide(run, claim).shape) > 1):
        raise UsageError("It is no array with the number of a class for each pixel.")
    is_ignored = (pixels == _IGNORED_PIXEL) & ((claim.layout.classes.count or 0) <= _IGNORED_PIXEL)
    return np.where(is_ignored, -1, pixels.astype(np.int32))


def _areas(wanted: Array, said: Array) -> Array:
    """For each class that is there: its number, and the pixels that both and that either give it."""
    classes, places = np.unique(np.r_[wanted, said], return_inverse=True)
    both = np.bincount(places[: len(wanted)][wanted == said], minlength=len(classes))
    return np.array([classes, both, np.bincount(places, minlength=len(classes)) - both], np.int64).T


def _labelled_areas(label: Array, got: Decisions) -> Array:
    """Each pixel of the label gets the nearest of the answer's, which are often fewer."""
    said = np.squeeze(got.labels.reshape(got.shape))
    nearest = (np.arange(1, 2 * size, 2) * own // (2 * size) for size, own in zip(label.shape, said.shape, strict=True))
    return _areas(label[label >= 0], said[np.ix_(*nearest)][label >= 0])


def _mean_overlap(terms: Sequence[Array], least_share: float = 0) -> float | None:
    areas = np.concatenate(terms)
    places = np.unique(areas[:, 0], return_inverse=True)[1]
    both, either = (np.bincount(places, areas[:, column]) for column in (1, 2))
    counts = either > least_share * either.sum()
    return float(np.mean(both[counts] / either[counts])) if counts.any() else None


TASKS = [
    Task(
        name="classification",
        claims=lambda target: _claims(target, "classification"),
        answer=decide,
        metrics=[TOP1, KL, RARE_LABELS, SCORES_COSINE],
        proxy=loss,
        label=_one_class,
        label_metrics=[
            Metric(name="accuracy", compare=lambda label, got: (label == got.labels[0], 1), counts="labels")
        ],
    ),
    Task(
        name="tokens",
        claims=lambda target: _claims(target, "tokens"),
        answer=decide,
        metrics=[
            TOP1,
            Metric(name="entities", compare=_kept_entities, counts="entities", default=0.97),
            KL,
            RARE_LABELS,
            SCORES_COSINE,
        ],
        proxy=loss,
        label=_token_classes,
        label_metrics=[Metric(name="f1", compare=_right_tokens, total=f1)],
    ),
    Task(
        name="segmentation",
        claims=lambda target: _claims(target, "segmentation"),
        answer=decide,
        metrics=[
            replace(TOP1, counts="pixels"),
            Metric(
                name="miou",
                compare=lambda expected, got: _areas(expected.labels, got.labels),
                total=lambda terms: _mean_overlap(terms, least_share=1e-3),  # a few stray pixels are no class
                default=0.9,
            ),
            KL,
            RARE_LABELS,
        ],
        proxy=loss,
        label=_pixel_classes,
        label_metrics=[Metric(name="miou", compare=_labelled_areas, total=_mean_overlap)],
    ),
]
