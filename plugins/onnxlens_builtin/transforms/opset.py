"""Raising a model's opset without losing anything else.

onnx's converter drops functions and doc strings, refuses sparse initializers and adds value_info. So it is
never given the model. It is given the nodes whose ops have changed, cut loose from each other, and what it
makes of each is spliced in.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy

import onnx
from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, defs, helper, version_converter

from onnxlens.api import Editor, Unsuitable, attributes, dtype_code, require
from onnxlens_builtin.transforms.old_meanings import (
    Site,
    broadcasts_the_old_way,
    changes_meaning,
    same_meaning,
    with_new_broadcasting,
)
from onnxlens_builtin.transforms.rewriting import set_attributes

_ONLY_GAINED_TYPES = ("Constant", "If", "Loop", "Scan")
_FLATTENED = ("Hardmax", "LogSoftmax", "Softmax")
_HAS_ALLOWZERO = 14
_DEFAULT_DOMAIN = ("", "ai.onnx")


def raise_opset(editor: Editor, target: int) -> None:
    """Raises `Unsuitable`, with the opset unchanged, if some node cannot be converted."""
    source = editor.opset
    if source >= target:
        return
    _drop_unused_masks(editor)
    placed = [(graph, node) for graph in editor.graphs() for node in graph.nodes()]
    replacements = _convert(editor, [Site(node, graph.tensor) for graph, node in placed], source, target)
    functions = [_converted_function(editor, function, target) for function in editor.proto.functions]
    editor.require_ir_version(helper.find_min_ir_version_for([helper.make_opsetid("", target)]))
    for graph, node in placed:
        if id(node) in replacements:
            graph.replace(node, replacements[id(node)])
    for function, converted in zip(editor.proto.functions, functions, strict=True):
        function.CopyFrom(converted)
    for entry in editor.proto.opset_import:
        entry.version = target if entry.domain in _DEFAULT_DOMAIN else entry.version
    editor.changed(f"model converted from opset {source} to {target}")


def _drop_unused_masks(editor: Editor) -> None:
    """Caffe2's exports list them, and the converter refuses them, as their type changed in opset 10."""
    for graph in editor.graphs():
        for node in graph.nodes("Dropout"):
            if len(node.output) > 1 and not graph.is_used(node.output[1]):
                without_mask = copy(node)
                del without_mask.output[1:]
                graph.replace(node, [without_mask])


def _converted_function(editor: Editor, function: FunctionProto, target: int) -> FunctionProto:
    result = copy(function)
    for entry in result.opset_import:
        if entry.domain in _DEFAULT_DOMAIN and entry.version < target:
            _convert_body(editor, result, entry.version, target)
            entry.version = target
    return result


def _convert_body(editor: Editor, body: FunctionProto | GraphProto, source: int, target: int) -> None:
    nodes = list(body.node)
    for attribute in (attribute for node in nodes for attribute in node.attribute if attribute.HasField("g")):
        _convert_body(editor, attribute.g, source, target)
    replacements = _convert(editor, list(map(Site, nodes)), source, target)
    converted = GraphProto(node=[new for node in nodes for new in replacements.get(id(node), [node])])
    del body.node[:]
    body.node.extend(converted.node)


def _convert(editor: Editor, sites: Sequence[Site], source: int, target: int) -> dict[int, list[NodeProto]]:
    """By the id of each node that cannot stay as it is, the nodes that replace it."""
    sites = [site for site in sites if _has_changed(site.node, source, target)]
    by_hand = [site for site in sites if broadcasts_the_old_way(site.node, source)]
    replacements = {id(site.node): with_new_broadcasting(editor, site, target) for site in by_hand}
    sites = [site for site in sites if id(site.node) not in replacements]
    loose = GraphProto(name="loose")
    for number, site in enumerate(sites):
        _add_loose(loose, site, f"{number}:")
    makers = _converted_makers(loose, source, target)
    for number, (site, before) in enumerate(zip(sites, loose.node, strict=True)):
        nodes = list({id(node): node for name in before.output for node in _ancestry(name, makers)}.values())
        stays = list(map(_computation, nodes)) == [_computation(before)] and not changes_meaning(site.node, source)
        if references := {attribute.name for attribute in site.node.attribute if attribute.ref_attr_name}:
            is_valid = stays and references <= defs.get_schema(before.op_type, target).attributes.keys()
            require(is_valid, f"a function's {before.op_type} cannot be converted")
        if not stays:
            replacements[id(site.node)] = list(_fitted(editor, nodes, site, f"{number}:", source))
            if site.node.op_type in _FLATTENED and target >= _HAS_ALLOWZERO:
                _allow_empty_axes(replacements[id(site.node)])
    return replacements


