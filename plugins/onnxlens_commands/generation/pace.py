"""How soon a chat model starts to answer, and how fast it goes on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnxlens.model.storage import Array
from onnxlens.reporting.figures import seconds_cell
from onnxlens.reporting.sections import Cell, Table
from onnxlens.support.errors import RunError
from onnxlens_commands.folders.finding import LATER
from onnxlens_commands.folders.joining import prefix
from onnxlens_commands.generation.loop import ANSWER
from onnxlens_commands.generation.writer import Writer
from onnxlens_commands.timing.kernels import KernelTime

_CONTEXTS = 32, 512
_STEPS = 12


class Pace(NamedTuple):
    """Measured after a prompt of `context` tokens."""

    context: int
    first_token_seconds: float
    tokens_per_second: float


def paces(writer: Writer, feed: Mapping[str, Array]) -> Iterator[Pace]:
    """At a short context and a long one, as far as it takes them. `feed` is one for a whole answer."""
    generation = writer.generation
    ids = generation.ports.ids
    for context in sorted({min(each, generation.rules.longest - _STEPS) for each in _CONTEXTS}):
        own = {**feed, ids: np.resize(feed[ids], (1, max(context, 1))), ANSWER: np.resize(feed[ANSWER], _STEPS)}
        try:
            yield Pace(context, *writer.ask("pace", own))
        except RunError:
            return


def in_an_answer(
    kernels: Iterable[KernelTime], feed: Mapping[str, Array], are_all_later: bool = False
) -> list[KernelTime]:
    """From one run of the graph. Those of the later steps count once for each token of the feed's answer."""

    def counted(kernel: KernelTime) -> KernelTime:
        is_later = are_all_later or (kernel.main_node or kernel.name).startswith(prefix(LATER))
        times = len(feed[ANSWER]) if is_later else 1
        return replace(kernel, seconds=times * kernel.seconds, macs=kernel.macs and times * kernel.macs)

    return list(map(counted, kernels))


def pace_table(sides: Sequence[Sequence[Pace]]) -> Table:
    """Of one model, or of one before and after."""
    rows: list[list[str | Cell]] = []
    for row in zip(*sides, strict=False):
        first = " → ".join(seconds_cell(each.first_token_seconds).text for each in row)
        rate = " → ".join(f"{each.tokens_per_second:,.1f}" for each in row)
        context, seconds, tokens = row[-1]
        rows.append([Cell(f"{context:,}", context), Cell(first, seconds), Cell(rate, tokens)])
    return Table("Measured pace", ("Context", "First token", "Tokens a second"), rows).keyed("pace")


def pace_data(sides: Sequence[Sequence[Pace]]) -> dict[str, list[dict[str, float]]] | None:
    """Of a model before and after."""
    named = zip(("before", "after"), sides, strict=False)
    return {name: [each._asdict() for each in side] for name, side in named} or None
