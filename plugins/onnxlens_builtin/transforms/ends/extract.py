"""Cutting out the part of a model that lies between some values."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass, field

from onnx import GraphProto

from onnxlens.api import Editor, GraphEditor, Transform, UsageError, ends_of
from onnxlens_builtin.samples.placing import POSTPROCESSING, PREPROCESSING
from onnxlens_builtin.tasks.evidence import CONFIG
from onnxlens_builtin.transforms.ends.naming import fed_inputs, made_from, values_into, values_out_of
from onnxlens_builtin.transforms.ends.ports import declarations, keep_only, note_ends
from onnxlens_builtin.transforms.functions import remove_uncalled

_MOST_NAMED = 8


@dataclass(frozen=True)
class ExtractOptions:
    from_: tuple[str, ...] = field(
        default=(), metadata={"help": "Start at this value, or at what enters this node or module.", "metavar": "VALUE"}
    )
    to: tuple[str, ...] = field(
        default=(), metadata={"help": "End at this value, or at what leaves this node or module.", "metavar": "VALUE"}
    )


def _apply(editor: Editor, options: ExtractOptions) -> None:
    if not (options.from_ or options.to):
        raise UsageError("Say where to cut, with --from VALUE or --to VALUE. The name of a module will do.")
    graph = editor.main
    starts = list(dict.fromkeys(name for word in options.from_ for name in values_into(editor, word)))
    ends = list(dict.fromkeys(name for word in options.to for name in values_out_of(editor, word)))
    old_outputs = [value.name for value in editor.proto.graph.output]
    after = made_from(graph, starts)
    ends = ends or [name for name in old_outputs if name in after]
    needed = _needed(graph, ends, starts)
    for name in (name for name in starts if name not in needed):
        raise UsageError(f"No output of the part needs '{name}'. Is it after --to, or before another --from?")
    _require_whole(editor, starts, ends, needed, after)
    _cut(editor, starts, ends, needed)
    _forget_what_is_cut(editor, has_all_outputs=set(old_outputs) <= set(ends))


def _needed(graph: GraphEditor, ends: Iterable[str], starts: Collection[str] = ()) -> set[str]:
    """These values and all that they are made from, going back no further than the starts."""
    needed = set()
    pending = list(ends)
    while pending:
        name = pending.pop()
        if name not in needed and name not in starts and (node := graph.producer(name)):
            pending += graph.reads(node)
        needed.add(name)
    return needed


def _require_whole(
    editor: Editor, starts: Sequence[str], ends: Sequence[str], needed: set[str], after: Container[str]
) -> None:
    """The part may keep other inputs of the model, but none that the starts were made from."""
    graph = editor.main
    before = _needed(graph, starts) - set(starts)
    sources = [name for name in fed_inputs(editor) if name in before]
    tainted = made_from(graph, sources, starts).keys() & needed
    if not tainted:
        return
    made = needed - set(starts)
    crossing = dict.fromkeys(ends)
    for node in (node for node in graph.nodes() if not made.isdisjoint(node.output)):
        if any(name in after for name in graph.reads(node)):
            crossing |= dict.fromkeys(graph.reads(node))
    names = [f"'{name}'" for name in crossing if name in tainted and name not in after]
    more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
    raise UsageError(
        f"The cut is not whole. It is also crossed by {', '.join(names[:_MOST_NAMED])}{more}. "
        "Add a --from for each, or cut elsewhere."
    )


def _cut(editor: Editor, starts: Sequence[str], ends: Sequence[str], needed: set[str]) -> None:
    proto = editor.proto.graph
    old = GraphProto(input=proto.input, output=proto.output)
    inputs = {value.name: value for value in old.input if value.name in needed}
    outputs = {value.name: value for value in old.output}
    new_inputs = [name for name in starts if name not in inputs]
    new_outputs = [name for name in ends if name not in outputs]
    new = {value.name: value for value in declarations(editor, [*new_inputs, *new_outputs], new_inputs)}
    made = needed - set(starts)
    node_count = len(proto.node)
    keep_only(proto.node, lambda node: not made.isdisjoint(node.output))
    for node in proto.node:  # one that stays for the sake of another output must not make an input
        node.output[:] = [editor.fresh(name) if name in starts else name for name in node.output]
    keep_only(proto.initializer, lambda tensor: tensor.name in needed)
    keep_only(proto.sparse_initializer, lambda tensor: tensor.values.name in needed)
    keep_only(proto.value_info, lambda value: value.name in made and value.name not in new)
    del proto.input[:], proto.output[:]
    proto.input.extend([*(new[name] for name in new_inputs), *inputs.values()])
    proto.output.extend((outputs | new)[name] for name in ends)
    editor.changed("node cut off", node_count - len(proto.node))
    for kind, before, after in ("input", old.input, proto.input), ("output", old.output, proto.output):
        had, has = ([value.name for value in side] for side in (before, after))
        for name in (name for name in has if name not in had):
            editor.changed(f"new {kind} '{name}'")
        editor.changed(f"{kind} dropped", len(set(had) - set(has)))
    editor.refresh()
    remove_uncalled(editor)


def _forget_what_is_cut(editor: Editor, has_all_outputs: bool) -> None:
    ends = ends_of(editor.proto)
    graph = editor.proto.graph
    ports = {value.name for value in (*graph.input, *graph.output)}
    renamed = {name: first for name, first in ends["renamed"].items() if name in ports}
    inputs = {renamed.get(value.name, value.name) for value in graph.input}
    gone = [] if has_all_outputs else [POSTPROCESSING, CONFIG]
    if ends.get(PREPROCESSING, {}).get("input") not in inputs:
        gone.append(PREPROCESSING)
    note_ends(editor, {"renamed": renamed, **dict.fromkeys(gone)})


EXTRACT = Transform(
    name="extract",
    summary="Cut out the part between --from and --to.",
    apply=_apply,
    options=ExtractOptions,
    changes_ends=True,
)
