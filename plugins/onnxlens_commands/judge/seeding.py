"""Making a model's random ops repeatable."""

import zlib
from collections import Counter

from onnx import NodeProto, defs, helper

from onnxlens.model.graph import op_key, opset_versions
from onnxlens.model.protos import graphs_in, subgraphs
from onnxlens.model.save import copy_of
from onnxlens.model.storage import Model
from onnxlens.shapes.schemas import find_schema
from onnxlens_commands.folders.joining import needed_values


def random_nodes(model: Model) -> list[tuple[NodeProto, defs.OpSchema.Attribute]]:
    """Each with the attribute that takes its seed."""
    opsets = opset_versions(model.proto.opset_import)
    nodes = _all_nodes(model)
    schemas = {op: find_schema(*op, opsets.get(op[0], 1)) for op in set(map(op_key, nodes))}
    seeds = {op: schema.attributes["seed"] for op, schema in schemas.items() if schema and "seed" in schema.attributes}
    return [(node, seeds[op_key(node)]) for node in nodes if op_key(node) in seeds]


def seeded(model: Model) -> Model:
    """Random ops draw the same numbers before and after, wherever they stand and whatever their outputs are called.

    A node goes by its name, or else by how many unnamed ones of its op come before it and are needed.
    """
    model = copy_of(model)
    drawing = random_nodes(model)
    if not drawing:
        return model
    outputs = (value.name for value in model.proto.graph.output)
    needed = needed_values(outputs, _all_nodes(model), _sources)
    unnamed = Counter[str]()
    for node, formal in drawing:
        if needed.isdisjoint(node.output) or any(attribute.name == "seed" for attribute in node.attribute):
            continue
        unnamed[node.op_type] += not node.name
        seed = zlib.crc32((node.name or f"{node.op_type} {unnamed[node.op_type]}").encode()) % 10_000
        is_float = formal.type == defs.OpSchema.AttrType.FLOAT
        node.attribute.append(helper.make_attribute("seed", float(seed) if is_float else seed))
    return model


def _all_nodes(model: Model) -> list[NodeProto]:
    return [node for graph in graphs_in(model.proto.graph) for node in graph.node]


def _sources(node: NodeProto) -> list[str]:
    return [*node.input, *(value.name for body in subgraphs(node) for value in body.output)]
