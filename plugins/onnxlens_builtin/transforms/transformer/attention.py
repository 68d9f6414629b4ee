"""Finding attention: written out by either of PyTorch's exporters, or as one op."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from onnx import NodeProto

from onnxlens.api import Dim, Draft, GraphEditor, Matcher, Pattern, Shape, Unsuitable, pattern, product, require
from onnxlens_builtin.transforms.rewriting import scalar
from onnxlens_builtin.transforms.simplify.sweeping import is_op, made_by
from onnxlens_builtin.transforms.transformer.projections import Projection, projection_at, traced

_MOST_STEPS = 8  # between the product of queries and keys, and the Softmax
_HEADS_FIRST = [0, 2, 1, 3]
_TOKENS_LAST = [0, 2, 3, 1]
_FUSED = "Attention", "com.microsoft::MultiHeadAttention"

_Masking = Literal["added", "true hides", "true shows"]

_RESHAPED = pattern(lambda op, x: op.Reshape(x, ..., allowzero=...))
_PASSED = pattern(lambda op, x: op.Identity(x) | op.Cast(x, to=..., saturate=...) | _RESHAPED)
_SCALED = pattern(lambda op, x, number: x * number | x / number)
_MASKED: dict[_Masking, Pattern] = {
    "true hides": pattern(lambda op, x, mask, fill: op.Where(mask, fill, x)),
    "true shows": pattern(lambda op, x, mask, fill: op.Where(mask, x, fill)),
    "added": pattern(lambda op, x, mask: x + mask),
}
_PRODUCT = pattern(lambda op, left, right: op.MatMul(left, right))
_GUARDED = pattern(lambda op, x: op.Where(op.IsNaN(x), 0, x))
_TRANSPOSED = pattern(lambda op, x, perm: op.Transpose(x, perm=perm))


class Mask(NamedTuple):
    """One step that hides or biases scores."""

    value: str
    how: _Masking
    fill: str | None
    """What hidden scores are replaced by."""
    scores: Shape
    """Their shape at that step."""


class Operand(NamedTuple):
    """The queries, the keys or the values."""

    name: str
    """As the attention's own nodes read them."""
    token_axis: int
    """Counted from the end."""
    flat: str | None
    """The same with the heads side by side, if nothing but splitting was done since."""
    projection: Projection | None
    split: str | None = None
    """Between the two, as [batch, tokens, heads, depth]."""


class Attention(NamedTuple):
    """`softmax(scale * query @ key + masks) @ value`, for each head."""

    nodes: Sequence[NodeProto]
    """From its operands to its context, the last first."""
    query: Operand
    key: Operand
    value: Operand
    heads: int | None
    scale: float
    masks: Sequence[Mask]
    weights: str | None
    """What its Softmax gives. None if it is one op."""
    is_guarded: bool
    """Whether a query with nothing to attend to gives zeros in place of NaN."""
    merged: str | None
    """Its context with the heads side by side again."""
    out: Projection | None

    @property
    def operands(self) -> tuple[Operand, Operand, Operand]:
        return self.query, self.key, self.value

    @property
    def context(self) -> str:
        return self.nodes[0].output[0]

    def outside_readers(self, graph: GraphEditor) -> set[str]:
        """The op types that read its scores or its weights too, with "" if the graph returns them."""
        inside = set(map(id, self.nodes))
        names = [node.output[0] for node in self.nodes[1:]]
        readers = {node.op_type for name in names for node in graph.consumers(name) if id(node) not in inside}
        return readers | ({""} if any(map(graph.is_output, names)) else set())


class _Stripped(NamedTuple):
    """A value, before some nodes that only scaled it or regrouped its leading axes."""

    name: str
    scale: float
    nodes: list[NodeProto]


def attentions(graph: GraphEditor) -> list[Attention]:
    """In order. The editor must assume the usual sizes, or most exports show no axis to be the same as another."""
    finder = _Finder(graph)
    found = []
    for node in graph.nodes("MatMul", *_FUSED):
        with suppress(Unsuitable):
            found.append(finder.written_out(node) if node.op_type == "MatMul" else finder.fused(node))
    return found


