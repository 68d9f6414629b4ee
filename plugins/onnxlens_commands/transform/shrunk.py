"""What a report says of a model that has been made to do less."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from onnxlens.editing.editor import Kept
from onnxlens.editing.transform import Transform
from onnxlens.reporting.sections import Cell, Note, Section, Table
from onnxlens_commands.judge.verification import Verification

_NEW_INDEX = "Its embeddings do not match the original's. An index that the original built must be built anew."


def cautions(transforms: Iterable[Transform], verdict: Verification) -> tuple[str, ...]:
    """Empty unless one of these transforms has a caution."""
    lines = [each.caution for each in transforms if each.caution]
    if not lines:
        return ()
    if verdict.answers is None:
        return (*lines, "No answers were judged. Any index of embeddings that the original built must be built anew.")
    if any(each.task == "embedding" for each in verdict.answers.tasks):
        lines.append(_NEW_INDEX)
    for score in (score for score in verdict.answers.metrics.values() if score.before is not None):
        most = score.drop_text(max(score.drop + score.margin, 0))
        lines.append(
            f"On inputs like these, {score.name} may really have dropped by up to {most} "
            f"(the end of its 95% interval, on {score.labelled:,} samples)."
        )
    return tuple(lines)


def shrunk_sections(lines: Sequence[str], kept: Sequence[Kept]) -> Iterator[Section]:
    """Its cautions, and what each layer kept."""
    if lines:
        yield Note("Before you ship it", lines, "bad").keyed("cautions")
    cells = {(layer, what): Cell(f"{count:,} of {of:,}", count, count / of) for layer, what, count, of in kept}
    kinds = sorted({each.what for each in kept})
    layers = sorted({each.layer for each in kept})
    rows: list[list[str | Cell]] = [[str(n), *(cells.get((n, what), Cell("")) for what in kinds)] for n in layers]
    if rows:
        yield Table("What each layer kept", ("Layer", *map(str.capitalize, kinds)), rows).keyed("kept")
