"""Nodes that look alike share their rule's answer only where nothing tells them apart."""

import numpy as np

import onnxlens
from toys import model


def shapes(proto):
    return [port.shape for port in onnxlens.cost(proto).outputs]


def test_attributes_and_contents_tell_nodes_apart():
    body = "a = Flatten<axis=1>(x) b = Flatten<axis=2>(x) c = Reshape(x, wide) d = Reshape(x, tall)"
    proto = model(f"(float[2,3,4] x) => (a, b, c, d) {{ {body} }}", wide=[2, 12], tall=[12, 2])
    assert shapes(proto) == [(2, 12), (6, 4), (2, 12), (12, 2)]


def test_like_nodes_on_other_data_get_sizes_of_their_own():
    body = "a = NonZero(x) b = NonZero(y) p = Abs(s) q = Abs(t) c = ConstantOfShape(p) d = ConstantOfShape(q)"
    proto = model(f"(float[5] x, float[5] y, int64[1] s, int64[1] t) => (a, b, c, d) {{ {body} }}")
    assert len({shape[-1] for shape in shapes(proto)}) == 4


def test_like_nodes_each_count_their_own_work_and_weights():
    weights = {name: np.ones((9, 9), np.float32) for name in "uvw"}
    proto = model("(float[2,9] x) => (y) { a = MatMul(x, u) b = MatMul(a, v) y = MatMul(b, w) }", **weights)
    rows = onnxlens.cost(proto).nodes
    assert [(row.macs, row.parameters) for row in rows] == [(2 * 9 * 9, 9 * 9)] * 3
