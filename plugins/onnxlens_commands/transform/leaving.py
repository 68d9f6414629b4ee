"""Which layers a conversion must leave alone, whatever its accuracy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from onnx import NodeProto

from onnxlens.editing.editor import Editor
from onnxlens.model.modules import TOP_LEVEL, module_path
from onnxlens.model.protos import graphs_in, subgraphs
from onnxlens.support.errors import UsageError

EXCLUDED = "excluded"
FAILS = "ONNX Runtime fails on its converted form"

_WILDCARDS = frozenset("*?[")
_MAX_TRIALS = 32


def excluded(editor: Editor, patterns: Collection[str]) -> dict[str, str]:
    """The nodes that these name, those in the modules that they name, and those inside either."""
    found: dict[str, str] = {}
    for pattern, matches in nodes_named(editor, patterns).items():
        if not matches:
            raise UsageError(
                f"--exclude '{pattern}' matches no node or module. "
                "A pattern is for a whole name, as in '*/attention/*'; `cost --by module` lists the modules."
            )
        for node in matches:
            found |= dict.fromkeys(map(editor.name_of, [node, *_inside(node)]), EXCLUDED)
    return found


def nodes_named(editor: Editor, patterns: Collection[str]) -> dict[str, list[NodeProto]]:
    """For each name of a node or a module, as reports print it, its nodes. * and ? are wildcards."""
    nodes = [node for graph in editor.graphs() for node in graph.nodes()] if patterns else []
    by_name = defaultdict(list)
    for node in nodes:
        for name in _names(editor, node):
            by_name[name].append(node)
    found = {}
    for pattern in patterns:
        fitting = [name for name in by_name if fnmatchcase(name, pattern)] if _WILDCARDS.intersection(pattern) else []
        found[pattern] = [node for name in (*fitting, pattern, pattern.strip("/")) for node in by_name.get(name, ())]
    return found


def _names(editor: Editor, node: NodeProto) -> Iterator[str]:
    """Its own, and those of the modules that it is in."""
    yield editor.name_of(node)
    yield node.name
    path = module_path(editor.name_of(node), node.metadata_props)
    for depth in range(1, len(path) + 1):
        yield "/".join(path[:depth])
        yield ".".join(path[:depth])
    if not path:
        yield TOP_LEVEL


def _inside(node: NodeProto) -> list[NodeProto]:
    return [inner for body in subgraphs(node) for graph in graphs_in(body) for inner in graph.node]


def inner_layers(editor: Editor, layers: Container[str]) -> dict[str, list[str]]:
    """By If, Loop or Scan of the main graph, the layers inside it."""
    inner = {editor.name_of(node): map(editor.name_of, _inside(node)) for node in editor.main.nodes()}
    found = {owner: [name for name in names if name in layers] for owner, names in inner.items()}
    return {owner: names for owner, names in found.items() if names}


def unconvertible(layers: Sequence[str], works: Callable[[Mapping[str, str]], bool]) -> dict[str, str]:
    """By halving, the layers that make a conversion fail. `works` tries it with some layers left alone."""
    left = dict.fromkeys(layers, FAILS)
    pending = [list(layers)]
    trials = 0
    while pending and trials < _MAX_TRIALS:
        group = pending.pop(0)
        middle = len(group) // 2
        for half in (group[:middle], group[middle:]) if middle else ():
            trials += 1
            tried = set(half)
            others = {name: FAILS for name in left if name not in tried}
            if works(others):
                left = others
            else:
                pending.append(half)
    return left
