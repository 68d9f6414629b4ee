"""Fewer nodes that compute the same, at every size at which the original runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from onnxlens.api import Editor, Transform, Unsuitable, UsageError
from onnxlens_builtin.transforms.functions import remove_uncalled
from onnxlens_builtin.transforms.opset import raise_opset
from onnxlens_builtin.transforms.rewriting import BROADCASTS_AS_NUMPY
from onnxlens_builtin.transforms.simplify import (
    branches,
    chains,
    constants,
    duplicates,
    folds,
    fusions,
    no_ops,
    projections,
    rows,
    sizes,
    steps,
    unused,
)

PASSES: dict[str, Callable[[Editor], None]] = {
    "branches": branches.inline,
    "sizes": sizes.fold,
    "constants": constants.fold,
    "no-ops": no_ops.drop,
    "duplicates": duplicates.merge_nodes,
    "chains": chains.merge,
    "fusions": fusions.fuse,
    "folds": folds.fold,
    "rows": rows.narrow,
    "projections": projections.flatten,
    "weights": duplicates.merge_weights,
}
_LAST = ("rows", "projections", "weights")  # these wait, as each would stand in the way of some others
_IDLE_ROUNDS = 50


@dataclass(frozen=True)
class SimplifyOptions:
    opset: int | None = field(
        default=None, metadata={"help": "Raise the opset to this first, so that more can be fused.", "metavar": "N"}
    )
    skip: tuple[str, ...] = field(
        default=(), metadata={"help": f"Leave out a pass: {', '.join(PASSES)}.", "metavar": "PASS"}
    )

    def __post_init__(self) -> None:
        for name in set(self.skip) - PASSES.keys():
            raise ValueError(f"There is no pass '{name}'. The passes are {', '.join(PASSES)}.")


def simplify(editor: Editor, options: SimplifyOptions) -> None:
    """The `apply` of the transform."""
    if options.opset is not None:
        _raise_opset(editor, options.opset)
    if editor.opset < BROADCASTS_AS_NUMPY and any(not node.domain for node in editor.main.nodes()):
        editor.left(editor.proto.graph.name or "the graph", f"its opset is below {BROADCASTS_AS_NUMPY}; give --opset")
        return
    passes = [name for name in PASSES if name not in options.skip]
    in_bodies = [name for name in passes if name != "folds" or not steps.follow_a_call(editor)]
    for model in editor.with_functions():
        stored = constants.store(model)
        if model is editor:  # a function's go back into nodes
            editor.changed("Constant node stored as an initializer", stored)
        _until_settled(model, passes if model is editor else in_bodies)
    remove_uncalled(editor, "unused function dropped")


def _raise_opset(editor: Editor, opset: int) -> None:
    if opset < editor.opset:
        raise UsageError(f"--opset only raises the opset, which is {editor.opset}. `transform retarget` lowers it.")
    try:
        raise_opset(editor, opset)
    except Unsuitable as reason:
        raise UsageError(f"The model cannot be raised to opset {opset}: {reason}.") from None


def _until_settled(editor: Editor, passes: list[str]) -> None:
    early = [name for name in passes if name not in _LAST]
    last = [name for name in passes if name in _LAST]
    rounds = _rounds(editor)
    for _ in rounds:
        unused.drop(editor)  # first, so that nothing is learnt from nodes that need not run
        editor.doubt_declarations()
        if not (_run(editor, early) or _run(editor, last)):
            return
        for _ in rounds:  # cheaper than walking the shapes again
            if not _run(editor, early):
                break


def _rounds(editor: Editor) -> Iterator[None]:
    """They end once many in a row save no node, so that rewrites which undo each other cannot go on for ever."""
    fewest = math.inf
    idle = 0
    while idle < _IDLE_ROUNDS:
        yield
        count = sum(len(graph.nodes()) for graph in editor.graphs())
        idle = 0 if count < fewest else idle + 1
        fewest = min(fewest, count)


def _run(editor: Editor, passes: Iterable[str]) -> bool:
    """Whether anything changed."""
    before = editor.change_count
    for name in passes:
        PASSES[name](editor)
    return editor.change_count != before


TRANSFORMS = [
    Transform(
        name="simplify",
        summary="Fold constants and shape arithmetic, and drop, merge and fuse nodes.",
        apply=simplify,
        options=SimplifyOptions,
        rewrites=(
            *("BatchNormalization", "Cast", "CastLike", "ConstantOfShape", "Dropout", "Equal", "Expand", "Gather"),
            *("Identity", "If", "Pad", "Range", "Reshape", "Shape", "Squeeze", "Unsqueeze", "Where"),
        ),
    )
]
