"""How a cost report names its outputs and its sizes."""

import pytest
from onnx import helper

import onnxlens
from toys import model


def test_an_output_that_is_no_tensor_has_its_whole_type():
    text = "(float[3,2] x) => (seq(map(int64, float)) y) {y = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1]>(x)}"
    proto = model(text)
    proto.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    assert onnxlens.cost(proto).data()["outputs"] == [{"name": "y", "dtype": "seq(map(int64, float32))", "shape": None}]


@pytest.mark.parametrize(
    ("dims", "title"), [({}, "at n=128, and 3 more from data"), ({"n": 9}, "at 3 guessed sizes from data")]
)
def test_minor_sizes_from_data_are_counted_in_the_title(dims, title):
    proto = model("(float[n] x) => (a, b, c) {a = NonZero(x) b = NonZero(a) c = NonZero(b)}")
    assert f"Totals {title}" in onnxlens.cost(proto, dims=dims).render("text")
