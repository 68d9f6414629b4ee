"""Raising a model's opset without losing anything else.

onnx's converter drops functions and doc strings, refuses sparse initializers and adds value_info. So it
is never given the model: it is given each node whose op has changed, alone, and its answer is spliced in.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import onnx
from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, defs, helper, version_converter

from onnxlens.api import Editor, Tensor, dtype_code
from onnxlens_builtin.transforms.rewriting import Unsuitable, require

_ONLY_GAINED_TYPES = ("Constant", "If", "Loop", "Scan")
_DEFAULT_DOMAIN = ("", "ai.onnx")


def raise_opset(editor: Editor, target: int) -> None:
    """Raises `Unsuitable`, with nothing changed, if some node cannot be converted."""
    source = editor.opset
    if source >= target:
        return
    plan = [
        (graph, node, _converted(editor, node, graph.tensor, source, target))
        for graph in editor.graphs()
        for node in graph.nodes()
    ]
    functions = [_converted_function(editor, function, target) for function in editor.proto.functions]
    for graph, node, replacement in plan:
        if replacement:
            graph.replace(node, replacement)
    for function, converted in zip(editor.proto.functions, functions, strict=True):
        function.CopyFrom(converted)
    for entry in editor.proto.opset_import:
        entry.version = target if entry.domain in _DEFAULT_DOMAIN else entry.version
    editor.require_ir_version(helper.find_min_ir_version_for([helper.make_opsetid("", target)]))
    editor.changed(f"model converted from opset {source} to {target}")


def _converted_function(editor: Editor, function: FunctionProto, target: int) -> FunctionProto:
    result = FunctionProto()
    result.CopyFrom(function)
    for entry in result.opset_import:
        if entry.domain in _DEFAULT_DOMAIN and entry.version < target:
            _convert_body(editor, result, entry.version, target)
            entry.version = target
    return result


def _convert_body(editor: Editor, body: FunctionProto | GraphProto, source: int, target: int) -> None:
    converted = GraphProto()
    for node in body.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _convert_body(editor, attribute.g, source, target)
        converted.node.extend(_converted(editor, node, lambda _: Tensor(), source, target) or [node])
    del body.node[:]
    body.node.extend(converted.node)


def _has_changed(node: NodeProto, source: int, target: int) -> bool:
    if node.domain not in _DEFAULT_DOMAIN or not defs.has(node.op_type, source):
        return False
    before, after = (defs.get_schema(node.op_type, version).since_version for version in (source, target))
    return before != after and (node.op_type not in _ONLY_GAINED_TYPES or before == 8)


def _converted(
    editor: Editor, node: NodeProto, known: Callable[[str], Tensor], source: int, target: int
) -> list[NodeProto] | None:
    """What replaces the node, or None if it means the same in both opsets."""
    if not _has_changed(node, source, target):
        return None
    references = [attribute.name for attribute in node.attribute if attribute.ref_attr_name]
    settings = [attribute for attribute in node.attribute if not attribute.ref_attr_name]
    bare = NodeProto(op_type=node.op_type, input=node.input, output=node.output, attribute=settings)
    try:
        graph = version_converter.convert_version(_alone(bare, known, source), target).graph
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise Unsuitable(f"onnx cannot convert a {node.op_type} from opset {source} to {target}") from error
    constants = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in graph.initializer]
    nodes = [*constants, *graph.node]
    same = len(nodes) == 1 and _meaning(nodes[0]) == _meaning(bare)
    kept = defs.get_schema(node.op_type, target).attributes.keys()
    require(not references or (same and kept >= set(references)), f"a function's {node.op_type} cannot be converted")
    return None if same else list(_fitted(editor, nodes, node, source))


def _meaning(node: NodeProto) -> object:
    settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return node.op_type, list(node.input), settings


def _alone(node: NodeProto, known: Callable[[str], Tensor], opset: int) -> onnx.ModelProto:
    def described(name: str) -> onnx.ValueInfoProto:
        tensor = known(name)
        shape = tensor.shape and [size if type(size) is int else None for size in tensor.shape]
        return helper.make_tensor_value_info(name, dtype_code(tensor.dtype) or TensorProto.FLOAT, shape)

    ports = ([described(name) for name in dict.fromkeys(names) if name] for names in (node.input, node.output))
    inputs, outputs = ports
    return helper.make_model(
        helper.make_graph([node], "one", inputs, outputs), opset_imports=[helper.make_opsetid("", opset)]
    )


def _fitted(editor: Editor, nodes: Sequence[NodeProto], old: NodeProto, source: int) -> Iterator[NodeProto]:
    """The converter's nodes, with names that are free in the model and with the old node's own details."""
    stem = old.name or old.output[0]
    added = [name for node in nodes for name in node.output if name and name not in old.output]
    fresh = {name: editor.fresh(f"{stem}_converted") for name in added}
    principal = next((node for node in nodes if node.op_type == old.op_type), nodes[-1])
    for node in nodes:
        node.input[:] = [fresh.get(name, name) for name in node.input]
        node.output[:] = [fresh.get(name, name) for name in node.output]
        node.name = old.name if node is principal else editor.fresh(f"{stem}_{node.op_type}")
        if node is principal:
            node.MergeFrom(NodeProto(doc_string=old.doc_string or None, metadata_props=old.metadata_props))
        if node.op_type == "Resize" and source < 11:
            _keep_old_sampling(node)
        yield node


def _keep_old_sampling(resize: NodeProto) -> None:
    """Opset 11 gave Resize defaults that differ from what it did before."""
    present = {attribute.name for attribute in resize.attribute}
    for name, value in ("coordinate_transformation_mode", "asymmetric"), ("nearest_mode", "floor"):
        if name not in present:
            resize.attribute.append(helper.make_attribute(name, value))
