"""Pairing the nodes of two models by structure. Exporters renumber names, so a name never counts by itself.

Nodes that are unmistakable are paired first, and pairs then spread along edges. Each round accepts
weaker evidence than the one before.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

from onnxlens.model.graph import Weight
from onnxlens_commands.diff.structure import Edge, Structure, Vertex

Key: TypeAlias = Callable[[Vertex], Hashable]
"""Evidence: equal keys suggest the same node. None is no evidence."""

_MAX_REPLACEMENT = 8


_SURE_ANCHORS: list[Key] = [
    lambda vertex: (vertex.above, vertex.below, vertex.fingerprint),
    lambda vertex: (vertex.op, vertex.fingerprint) if vertex.fingerprint else None,
]
_ONE_SIDED_ANCHORS: list[Key] = [lambda vertex: vertex.above, lambda vertex: vertex.below]
_TIE_BREAKS: list[Key] = [
    lambda _: True,
    lambda vertex: vertex.fingerprint,
    lambda vertex: vertex.below,
    lambda vertex: vertex.nearby,
]


def match(before: Structure, after: Structure) -> dict[Vertex, Vertex]:
    """For each vertex of `before` that has one, its counterpart in `after`."""
    matcher = _Matcher(before.vertices, after.vertices)
    for ours, theirs in (before.inputs, after.inputs), (before.outputs, after.outputs):
        matcher.pair_unique(ours, theirs, lambda vertex: vertex.name)
        for a, b in zip(matcher.free(ours), matcher.free(theirs), strict=False):
            matcher.pair(a, b)
    matcher.run()
    return matcher.pairs


class _Matcher:
    def __init__(self, before: Sequence[Vertex], after: Sequence[Vertex]) -> None:
        self._before, self._after = before, after
        self.pairs: dict[Vertex, Vertex] = {}
        self._taken: set[Vertex] = set()
        self._frontier: deque[Vertex] = deque()

    def run(self) -> None:
        for key in _SURE_ANCHORS:
            self.pair_unique(self._before, self._after, key)
        self._spread(_alike)
        for key in (_named_layer, *_ONE_SIDED_ANCHORS):
            self.pair_unique(self._before, self._after, key)
            self._spread(_alike)
        for guess in False, True:
            for likeness in _alike, _same_op:
                self._frontier.extend(self.pairs)
                self._spread(likeness, guess)
            self.pair_unique(self._before, self._after, lambda vertex: (vertex.op, vertex.name, vertex.nearby))
            self._spread(_alike)
        for ours, theirs in self._buckets(self._before, self._after, lambda vertex: vertex.above):
            self._pair_in_order(ours, theirs)
        pending = list(self.pairs)
        while pending:
            pending += self._pair_replacements(pending.pop())

    def free(self, vertices: Iterable[Vertex]) -> list[Vertex]:
        return [vertex for vertex in dict.fromkeys(vertices) if vertex not in self._taken]

    def pair(self, a: Vertex, b: Vertex) -> None:
        if a not in self._taken and b not in self._taken:
            self.pairs[a] = b
            self._taken.update((a, b))
            self._frontier.append(a)

    def pair_unique(self, ours: Iterable[Vertex], theirs: Iterable[Vertex], key: Key) -> None:
        for a, b in self._buckets(ours, theirs, key):
            if len(a) == len(b) == 1:
                self.pair(a[0], b[0])

    def _buckets(
        self, ours: Iterable[Vertex], theirs: Iterable[Vertex], key: Key
    ) -> list[tuple[list[Vertex], list[Vertex]]]:
        buckets: dict[Hashable, tuple[list[Vertex], list[Vertex]]] = defaultdict(lambda: ([], []))
        for side, vertices in enumerate((ours, theirs)):
            for vertex in self.free(vertices):
                buckets[key(vertex)][side].append(vertex)
        return [bucket for evidence, bucket in buckets.items() if evidence is not None and all(bucket)]

    def _pair_in_order(self, ours: Sequence[Vertex], theirs: Sequence[Vertex]) -> None:
        """For twins. Each pair spreads before the next is chosen, so that twins' neighbours stay together."""
        left = deque(theirs)
        for a in ours:
            while left and left[0] in self._taken:
                left.popleft()
            if left:
                self.pair(a, left[0])
                self._spread(_alike)

    def _spread(self, likeness: Key, guess: bool = False) -> None:
        while self._frontier:
            a = self._frontier.popleft()
            b = self.pairs[a]
            for ours, theirs in _sources(a, b):
                if likeness(ours) == likeness(theirs):
                    self.pair(ours, theirs)
            if guess:
                self._guess_readers(a, b, likeness)
                continue
            for readers in self._buckets(a.readers, b.readers, likeness):
                for key in _TIE_BREAKS:
                    self.pair_unique(*readers, key)

    def _guess_readers(self, a: Vertex, b: Vertex, likeness: Key) -> None:
        waiting = self._frontier
        self._frontier = deque()
        for ours, theirs in self._buckets(a.readers, b.readers, likeness):
            for key in (*_TIE_BREAKS[1:], lambda vertex: vertex.name, _TIE_BREAKS[0]):
                for twins in self._buckets(ours, theirs, key):
                    self._pair_in_order(*twins)
        self._frontier = waiting

    def _pair_replacements(self, a: Vertex) -> Iterator[Vertex]:
        """Where a pair's inputs come from different ops, one became the other, or became one behind it.

        Yields the vertices that found kin, as what lies behind those is worth a look too.
        """
        for ours, theirs in _sources(a, self.pairs[a]):
            are_free = self.free([ours, theirs]) == [ours, theirs]
            if are_free and ours.node and theirs.node and ours.computes == theirs.computes:
                others = self._behind(theirs)
                nearest = ((x, max(others, key=partial(_kinship, x))) for x in self._behind(ours))
                kin = next((pair for pair in nearest if any(_kinship(*pair))), None)
                self.pair(*kin or (ours, theirs))
                if kin:
                    yield kin[0]

    def _behind(self, vertex: Vertex) -> list[Vertex]:
        found = [vertex]
        for each in found:
            sources = (source.vertex for source in each.sources if isinstance(source, Edge) and source.vertex.computes)
            found += [source for source in self.free(sources) if source not in found][: _MAX_REPLACEMENT - len(found)]
        return found


