"""From what the user calls a value, a node or a module, to values of the main graph."""

from __future__ import annotations

from collections.abc import Container, Iterable
from difflib import get_close_matches

from onnx import NodeProto

from onnxlens.api import Editor, GraphEditor, UsageError, nodes_named


def made_from(graph: GraphEditor, sources: Iterable[str], stops: Container[str] = ()) -> dict[str, None]:
    """These values and those that depend on them, in running order. Nothing is followed through the `stops`."""
    found = dict.fromkeys(sources)
    for node in graph.nodes():
        if any(name in found for name in graph.reads(node)):
            found |= dict.fromkeys(name for name in node.output if name and name not in stops)
    return found


def fed_inputs(editor: Editor) -> list[str]:
    """Those that are no weights."""
    stored = {tensor.name for tensor in editor.proto.graph.initializer}
    return [value.name for value in editor.proto.graph.input if value.name not in stored]


def _varying_values(editor: Editor) -> dict[str, None]:
    return made_from(editor.main, fed_inputs(editor))


def values_into(editor: Editor, word: str) -> list[str]:
    """The value of that name, or else what enters the node or the module."""
    if _is_value(editor, word):
        return [word]
    nodes = _nodes(editor, word)
    made = {name for node in nodes for name in node.output}
    read = {name for node in nodes for name in editor.main.reads(node)} - made
    return _some([name for name in _varying_values(editor) if name in read], word)


def values_out_of(editor: Editor, word: str) -> list[str]:
    """The value of that name, or else what leaves the node or the module, but for sizes that it only measured."""
    if _is_value(editor, word):
        return [word]
    graph = editor.main
    nodes = _nodes(editor, word)
    inside = set(map(id, nodes))
    varying = _varying_values(editor)
    made = dict.fromkeys(name for node in nodes for name in node.output if name in varying)
    leaving = [name for name in made if graph.is_output(name) or not inside.issuperset(map(id, graph.consumers(name)))]
    return _some([name for name in leaving if graph.tensor(name).value is None] or leaving, word)


def _is_value(editor: Editor, word: str) -> bool:
    return editor.main.producer(word) is not None or any(value.name == word for value in editor.proto.graph.input)


def _nodes(editor: Editor, word: str) -> list[NodeProto]:
    found = nodes_named(editor, [word])[word]
    if own := list(filter(editor.main.owns, found)):
        return own
    if found or any(graph.producer(word) for graph in editor.graphs()):
        raise UsageError(f"'{word}' lies inside an If or a Loop. Name a value of the main graph.")
    if editor.main.stored(word) is not None:
        raise UsageError(f"'{word}' is a weight. Name a value that a node makes.")
    near = get_close_matches(word, list(_varying_values(editor)), 1)
    hint = f"Did you mean '{near[0]}'?" if near else "`cost --by module` lists the modules."
    raise UsageError(f"The model has no value, node or module '{word}'. {hint}")


def _some(names: list[str], word: str) -> list[str]:
    if not names:
        raise UsageError(f"Nothing that depends on an input passes through '{word}'.")
    return names
