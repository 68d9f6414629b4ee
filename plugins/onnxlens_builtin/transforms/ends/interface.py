"""Other names and types for a model's inputs and outputs, more outputs, and metadata."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from onnx import ValueInfoProto

from onnxlens.api import ENDS_KEY, Editor, GraphEditor, Transform, UsageError, dtype_code, dtype_name, ends_of
from onnxlens_builtin.transforms.ends.naming import values_out_of
from onnxlens_builtin.transforms.ends.ports import declarations, keep_only, note_ends
from onnxlens_builtin.transforms.rewriting import cast_port

_FLOATS = "float16", "float32", "float64"
_INTEGERS = "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"
_INDICES = "int32", "int64"
_TAKING_ANY_TYPE = "Cast", "Shape", "Size"
_LOOKING_UP = "Gather", "GatherElements"
_MOVING = "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"
_MOVES_INTEGERS = 10  # the opset


@dataclass(frozen=True)
class InterfaceOptions:
    rename: Mapping[str, str] = field(
        default_factory=dict, metadata={"help": "Rename an input or an output.", "metavar": "OLD=NEW"}
    )
    retype: Mapping[str, str] = field(
        default_factory=dict,
        metadata={
            "help": "Set the type of an input or output, or of all that have one type: int64=int32.",
            "metavar": "NAME=TYPE",
        },
    )
    expose: tuple[str, ...] = field(
        default=(), metadata={"help": "Also return this value, or what leaves this node or module.", "metavar": "VALUE"}
    )
    metadata: Mapping[str, str] = field(
        default_factory=dict, metadata={"help": "Set an entry of the model's metadata.", "metavar": "KEY=VALUE"}
    )


def _apply(editor: Editor, options: InterfaceOptions) -> None:
    if options == InterfaceOptions():
        raise UsageError("Say what to change, with --rename, --retype, --expose or --metadata.")
    if options.expose:
        _expose(editor, options.expose)
    for name, dtype in _new_types(editor, options).items():
        _retype(editor, name, dtype)
    if renames := {old: new for old, new in options.rename.items() if old != new}:
        _rename(editor, renames)
    if ENDS_KEY in options.metadata:
        raise UsageError(f"The key {ENDS_KEY} is written by onnxlens itself. Choose another.")
    present = {entry.key: entry.value for entry in editor.proto.metadata_props}
    for key, text in options.metadata.items():
        editor.set_metadata(key, str(text))
        editor.changed("metadata entry set", present.get(key) != text)


def _expose(editor: Editor, words: Iterable[str]) -> None:
    outputs = {value.name for value in editor.proto.graph.output}
    exposed = dict.fromkeys(name for word in words for name in values_out_of(editor, word))
    for value in declarations(editor, [name for name in exposed if name not in outputs]):
        keep_only(editor.proto.graph.value_info, lambda each, name=value.name: each.name != name)
        editor.proto.graph.output.append(value)
        editor.changed(f"new output '{value.name}'")
    editor.refresh()


def _ports(editor: Editor) -> list[ValueInfoProto]:
    graph = editor.proto.graph
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in (*graph.input, *graph.output) if value.name not in weights]


def _require_port(editor: Editor, name: str) -> None:
    names = [value.name for value in _ports(editor)]
    if name not in names:
        raise UsageError(f"The model has no input or output '{name}'. It has {', '.join(names[:12])}.")


def _new_types(editor: Editor, options: InterfaceOptions) -> dict[str, str]:
    """A port may go by its old name or its new one."""
    own = {value.name: dtype_name(value.type.tensor_type.elem_type) for value in _ports(editor)}
    old_names = {new: old for old, new in options.rename.items() if new not in own}
    by_type = {word: dtype for word, dtype in options.retype.items() if word not in own and dtype_code(word)}
    for dtype in (dtype for dtype in options.retype.values() if dtype not in (*_FLOATS, *_INTEGERS)):
        raise UsageError(f"--retype takes one of {', '.join([*_FLOATS, *_INTEGERS])}, and not '{dtype}'.")
    wanted = {name: by_type[dtype] for name, dtype in own.items() if dtype in by_type}
    wanted |= {old_names.get(word, word): dtype for word, dtype in options.retype.items() if word not in by_type}
    for name, dtype in wanted.items():
        _require_port(editor, name)
        kind = next((kind for kind in (_FLOATS, _INTEGERS) if own[name] in kind), ())
        if dtype not in kind:
            choices = f"It can be {', '.join(kind)}" if kind else "Only numbers can be retyped"
            raise UsageError(f"'{name}' is {own[name] or 'no tensor'}, and cannot become {dtype}. {choices}.")
    return {name: dtype for name, dtype in wanted.items() if dtype != own[name]}


def _retype(editor: Editor, name: str, dtype: str) -> None:
    """The graph goes on computing in the old type, behind a Cast. Ids that are only looked up need none."""
    graph = editor.main
    old = next(value.type.tensor_type.elem_type for value in _ports(editor) if value.name == name)
    is_input = graph.producer(name) is None
    moved = _only_moved(graph, name) if is_input and dtype in _INDICES and dtype_name(old) in _INDICES else None
    if moved is None:
        cast_port(editor, name, dtype_code(dtype))
    else:
        for value in (value for value in (*graph.proto.input, *graph.proto.value_info) if value.name in moved):
            value.type.tensor_type.elem_type = dtype_code(dtype)
    editor.changed(f"{'input' if is_input else 'output'} made {dtype}")


def _only_moved(graph: GraphEditor, name: str) -> list[str] | None:
    """The value and its copies in other shapes, if none of their readers minds which type of index they have."""
    moved = [name]
    for value in moved:
        if graph.is_output(value):
            return None
        for node in graph.consumers(value):
            if node.domain not in ("", "ai.onnx") or not graph.owns(node):
                return None
            if node.op_type in _MOVING and value not in node.input[1:] and graph.editor.opset >= _MOVES_INTEGERS:
                moved.append(node.output[0])
            elif node.op_type not in _TAKING_ANY_TYPE and not (node.op_type in _LOOKING_UP and value != node.input[0]):
                return None
    return moved


def _rename(editor: Editor, names: Mapping[str, str]) -> None:
    """By way of spare names, so that two can change places."""
    for old in names:
        _require_port(editor, old)
    after = [names.get(name, name) for name in dict.fromkeys(value.name for value in _ports(editor))]
    for new in (new for new in names.values() if not new or after.count(new) > 1):
        raise UsageError(f"Two inputs or outputs would be called '{new}'." if new else "A name cannot be empty.")
    in_the_way = {new: editor.fresh(new) for new in names.values() if new not in names}
    spare = {old: editor.fresh(old) for old in names}
    for moves in in_the_way, spare, {spare[old]: new for old, new in names.items()}:
        graph = editor.main
        for old, new in moves.items():
            graph.rename(old, new)
            for value in (value for value in (*graph.proto.input, *graph.proto.output) if value.name == old):
                value.name = new
        editor.refresh()
    earlier = ends_of(editor.proto)["renamed"]
    first = {new: earlier.get(old, old) for old, new in names.items()}
    first |= {name: was for name, was in earlier.items() if name not in names}
    note_ends(editor, {"renamed": {name: was for name, was in first.items() if name != was}})
    editor.changed("input or output renamed", len(names))


INTERFACE = Transform(
    name="interface",
    summary="Rename or retype inputs and outputs, expose a value, or set metadata.",
    apply=_apply,
    options=InterfaceOptions,
    changes_ends=True,
    rewrites=["int64"],
    advised_options={"retype": {"int64": "int32"}},
)
