"""Numbers that are the answer themselves, and the caches that only lead to one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from onnxlens.api import COSINE, SMALL_CHANNELS, SQNR, Array, Claim, Run, Sureness, Task, TaskTarget
from onnxlens_builtin.tasks import evidence
from onnxlens_builtin.tasks.variation import VARIATION

_CACHE_NAME = re.compile(r"present(_key_values)?[._](\d+|key|value)([._]\w+)*")  # as Transformers' exporters write it


def _claims(target: TaskTarget) -> Iterator[Claim]:
    is_regression = evidence.problem_type(target) == "regression"
    for name, output in target.first.outputs.items():
        if output.dtype.kind not in "fiu":
            continue
        if is_regression and evidence.is_head(target, name, "Classification") and not target.has_pairs:
            yield Claim([name], Sureness.FILES, evidence.CONFIG)
        else:
            are_scores = name == "logits" or (output.shape[-1] > 1 and evidence.sum_to_one(output, -1))
            yield Claim([name], Sureness.ON_REQUEST if are_scores else Sureness.FITS)


def _cache_claims(target: TaskTarget) -> Iterator[Claim]:
    """A cache is an input with more joined to it. A model that has nothing else has those for its answers."""
    inputs = target.first.inputs.keys()
    nodes = target.model.proto.graph.node
    joined = {node.output[0] for node in nodes if node.op_type == "Concat" and node.input[0] in inputs}
    of_tokens = (name for name, array in evidence.floats(target) if array.ndim > 2)
    caches = [name for name in of_tokens if name in joined or _CACHE_NAME.fullmatch(name)]
    if len(caches) < len(target.first.outputs):
        yield from (Claim([name], Sureness.GRAPH, evidence.GRAPH) for name in caches)


def _numbers(run: Run, claim: Claim) -> Array:
    return run.outputs[claim.outputs[0]]


def _loss(expected: Array, got: Array) -> float:
    powers = COSINE.compare(expected, got)
    if powers is None:
        return 0.0
    relative = powers.noise if powers.numbers == 1 else powers.noise / (powers.expected or 1) / 2
    return float(relative + 1 - SMALL_CHANNELS.compare(expected, got))


TASKS = [
    Task(
        name="values",
        claims=_claims,
        answer=_numbers,
        metrics=[replace(COSINE, default=0.98), SQNR, VARIATION, replace(SMALL_CHANNELS, default=0.9)],
        proxy=_loss,
    ),
    Task(
        name="cache",
        claims=_cache_claims,
        answer=_numbers,
        # What a cache does to the answers shows in those, so only gross faults count here.
        metrics=[replace(COSINE, name="cache_cosine", default=0.9)],
        proxy=lambda *_: 0.0,
        is_incidental=True,
    ),
]
