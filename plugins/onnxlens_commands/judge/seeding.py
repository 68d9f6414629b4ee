"""Making a model's random ops repeatable."""

import zlib

from onnx import NodeProto, defs, helper

from onnxlens.model.graph import op_key, opset_versions
from onnxlens.model.protos import graphs_in
from onnxlens.model.save import copy_of
from onnxlens.model.storage import Model
from onnxlens.shapes.schemas import find_schema


def random_nodes(model: Model) -> list[tuple[NodeProto, defs.OpSchema.Attribute]]:
    """Each with the attribute that takes its seed."""
    opsets = opset_versions(model.proto.opset_import)
    nodes = [node for graph in graphs_in(model.proto.graph) for node in graph.node]
    schemas = {op: find_schema(*op, opsets.get(op[0], 1)) for op in set(map(op_key, nodes))}
    seeds = {op: schema.attributes["seed"] for op, schema in schemas.items() if schema and "seed" in schema.attributes}
    return [(node, seeds[op_key(node)]) for node in nodes if op_key(node) in seeds]


def seeded(model: Model) -> Model:
    """Random ops draw the same numbers before and after, wherever they stand in the graph."""
    model = copy_of(model)
    for node, formal in random_nodes(model):
        if all(attribute.name != "seed" for attribute in node.attribute):
            seed = zlib.crc32(node.output[0].encode()) % 10_000
            is_float = formal.type == defs.OpSchema.AttrType.FLOAT
            node.attribute.append(helper.make_attribute("seed", float(seed) if is_float else seed))
    return model