class _Finder:
    def __init__(self, graph: GraphEditor) -> None:
        self._graph = graph
        self._matcher = Matcher(graph)

    def written_out(self, last: NodeProto) -> Attention:
        """From the product of its weights and its values."""
        require(not self._graph.stored(last.input[1]), "it is a projection")
        guard = next(self._matcher.at(_GUARDED, last.input[0]), None)
        weights = self._stripped(guard.bound["x"] if guard else last.input[0])
        softmax = made_by(self._graph, weights.name, "Softmax")
        rank = len(self._shape(weights.name))
        require(weights.scale == 1 and rank > 2 and softmax.setting("axis") in (-1, rank - 1), "it is no attention")
        weighing = [*(guard.nodes if guard else ()), *weights.nodes, softmax.node]
        for masks, steps, scores in self._scores(softmax.input(0), _MOST_STEPS):
            first = made_by(self._graph, scores.name, "MatMul").node
            query, query_scale, heads = self._split(first.input[0], is_transposed=False)
            key, key_scale, _ = self._split(first.input[1], is_transposed=True)
            value, value_scale, _ = self._split(last.input[1], is_transposed=False)
            merged = self._merged(last.output[0])
            return Attention(
                nodes=[last, *weighing, *steps, *scores.nodes, first],
                query=query,
                key=key,
                value=value if value_scale == 1 else value._replace(flat=None),
                heads=heads,
                scale=scores.scale * query_scale * key_scale,
                masks=masks,
                weights=weights.name,
                is_guarded=guard is not None,
                merged=merged,
                out=self._out(merged),
            )
        raise Unsuitable("its scores are no product")

    def fused(self, node: NodeProto) -> Attention:
        """ONNX's op takes its operands split into heads or not, and the runtime's takes them flat."""
        draft = Draft(self._graph, node)
        require(all(map(draft.input, range(3))), "its operands are packed into one")
        mask = draft.input(5 if node.domain else 3)
        require(set(node.input[3:]) <= {"", mask} and not any(node.output[1:]), "it has a cache, or a bias of its own")
        shape = draft.shape()
        if len(shape) == 4:
            query, key, value = (self._split(name, is_transposed=False)[0] for name in node.input[:3])
            heads, depth, merged = shape[1], shape[3], self._merged(node.output[0])
        else:
            query, key, value = (Operand(name, -2, name, self._projection(name)) for name in node.input[:3])
            heads = draft.setting("num_heads") or draft.setting("q_num_heads")
            depth, merged = shape[2] // heads, node.output[0]
        if not (isinstance(heads, int) and isinstance(depth, int)):
            raise Unsuitable("the size of its heads is not fixed")
        scores = shape[0], heads, shape[-2], draft.shape(1)[-2]
        is_boolean = bool(mask) and self._graph.tensor(mask).dtype == "bool"
        masks = [Mask(mask, "true shows" if is_boolean else "added", None, scores)] if mask else []
        scale = draft.setting("scale") or 1 / math.sqrt(depth)
        is_guarded = not node.domain
        return Attention([node], query, key, value, heads, scale, masks, None, is_guarded, merged, self._out(merged))

    def _scores(self, name: str, depth: int) -> Iterator[tuple[list[Mask], list[NodeProto], _Stripped]]:
        """The ways back to a product: the masks in order, their nodes, and that product with its scale."""
        scores = self._stripped(name)
        if any(not self._graph.stored(each.bound["right"]) for each in self._matcher.at(_PRODUCT, scores.name)):
            yield [], [], scores
        if not depth or scores.scale != 1:
            return
        for how, masking in _MASKED.items():
            for found in self._matcher.at(masking, scores.name):
                mask = Mask(found.bound["mask"], how, found.bound.get("fill"), self._shape(scores.name))
                for masks, steps, source in self._scores(found.bound["x"], depth - 1):
                    yield [*masks, mask], [*scores.nodes, *found.nodes, *steps], source

    def _stripped(self, name: str, scale: float = 1) -> _Stripped:
        nodes = []
        while step := self._step_back(name):
            node, name, factor = step
            nodes.append(node)
            scale *= factor
        return _Stripped(name, scale, nodes)

    def _step_back(self, name: str) -> tuple[NodeProto, str, float] | None:
        graph = self._graph
        for found in self._matcher.at(_PASSED, name):
            x = found.bound["x"]
            if graph.tensor(x).dtype == graph.tensor(name).dtype and self._keeps_rows(x, name):
                return found.nodes[0], x, 1
        for found in self._matcher.at(_SCALED, name):
            if number := scalar(graph, found.bound["number"]):
                (node,) = found.nodes
                return node, found.bound["x"], number if node.op_type == "Mul" else 1 / number
        return None

    def _keeps_rows(self, before: str, after: str) -> bool:
        """Exporters lay the heads along the batch and back, which changes no head's matrix."""
        shapes = self._shape(before), self._shape(after)
        return min(map(len, shapes)) > 2 and shapes[0][-2:] == shapes[1][-2:]

    def _split(self, name: str, is_transposed: bool) -> tuple[Operand, float, int | None]:
        """With what it was scaled by on the way, and how many heads it has."""
        operand = Operand(name, -1 if is_transposed else -2, None, self._projection(name))
        given = self._shape(name)
        scale = self._stripped(name).scale
        count = given[1] if len(given) == 4 and isinstance(given[1], int) else None
        perm, source = self._before_transpose(name, 1)
        if is_transposed and perm in ([0, 2, 1], [0, 1, 3, 2]):
            perm, source = self._before_transpose(source.name, source.scale)
            is_transposed = False
        if perm == (_TOKENS_LAST if is_transposed else _HEADS_FIRST):
            split = self._shape(source.name)
            for found in self._matcher.at(_RESHAPED, source.name):
                if self._is_side_by_side(found.bound["x"], split) and isinstance(split[2], int):
                    return operand._replace(flat=found.bound["x"], split=source.name), source.scale, split[2]
        return operand, scale, count

    def _before_transpose(self, name: str, scale: float) -> tuple[list[int] | None, _Stripped]:
        stripped = self._stripped(name, scale)
        for found in self._matcher.at(_TRANSPOSED, stripped.name):
            return found.bound["perm"], stripped._replace(name=found.bound["x"])
        return None, stripped

    def _is_side_by_side(self, flat: str, split: Shape) -> bool:
        """Whether it has a row for each token of [batch, tokens, heads, depth]."""
        shape = self._shape(flat)
        width: Dim = self._graph.resolved(product(split[2:]))
        return shape[-1:] == (width,) and (len(shape) == 2 or shape[:-1] == split[:2])

    def _merged(self, context: str) -> str | None:
        for turned in self._matcher.after(_TRANSPOSED, self._regrouped(context), perm=_HEADS_FIRST):
            name = turned.nodes[0].output[0]
            for found in self._matcher.after(_RESHAPED, name, x=name):
                merged = found.nodes[0].output[0]
                if self._is_side_by_side(merged, self._shape(name)):
                    return merged
        return None

    def _regrouped(self, name: str) -> str:
        readers = self._graph.consumers(name)
        if len(readers) == 1 and is_op(readers[0], "Reshape") and self._keeps_rows(name, readers[0].output[0]):
            return readers[0].output[0]
        return name

    def _projection(self, name: str) -> Projection | None:
        return next(iter(traced(self._graph, name).projections), None)

    def _out(self, name: str | None) -> Projection | None:
        """On the way there, tokens may be laid flat or picked."""
        while name:
            readers = [node for node in self._graph.consumers(name) if not is_op(node, "Shape")]
            if len(readers) != 1 or readers[0].input[0] != name:
                return None
            if not is_op(readers[0], "Cast", "Gather", "Reshape", "Slice"):
                return projection_at(self._graph, readers[0])
            name = readers[0].output[0]
        return None

    def _shape(self, name: str) -> Shape:
        """Empty if it is not known."""
        return tuple(map(self._graph.resolved, self._graph.tensor(name).shape or ()))
