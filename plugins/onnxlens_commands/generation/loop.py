"""Greedy decoding. This runs in a child process, so that a cache never crosses a pipe."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onnxlens.runtime.hosted import Hosted, Loadable, Setup
from onnxlens.support.errors import RunError
from onnxlens_commands.generation.script import Ports, Prompt, Rules, Written

Array: TypeAlias = NDArray[Any]
Feed: TypeAlias = Mapping[str, Array]

ANSWER = "answer"
"""In a feed to be timed on, the tokens that are fed back one by one."""

_FIRST_RUN = 4  # tokens of a text
_LONGEST_RUN = 128
_CACHED = 8  # tokens before a later step that is recorded
_FEWEST_STEPS = 24  # a shorter text is continued
_KEPT_SCORES = 1 << 23  # of one answer. A longer one keeps those of some steps, spread evenly.
_ROUNDING = 1e-3  # of the largest score


class Files(NamedTuple):
    """A model's. One decoder may serve both for the first step and for the later ones."""

    decoder: Loadable
    later: Loadable | None
    encoder: Loadable | None


class _State(NamedTuple):
    """A decoder between two steps. It is never changed, so a loop can go on from any."""

    held: Feed
    """The caches, and the inputs that stay the same."""
    tokens: Array
    padding: Array
    """How many tokens on the left of each row are none."""


