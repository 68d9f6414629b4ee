"""Judging outputs that are made by hand, through the whole library."""

import json

import numpy as np
import onnx
from onnx import helper, numpy_helper

import onnxlens
from toys import saved


def table_model(outputs, last_op="Identity", metadata=None, picture=None):
    """It gives row `id` of each array. With a `picture`, it also takes one of that height and width."""
    nodes, weights = [], []
    for name, array in outputs.items():
        weights.append(numpy_helper.from_array(np.asarray(array), f"{name}_table"))
        nodes.append(helper.make_node("Gather", [f"{name}_table", "id"], [f"{name}_row"]))
        nodes.append(helper.make_node(last_op, [f"{name}_row"], [name]))
    inputs = [helper.make_tensor_value_info("id", onnx.TensorProto.INT64, [1])]
    inputs += [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, *picture])] if picture else []
    graph = helper.make_graph(nodes, "g", inputs, [onnx.ValueInfoProto(name=name) for name in outputs], weights)
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    helper.set_model_props(proto, metadata or {})
    return proto


def samples_of(outputs, labels=None, picture=None):
    count = len(next(iter(outputs.values())))
    image = {"image": np.zeros((1, 3, *picture), np.float32)} if picture else {}
    return [{"id": [row], **image} | ({} if labels is None else {"label": labels[row]}) for row in range(count)]


def described(proto, folder, **config):
    """Saved beside a config.json."""
    (folder / "config.json").write_text(json.dumps(config))
    return saved(proto, folder / "model.onnx")


def gate(expected, actual, labels=None, model=None, **arguments):
    """`check` with the default limits, and any others. `model` has arguments of `table_model`."""
    model = model or {}
    before, after = (table_model(outputs, **model) for outputs in (expected, actual))
    arguments.setdefault("min", {} if "max_drop" in arguments else {"sqnr_db": -200})
    inputs = samples_of(expected, labels, model.get("picture"))
    return onnxlens.check(after, baseline=before, inputs=inputs, **arguments)


def compared(expected, actual, labels=None, model=None, **arguments):
    """The verification of `diff --run`."""
    model = model or {}
    before, after = (table_model(outputs, **model) for outputs in (expected, actual))
    inputs = samples_of(expected, labels, model.get("picture"))
    return onnxlens.diff(before, after, run=True, inputs=inputs, **arguments).outputs


def metrics(*given, **arguments):
    """By name, their values."""
    return {name: score.value for name, score in compared(*given, **arguments).answers.metrics.items()}
