"""Each layer of a model repeats the nodes of the layer before, and a shape rule need not be asked the same twice."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from onnxlens.shapes.node_view import NodeView
from onnxlens.shapes.tensor import Tensor


class Answers:
    """What the rules have said in one graph. Only for rules that know nothing but what the view shows them."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Tensor, NodeView]] = {}
        """With the first node that asked. It keeps alive the contents that the question knows by their ids."""

    def get(self, view: NodeView, infer: Callable[[NodeView], Sequence[Tensor]]) -> Sequence[Tensor]:
        """The output of an earlier node that was just like this one, or else what `infer` says."""
        question = _question(view)
        if known := self._known.get(question):
            output, view._first_alike = known
            return [Tensor(output.dtype, output.shape, output.value)]  # a new one, as the data in it differs
        outputs = infer(view)
        is_new_tensor = len(outputs) == 1 and _is_plain(outputs[0]) and outputs[0] not in view.inputs
        if question and is_new_tensor and not view._is_particular:
            self._known[question] = outputs[0], view
        return outputs


def _question(view: NodeView) -> Hashable | None:
    """All that a rule's answer can rest on. None if that is more than types, shapes and contents."""
    node = view._node
    if len(node.outputs) != 1 or not node.outputs[0]:
        return None
    parts: list[object] = [view._scope.constraints.revision, node.op]
    for tensor in view.inputs:
        if tensor and not _is_plain(tensor):
            return None
        parts.append(tensor and (tensor.dtype, tensor.shape, id(tensor.value)))
    parts += [attribute.SerializeToString() for attribute in node.attributes]
    return tuple(parts)


def _is_plain(tensor: Tensor) -> bool:
    return tensor.shape is not None and tensor.summary is None
