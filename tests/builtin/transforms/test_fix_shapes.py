"""fix-shapes changes a size wherever the graph follows it, and refuses one at which an output loses an axis."""

import numpy as np
import onnx
import pytest

import onnxlens
from toys import floats, model, run

AXES = {"first": np.array([0]), "flat": np.array([1, -1])}


def fixed_output(proto, **dims):
    (output,) = onnxlens.transform(proto, "fix-shapes", dims=dims).to_proto().graph.output
    return [dim.dim_value for dim in output.type.tensor_type.shape.dim]


@pytest.mark.parametrize(
    ("node", "batch", "would_be"),
    [
        ("ReduceMean(x, first)", 8, "1, 4"),
        ("ReduceMean<keepdims=0>(x, first)", 8, "4"),
        ("Reshape(x, flat)", 8, "1, 32"),
        ("Squeeze(x)", 1, "4"),
    ],
)
def test_a_lost_axis_is_refused(node, batch, would_be):
    proto = model(f"(float[batch,4] x) => (float[batch,4] y) {{y = {node}}}", **AXES)
    with pytest.raises(onnxlens.SizeError, match=rf"At batch={batch}, the output 'y' loses .* be \[{would_be}\]"):
        fixed_output(proto, batch=batch)


def test_a_size_that_keeps_the_axis_is_taken():
    proto = model("(float[batch,4] x) => (float[batch,4] y) {y = ReduceMean(x, first)}", **AXES)
    assert fixed_output(proto, batch=1) == [1, 4]


def test_a_name_that_was_only_reused_or_misplaced_is_mended():
    pooled = model("(float[1,2,side] x) => (float[1,2,side] y) {y = MaxPool<kernel_shape=[2], strides=[2]>(x)}")
    assert fixed_output(pooled, side=2) == [1, 2, 1]
    swapped = model("(float[batch,4] x) => (float[batch,4] y) {y = Transpose(x)}")
    assert fixed_output(swapped, batch=8) == [4, 8]


def resized(body, shape, declared="float[1,2,2,2] y", **weights):
    proto = model(f"(float[1,2,4,4] x) => ({declared}) <float[1,2,2,2] p> {{ {POOL} {body} }}", **weights)
    return onnxlens.transform(proto, "fix-shapes", shapes={"x": shape})


POOL = "p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)"


def test_a_size_that_the_file_fixes_is_changed():
    report = resized("y = Relu(p)", [3, 2, 8, 6])
    assert report.verification.status == "verified"
    onnx.checker.check_model(report.to_proto(), full_check=True)
    assert run(report.to_proto(), x=floats(3, 2, 8, 6))[0].shape == (3, 2, 4, 3)
    assert resized("y = Reshape(p, s)", [1, 2, 8, 8], "float[1,2,4] y", s=[1, 2, -1]).verification.status == "verified"


@pytest.mark.parametrize(
    ("body", "declared", "shape", "message"),
    [
        ("[flat] y = Reshape(p, fixed)", "float[1,8] y", [1, 2, 8, 8], "Reshape node 'flat'"),
        ("[flat] y = Reshape(p, rows)", "float[1,8] y", [1, 2, 8, 8], r"Reshape 'flat' makes \[4, 8\]"),
        ("[flat] y = Reshape(p, one)", "float[1,8] y", [3, 2, 4, 4], r"Reshape 'flat' makes \[1, 24\]"),
        ("f = Reshape(p, flat) y = Reshape(f, square)", "float[1,2,2,2] y", [1, 2, 8, 8], "still the old one"),
        ("y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(p)", "float[1,2,1,1] y", [1, 2, 6, 6], "covered all"),
        ("y = Slice(p, zero, two, two)", "float[1,2,2,2] y", [1, 2, 8, 8], "ends where the old size did"),
        ("[mean] m = ReduceMean(p) y = Relu(m)", "float[1,1,1,1] y", [3, 2, 4, 4], "'mean' makes one result"),
    ],
)
def test_a_node_that_does_not_follow_the_new_size_is_named(body, declared, shape, message):
    with pytest.raises(onnxlens.SizeError, match=message):
        resized(
            body,
            shape,
            declared,
            fixed=[1, 8],
            rows=[-1, 8],
            one=[1, -1],
            flat=[1, 2, -1],
            square=[1, 2, 2, -1],
            zero=[0],
            two=[2],
        )
