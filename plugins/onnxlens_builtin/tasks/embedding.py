"""A vector for each sample, and perhaps one for each of its tokens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onnxlens.api import COSINE, Array, Claim, Metric, Run, Sureness, Task, TaskTarget
from onnxlens_builtin.tasks import evidence
from onnxlens_builtin.tasks.labels import number
from onnxlens_builtin.tasks.ranking import spearman

_NAMES = """
    embedding embeddings features image_embeds last_hidden_state pooler_output sentence_embedding text_embeds
    token_embeddings
""".split()
_POOLING = "1_Pooling/config.json"
_POOLINGS = {"first": lambda tokens: tokens[0], "last": lambda tokens: tokens[-1], "max": lambda tokens: tokens.max(0)}
_MODES = {"first": ("cls_token", "cls"), "last": ("lasttoken", "lasttoken"), "max": ("max_tokens", "max")}
"""As the old files and the new ones of sentence-transformers spell them."""
_NEIGHBOURS = 5
_LEAST_VECTORS, _MOST_VECTORS = 50, 2000


class _Embedding(NamedTuple):
    pooled: Array
    whole: Array


def _claims(target: TaskTarget) -> Iterator[Claim]:
    settings = target.settings(_POOLING)
    mode = settings.get("pooling_mode")
    modes = (own for own, (old, new) in _MODES.items() if settings.get(f"pooling_mode_{old}") or mode == new)
    pooling = next(modes, None)
    for name, vectors in evidence.floats(target):
        is_normalised = not {"LpNormalization", "ReduceL2"}.isdisjoint(evidence.ops_after_layers(target, name))
        if settings:
            yield Claim([name], Sureness.FILES, "its sentence-transformers folder", pooling)
        elif target.first_name(name) in _NAMES:
            yield Claim([name], Sureness.FILES, evidence.NAME)
        elif is_normalised and vectors.ndim == 2 and np.isclose(np.linalg.norm(vectors), 1, atol=1e-2):
            yield Claim([name], Sureness.GRAPH, evidence.GRAPH)
        else:
            yield Claim([name], Sureness.ON_REQUEST)


def _embedded(run: Run, claim: Claim) -> _Embedding:
    """A map of features has its channels first, and tokens have theirs last."""
    whole = run.outputs[claim.outputs[0]]
    tokens = whole.reshape(whole.shape[1], -1).T if whole.ndim > 3 else whole.reshape(-1, whole.shape[-1])
    tokens = tokens.astype(np.float32, copy=False)
    if not len(tokens):  # the sample is all padding
        return _Embedding(np.zeros(tokens.shape[1], np.float32), whole)
    return _Embedding(_POOLINGS[claim.layout](tokens) if claim.layout else tokens.mean(0), whole)


def _both_powers(expected: _Embedding, got: _Embedding) -> list[Any] | None:
    found = [COSINE.compare(expected.whole, got.whole)]
    if expected.whole.ndim == 3 and expected.whole.size:
        found.append(COSINE.compare(expected.pooled, got.pooled))
    return list(filter(None, found)) or None


def at_length_one(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30))


def _both_pooled(expected: _Embedding, got: _Embedding) -> tuple[Array, Array] | None:
    return (expected.pooled, got.pooled) if expected.whole.size else None


def _same_neighbours(pairs: Sequence[tuple[Array, Array]]) -> float | None:
    """Of each sample's nearest among the others, the share that stay so."""
    if len(pairs) < _LEAST_VECTORS or len({expected.shape for expected, _ in pairs}) > 1:
        return None
    spread = pairs[:: -(-len(pairs) // _MOST_VECTORS)]
    vectors = (at_length_one(np.array(side, np.float64)) for side in zip(*spread, strict=True))
    before, after = (each @ each.T - 3 * np.eye(len(each)) for each in vectors)
    nearest = np.argpartition(after, -_NEIGHBOURS, 1)[:, -_NEIGHBOURS:]
    least = np.partition(before, -_NEIGHBOURS, 1)[:, -_NEIGHBOURS, None]
    return float(np.mean(np.take_along_axis(before, nearest, 1) >= least))


def _loss(expected: _Embedding, got: _Embedding) -> float:
    return float(sum(powers.noise / (powers.expected or 1) for powers in _both_powers(expected, got) or ()))


def _similarity(score: float, got: _Embedding | list[_Embedding]) -> tuple[float, float] | None:
    """Only a pair has one."""
    return (score, _cosine_of(got)) if isinstance(got, list) else None


def _cosine_of(pair: Sequence[_Embedding]) -> float:
    one, other = (at_length_one(each.pooled) for each in pair)
    return float(one @ other)


TASKS = [
    Task(
        name="embedding",
        claims=_claims,
        answer=_embedded,
        metrics=[
            replace(
                COSINE,
                compare=_both_powers,
                total=lambda terms: COSINE.total and COSINE.total([powers for both in terms for powers in both]),
                default=0.98,
            ),
            Metric(name="neighbours", compare=_both_pooled, total=_same_neighbours, default=0.75),
        ],
        proxy=_loss,
        label=lambda label, *_: number(label),
        label_metrics=[Metric(name="spearman", compare=_similarity, total=spearman)],
        takes_pairs_apart=True,
        pair_proxy=lambda expected, got: (_cosine_of(expected) - _cosine_of(got)) ** 2,
    )
]
