"""Whether a graph that was exported at one size means the same at another. That it runs there is not enough."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, product
from operator import mul

from onnx import NodeProto

from onnxlens.api import Editor, GraphEditor, Shape, SizeError, is_static


def require_same_meaning(old: Editor, new: Editor) -> None:
    """Both have the same nodes. Raises `SizeError`, naming the first that does not follow the new size."""
    for before, after in zip(old.graphs(), new.graphs(), strict=True):
        for node in after.nodes("Reshape", "Resize"):
            shapes = [graph.tensor(name).shape for graph in (before, after) for name in (node.input[0], node.output[0])]
            known = [shape for shape in shapes if shape is not None and is_static(shape)]
            if len(known) < len(shapes) or known[0] == known[2]:
                continue
            if node.op_type == "Reshape" and not _keeps_groups(*known):
                raise _refusal(
                    new, node, f"makes {list(known[3])} of {list(known[2])}, which mixes axes that it kept apart"
                )
            if node.op_type == "Resize" and known[1] == known[3]:
                new.left(node, "it resizes to a fixed size, which stays as it was")
    if culprit := _losing_the_batch(old.main, new.main):
        raise _refusal(new, culprit, "makes one result of all the samples in the batch")


def _refusal(editor: Editor, node: NodeProto, fault: str) -> SizeError:
    return SizeError(
        f"At the new size, the {node.op_type} '{editor.name_of(node)}' {fault}. Nothing was written. "
        "For another batch, try `onnxlens transform free-batch`; otherwise export the model again."
    )


def _keeps_groups(old_input: Shape, old_output: Shape, new_input: Shape, new_output: Shape) -> bool:
    """Where leading axes of the input held as many elements as leading axes of the output, they must still do so."""
    were = [list(accumulate(shape, mul)) for shape in (old_input, old_output)]
    are = [list(accumulate(shape, mul)) for shape in (new_input, new_output)]
    for count in set(were[0]) & set(were[1]):
        places = ([at for at, own in enumerate(side) if own == count] for side in were)
        if not any(are[0][i] == are[1][j] for i, j in product(*places)):
            return False
    return True


def _losing_the_batch(old: GraphEditor, new: GraphEditor) -> NodeProto | None:
    """The node from which an output keeps the old batch as its first axis."""

    def first_axes(name: str) -> Sequence[object]:
        return [(graph.tensor(name).shape or (None,))[0] for graph in (old, new)]

    batches = [first_axes(value.name) for value in new.proto.input[:1]]
    if not batches or batches[0][0] == batches[0][1] or len(new.tensor(new.proto.input[0].name).shape or ()) < 2:
        return None
    stuck = [batches[0][0]] * 2
    pending = [value.name for value in new.proto.output if first_axes(value.name) == stuck]
    seen = set(pending)
    for name in pending:
        node = new.producer(name)
        sources = [each for each in (node.input if node else ()) if each and each not in seen]
        if any(first_axes(each) == batches[0] for each in sources):
            return node
        pending += [each for each in sources if first_axes(each) == stuck]
        seen.update(sources)
    return None
