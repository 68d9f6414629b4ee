"""fix-shapes refuses a size at which an output loses an axis."""

import numpy as np
import pytest

import onnxlens
from toys import model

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
