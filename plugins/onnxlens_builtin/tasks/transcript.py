"""A string that CTC reads from a picture or from sound: the best class of each frame, without repeats and blanks."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from onnxlens.api import Claim, Metric, Run, Sureness, Task, TaskTarget, UsageError
from onnxlens_builtin.tasks import decisions, evidence
from onnxlens_builtin.tasks.labels import Classes, one_value

_BETWEEN_WORDS = re.compile(r"(?<=\S)\s(?=\s*\S)")
_SPECIAL = re.compile(r"^(<.+>|\[.+\])$")


class _Form(NamedTuple):
    frames: decisions.Form
    blank: int
    alphabet: Sequence[str]
    """By class. Empty if the model does not say, and a whole string then counts as one word."""
    is_spoken: bool = False
    """Whether runs of spaces mean nothing."""


class _Transcript(NamedTuple):
    text: str
    frames: decisions.Decisions


def _claims(target: TaskTarget) -> Iterator[Claim]:
    characters = target.metadata.get("character", "").splitlines()  # as PaddleOCR's exports have it
    for name, scores in evidence.floats(target, rank=3):
        axis = evidence.class_axis(target, name, scores)
        count = scores.shape[axis]
        frames = decisions.Form(axis, evidence.sum_to_one(scores, axis), Classes({}, count))
        times = np.bincount(scores.argmax(axis).ravel(), minlength=count)
        if characters and count - len(characters) in (1, 2):
            yield Claim([name], Sureness.FILES, evidence.METADATA, _Form(frames, 0, ["", *characters, " "]))
            continue
        if evidence.is_head(target, name, "ForCTC") and (spoken := _spoken_form(target, frames, count)):
            yield Claim([name], Sureness.FILES, evidence.CONFIG, spoken)
            continue
        form = _Form(frames, 0 if times[0] >= times[-1] else count - 1, [])
        if not evidence.picture_size(target.first) or not times[form.blank]:
            yield Claim([name], Sureness.ON_REQUEST, layout=form)
        elif evidence.last_op(target, name) in ("Softmax", "LogSoftmax"):
            yield Claim([name], Sureness.GRAPH, evidence.GRAPH, form)
        else:
            yield Claim([name], Sureness.FITS, layout=form)


def _spoken_form(target: TaskTarget, frames: decisions.Form, count: int) -> _Form | None:
    """By the vocabulary of a speech model, in which a sign such as "|" stands for the space between words."""
    settings = target.settings("tokenizer_config.json")
    vocabulary = target.settings("vocab.json")
    vocabulary = vocabulary.get(settings.get("target_lang", ""), vocabulary)
    letters = {number: letter for letter, number in vocabulary.items() if isinstance(number, int)}
    space = settings.get("word_delimiter_token") or "|"
    signs = (letters.get(number, "") for number in range(count))
    alphabet = [" " if sign == space else _SPECIAL.sub("", sign) for sign in signs]
    blank = target.settings(evidence.CONFIG).get("pad_token_id") or 0
    return _Form(frames, blank, alphabet, is_spoken=True) if letters else None


def _read(run: Run, claim: Claim) -> _Transcript:
    form = claim.layout
    frames = decisions.Decisions(run.outputs[claim.outputs[0]], form.frames)
    classes = (each for each, _ in groupby(frames.labels.tolist()) if each != form.blank)
    text = "".join(form.alphabet[each] if form.alphabet else f"<{each}>" for each in classes)
    return _Transcript(" ".join(text.split()) if form.is_spoken else text, frames)


def edits(wanted: Sequence[str], said: Sequence[str]) -> int:
    """Levenshtein's distance."""
    steps = np.arange(len(said) + 1)
    row = steps
    for done, word in enumerate(wanted, 1):
        without_insertions = np.r_[done, np.minimum(row[1:] + 1, row[:-1] + [word != other for other in said])]
        row = np.minimum.accumulate(without_insertions - steps) + steps
    return int(row[-1])


def _as_written(text: str) -> list[str]:
    """Its words. A stray space stays with the word beside it, as the user's program gets that too."""
    return _BETWEEN_WORDS.split(text) if text else []


def _kept_words(expected: _Transcript, got: _Transcript) -> tuple[int, int]:
    return words_in_common(_as_written(expected.text), _as_written(got.text))


def words_in_common(wanted: Sequence[str], said: Sequence[str]) -> tuple[int, int]:
    """And the words of the longer text."""
    count = max(len(wanted), len(said))
    return count - edits(wanted, said), count


def word_errors(wanted: str, said: str) -> tuple[int, int]:
    """And the words that there are. Case and punctuation are ignored, and a hyphen parts words."""
    right, heard = (re.sub(r"[^\w\s]", "", text.lower().replace("-", " ")).split() for text in (wanted, said))
    return edits(right, heard), len(right)


def _text(label: Any, run: Run, claim: Claim) -> str:
    if not claim.layout.alphabet:
        raise UsageError(
            "The model does not name its characters, in a vocab.json or under 'character' in its metadata."
        )
    return str(one_value(label))


WER = Metric(name="wer", compare=lambda text, got: word_errors(text, got.text), counts="words", lower_is_better=True)

TASKS = [
    Task(
        name="transcript",
        claims=_claims,
        answer=_read,
        metrics=[Metric(name="words", compare=_kept_words, counts="words", default=0.98)],
        proxy=lambda expected, got: decisions.loss(expected.frames, got.frames),
        label=_text,
        label_metrics=[WER],
    )
]