def _converted_makers(loose: GraphProto, source: int, target: int) -> dict[str, NodeProto]:
    """By value, the node that makes it once onnx has converted the graph."""
    try:
        model = helper.make_model(loose, opset_imports=[helper.make_opsetid("", source)])
        graph = version_converter.convert_version(model, target).graph
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        said = str(error).rpartition("failed: ")[2].strip()[:200]
        raise Unsuitable(f"onnx cannot convert it from opset {source} ({said})") from error
    constants = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in graph.initializer]
    return {name: node for node in (*constants, *graph.node) for name in node.output if name}


def _computation(node: NodeProto) -> object:
    return node.op_type, node.input, attributes(node)


def _allow_empty_axes(nodes: Sequence[NodeProto]) -> None:
    """The Reshape back to the input's shape would take a 0 in it for a size to copy."""
    for node in nodes:
        if node.op_type == "Reshape" and "allowzero" not in attributes(node):
            set_attributes(node, allowzero=1)


def _has_changed(node: NodeProto, source: int, target: int) -> bool:
    if node.domain not in _DEFAULT_DOMAIN or not defs.has(node.op_type, source):
        return False
    before, after = (defs.get_schema(node.op_type, version).since_version for version in (source, target))
    return before != after and (node.op_type not in _ONLY_GAINED_TYPES or before == 8)


def _add_loose(graph: GraphProto, site: Site, prefix: str) -> None:
    settings = [attribute for attribute in site.node.attribute if not attribute.ref_attr_name]
    node = graph.node.add(op_type=site.node.op_type, attribute=settings)
    for names, own, ports in (site.node.input, node.input, graph.input), (site.node.output, node.output, graph.output):
        own.extend(name and prefix + name for name in names)
        for name in filter(None, dict.fromkeys(names)):
            tensor = site.known(name)
            shape = tensor.shape and [size if type(size) is int else None for size in tensor.shape]
            dtype = None if node.op_type in ("Clip", "Pad") else tensor.dtype  # the converter adds float32 operands
            ports.append(helper.make_tensor_value_info(prefix + name, dtype_code(dtype) or TensorProto.FLOAT, shape))


def _ancestry(name: str, makers: dict[str, NodeProto]) -> Iterator[NodeProto]:
    """The nodes that make a value, in running order."""
    if name in makers:
        for source in makers[name].input:
            yield from _ancestry(source, makers)
        yield makers[name]


def _fitted(editor: Editor, nodes: Sequence[NodeProto], site: Site, prefix: str, source: int) -> Iterator[NodeProto]:
    """The converter's nodes, with names that suit the model and with the old node's own details."""
    old = site.node
    stem = old.name or old.output[0]
    names = {"": "", **{prefix + name: name for name in (*old.input, *old.output)}}
    names |= {n: editor.fresh(f"{stem}_{node.op_type}_output") for node in nodes for n in node.output if n not in names}
    principal = next((node for node in nodes if node.op_type == old.op_type), nodes[-1])
    for node in nodes:
        fitted = NodeProto(op_type=node.op_type, attribute=node.attribute)
        fitted.input.extend(names[name] for name in node.input)
        fitted.output.extend(names[name] for name in node.output)
        fitted.name = old.name if node is principal else editor.fresh(f"{stem}_{node.op_type}")
        if node is principal:
            fitted.MergeFrom(NodeProto(doc_string=old.doc_string or None, metadata_props=old.metadata_props))
        yield from same_meaning(editor, fitted, site, source)
