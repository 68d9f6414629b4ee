"""sparsify, densify, wrap-fp16 and fix-shapes."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import onnxlens
from onnxlens.testing import assert_transform
from toys import SAMPLE, model, run, saved


def mostly_zeros(share, dtype=np.float32, filler=0):
    return np.where(np.arange(100) < 100 * share, filler, 1).astype(dtype)


def holding(**weights):
    casts = " ".join(f"{name}_float = Cast<to=1>({name})" for name in weights)
    total = ", ".join(f"{name}_float" for name in weights)
    return model(f"(float[100] x) => (float[100] y) {{ {casts} y = Sum(x, {total}) }}", **weights)


def sparse_names(proto, **options):
    result = onnxlens.transform(proto, "sparsify", options=options).to_proto()
    return [tensor.values.name for tensor in result.graph.sparse_initializer]


def test_sparsify_and_back():
    weight = mostly_zeros(0.9)
    weight[[3, 4, 5]] = np.nan, -0.0, 5e-7
    result = assert_transform(holding(w=weight), "sparsify")
    (sparse,) = result.graph.sparse_initializer
    assert numpy_helper.to_array(sparse.indices).tolist() == [3, 5, *range(90, 100)]
    assert sparse.indices.data_type == TensorProto.INT64
    np.testing.assert_array_equal(
        numpy_helper.to_array(assert_transform(result, "densify").graph.initializer[0]), weight
    )


def test_a_tensor_is_converted_only_if_it_gets_smaller():
    # A float32 takes 4 bytes dense and 12 sparse, so it pays above two thirds zeros; an int8 above eight ninths.
    proto = holding(
        a=mostly_zeros(0.66),
        b=mostly_zeros(0.67),
        c=mostly_zeros(0.88, np.int8),
        d=mostly_zeros(0.9, np.int8),
        e=mostly_zeros(0.4),
    )
    assert sparse_names(proto) == ["b", "d"]
    assert sparse_names(proto, allow_growth=True) == ["a", "b", "c", "d"]
    assert sparse_names(proto, threshold=0.9) == ["d"]


def test_tolerance_and_exclude():
    proto = holding(a=mostly_zeros(0.9, filler=1e-6), b=mostly_zeros(1))
    assert sparse_names(proto) == ["b"]
    assert sparse_names(proto, tolerance=1e-6, exclude=["b"]) == ["a"]
    with pytest.raises(onnxlens.UsageError, match="no such initializer"):
        sparse_names(proto, exclude=["c"])


def test_what_must_stay_dense():
    proto = model(
        "(float[1,1,1,1] x) => (float[1,1,1,1] y, float[100] out) {s = Identity(pads) p = Pad(x, s, zero) y = Identity(p)}",
        21,
        pads=np.zeros(8, np.int64),
        zero=np.float32(0),
        empty=np.zeros(0, np.float32),
        out=mostly_zeros(1),
    )
    proto.graph.initializer.append(onnx.helper.make_tensor("nibbles", TensorProto.INT4, [100], [0] * 100))
    report = onnxlens.transform(proto, "sparsify")
    assert report.to_proto() == proto
    assert sorted(report.applied[0].left_alone.values()) == [("nibbles",), ("out",), ("pads",), ("zero", "empty")]


def test_the_old_scripts_flags(cli, tmp_path):
    source = saved(
        holding(a=mostly_zeros(1), b=mostly_zeros(1), c=mostly_zeros(1), d=mostly_zeros(0.8)), tmp_path / "m.onnx"
    )
    flags = [
        "--input",
        source,
        "--output",
        tmp_path / "o.onnx",
        "--sparsity_threshold",
        0.9,
        "--exclude",
        "a;b",
        "--verbose",
        "--external_data",
    ]
    assert cli("transform", "sparsify", *flags).code == 0
    assert [tensor.values.name for tensor in onnx.load(tmp_path / "o.onnx").graph.sparse_initializer] == ["c"]
    assert "sparsity_threshold" not in cli("transform", "sparsify", "--help").out


HALF = model(
    """(float16[2] x, float16[2] through, bool c) => (float16[2] y, float16[2] z, float16[2] through) <float16[2] y> {
        x_fp16 = Relu(x) y = Add(x_fp16, x) y_fp16 = Neg(y)
        z = If<then_branch = t () => (float16[2] a) {a = Add(x, y)}, else_branch = e () => (float16[2] b) {b = Add(y_fp16, through)}>(c)
    }"""
)


def port_types(proto):
    return {
        value.name: TensorProto.DataType.Name(value.type.tensor_type.elem_type)
        for value in (*proto.graph.input, *proto.graph.output)
    }


def test_wrap_minds_collisions_captures_and_stale_value_info():
    result = assert_transform(HALF, "wrap-fp16")
    onnx.checker.check_model(result, full_check=True)
    assert port_types(result) == {"x": "FLOAT", "through": "FLOAT", "c": "BOOL", "y": "FLOAT", "z": "FLOAT"}


def test_wrap_by_name():
    result = assert_transform(HALF, "wrap-fp16", options={"name": "oug|z"})
    assert [name for name, kind in port_types(result).items() if kind == "FLOAT"] == ["through", "z"]
    with pytest.raises(onnxlens.UsageError, match="regular expression"):
        onnxlens.transform(HALF, "wrap-fp16", options={"name": "("})


def test_fix_shapes_writes_inputs_outputs_and_value_info():
    result = assert_transform(SAMPLE, "fix-shapes", dims={"batch": 2, "height": 32})
    onnx.checker.check_model(result, full_check=True)
    values = {
        value.name: onnx.printer.to_text(onnx.GraphProto(input=[value]))
        for value in (*result.graph.input, *result.graph.output, *result.graph.value_info)
    }
    assert "float[2,3,32,width]" in values["image"]
    assert "float[2,10]" in values["scores"]
    assert "float[2,16,16,?]" in values["/stem/Conv_output"]
    with pytest.raises(onnxlens.UsageError, match="Did you mean 'batch'"):
        onnxlens.transform(SAMPLE, "fix-shapes", dims={"bacth": 3})


def test_sparsify_reaches_subgraphs_and_old_ir_versions():
    branch = "b () => (float[100] o{0}) {{o{0} = Add(x, {1})}}".format
    body = f"y = If<then_branch = {branch(1, 'inner')}, else_branch = {branch(2, 'outer')}>(c)"
    proto = model(
        f"(float[100] x, bool c, float[100] outer) => (float[100] y) {{{body}}}", 9, 4, outer=mostly_zeros(0.9)
    )
    proto.graph.node[0].attribute[0].g.initializer.append(numpy_helper.from_array(mostly_zeros(0.9), "inner"))
    result = assert_transform(proto, "sparsify")
    graphs = result.graph, result.graph.node[0].attribute[0].g
    assert ([len(graph.sparse_initializer) for graph in graphs], result.ir_version) == ([1, 1], 6)


def test_wrap_an_output_that_is_a_weight_or_is_listed_twice():
    proto = model("(float16[2] x) => (float16[2] y, float16[2] w, float16[2] y) {y = Add(x, w)}", w=np.float16([1, 2]))
    assert set(port_types(assert_transform(proto, "wrap-fp16")).values()) == {"FLOAT"}


def test_a_tiny_weight_of_a_huge_feature_is_kept():
    weight = np.zeros((100, 1), np.float32)
    weight[0] = 4e-7
    proto = model("(float[1,100] x) => (y) { y = MatMul(x, w) }", w=weight)
    result = onnxlens.transform(proto, "sparsify").to_proto()
    assert result.graph.sparse_initializer
    assert run(result, x=np.full((1, 100), 5e6, np.float32))[0].item() == pytest.approx(2)
