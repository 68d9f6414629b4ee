"""Trying a model that writes on a padded batch and on a long text, for gross faults that lone samples cannot show."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from onnxlens.model.storage import Array
from onnxlens.model.view import ModelView
from onnxlens_commands.generation.writer import Writer
from onnxlens_commands.judge.bench import OriginalFails
from onnxlens_commands.judge.goals import Demand
from onnxlens_commands.judge.hardship import SLACK
from onnxlens_commands.judge.rounding import judged_form
from onnxlens_commands.judge.rows import Feed
from onnxlens_commands.judge.shares import Case, evenly
from onnxlens_commands.judge.verification import Fault, Verification, running
from onnxlens_commands.judge.writing import WritingBench

_BATCH = 4
_STEPS = 16
_LONG = 512  # tokens
_HARMLESS = 0.02  # nats. So few steps may differ by this much by chance.


class _Trial(NamedTuple):
    """The arguments of `Loop.last_steps`."""

    feed: Feed
    texts: Sequence[Sequence[int]]
    steps: int


def writing_hardship(
    bench: WritingBench, candidate: ModelView, cases: Sequence[Case], typical: Verification
) -> dict[str, Sequence[Demand]]:
    """As `under_hardship`. Its scores may be only a few times as far from the original's as on the samples alone."""
    answers = [bench.expected(case)[:2] for case in evenly(cases, _BATCH)]
    feeds = [prompt.feed for prompt, _ in answers]
    texts = [written.tokens[:-1] for _, written in answers]
    steps = min(_STEPS, *(len(text) - 1 for text in texts))
    if bench.generation.has_encoder:  # its decoder has no mask, and all rows start together
        texts = [text[: steps + 1] for text in texts]
    alone = [_Trial(feed, [text], steps) for feed, text in zip(feeds, texts, strict=True)]
    trials = list(_trials(bench, alone))
    if bench.generation.has_encoder and not steps:  # or the decoder that reads the cache might never run
        prompt, written = answers[0]
        trials.append(("later step", _Trial(prompt.feed, [written.tokens[:2]], 1)))
    known = typical._metrics.get("kl")
    tried: dict[str, Sequence[Demand]] = {}
    with bench.session(*judged_form(candidate)) as writer:
        usual = max(np.mean([_divergence(bench, writer, each) for each in alone]), (known and known.value) or 0)
        for kind, trial in trials:
            way = "On long inputs" if kind == "long" else f"In a {kind}"
            with suppress(OriginalFails), running(f"{way}, the result"):
                divergence = _divergence(bench, writer, trial)
                is_sound = divergence <= SLACK * usual + _HARMLESS
                if not is_sound:
                    raise Fault(f"{way}, its kl is {divergence:.2g}, and on the samples alone it is {usual:.2g}")
                tried[kind] = ()
    return tried


def _trials(bench: WritingBench, alone: Sequence[_Trial]) -> Iterator[tuple[str, _Trial]]:
    generation, padder = bench.generation, bench.plan.padder
    feeds, texts, steps = [each.feed for each in alone], [each.texts[0] for each in alone], alone[0].steps
    if not generation.has_encoder:
        with suppress(ValueError):  # other inputs than tokens may differ in shape
            constant = feeds[0].keys() - generation.ports.roles
            others = {name: np.concatenate([each[name] for each in feeds]) for name in constant}
            shorter = texts[0][: max(len(texts[0]) // 2, steps + 1)]
            yield "padded batch", _Trial(others, [shorter, *texts[1:]], steps)
        length = min(_LONG, generation.rules.longest)
        yield "long", _Trial(feeds[0], [np.resize(np.concatenate(texts), length).tolist()], min(_STEPS, length - 1))
        return
    if padder.batched:
        group = padder.largest_group(feeds)
        batch = padder.batch([feeds[place] for place in group])
        yield "padded batch", _Trial(batch, [texts[place] for place in group], steps)
    for kind, attempts in padder.hard_inputs(feeds):
        if kind == "long" and attempts:
            yield kind, _Trial(attempts[-1], texts[:1], steps)


def _divergence(bench: WritingBench, candidate: Writer, trial: _Trial) -> float:
    """The mean over rows and steps, in nats. NaN if the candidate has one."""
    expected = _log_probabilities(bench.with_original(lambda writer: writer.ask("last_steps", *trial)))
    actual = _log_probabilities(candidate.ask("last_steps", *trial))
    with np.errstate(invalid="ignore"):
        return float(np.where(np.isfinite(expected), np.exp(expected) * (expected - actual), 0).sum(-1).mean())


def _log_probabilities(scores: Array) -> Array:
    shifted = scores - scores.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))