def _named_layer(vertex: Vertex) -> Hashable:
    """For a layer whose neighbours and weights have all changed, as by quantization."""
    preparers = [source.vertex for source in vertex.sources if isinstance(source, Edge) and not source.vertex.computes]
    weights = (source for each in (vertex, *preparers) for source in each.sources if isinstance(source, Weight))
    shapes = tuple(sorted(weight.shape for weight in weights if len(weight.shape) > 1))
    return (vertex.op, vertex.name, shapes) if shapes and vertex.computes else None


def _alike(vertex: Vertex) -> Hashable:
    return vertex.own


def _same_op(vertex: Vertex) -> Hashable:
    return vertex.op


def _sources(a: Vertex, b: Vertex) -> Iterator[tuple[Vertex, Vertex]]:
    for ours, theirs in zip(a.sources, b.sources, strict=False):
        if isinstance(ours, Edge) and isinstance(theirs, Edge):
            yield ours.vertex, theirs.vertex


def _kinship(a: Vertex, b: Vertex) -> tuple[bool, bool, bool]:
    """Whether they are one op; failing that, MatMul and MatMulInteger share a weight's shape and a name."""
    shapes = [{s.shape for s in vertex.sources if isinstance(s, Weight) and len(s.shape) > 1} for vertex in (a, b)]
    shorter, longer = sorted((vertex.op.rpartition("::")[2] for vertex in (a, b)), key=len)
    return shorter == longer, bool(shapes[0] & shapes[1]), shorter in longer and len(shorter) > 3
