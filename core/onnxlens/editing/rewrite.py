"""A pattern, and what replaces it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass

from onnxlens.editing.draft import Draft, Unsuitable, require
from onnxlens.editing.editor import Editor, GraphEditor
from onnxlens.editing.patterns import Match, Matcher, Ops, Pattern, Variable, last_ops
from onnxlens.model.graph import op_label


@dataclass(frozen=True)
class Rewrite:
    """Made by `@rewrite`. It serves as a transform's `apply`, and reaches subgraphs and functions."""

    pattern: Pattern
    replacement: Callable[..., str]
    says: str

    def __call__(self, editor: Editor, options: object = None) -> None:
        for model in editor.with_functions():
            for graph in model.graphs():
                self.in_graph(graph, options)

    def in_graph(self, graph: GraphEditor, options: object = None) -> None:
        """Replace every match in one graph. One that is refused is reported, with the reason."""
        for node in filter(graph.owns, graph.nodes(*map(op_label, last_ops(self.pattern)))):
            reasons = []
            for found in Matcher(graph).matches(self.pattern, node.output[0], Match({}, ())):
                try:
                    self._replace(Draft(graph, node, options), found)
                    break
                except Unsuitable as reason:
                    reasons.append(str(reason))
            else:
                if reasons:
                    graph.editor.left(node, reasons[0])

    def _replace(self, draft: Draft, found: Match) -> None:
        graph, last = draft.graph, draft.node
        inside = set(map(id, found.nodes))
        for name in (name for node in found.nodes for name in node.output if name and name != last.output[0]):
            is_private = not graph.is_output(name) and inside.issuperset(map(id, graph.consumers(name)))
            require(is_private, "a value inside the pattern is also used elsewhere")
        if draft.become(self.replacement(draft, **found.bound)):
            graph.editor.changed(self.says)


def rewrite(pattern: Callable[..., Pattern], says: str = "") -> Callable[[Callable[..., str]], Rewrite]:
    """Decorates the function that drafts a pattern's replacement.

    Both take `op` and then the same variables. The replacement's `op` is a `Draft`, and each variable is a value's
    name or an attribute. It returns the value that replaces the pattern's, or raises `Unsuitable`.

    Args:
        pattern: Such as `lambda op, x: x * op.Sigmoid(x)`. Operands of Add, Mul and the like match in either order.
        says: What the report calls the change. By default, the function's name.
    """
    variables = list(inspect.signature(pattern).parameters)[1:]
    built = pattern(Ops(), *map(Variable, variables))
    return lambda replacement: Rewrite(built, replacement, says or replacement.__name__.replace("_", " ").strip())
