"""Writes sample.onnx: a patch convolution and one attention block, with open batch and image sizes."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH, HEADS, CLASSES = 48, 4, 10

random = np.random.default_rng(0)
nodes, weights = [], []


def op(module, op_type, *inputs, **attributes):
    """Adds a node, named as PyTorch would name it. An input that is not a name is stored."""
    repeats = sum(node.name.startswith(f"/{module}/{op_type}") for node in nodes)
    name = f"/{module}/{op_type}" + (f"_{repeats}" if repeats else "")
    names = [value if isinstance(value, str) else f"{name}.{index}" for index, value in enumerate(inputs)]
    for stored, value in zip(names, inputs, strict=True):
        if not isinstance(value, str):
            weights.append(numpy_helper.from_array(np.asarray(value), stored))
    nodes.append(helper.make_node(op_type, names, [f"{name}_output"], name, **attributes))
    return f"{name}_output"


def weight(*shape):
    return random.standard_normal(shape, np.float32) / np.float32(WIDTH**0.5)


def linear(module, x, inputs, outputs):
    return op(module, "Add", op(module, "MatMul", x, weight(inputs, outputs)), weight(outputs))


def layer_norm(module, x):
    centred = op(module, "Sub", x, op(module, "ReduceMean", x, axes=[-1]))
    variance = op(module, "ReduceMean", op(module, "Pow", centred, np.float32(2)), axes=[-1])
    deviation = op(module, "Sqrt", op(module, "Add", variance, np.float32(1e-5)))
    scaled = op(module, "Mul", op(module, "Div", centred, deviation), 1 + weight(WIDTH))
    return op(module, "Add", scaled, weight(WIDTH))


def attention(module, x):
    def heads(name, order):
        split = op(module, "Reshape", linear(f"{module}/{name}", x, WIDTH, WIDTH), [0, 0, HEADS, WIDTH // HEADS])
        return op(module, "Transpose", split, perm=order)

    scores = op(module, "MatMul", heads("query", [0, 2, 1, 3]), heads("key", [0, 2, 3, 1]))
    shares = op(module, "Softmax", op(module, "Mul", scores, np.float32((WIDTH // HEADS) ** -0.5)))
    mixed = op(module, "Transpose", op(module, "MatMul", shares, heads("value", [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    return linear(f"{module}/output", op(module, "Reshape", mixed, [0, 0, WIDTH]), WIDTH, WIDTH)


stem = op("stem", "Conv", "image", weight(16, 3, 3, 3), weight(16), strides=[2, 2], pads=[1, 1, 1, 1])
stem = op("stem", "Mul", stem, op("stem", "HardSigmoid", stem, alpha=1 / 6))
patches = op("patches", "Conv", stem, weight(WIDTH, 16, 4, 4), weight(WIDTH), strides=[4, 4])
tokens = op("patches", "Transpose", op("patches", "Reshape", patches, [0, WIDTH, -1]), perm=[0, 2, 1])
tokens = op("block", "Add", tokens, attention("block/attention", layer_norm("block/norm", tokens)))
hidden = op("block/mlp", "Relu", linear("block/mlp/up", tokens, WIDTH, 4 * WIDTH))
tokens = op("block", "Add", tokens, linear("block/mlp/down", hidden, 4 * WIDTH, WIDTH))
linear("head", op("head", "ReduceMean", tokens, axes=[1], keepdims=0), WIDTH, CLASSES)
nodes[-1].output[0] = "scores"

image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, "height", "width"])
scores = helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["batch", CLASSES])
graph = helper.make_graph(nodes, "sample", [image], [scores], weights)
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=7)

if __name__ == "__main__":
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, Path(__file__).with_name("sample.onnx"))
