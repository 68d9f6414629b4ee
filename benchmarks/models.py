"""The models that the benchmark downloads or builds. Each job is a process, so its memory is not ours.

Usage: python models.py JOB PATH
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import onnxlens


def _save(path, nodes, weights, width, dtype=TensorProto.FLOAT):
    ports = (
        [helper.make_tensor_value_info(name, dtype, ["batch", "seq", width])] for name in ("v0", nodes[-1].output[0])
    )
    graph = helper.make_graph(nodes, path.stem, *ports, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def _products(count):
    return [helper.make_node("MatMul", [f"v{n}", f"w{n}"], [f"v{n + 1}"]) for n in range(count)]


def minilm(path):
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def deep(path):
    """As many nodes as the file's name says, in blocks of seven with shape arithmetic, as exporters write."""
    nodes = []
    for n in range(int(path.stem) // 7):
        steps = [
            ("Shape", [f"v{n}"], f"s{n}"),
            ("Gather", [f"s{n}", "leading"], f"g{n}"),
            ("Concat", [f"g{n}", "rest"], f"t{n}"),
            ("MatMul", [f"v{n}", "w"], f"m{n}"),
            ("Relu", [f"m{n}"], f"r{n}"),
            ("Reshape", [f"r{n}", f"t{n}"], f"b{n}"),
            ("Add", [f"b{n}", f"v{n}"], f"v{n + 1}"),
        ]
        for op, inputs, output in steps:
            axis = {"axis": 0} if op == "Concat" else {}
            nodes.append(helper.make_node(op, inputs, [output], f"/layer.{n}/{op}", **axis))
    stored = {"w": np.eye(64, dtype=np.float32), "leading": np.int64([0, 1]), "rest": np.int64([-1])}
    _save(path, nodes, [numpy_helper.from_array(array, name) for name, array in stored.items()], 64)


def ragged(path):
    """As many nodes as the file's name says. Every other one is of some op that NNAPI refuses."""
    refused = (
        "Acos Asin Atan Ceil Cos Cosh Erf HardSigmoid Reciprocal Round Selu Sign Sinh Softplus Softsign Tan".split()
    )
    nodes = []
    for n in range(0, int(path.stem), 2):
        nodes.append(helper.make_node("MatMul", [f"v{n}", "w"], [f"v{n + 1}"]))
        nodes.append(helper.make_node(refused[n // 2 % len(refused)], [f"v{n + 1}"], [f"v{n + 2}"]))
    _save(path, nodes, [numpy_helper.from_array(np.eye(64, dtype=np.float32), "w")], 64)


def pruned(path):
    """100 million float32 weights, nine in ten of them zero."""
    random, width = np.random.default_rng(0), 2000
    arrays = (random.random((width, width), np.float32) for _ in range(25))
    weights = [numpy_helper.from_array(array * (array > 0.9), f"w{n}") for n, array in enumerate(arrays)]
    _save(path, _products(25), weights, width)


def huge(path):
    """5 GB of float16 zeros in external data, which take no room on most disks."""
    width, count, data = 5000, 100, path.with_suffix(".data")
    length, weights = 2 * width * width, []
    for n in range(count):
        weight = TensorProto(name=f"w{n}", data_type=TensorProto.FLOAT16, dims=[width, width])
        weight.data_location = TensorProto.EXTERNAL
        for key, value in {"location": data.name, "offset": n * length, "length": length}.items():
            weight.external_data.add(key=key, value=str(value))
        weights.append(weight)
    with data.open("wb") as file:
        file.truncate(count * length)
    _save(path, _products(count), weights, width, TensorProto.FLOAT16)


def shapes(path):
    """Prints realistic shapes for a model's inputs."""
    report = onnxlens.cost(path)
    sizes = report.reference_sizes
    print(json.dumps({port.name: [sizes.get(str(size), size) for size in port.shape] for port in report.inputs}))


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
