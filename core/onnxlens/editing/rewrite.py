"""A pattern, and what replaces it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from onnxlens.editing import patterns
from onnxlens.editing.draft import Draft, Unsuitable, require
from onnxlens.editing.editor import Editor, GraphEditor
from onnxlens.editing.matching import Match, Matcher
from onnxlens.editing.patterns import Pattern, Variable, last_ops
from onnxlens.model.graph import op_label

Replacement: TypeAlias = Callable[..., str | Sequence[str]]


@dataclass(frozen=True)
class Rewrite:
    """Made by `@rewrite`. It serves as a transform's `apply`, and reaches subgraphs and functions."""

    outputs: Sequence[Pattern]
    variables: Sequence[str]
    replacement: Replacement
    says: str

    def __call__(self, editor: Editor, options: object = None) -> None:
        for model in editor.with_functions():
            for graph in model.graphs():
                self.in_graph(graph, options)

    def in_graph(self, graph: GraphEditor, options: object = None) -> None:
        """Replace every match in one graph. One that is refused is reported, with the reason."""
        first = Variable("0") & self.outputs[0]  # each output is bound to its number
        for node in filter(graph.owns, graph.nodes(*map(op_label, last_ops(first)))):
            starts = (found for name in node.output[:] for found in Matcher(graph).at(first, name))
            reasons = []
            for found in (whole for start in starts for whole in self._completed(graph, start, 1)):
                try:
                    self._replace(graph, found, options)
                    break
                except Unsuitable as reason:
                    reasons.append(str(reason))
            else:
                if reasons:
                    graph.editor.left(node, reasons[0])

    def _completed(self, graph: GraphEditor, found: Match, done: int) -> Iterator[Match]:
        """Each further output reads something that those before it read or make."""
        if done == len(self.outputs):
            yield found
            return
        wanted = Variable(str(done)) & self.outputs[done]
        taken = {found.bound[str(number)] for number in range(done)}
        for value in dict.fromkeys(name for node in found.nodes for name in (*node.input, *node.output) if name):
            for more in Matcher(graph).after(wanted, value, **found.bound):
                if more.bound[str(done)] not in taken:
                    yield from self._completed(graph, Match(more.bound, found.nodes + more.nodes), done + 1)

    def _replace(self, graph: GraphEditor, found: Match, options: object) -> None:
        results = [found.bound[str(number)] for number in range(len(self.outputs))]
        inside = set(map(id, found.nodes))
        for name in (name for node in found.nodes for name in node.output if name and name not in results):
            is_private = not graph.is_output(name) and inside.issuperset(map(id, graph.consumers(name)))
            require(is_private, "a value inside the pattern is also used elsewhere")
        makers = {id(node): node for node in found.nodes if set(node.output).intersection(results)}
        earliest, *later = sorted(makers.values(), key=graph.position)
        draft = Draft(graph, earliest, options)
        made = self.replacement(draft, **{name: found.bound.get(name) for name in self.variables})
        if isinstance(made, str) and results == earliest.output[:1]:
            is_changed = draft.become(made)
        else:
            sources = dict(zip(results, [made] if isinstance(made, str) else made, strict=True))
            _require_ready(graph, found, graph.position(earliest))
            draft.insert()
            ends = (node for node in (*reversed(later), earliest) if graph.owns(node))
            is_changed = sum(graph.bypass(node, [sources.get(name, name) for name in node.output]) for node in ends) > 0
        if is_changed:
            graph.editor.changed(self.says)


def _require_ready(graph: GraphEditor, found: Match, position: int) -> None:
    """The new nodes go before the first output, so what they may read must be there by then."""
    inside = set(map(id, found.nodes))
    sources = filter(None, (graph.producer(name) for node in found.nodes for name in node.input))
    outside = (node for node in sources if id(node) not in inside and graph.owns(node))
    require(all(graph.position(node) < position for node in outside), "an input is made after one of its outputs")


def rewrite(pattern: Callable[..., Pattern | Sequence[Pattern]], says: str = "") -> Callable[[Replacement], Rewrite]:
    """Decorates the function that drafts a pattern's replacement.

    Both take `op` and then the same variables. The replacement's `op` is a `Draft`, and each variable is a value's
    name, an attribute, or None if the match lacks it. It returns the value that replaces the pattern's, or raises
    `Unsuitable`. A pattern with several outputs is a tuple, and so is its replacement.

    Args:
        pattern: Such as `lambda op, x: x * op.Sigmoid(x)`. Operands of Add, Mul and the like match in either order.
        says: What the report calls the change. By default, the function's name.
    """
    built = patterns.pattern(pattern)
    variables = patterns.variables_of(pattern)
    outputs = [built] if isinstance(built, Pattern) else built

    def decorate(replacement: Replacement) -> Rewrite:
        return Rewrite(outputs, variables, replacement, says or replacement.__name__.replace("_", " ").strip())

    return decorate