class Loop(Hosted):
    """A loaded model, whose timed run is a whole answer."""

    def __init__(self, files: Files, setup: Setup, ports: Ports, rules: Rules) -> None:
        super().__init__(files.decoder, setup)
        self._later = Hosted(files.later, setup) if files.later else None
        self._encoder = Hosted(files.encoder, setup) if files.encoder else None
        self._ports, self._rules = ports, rules

    def _started(self, feed: Feed, padding: Sequence[int]) -> _State:
        held = dict(feed)
        if self._encoder:
            encoded = next(iter(self._encoder.run(feed).values()))
            mask = feed.get("attention_mask", np.ones(encoded.shape[:2], np.int64))
            held = {"encoder_hidden_states": encoded, "encoder_attention_mask": mask}
        for name, declared in self._ports.empty.items():
            shape = held[name].shape if name in held else [size or 0 for size in declared]
            held[name] = np.zeros([declared[0] or len(padding), *shape[1:]], np.float32)
        return _State(held, np.zeros((len(padding), 0), np.int64), np.array(padding))

    def _feed_for(self, state: _State, new: Array) -> dict[str, Array]:
        tokens = np.hstack([state.tokens, new])
        places = np.arange(tokens.shape[1])
        done = state.tokens.shape[1] if self._ports.caches else 0
        contents: dict[str, Any] = {
            "ids": tokens[:, done:],
            "mask": places >= state.padding[:, None],
            "positions": np.maximum(places[done:] - state.padding[:, None], 0),
            "types": np.zeros_like(tokens[:, done:]),
            "flag": np.array([[done > 0]]),
        }
        roles = self._ports.roles.items()
        own = {name: contents[role][(0,) * (2 - rank)].astype(dtype) for name, (role, dtype, rank) in roles}
        return {**state.held, **{name: np.asarray(array) for name, array in own.items()}}

    def _advanced(self, state: _State, new: Array) -> tuple[Array, _State]:
        """The scores after each new token, or after the last alone if the model gives no others."""
        decoder = self._later if self._later and state.tokens.size else self
        results = decoder.run(self._feed_for(state, new))
        # A later step gives none of the encoder's keys, or empty ones.
        caches = {name: results[own] for name, own in self._ports.caches.items() if np.size(results.get(own, ()))}
        state = state._replace(held={**state.held, **caches}, tokens=np.hstack([state.tokens, new]))
        return results[self._ports.scores][:, -new.shape[1] :].astype(np.float32, copy=False), state

    def _pick(self, scores: Array, before: Sequence[int], given: int) -> int:
        """`given` of the tokens before it were not written by the model."""
        rules, scores = self._rules, scores.copy()
        if len(before) < len(rules.start):
            return rules.start[len(before)] or max(rules.languages, key=scores.__getitem__, default=0)
        if rules.penalty != 1:
            seen = np.unique(before)
            scores[seen] *= np.where(scores[seen] < 0, rules.penalty, 1 / rules.penalty)
        written = len(before) - max(given, len(rules.start))
        banned = [*rules.banned, *(rules.banned_first if written == 0 else ())]
        banned += rules.ends if 0 <= written < rules.fewest else ()
        if length := rules.unrepeated:
            runs = (before[start : start + length] for start in range(len(before) - length + 1))
            banned += [run[-1] for run in runs if run[:-1] == before[len(before) - length + 1 :]]
        scores[[token for token in banned if token < len(scores)]] = -np.inf
        return int(scores.argmax())

    def _is_over(self, tokens: Sequence[int], prompt: Prompt) -> bool:
        rules, given = self._rules, len(prompt.tokens)
        has_ended = len(tokens) > max(given, len(rules.start)) and tokens[-1] in rules.ends
        most = _FEWEST_STEPS + 1 if prompt.is_text else max(given, len(rules.start)) + min(rules.most, prompt.most)
        return has_ended or len(tokens) >= min(most, rules.longest)

    def _steps(self, prompt: Prompt, tokens: list[int], in_runs: bool) -> Iterator[tuple[int, Array, _State]]:
        """For each step: the place of the next token, its scores, and the state. `tokens` may grow meanwhile."""
        state = self._started(prompt.feed, [0])
        given = len(prompt.tokens)
        while (done := state.tokens.size) < (end := len(tokens) - self._is_over(tokens, prompt)):
            if not done:
                end = min(_FIRST_RUN, end) if prompt.is_text else given
            else:
                end = min(done + (_LONGEST_RUN if in_runs else 1), given if done < given else end, end)
            scores, state = self._advanced(state, np.array([tokens[done:end]]))
            for place, row in enumerate(scores[0], end - len(scores[0]) + 1):
                if prompt.is_text or place >= given:
                    yield place, row, state

    def answer(self, prompt: Prompt, along: Sequence[int] | None, in_runs: bool, writes: bool) -> tuple[Written, Array]:
        """With the scores of its steps.

        Args:
            along: The text to follow. Without one, it follows its own.
            in_runs: Whether tokens that are known may go in many at a time.
            writes: Whether to go on by itself too, from where it first differs.
        """
        tokens, given = list(along or prompt.tokens), len(prompt.tokens)
        picks: list[int] = []
        surprises: list[float] = []
        kept: list[Array] = []
        stride, own = 1, None
        for place, scores, state in self._steps(prompt, tokens, in_runs and not writes):
            pick = self._pick(scores, tokens[:place], given)
            if place == len(tokens):
                tokens.append(pick)
            if place < given:
                surprises.append(_surprise(scores, tokens[place]))
            elif writes and own is None and pick != tokens[place]:
                own = self._finished(prompt, [*tokens[:place], pick], state)
            if place < len(self._rules.start) and self._rules.start[place] is not None:
                continue
            if len(picks) % stride == 0:
                kept.append(scores.copy())
            if len(kept) > max(_KEPT_SCORES // scores.size, 2):
                kept, stride = kept[::2], 2 * stride
            picks.append(pick)
        if not kept:
            raise RunError("It has no room for a token after this prompt")
        own = (own or tokens)[given:] if writes or along is None else None
        return Written(tokens, picks, surprises, own), np.stack(kept)[None]

    def _finished(self, prompt: Prompt, tokens: list[int], state: _State) -> list[int]:
        while not self._is_over(tokens, prompt):
            scores, state = self._advanced(state, np.array([tokens[-1:]]))
            tokens.append(self._pick(scores[0, -1], tokens, len(prompt.tokens)))
        return tokens

    def takes_runs(self, prompt: Prompt, along: Sequence[int]) -> bool:
        """Whether many tokens at a time give what one at a time does, as they do in float32 with a sound cache."""
        text = prompt._replace(tokens=list(along[: _FEWEST_STEPS + 1]), is_text=True)
        try:
            together = self.answer(text, text.tokens, in_runs=True, writes=False)[1]
        except RunError:
            return False
        apart = self.answer(text, text.tokens, in_runs=False, writes=False)[1]
        return together.shape == apart.shape and bool(abs(together - apart).max() <= _ROUNDING * abs(apart).max())

    def last_steps(self, feed: Feed, texts: Sequence[Sequence[int]], count: int) -> Array:
        """The scores of a batch, padded on the left: all but `count` tokens go in at once, and then those in turn."""
        length = max(map(len, texts))
        padding = [length - len(text) for text in texts]
        pad = self._rules.ends[0] if self._rules.ends else 0
        tokens = np.array([[pad] * lack + list(text) for lack, text in zip(padding, texts, strict=True)])
        state, rows = self._started(feed, padding), []
        for start, end in pairwise([0, *range(length - count, length + 1)]):
            scores, state = self._advanced(state, tokens[:, start:end])
            rows.append(scores[:, -1].copy())
        return np.stack(rows, 1)

    def fed(self, feed: Feed, tokens: Sequence[int]) -> tuple[Feed, Feed]:
        """What the decoder is fed in a first step that takes all these tokens but one, and in an early later step."""
        start = self._started(feed, [0])
        first = tokens[:-1] or tokens
        _, state = self._advanced(start, np.array([first[:_CACHED]]))
        return self._feed_for(start, np.array([first])), self._feed_for(state, np.array([tokens[: _CACHED + 1][-1:]]))

    def first_run(self, feed: Mapping[str, Any]) -> None:
        self._feed = dict(feed)
        self._once()

    def _once(self) -> None:
        self.step_seconds(self._feed)

    def step_seconds(self, feed: Feed) -> list[float]:
        """Until the first token, and for each later one, along the feed's answer."""
        answer = feed[ANSWER]
        first = np.array([self._rules.start[:1]]) if self._encoder else feed[self._ports.ids]
        times = [self._clock()]
        state = self._started(feed, [0])
        for new in (first, *answer.reshape(-1, 1, 1)):
            _, state = self._advanced(state, new)
            times.append(self._clock())
        return [later - earlier for earlier, later in pairwise(times)]

    def pace(self, feed: Feed) -> tuple[float, float]:
        """The seconds until the first token, and tokens a second from then on."""
        first, *later = self.step_seconds(feed)
        return first, 1 / median(later)


def _surprise(scores: Array, token: int) -> float:
    peak = float(scores.max())
    return peak + math.log(np.exp(scores - peak).sum(dtype=np.float64)) - float(scores[token])
