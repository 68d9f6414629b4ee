"""Small models for tests, written in ONNX's text syntax."""

import json
import math
import os
import time
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "docs/examples/sample.onnx"


def model(text, opset=18, ir_version=10, **weights):
    """A weight is an array, or a shape to fill with seeded floats."""
    imports = f'"" : {opset}, "com.microsoft" : 1, "local" : 1, "com.example" : 1'
    built = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]>\ng {text}")
    random = np.random.default_rng(0)
    for name, weight in weights.items():
        array = random.standard_normal(weight, np.float32) if isinstance(weight, tuple) else np.asarray(weight)
        built.graph.initializer.append(numpy_helper.from_array(array, name))
    return built


def open_graph(body, opset, outputs="y", **feed):
    """With every axis open, so that no rule leans on a size."""

    def port(name, array):
        dtype = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(array.dtype)).lower()
        axes = ",".join(f"{name}{axis}" for axis in range(array.ndim))
        return f"{dtype}[{axes}] {name}" if axes else f"{dtype} {name}"

    inputs = ", ".join(port(*item) for item in feed.items())
    proto = model(f"({inputs}) => ({outputs}) {{ {body} }}", opset)
    for value, array in zip(proto.graph.output, ReferenceEvaluator(proto).run(None, feed), strict=True):
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(code, [None] * array.ndim))
    return proto


def saved(proto, path, **options):
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    onnx.save(copy, path, **options)
    return path


def assert_close(got, expected, rtol=1e-5):
    assert got.shape == expected.shape
    assert got.dtype == expected.dtype
    np.testing.assert_allclose(got, expected, rtol, atol=1e-5)


def run(source, **feed):
    """Outputs from ONNX Runtime, unoptimised."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    return ort.InferenceSession(source, options).run(None, feed)


def floats(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def evaluate(formula, **sizes):
    """A JSON quantity, evaluated as the documentation says that it can be."""
    return eval(str(formula), {"__builtins__": {}, "min": min, "max": max}, sizes)


def op_types(graph):
    """The ops in a graph and its subgraphs."""
    inner = (op for node in graph.node for a in node.attribute if a.HasField("g") for op in op_types(a.g))
    return [*(node.op_type for node in graph.node), *inner]


def profiled(proto, folder, **feed):
    """The outputs' shapes, and the MACs of the kernels that ONNX Runtime ran."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.enable_mem_pattern = options.enable_mem_reuse = False
    session = ort.InferenceSession(proto.SerializeToString(), options)
    outputs = session.run(None, feed)
    profile = Path(session.end_profiling())
    kernels = [event["args"] for event in json.loads(profile.read_text()) if event["name"].endswith("_kernel_time")]
    profile.unlink()
    return [output.shape for output in outputs], sum(map(kernel_macs, kernels))


def kernel_macs(kernel):
    if kernel["op_name"] not in ("MatMul", "Conv", "ConvTranspose"):
        return 0
    a, b, result = (next(iter(each.values())) for each in kernel["input_type_shape"] + kernel["output_type_shape"])
    if kernel["op_name"] == "MatMul":
        return math.prod(result) * a[-1]
    return math.prod(result if kernel["op_name"] == "Conv" else a) * math.prod(b[1:])


def runtime_has(op_type):
    return any(schema.name == op_type for schema in ort.capi._pybind_state.get_all_operator_schema())


def cosine(a, b):
    a, b = a.astype(float).ravel(), b.astype(float).ravel()
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def decoder():
    """Reads its mask at `row * total_seq + column` and splits its heads with -1, as Transformers' exports do."""
    return model(
        """(float[batch,seq,4] x, float[batch,past_seq,4] past, float[batch,total_seq] mask) => (y, seen) {
            keys = Concat<axis=1>(past, x) sizes = Shape(keys) b = Gather(sizes, zero) n = Gather(sizes, one)
            rows = Range(zero, b, one) row = Unsqueeze(rows, last) column = Range(zero, n, one)
            width = Shape<start=1>(mask) start = Mul(row, width) at = Add(column, start)
            flat = Flatten<axis=2>(mask) seen = Gather(flat, at) heads = Reshape(x, split) y = MatMul(heads, w)
        }""",
        zero=0,
        one=1,
        last=[1],
        split=[0, 0, -1, 2],
        w=(2, 2),
    )


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def word_tokenizer(path, words):
    """Each of the numbers below `words` is a word, and its own id."""
    vocabulary = {str(number): number for number in range(words)}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "0"}
    path.write_text(json.dumps({"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": model}))
    return path
