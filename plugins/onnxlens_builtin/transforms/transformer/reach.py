"""How far the contents of padded positions get. They may be skipped only if that is never to a real one."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import NodeProto

from onnxlens.api import Dim, Draft, GraphEditor, Shape, Unsuitable, product, require
from onnxlens_builtin.transforms.simplify.rows import row_of
from onnxlens_builtin.transforms.simplify.sweeping import ELEMENTWISE, is_op
from onnxlens_builtin.transforms.transformer.attention import Attention
from onnxlens_builtin.transforms.transformer.probing import Probe
from onnxlens_builtin.transforms.transformer.projections import origin, projection_at

NORMS = "LayerNormalization", "RMSNormalization"
REDUCING = "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"
_RESHAPING = "Flatten", "Reshape", "Squeeze", "Unsqueeze"
_ACTIVATIONS = "BiasGelu", "FastGelu", "Gelu", "QuickGelu"
_SOFTMAX_HAS_ONE_AXIS = 13  # the opset


def is_elementwise(node: NodeProto) -> bool:
    """Also the runtime's own activations."""
    is_activation = node.domain == "com.microsoft" and node.op_type in _ACTIVATIONS
    return is_activation or is_op(node, "Identity", "IsNaN", *ELEMENTWISE)


class Reach:
    """Follows the values whose padded positions would change. Raises `Unsuitable` where it loses them."""

    def __init__(self, graph: GraphEditor, attentions: Sequence[Attention], probe: Probe) -> None:
        self._graph, self._probe = graph, probe
        query = attentions[0].query
        shape = Draft(graph, attentions[0].nodes[0]).shape(query.flat or query.name)
        self._batch, self._length = shape[0], shape[-2]
        self.token_axes: dict[str, int] = {}
        """Of those values. The batch is always first, so 0 means that the two are one axis."""
        self.ends_read: set[int] = set()
        """0 or -1, if the model reads that position whether or not it is padding."""
        ends = {id(each.nodes[0]): each for each in attentions}
        inner = {id(node) for each in attentions for node in each.nodes[1:]}
        for node in graph.nodes():
            draft = Draft(graph, node)
            try:
                if id(node) in ends:
                    self._attend(draft, ends[id(node)])
                elif id(node) not in inner:
                    self._follow(draft)
            except Unsuitable as reason:
                where = f"the {node.op_type} '{graph.editor.name_of(node)}'"
                raise Unsuitable(f"it may reach a real position through {where}: {reason}") from None

    def row_axis(self, shape: Shape) -> int | None:
        """The tokens' axis, if a value of this shape has a row for each token of each sample."""
        if len(shape) > 1 and shape[:2] == (self._batch, self._length):
            return 1
        return 0 if len(shape) > 1 and shape[0] == self._size([self._batch, self._length]) else None

    def _follow(self, draft: Draft) -> None:
        node = draft.node
        reached = [name for name in self._graph.reads(node) if name in self.token_axes]
        if reached and not is_op(node, "Shape", "Size"):
            axis = self._axis_after(draft, reached)
        elif projection_at(self._graph, node):
            shape = draft.shape()
            axis = self.row_axis(shape) if self.row_axis(shape) == len(shape) - 2 else None
        else:
            return
        if axis is not None:
            self.token_axes |= dict.fromkeys(filter(None, node.output), axis)

    def _axis_after(self, draft: Draft, reached: Sequence[str]) -> int | None:
        """None if its result is as it was."""
        node = draft.node
        axis = self.token_axes[reached[0]]
        require(all(self.token_axes[name] == axis for name in reached), "its inputs have their tokens on other axes")
        if is_elementwise(node) or is_op(node, "Expand"):
            result = draft.shape(node.output[0])
            require(all(self._is_aligned(draft.shape(name), result, axis) for name in reached), "it spreads tokens")
            return None if self._probe.clears_padding(draft, axis) else axis
        require(is_op(node, "Concat") or reached == node.input[:1], "it does not work token by token")
        if is_op(node, *_RESHAPING):
            return self._reshaped(draft.shape(), draft.shape(node.output[0]), axis)
        if is_op(node, "Transpose"):
            order = draft.setting("perm") or [-1]
            require(order[0] == 0, "it moves the batch")
            return int(order.index(axis))
        mixed = _mixed_axes(draft)
        if is_op(node, "Gather", "Slice") and mixed == [axis] and axis:
            end = row_of(draft).number
            require(end in (0, -1), "it picks a token that is neither the first nor the last")
            self.ends_read.add(end)
            return None
        require(not {0, axis}.intersection(mixed), "it mixes tokens")
        more_axes = len(draft.shape(node.output[0])) - len(draft.shape(reached[0]))
        if not more_axes or min(mixed) > axis:
            return axis
        require(max(mixed) < axis, "it moves the tokens")
        return axis + more_axes

    @staticmethod
    def _is_aligned(shape: Shape, result: Shape, axis: int) -> bool:
        return len(shape) == len(result) and (shape[0], shape[axis]) == (result[0], result[axis])

    def _reshaped(self, before: Shape, after: Shape, axis: int) -> int:
        """The tokens' new axis has as many elements after it. Heads may be laid along the batch."""
        for new, size in enumerate(after):
            if new == 0:
                is_tokens = size == self._size([self._batch, self._length])
            else:
                is_tokens = size == self._length and (after[0] == self._batch or (new, len(after)) == (1, 3))
            if is_tokens and self._size(after[new + 1 :]) == self._size(before[axis + 1 :]):
                return new
        raise Unsuitable("it mixes tokens")

    def _attend(self, draft: Draft, attention: Attention) -> None:
        for operand in (each for each in attention.operands if each.name in self.token_axes):
            is_usual = self.token_axes[operand.name] == len(draft.shape(operand.name)) + operand.token_axis
            require(is_usual, "it attends along another axis than the tokens'")
        require(not any(mask.value in self.token_axes for mask in attention.masks), "its scores have a bias by token")
        require(attention.outside_readers(self._graph) <= {"Shape"}, "its scores are also read elsewhere")
        require(self._is_self_attention(attention), "its queries and its keys are not the same tokens")
        require(self._probe.hides_padding(attention), "it attends to padding")
        self.token_axes[attention.context] = len(draft.shape(attention.context)) - 2

    def _is_self_attention(self, attention: Attention) -> bool:
        """Only then does a mask that hides keys say which queries are padding."""
        query, key = attention.query.projection, attention.key.projection
        if not (query and key and attention.query.name in self.token_axes):
            return False
        return origin(self._graph, query.input) == origin(self._graph, key.input)

    def _size(self, shape: Sequence[Dim]) -> Dim:
        return self._graph.resolved(product(shape))


def _mixed_axes(draft: Draft) -> list[int]:
    """Those along which an element of the result may depend on other elements of the input."""
    node = draft.node
    rank = len(draft.shape())
    is_old_softmax = is_op(node, "Softmax", "LogSoftmax") and draft.graph.editor.opset < _SOFTMAX_HAS_ONE_AXIS
    if is_op(node, "Gemm", "MatMul"):
        require(projection_at(draft.graph, node), "it is no product by a stored matrix")
        axes = [-1]
    elif is_old_softmax or is_op(node, *NORMS):
        axes = list(range(draft.setting("axis") % rank, rank))
    elif is_op(node, "ArgMax", "Concat", "Gather", "LogSoftmax", "Softmax", "Split"):
        axes = [draft.setting("axis")]
    elif is_op(node, "Slice", *REDUCING):
        axes = draft.setting("axes") or list(range(rank))
    else:
        raise Unsuitable("it is not known to work token by token")
    return [axis % rank for axis in axes]
