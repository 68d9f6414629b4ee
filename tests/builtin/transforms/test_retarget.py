"""A retargeted model computes what onnx's reference does, in ops that the old release has."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnxlens
from toys import assert_close, floats, model, op_types, open_graph, run

REGISTRY = onnxlens.Registry()
MASKS_SETTLED = 28


def retargeted(proto, release="1.16", **arguments):
    options = {"ort_version": release}
    result = onnxlens.transform(proto, "retarget", options=options, registry=REGISTRY, **arguments).to_proto()
    onnx.checker.check_model(result)
    assert onnxlens.check(result, max={"nodes": 1000}, ort_version=release, registry=REGISTRY).load_failures == ()
    return result


def assert_same(proto, feed, wanted):
    for got, expected in zip(run(retargeted(proto, verify=False), **feed), wanted, strict=True):
        assert_close(got, expected, rtol=1e-4)


RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


QKV = {"q": normal(2, 4, 3, 8), "k": normal(2, 2, 5, 8), "v": normal(2, 2, 5, 6)}
FLAT = {"q": normal(2, 3, 32), "k": normal(2, 3, 16), "v": normal(2, 3, 12)}
PAST = {"pk": normal(2, 2, 4, 8), "pv": normal(2, 2, 4, 6)}
ANGLES = {"c": normal(9, 2), "s": normal(9, 2), "p": np.int64([[4, 0, 8], [1, 2, 3]])}
ONE_ROW_BARRED = np.tril(np.ones((3, 5), bool), -1)
CASES = [
    (20, "y = Gelu(x)", {"x": normal(9)}),
    (20, 'y = Gelu<approximate = "tanh">(x)', {"x": normal(9)}),
    (24, "y = Swish<alpha = 1.5>(x)", {"x": normal(9)}),
    (23, "y = RMSNormalization<axis = 1, epsilon = 0.1>(x, s)", {"x": normal(2, 3, 4), "s": normal(3, 4)}),
    (21, "y = GroupNormalization<num_groups = 2>(x, s, b)", {"x": normal(2, 6, 3, 2), "s": normal(6), "b": normal(6)}),
    (23, "y = RotaryEmbedding(x, c, s, p)", {"x": normal(2, 5, 3, 4), **ANGLES}),
    (23, "y = RotaryEmbedding<interleaved = 1, num_heads = 2, rotary_embedding_dim = 4>(x, c, s, p)", {"x": normal(2, 3, 12), **ANGLES}),
    (23, "y = Attention<is_causal = 1>(q, k, v)", QKV),
    (23, "y = Attention<scale = 0.3, softcap = 2.0>(q, k, v, m)", {**QKV, "m": normal(2, 1, 3, 5)}),
    (23, "y = Attention(q, k, v, m)", {**QKV, "m": ONE_ROW_BARRED}),
    (24, "y = Attention(q, k, v, m)", {**QKV, "m": normal(3, 4)}),
    (24, 'y = Attention<is_causal = 1>(q, k, v, "", "", "", n)', {**QKV, "n": np.int64([2, 5])}),
    (23, 'y, a, b = Attention<is_causal = 1, q_num_heads = 4, kv_num_heads = 2>(q, k, v, "", pk, pv)', FLAT | PAST),
    (24, 'y = Attention(q, k, v, "", "", "", "")', QKV),
    (24, 'y = TensorScatter<mode = "circular">(x, u, i)', {"x": normal(2, 2, 4, 3), "u": normal(2, 2, 2, 3), "i": np.int64([3, 1])}),
    (20, 'y = GridSample<mode = "cubic">(x, g)', {"x": normal(1, 2, 4, 4), "g": normal(1, 3, 3, 2) / 2}),
    (20, "y = DFT(x)", {"x": normal(2, 3, 4, 1)}),
    (21, "y = DequantizeLinear<block_size = 2>(x, s)", {"x": np.int8([[1, -2, 3], [4, 5, 6]]), "s": normal(2, 2)}),
    (21, "y = QuantizeLinear<axis = 0>(x, s, z)", {"x": normal(2, 3) * 999, "s": np.float32([0.01, 2]), "z": np.int16([7, -7])}),
    (17, "y = Add(x, x)", {"x": np.uint8([3, 200])}),
    (17, "y = Trilu(x)", {"x": np.ones((3, 3), bool)}),
    (17, "y = Where(c, x, x)", {"c": np.bool_([1, 0]), "x": np.int16([-3, 4])}),
    (17, "y = ArgMin<select_last_index = 1>(x)", {"x": np.int64([2**60, 2**60, 2**60 + 1])}),
    (18, "y = Relu(x)", {"x": np.int64([-4, 2**60 + 1])}),
    (20, "y = ReduceMin(x)", {"x": np.bool_([1, 0])}),
]  # fmt: skip


@pytest.mark.parametrize(("opset", "body", "feed"), CASES, ids=[body for _, body, _ in CASES])
def test_a_node_computes_what_onnx_defines(opset, body, feed):
    if "Attention" in body and feed.keys() & {"m", "n"} and onnx.defs.onnx_opset_version() < MASKS_SETTLED:
        pytest.skip("this onnx's reference has older rules for masks")
    proto = open_graph(body, opset, body.partition(" =")[0], **feed)
    assert_same(proto, feed, ReferenceEvaluator(proto).run(None, feed))


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("size", [(1, 1, 3, 4), (2, 3, 5, 2), (2, 1, 2, 3, 4)])
def test_an_affine_grid(size, corners):
    rank = len(size) - 2
    text = f"(float[n,{rank},{rank + 1}] t, int64[{rank + 2}] s) => (float[n{',?' * rank},{rank}] y)"
    proto = model(f"{text} {{ y = AffineGrid<align_corners = {corners}>(t, s) }}", 20)
    feed = {"t": normal(size[0], rank, rank + 1), "s": np.int64(size)}
    assert_same(proto, feed, run(proto, **feed))


@pytest.mark.parametrize(("release", "operands"), [("1.18", 3), ("1.19", 2)])
def test_a_layer_norm_gets_the_bias_that_old_releases_read(release, operands):
    proto = model("(float[n,4] x) => (float[n,4] y) { y = LayerNormalization(x, s) }", s=(4,))
    result = retargeted(proto, release)
    assert [len(node.input) for node in result.graph.node] == [operands]
    assert_close(run(result, x=floats(2, 4))[0], run(proto, x=floats(2, 4))[0])


def test_subgraphs_and_functions():
    proto = model(
        """(float[n] x, bool c) => (float[n] y) {
            a = local.Plain(x)
            y = If(c) <then_branch = t() => (float[n] p) { p = local.Outer<how = "tanh">(a) },
                       else_branch = e() => (float[n] q) { q = Gelu(a) }> }
        <domain: "local", opset_import: ["" : 22]> Plain (a) => (b) { b = Relu(a) }
        <domain: "local", opset_import: ["" : 22, "local" : 1]> Outer <how> (a) => (b) { b = local.Inner<how: string = @how>(a) }
        <domain: "local", opset_import: ["" : 22]> Inner <how> (a) => (b) { b = Gelu<approximate: string = @how>(a) }""",
        22,
    )
    result = retargeted(proto)
    assert (result.ir_version, result.opset_import[0].version) == (9, 19)
    assert [(function.name, function.opset_import[0].version) for function in result.functions] == [("Plain", 19)]
    assert {"Erf", "Tanh"} <= set(op_types(result.graph))
    for choice in True, False:
        feed = {"x": floats(7), "c": np.array(choice)}
        np.testing.assert_allclose(run(result, **feed)[0], run(proto, **feed)[0], atol=1e-6)


def test_what_the_release_has_is_kept():
    result = retargeted(model("(float[n] x) => (float[n] y) { y = Gelu(x) }", 22), "1.18")
    assert op_types(result.graph) == ["Gelu"]
    assert result.opset_import[0].version == 21
    assert retargeted(result, "1.18") == result


def test_a_quantize_that_only_names_its_type_stays():
    text = (
        "(float[n] x) => (int8[n] y) <float s = {0.1}, int8 z = {0}> { y = QuantizeLinear<output_dtype = 3>(x, s, z) }"
    )
    assert op_types(retargeted(model(text, 21)).graph) == ["QuantizeLinear"]


def test_a_custom_op_is_left_to_the_app():
    proto = model("(float[n] x) => (float[n] y) { [own] y = com.example.Own(x) }", 21)
    report = onnxlens.transform(proto, "retarget", options={"ort_version": "1.16"}, verify=False)
    assert list(report.applied[0].left_alone.values()) == [("own",)]
    assert report.to_proto().ir_version == 9


def test_int4_weights_become_bytes():
    proto = model("(float[2] x) => (float[2] y) <int4[2] w = {-8, 7}, float s = {0.5}> { d = DequantizeLinear(w, s) y = Add(x, d) }", 21)  # fmt: skip
    proto.graph.initializer[0].CopyFrom(onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [2], [-8, 7]))
    assert run(retargeted(proto), x=np.float32([0, 0]))[0].tolist() == [-4, 3.5]


@pytest.mark.parametrize(
    ("text", "opset", "words"),
    [
        ("(double[n] x) => (double[n] y) { [culprit] y = Cos(x) }", 17, "Cos on float64"),
        ("(string[n] x) => (string[n] y) { [culprit] y = StringConcat(x, x) }", 20, "no op StringConcat"),
        ("(float[1,1,2,2,2] x, float[1,2,2,2,3] g) => (float[1,1,2,2,2] y) { [culprit] y = GridSample(x, g) }", 20, "volume"),
        ("(float[1,1,n] x) => (float[1,1,m] y) { [culprit] y = MaxPool<kernel_shape = [2], dilations = [2], strides = [4], ceil_mode = 1>(x) }", 22, "padding"),
        ('(float[1,1,2,2] x, float[1,2,2,2] g) => (float[1,1,2,2] y) { [culprit] y = GridSample<mode = "bicubic", padding_mode = "border">(x, g) }', 16, "cubic border"),
    ],
)  # fmt: skip
def test_what_cannot_be_lowered_is_named_and_nothing_is_written(cli, tmp_path, text, opset, words):
    onnx.save(model(text, opset), tmp_path / "m.onnx")
    code, _, err = cli("transform", "retarget", tmp_path / "m.onnx", "--ort-version=1.16", "-o", tmp_path / "out.onnx")
    assert code == 2
    assert words in err
    assert "'culprit'" in err
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("release", "words"), [(None, "Name the release"), ("new", "looks like"), ("1.2", "not known")]
)
def test_the_release_must_be_named_and_known(release, words):
    with pytest.raises(onnxlens.UsageError, match=words):
        retargeted(model("(float[n] x) => (float[n] y) { y = Relu(x) }"), release)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_a_rotation_takes_an_empty_sequence(interleaved):
    node = f"y = RotaryEmbedding<num_heads = 2, interleaved = {interleaved}>(x, c, s, p)"
    proto = model(f"(float[b,n,8] x, int64[b,n] p) => (float[b,n,8] y) {{{node}}}", 23, c=(9, 2), s=(9, 2))
    assert run(retargeted(proto), x=normal(1, 0, 8), p=np.zeros((1, 0), np.int64))[0].shape == (1, 0, 8)


@pytest.mark.parametrize("signed", ["x", "w", "xw"])
@pytest.mark.parametrize("zero_points", ["", ", xz, wz"])
def test_a_signed_integer_convolution_is_shifted(signed, zero_points):
    types = {name: np.int8 if name in signed else np.uint8 for name in "xw"}
    x, w = (
        RANDOM.integers(0, 256, shape).astype(types[name])
        for name, shape in {"x": (1, 2, 4, 4), "w": (3, 2, 3, 3)}.items()
    )
    text = f"({x.dtype}[1,2,4,4] x) => (int32[1,3,4,4] y) {{ y = ConvInteger<pads = [1, 1, 1, 1]>(x, w{zero_points}) }}"
    proto = model(text, 13, w=w, xz=types["x"](5), wz=types["w"](9))
    shifts = (5, 9) if zero_points else (0, 0)
    padded = np.pad(x[0].astype(int) - shifts[0], [(0, 0), (1, 1), (1, 1)])
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    wanted = np.einsum("chwij,ocij->ohw", patches, w.astype(int) - shifts[1])
    result = retargeted(proto, verify=False)
    np.testing.assert_array_equal(run(result, x=x)[0][0], wanted)
