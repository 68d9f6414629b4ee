"""Whether a graph that was exported at one size means the same at another. That it runs there is not enough."""

from __future__ import annotations

from collections.abc import Container, Sequence
from itertools import accumulate, product
from operator import mul
from typing import NamedTuple

from onnx import NodeProto

from onnxlens.api import Editor, GraphEditor, Shape, SizeError, is_static
from onnxlens_builtin.transforms.functions import inline_functions

_POOLS = "AveragePool", "LpPool", "MaxPool"


class _Shapes(NamedTuple):
    """Of a node's first input and its first output."""

    old_input: Shape
    old_output: Shape
    new_input: Shape
    new_output: Shape


def require_same_meaning(original: Editor, resized: Editor) -> None:
    """Both have the same nodes. Raises `SizeError`, naming the first that does not follow the new size."""
    old, new = original.copy(), resized.copy()
    for each in old, new:
        inline_functions(each)
    outgrown: set[object] = set()  # old sizes that some axis has had, and has no more
    for before, after in zip(old.graphs(), new.graphs(), strict=True):
        for node in (node for node in after.nodes() if node.input):
            found = [graph.tensor(name).shape for graph in (before, after) for name in (node.input[0], node.output[0])]
            known = [shape for shape in found if shape is not None and is_static(shape)]
            if len(known) < len(found) or known[0] == known[2]:
                continue
            shapes = _Shapes(*known)
            outgrown |= {was for was, now in zip(shapes.old_input, shapes.new_input, strict=False) if now != was != 1}
            if fault := _fault(node.op_type, shapes, outgrown):
                raise _refusal(new, node, f"makes {list(shapes.new_output)} of {list(shapes.new_input)}, {fault}")
            if node.op_type in ("Resize", "Slice") and shapes.old_output == shapes.new_output:
                resized.left(new.name_of(node), f"a {node.op_type} to a fixed size, which stays as it was")
    if culprit := _losing_the_batch(old.main, new.main):
        raise _refusal(new, culprit, "makes one result of all the samples in the batch")


def _refusal(editor: Editor, node: NodeProto, fault: str) -> SizeError:
    return SizeError(
        f"At the new size, the {node.op_type} '{editor.name_of(node)}' {fault}. Nothing was written. "
        "For another batch, try `onnxlens transform free-batch`; otherwise export the model again."
    )


def _fault(op_type: str, shapes: _Shapes, outgrown: Container[object]) -> str | None:
    old_input, old_output, new_input, new_output = shapes
    if op_type == "Reshape":
        return _reshaping_fault(shapes, outgrown)
    if op_type in _POOLS and set(old_output[2:]) == {1} and old_input[2:] != new_input[2:]:
        return "with a window that covered all of the old size"
    if op_type == "Slice":
        axes = zip(old_input, old_output, new_input, new_output, strict=True)
        if any(was == kept == keeps != now and was != 1 for was, kept, now, keeps in axes):
            return "as it ends where the old size did"
    return None


def _reshaping_fault(shapes: _Shapes, outgrown: Container[object]) -> str | None:
    """Where leading axes of the input held as many elements as leading axes of the output, they must still do so."""
    counts = [list(accumulate(shape, mul)) for shape in shapes]
    is_split = len(shapes.old_output) > len(shapes.old_input)
    start = 0
    for count in sorted(set(counts[0]) & set(counts[1])):
        places = ([at for at, own in enumerate(side) if own == count] for side in counts[:2])
        end = next((j + 1 for i, j in product(*places) if counts[2][i] == counts[3][j]), None)
        if end is None:
            return "which mixes axes that it kept apart"
        was, now = shapes.old_output[start:end], shapes.new_output[start:end]
        kept = (size for size, own in zip(was, now, strict=True) if size == own)
        if is_split and was != now and any(size in outgrown for size in kept):
            return "in which one size is still the old one"
        start = end
    return None


def _losing_the_batch(old: GraphEditor, new: GraphEditor) -> NodeProto | None:
    """The node from which an output keeps the old batch as its first axis."""

    def first_axes(name: str) -> Sequence[object]:
        return [(graph.tensor(name).shape or (None,))[0] for graph in (old, new)]

    batches = (first_axes(value.name) for value in new.proto.input if len(new.tensor(value.name).shape or ()) > 1)
    batch = next((sizes for sizes in batches if sizes[0] != sizes[1]), None)
    if batch is None:
        return None
    stuck = [batch[0]] * 2
    pending = [value.name for value in new.proto.output if first_axes(value.name) == stuck]
    seen = set(pending)
    for name in pending:
        node = new.producer(name)
        sources = [each for each in (node.input if node else ()) if each and each not in seen]
        if any(first_axes(each) == batch for each in sources):
            return node
        pending += [each for each in sources if first_axes(each) == stuck]
        seen.update(sources)
    return None
