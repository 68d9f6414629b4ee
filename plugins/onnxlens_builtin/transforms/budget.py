"""Converting as many layers as an accuracy budget allows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import accumulate

from onnx import NodeProto

from onnxlens.api import Accuracy, Editor, UsageError

_MAX_TRIALS = 7
HARMFUL = "converting it costs the most accuracy"
EXCLUDED = "excluded"

Convert = Callable[[Mapping[str, str]], Editor]
"""Gives a candidate, from the reason for each layer that is to be left alone."""


@dataclass(frozen=True)
class BudgetOptions:
    min_cosine: float | None = field(
        default=None, metadata={"help": "Leave layers alone until the worst sample has this.", "metavar": "X"}
    )
    exclude: tuple[str, ...] = field(
        default=(),
        metadata={"help": "Leave the nodes of this name alone; * and ? are wildcards.", "metavar": "PATTERN"},
    )

    def __post_init__(self) -> None:
        if self.min_cosine is not None and not 0 < self.min_cosine <= 1:
            raise ValueError("--min-cosine must be above 0 and at most 1.")


def name_of(node: NodeProto) -> str:
    """A node without a name goes by its first output."""
    return node.name or next(filter(None, node.output), node.op_type)


def require_samples(editor: Editor, needer: str) -> None:
    if not editor.runs.sample_count:
        raise UsageError(
            f"{needer} needs real samples of every input. Save each with "
            'numpy.savez("samples/01.npz", input_name=array), and add --inputs samples.'
        )


def excluded(editor: Editor, patterns: Collection[str]) -> dict[str, str]:
    """A pattern that matches nothing is an error."""
    names, found = [name_of(node) for graph in editor.graphs() for node in graph.nodes()], dict[str, str]()
    for pattern in patterns:
        matches = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
        if not matches:
            raise UsageError(
                f"--exclude '{pattern}' matches no node. A pattern is for the whole name, as in '*/attention/*'."
            )
        found |= dict.fromkeys(matches, EXCLUDED)
    return found


def convert_within_budget(
    editor: Editor, options: BudgetOptions, convert: Convert, sizes: Mapping[str, int], usual: float, note: str = ""
) -> None:
    """`sizes` has the layers that can be left alone, with their bytes. Without a budget, `usual` is hoped for."""
    least, kept = options.min_cosine or usual, excluded(editor, options.exclude)
    if options.min_cosine is not None:
        require_samples(editor, "--min-cosine")
    candidate = convert(kept)
    if options.min_cosine is not None:
        layers = {name: size for name, size in sizes.items() if name not in kept}
        candidate = _Search(editor, convert, kept, least).best(candidate, layers)
    editor.adopt(candidate)
    goal = f"a cosine of {least:g} or more{note}"
    editor.judge_by(goal, lambda accuracy: _likeness(accuracy) >= least, required=options.min_cosine is not None)


def _likeness(accuracy: Accuracy) -> float:
    """A model that gives only labels is judged by those."""
    return next((figure for figure in (accuracy.cosine, accuracy.top1) if figure is not None), 0)


@dataclass
class _Search:
    """Layers are ranked by their harm for each byte that they save, and the shortest prefix that suffices is kept.

    Errors add up roughly as their harms do, so each trial's result predicts where to try next.
    """

    editor: Editor
    convert: Convert
    kept: Mapping[str, str]
    least: float

    def best(self, plain: Editor, sizes: Mapping[str, int]) -> Editor:
        """The smallest candidate that meets the budget or, failing that, the most accurate."""
        tried = {0: (self._loss(plain), plain)}
        if tried[0][0] <= 1 - self.least:
            return plain
        harm = self.editor.runs.harm(plain)
        floor = sum(sizes.values()) / (4 * len(sizes) or 1)  # or a hundred tiny layers would go before one that counts
        ranked = sorted(sizes, key=lambda name: -harm.get(name, 0) / (sizes[name] + floor))
        rest = list(accumulate(harm.get(name, 0) for name in reversed(ranked)))[::-1]
        count, too_few, enough = 0, 0, len(ranked)
        while enough - too_few > 1 and (len(tried) <= _MAX_TRIALS or enough == len(ranked)):
            # Where predictions keep failing, the most that can be left shows whether the budget can be met at all.
            count = (
                self._next(rest, count, tried[count][0], too_few, enough)
                if len(tried) < _MAX_TRIALS or enough < len(ranked)
                else enough - 1
            )
            candidate = self.convert({**dict.fromkeys(ranked[:count], HARMFUL), **self.kept})
            tried[count] = self._loss(candidate), candidate
            too_few, enough = (too_few, count) if tried[count][0] <= 1 - self.least else (count, enough)
        return (tried.get(enough) or min(tried.values(), key=lambda trial: trial[0]))[1]

    def _loss(self, candidate: Editor) -> float:
        return 1 - _likeness(self.editor.runs.accuracy(candidate))

    def _next(self, rest: Sequence[float], count: int, loss: float, too_few: int, enough: int) -> int:
        """`rest[n]` is the harm that remains with n layers left alone, and `loss` was measured with `count`."""
        if not rest[count]:
            return (too_few + enough) // 2
        predicted = (n for n, harm in enumerate(rest) if harm * loss / rest[count] <= 1 - self.least)
        return min(max(next(predicted, enough), too_few + 1), enough - 1)
