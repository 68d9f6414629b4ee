"""Making a model's random ops repeatable."""

import zlib

from onnx import defs, helper

from onnxlens.model.graph import op_key, opset_versions
from onnxlens.model.protos import graphs_in
from onnxlens.model.save import copy_of
from onnxlens.model.storage import Model
from onnxlens.shapes.schemas import find_schema


def seeded(model: Model) -> Model:
    """Random ops draw the same numbers before and after, wherever they stand in the graph."""
    model, opsets = copy_of(model), opset_versions(model.proto.opset_import)
    nodes = [node for graph in graphs_in(model.proto.graph) for node in graph.node]
    schemas = {op: find_schema(*op, opsets.get(op[0], 1)) for op in set(map(op_key, nodes))}
    seeds = {op: schema.attributes["seed"] for op, schema in schemas.items() if schema and "seed" in schema.attributes}
    for node in nodes:
        if op_key(node) in seeds and all(attribute.name != "seed" for attribute in node.attribute):
            seed = zlib.crc32(node.output[0].encode()) % 10_000
            node.attribute.append(
                helper.make_attribute(
                    "seed", float(seed) if seeds[op_key(node)].type == defs.OpSchema.AttrType.FLOAT else seed
                )
            )
    return model
