"""Each rule finds its fault, which ONNX Runtime confirms, and says nothing of a near miss."""

import os
import shlex

import numpy as np
import onnx
import pytest

import onnxlens
from toys import SAMPLE, decoder, floats, model, run, saved

PRODUCT = "(float[n,64] x) => (float[n,64] y) { [layer] y = MatMul(x, w) }"
NORM = "(float[n,2,3] x) => (float[n,2,3] y) { [culprit] y, m, v = BatchNormalization<training_mode=1>(x, s, b, mean, var) }"


def f32(*values):
    return np.array(values, np.float32)


def found(source, **arguments):
    report = onnxlens.lint(source, **arguments)
    return [(finding.rule, finding.node) for finding in report.findings]


@pytest.fixture
def mend(tmp_path, cli):
    """Runs the first finding's command as a shell would, and gives the file, in which nothing is found any more."""

    def call(proto, **arguments):
        path = saved(proto, tmp_path / "it's a $model.onnx")
        finding = onnxlens.lint(path, **arguments).findings[0]
        assert finding.fix, finding
        _, *words = shlex.split(finding.fix)
        result = cli(*words)
        assert result.code == 0, result.out + result.err
        assert found(words[-1], **arguments) == []
        return words[-1]

    return call


HEALTHY = {
    "the sample": onnx.load(SAMPLE),
    "a cache and its mask": decoder(),
    "a limit on the length": model("(float[b,seq] x) => (float[b,seq] y) { n = Shape<start=1>(x) p = Slice(table, zero, n) y = Add(x, p) }", table=(128,), zero=[0]),
    "a length in pairs": model("(float[b,seq] x) => (y) { y = Reshape(x, s) }", s=[0, -1, 2]),
    "two names for one size": model("(float[a,2] x, float[b,2] z) => (float[b,4] y) { y = Concat<axis=1>(x, z) }"),
    "open channels": model("(float[?,?,?,?] x) => (y) { y = Conv(x, w) }", w=(2, 3, 1, 1)),
    "batch and length merged": model("(float[batch,seq,4] x) => (float[?,4] y) { y = Reshape(x, s) }", s=[-1, 4]),
    "a mean over the batch": model("(float[batch,4] x) => (float[1,4] y) { y = ReduceMean(x, a) }", a=[0]),
    "a total that callers keep": model("(float[past] p, float[seq] x, float[total] m) => (float[total] y, z) { y = Concat<axis=0>(p, x) z = Relu(m) }"),
    "a mask of minus infinity": model("(float[2] x) => (float[2] y) { m = Add(x, mask) y = Softmax(m) }", mask=f32(0, -np.inf)),
    "a mask that is subtracted": model("(float[2] x) => (float[2] y) { m = Sub(x, mask) y = Softmax(m) }", mask=f32(0, np.inf)),
    "a mask as a bias": model("(float[n,2] x) => (float[n,2] y) { m = Gemm(x, w, mask) y = Softmax(m) }", w=(2, 2), mask=f32(0, -np.inf)),
    "infinite bounds": model("(float[2] x) => (float[2] y) { y = Clip(x, , most) }", most=np.float32(np.inf)),
    "NaN as a filler": model("(float[2] x, bool[2] c) => (float[2] y) { y = Where(c, x, nan) }", nan=np.float32(np.nan)),
    "a denormal epsilon": model("(float[2] x) => (float[2] y) { y = Add(x, e) }", e=np.float32(1e-40)),
    "dropout that is off": model("(float[2] x) => (float[2] y) { y = Dropout(x, p, on) }", p=np.float32(0.5), on=False),
    "dropout of nothing": model("(float[2] x) => (float[2] y) { y = Dropout(x, p, on) }", p=np.float32(0), on=True),
    "dropout by choice": model("(float[2] x, bool on) => (float[2] y) { y = Dropout(x, p, on) }", p=np.float32(0.5)),
    "an instance norm": model("(float[2,3] x) => (y) { r = Reshape(x, to) y, m, v = BatchNormalization<training_mode=1>(r, one, zero, zero, one) }", to=[1, 2, 3], one=f32(1, 1), zero=f32(0, 0)),
    "an optional input": model("(float[2] x, float limit) => (float[2] y) { y = Min(x, limit) }", limit=np.float32(3)),
    "a first state": model("(float[8,8] x, float[8,8] h) => (float[8,8] y) { y = Add(x, h) }", h=np.zeros((8, 8), np.float32)),
    "IR 3 lists its weights": model("(float[n,64] x, float[64,64] w) => (float[n,64] y) { y = MatMul(x, w) }", 8, 3, w=(64, 64)),
    "a rank that only a run shows": model("(float[2] x, int64[n] at) => (y) { r = Reshape(p, at) y = Dropout(x, r) }", p=f32(0.5)),
    "a default that a caller replaces": model("(float[1,1,4] x, float[n] s) => (y) { y = Resize(x, , s) }", s=f32(1, 1, 2)),
    "a signal that only onnx refuses": model("(float[1,16] x) => (y) { y = STFT(x, step, , size) }", step=np.int64(4), size=np.int64(8)),
    "nodes out of order": model("(float[2] x) => (float[2] y) { y = Relu(r) r = Neg(x) }"),
    "a weight that only a branch reads": model("(bool c) => (y) { y = If(c) <then_branch = t () => (float[64,64] a) { a = Neg(w) }, else_branch = e () => (float[64,64] b) { b = Abs(w) }> }", w=(64, 64)),
}  # fmt: skip


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_model_has_no_finding(name):
    report = onnxlens.lint(HEALTHY[name], strict=True)
    assert report.findings == ()
    assert report.passed


FROZEN = {
    "a constant target": (model("(float[batch,8,4] x) => (float[batch,32] y) { [culprit] y = Reshape(x, s) }", s=[1, 32]), (5, 32)),
    "a later node fails": (model("(float[batch,8,4] x) => (float[batch,2] y) { [culprit] r = Reshape(x, s) y = MatMul(r, w) }", s=[1, -1], w=(32, 2)), (5, 2)),
    "samples in one row": (model("(float[batch,8,4] x) => (float[batch,32] y) { [culprit] y = Reshape(x, s) }", s=[1, -1]), (5, 32)),
    "a recurrent state": (model("(float[batch,8,4] x) => (float[8,1,batch,2] y) { t = Transpose<perm=[1,0,2]>(x) [culprit] y = GRU<hidden_size=2>(t, w, r, , , h) }", w=(1, 6, 4), r=(1, 6, 2), h=(1, 1, 2)), (8, 1, 5, 2)),
    "the sizes of a Resize": (model("(float[batch,8,4] x) => (float[batch,8,8] y) { [culprit] y = Resize(x, , , s) }", s=[1, 8, 8]), (5, 8, 8)),
    "samples averaged": (model("(float[batch,8,4] x) => (float[batch,4] y) { [culprit] r = Reshape(x, s) y = ReduceMean<keepdims=0>(r, a) }", s=[1, -1, 4], a=[1]), (5, 4)),
}  # fmt: skip


@pytest.mark.parametrize("name", FROZEN)
def test_a_frozen_batch_is_found_and_mended(name, mend):
    proto, shape = FROZEN[name]
    assert found(proto) == [("fixed-size", "culprit")]
    assert run(mend(proto), x=floats(5, 8, 4))[0].shape == shape


def test_a_batch_that_is_not_first(mend):
    proto = model("(float[8,batch,4] x) => (float[8,batch,2,2] y) { y = Reshape(x, s) }", s=[8, 1, 2, 2])
    assert run(mend(proto), x=floats(8, 5, 4))[0].shape == (8, 5, 2, 2)


def test_a_traced_length_has_no_fix():
    proto = model("(float[b,length] x) => (float[b,length] y) { [culprit] y = Add(x, ramp) }", ramp=(7,))
    (finding,) = onnxlens.lint(proto).findings
    assert (finding.rule, finding.node, finding.input, finding.axis) == ("fixed-size", "culprit", "x", 1)
    assert finding.fix is None


def test_a_traced_length_beside_an_open_batch():
    proto = model("(float[b,length] x) => (y) { [culprit] y = Reshape(x, s) }", s=[0, 3])
    assert found(proto) == [("fixed-size", "culprit")]


def test_a_length_that_attention_froze():
    text = """(float[batch,seq,4] x) => (y) {
        b = Shape<end=1>(x) heads = Mul(b, two) s = Concat<axis=0>(three, heads, two) [culprit] y = Reshape(x, s) }"""
    (finding,) = onnxlens.lint(model(text, two=[2], three=[3])).findings
    assert (finding.node, finding.axis) == ("culprit", 1)


def test_a_table_of_positions_holds_both_sides_of_an_image():
    text = "(float[b,1,h,w] x) => (y) { p = Conv<strides=[4,4]>(x, k) r = Reshape(p, s) [culprit] y = Add(r, table) }"
    proto = model(text, k=(2, 1, 4, 4), s=[0, 2, -1], table=(1, 2, 64))
    assert [(each.node, each.axis) for each in onnxlens.lint(proto).findings] == [("culprit", 2), ("culprit", 3)]


def test_a_fix_that_would_refuse_is_not_offered():
    text = "(float[batch,4] x) => (y) { r = Reshape(x, s) y = Softmax<axis=0>(r) }"
    (finding,) = onnxlens.lint(model(text, s=[3, 4])).findings
    assert finding.fix is None
    assert "free-batch" in finding.why_no_fix


FALSE = {
    "a number for the batch": "(float[n,2] x) => (float[1,2] y) { [culprit] y = Relu(x) }",
    "another number": "(float[n,2] x) => (float[n,3] y) { [culprit] y = Relu(x) }",
    "another rank": "(float[n,2] x) => (float[n] y) { [culprit] y = Relu(x) }",
    "a label for its double": "(float[n,2] x) => (float[n,2] y) { [culprit] y = Concat<axis=0>(x, x) }",
    "swapped labels": "(float[n,m] x) => (float[n,m] y) { [culprit] y = Transpose(x) }",
    "an inner value": "(float[n,2] x) => (float[?,2] y) <float[n,2] c> { [culprit] c = Concat<axis=0>(x, x) y = Relu(c) }",
    "an inner value whose buffer is reused": "(float[n,2] x) => (float[?,2] y) <float[n,2] c, float[n,2] d> { a = Neg(x) b = Abs(a) [culprit] c = Concat<axis=0>(b, b) y = Relu(c) }",
}  # fmt: skip


@pytest.mark.parametrize("name", FALSE)
def test_a_false_shape_is_found_and_mended(name, mend):
    assert found(model(FALSE[name])) == [("false-shape", "culprit")]
    mended = mend(model(FALSE[name]))
    (real,) = run(mended, x=floats(5, 2))
    axes = onnx.load(mended).graph.output[0].type.tensor_type.shape.dim
    for axis, size in zip(axes, real.shape, strict=True):
        assert (axis.dim_value or {"n": 5, "m": 2}.get(axis.dim_param, size)) == size


UNLOADABLE = {
    "two types": ("mixed-types", model("(float[2] x) => (float[2] y) { [culprit] y = Mul(x, k) }", k=np.float64(2))),
    "an output's type": ("mixed-types", model("(float[2] x) => (float16[2] y) { [culprit] y = Relu(x) }")),
    "no kernel": ("no-kernel", model("(double[1,1,4] x) => (double[1,1,4] y) { [culprit] y = Conv(x, w) }", w=np.ones((1, 1, 1)))),
    "no such op": ("unknown-op", model("(float[2] x) => (float[2] y) { [culprit] y = com.example.Mine(x) }")),
    "an old attribute": ("invalid", model("(float[1,2] x) => (y) { [culprit] y = Squeeze<axes=[0]>(x) }")),
    "no such mode": ("invalid", model('(float[1,1,4] x) => (y) { [culprit] y = Resize<mode="bilinear">(x, , s) }', s=f32(1, 1, 2))),
    "a window of padding": ("invalid", model("(float[1,1,4] x) => (y) { [culprit] y = MaxPool<kernel_shape=[2], pads=[0,2]>(x) }")),
    "two kinds of padding": ("invalid", model('(float[1,1,4] x) => (y) { [culprit] y = Conv<auto_pad="SAME_UPPER", pads=[1,1]>(x, w) }', w=(1, 1, 3))),
    "a mode of a later opset": ("invalid", model('(float[1,1,4,4] x) => (y) { [culprit] y = GridSample<mode="linear">(x, g) }', g=(1, 2, 2, 2))),
    "an even window": ("invalid", model("(float[1,4,4,4] x) => (y) { [culprit] y = LRN<size=4>(x) }")),
    "one name twice in a branch": ("invalid", model("(bool c, float[2] x) => (y) { y = If(c) <then_branch = t () => (float[2] a) { [culprit] n = Neg(x) [culprit] a = Abs(n) }, else_branch = e () => (float[2] b) { b = Abs(x) }> }")),
    "branches of two types": ("invalid", model("(bool c, float[2] x) => (y) { [culprit] y = If(c) <then_branch = t () => (float[2] a) { a = Neg(x) }, else_branch = e () => (double[2] b) { b = Cast<to=11>(x) }> }")),
    "both scales and sizes": ("invalid", model("(float[1,1,4] x) => (y) { [culprit] y = Resize(x, , s, to) }", s=f32(1, 1, 2), to=[1, 1, 8])),
    "a scalar for a vector": ("invalid", model("(float[n,4] x) => (y) { r = Relu(x) [culprit] y, at = TopK(r, k) }", k=np.int64(2))),
    "a vector for a scalar": ("invalid", model("(float[2] x) => (y) { [culprit] y = Dropout(x, p) }", p=f32(0.5))),
    "a stride too many": ("invalid", model("(float[1,1,4] x) => (y) { [culprit] y = Conv<strides=[1,1]>(x, w) }", w=(1, 1, 3))),
    "an equation of another rank": ("invalid", model('(float[2,3,4] x) => (y) { [culprit] y = Einsum<equation="ij->i">(x) }')),
    "shapes that clash": ("invalid", model("(float[n,3] x) => (y) { [culprit] y = MatMul(x, w) }", w=(4, 2))),
    "one name twice": ("invalid", model("(float[2] x) => (float[2] y) { [culprit] r = Neg(x) [culprit] y = Relu(r) }")),
}  # fmt: skip


@pytest.mark.parametrize("name", UNLOADABLE)
def test_a_model_that_does_not_load(name):
    rule, proto = UNLOADABLE[name]
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(proto)
    assert found(proto) == [(rule, "culprit")]
    assert onnxlens.lint(proto).oldest_runtime is None


@pytest.mark.parametrize("as_constant", [False, True])
def test_the_trial_load_needs_no_large_weight(tmp_path, as_constant):
    proto = model("(float[n,256] x) => (y) { h = MatMul(x, w) y = Softmax<axis=3>(h) }", w=(256, 256))
    if as_constant:
        proto.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=proto.graph.initializer.pop()))
    path = tmp_path / "m.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="m.data", convert_attribute=True)
    (tmp_path / "m.data").unlink()
    assert found(path, ignore=["missing-data"]) == [("invalid", "y")]


def test_the_trial_load_does_not_call_a_model_invalid_for_being_too_new():
    proto = model("(float[2] x) => (float[2] y) { y = Relu(x) }")
    proto.ir_version = 99
    assert found(proto) == [("too-new", None)]
    assert found(proto, ignore=["too-new"]) == []


def test_a_false_inner_type_is_mended(mend):
    proto = model("(float[2] x) => (float[2] y) <float16[2] r> { r = Neg(x) y = Relu(r) }")
    assert run(mend(proto), x=f32(-1, 2))[0].tolist() == [1, 0]


def test_a_broken_graph_is_a_finding():
    report = onnxlens.lint(model("(float[2] x) => (float[2] y) { y = Add(x, absent) }"))
    assert [finding.rule for finding in report.findings] == ["invalid"]
    assert "denormals" in report.unchecked


def test_a_weight_that_is_cut_short(tmp_path):
    proto = model(PRODUCT, w=(64, 64))
    proto.graph.initializer[0].raw_data = proto.graph.initializer[0].raw_data[:-4]
    assert found(saved(proto, tmp_path / "m.onnx")) == [("invalid", None)]


def test_a_release_that_is_too_old(mend):
    proto = model("(float[2] x) => (float[2] y) { y = Relu(x) }", 17, 10)
    assert onnxlens.lint(proto).oldest_runtime == "1.18"
    assert found(proto, ort_version="1.18.1") == []
    assert found(proto, ort_version="1.17") == [("too-new", None)]
    assert onnx.load(mend(proto, ort_version="1.17")).ir_version <= 9


def test_missing_data(tmp_path):
    path = saved(model(PRODUCT, w=(64, 64)), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    assert found(path) == []
    os.truncate(tmp_path / "m.data", 100)
    assert found(path) == [("missing-data", None)]
    assert "not-finite" in onnxlens.lint(path).unchecked


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(("dtype", "word"), [(np.float32, "float"), (np.float16, "float16"), (np.float64, "double")])
def test_a_weight_that_is_not_finite(odd, dtype, word, tmp_path):
    weight = floats(64, 64).astype(dtype)
    weight[-1, -1] = odd
    text = f"({word}[n,64] x) => ({word}[n,64] y) {{ t = Transpose(w) [layer] y = MatMul(x, t) }}"
    assert found(saved(model(text, w=weight), tmp_path / "m.onnx")) == [("not-finite", "layer")]


@pytest.mark.parametrize("op", ["Mul", "Sub"])
def test_minus_infinity_that_is_no_mask(op):
    proto = model(f"(float[2] x) => (float[2] y) {{ [layer] y = {op}(x, w) }}", w=f32(1, -np.inf))
    assert found(proto) == [("not-finite", "layer")]


def test_nan_spoils_whatever_computes_with_it():
    proto = model("(int64[2] i) => (y) { g = Gather(w, i) [layer] y = ReduceMean(g) }", w=f32(1, np.nan))
    assert found(proto) == [("not-finite", "layer")]


def test_the_last_piece_of_a_large_weight_is_read(tmp_path):
    weight = np.ones((64, 40_000), np.float32)
    weight[-1, -1] = np.nan
    path = saved(model("(float[n,64] x) => (y) { [layer] y = MatMul(x, w) }", w=weight), tmp_path / "m.onnx")
    assert found(path) == [("not-finite", "layer")]


def test_denormals_are_set_to_zero(mend):
    weight = floats(64, 64)
    weight[:16] = -1e-41
    weight[16] = np.finfo(np.float32).tiny
    (finding,) = onnxlens.lint(model(PRODUCT, w=weight)).findings
    assert finding.message.startswith("25% ")
    mended = onnx.numpy_helper.to_array(onnx.load(mend(model(PRODUCT, w=weight))).graph.initializer[0])
    assert not mended[:16].any()
    assert np.array_equal(mended[16:], weight[16:])


def test_weights_come_off_the_inputs(mend):
    proto = model("(float[n,64] x, float[64,64] w, float k) => (y) { m = MatMul(x, w) y = Mul(m, k) }", w=(64, 64), k=np.float32(2))  # fmt: skip
    assert found(proto) == [("weights-as-inputs", None)]
    assert [value.name for value in onnx.load(mend(proto)).graph.input] == ["x"]


def test_dropout_is_turned_off(mend):
    proto = model("(float[n] x) => (float[n] y) { [culprit] y = Dropout(x, p, on) }", p=np.float32(0.5), on=True)
    assert found(proto) == [("training-mode", "culprit")]
    assert np.array_equal(run(mend(proto), x=floats(99))[0], floats(99))


def test_a_batch_norm_uses_its_running_statistics(mend):
    proto = model(NORM, s=f32(1, 1), b=f32(0, 0), mean=f32(1, 1), var=f32(4, 4))
    assert found(proto) == [("training-mode", "culprit")]
    np.testing.assert_allclose(run(mend(proto), x=floats(4, 2, 3))[0], (floats(4, 2, 3) - 1) / 2, atol=1e-5)


def test_a_batch_norm_without_statistics_has_no_fix():
    (finding,) = onnxlens.lint(model(NORM, s=f32(1, 1), b=f32(0, 0), mean=f32(0, 0), var=f32(1, 1))).findings
    assert (finding.rule, finding.fix) == ("training-mode", None)


def test_duplicates_are_equal_to_their_last_element(mend):
    text = "(float[n,64] x) => (float[n,64] y) { m = MatMul(x, a) y = MatMul(m, b) }"
    other = floats(64, 64)
    (finding,) = onnxlens.lint(model(text, a=floats(64, 64), b=other)).findings
    assert (finding.rule, finding.message[:8]) == ("duplicate-weights", "16.0 KiB")
    assert len(onnx.load(mend(model(text, a=floats(64, 64), b=other))).graph.initializer) == 1
    other[-1, -1] += 1
    assert found(model(text, a=floats(64, 64), b=other)) == []


def test_duplicates_in_branches(mend):
    branch = "{0} () => (float[64,64] {0}y) {{ {0}y = MatMul(x, {0}w) }}"
    text = f"(bool c, float[64,64] x) => (float[64,64] y) {{ y = If(c) <then_branch = {branch.format('t')}, else_branch = {branch.format('e')}> }}"
    proto = model(text)
    for attribute in proto.graph.node[0].attribute:
        attribute.g.initializer.append(onnx.numpy_helper.from_array(floats(64, 64), f"{attribute.g.name}w"))
    assert found(proto) == [("duplicate-weights", None)]
    assert onnx.load(mend(proto)).ByteSize() < 2 * floats(64, 64).nbytes


def test_what_no_output_needs(mend):
    text = "(float[n,64] x) => (float[n,64] y) { [dead] d = MatMul(x, w) y = Relu(x) }"
    nodes, weights = onnxlens.lint(model(text, w=(64, 64), spare=(64, 64))).findings
    assert (nodes.rule, nodes.node) == ("unused", "dead")
    assert "2 weights of 32.0 KiB" in weights.message
    assert not onnx.load(mend(model(text, w=(64, 64), spare=(64, 64)))).graph.initializer


def test_paths_are_found_in_a_model_that_does_not_load(cli, tmp_path):
    proto = model("(float[2] x) => (float[2] y) { [culprit] y = com.example.Mine(x) }")
    proto.graph.node[0].doc_string = "/home/someone/net.py(12): forward"
    _, paths = onnxlens.lint(saved(proto, tmp_path / "m.onnx")).findings
    assert cli(*shlex.split(paths.fix)[1:]).code == 0
    assert found(tmp_path / "m.strip.onnx") == [("unknown-op", "culprit")]


NEVER_RUNS = {
    "statistics for each channel, not each element": ("BatchNormalization<spatial=0>(x, s, s, s, s)", 8),
    "a slope for each channel, on the last axis": ("PRelu(x, s)", 9),
    "a scale of another length": ("LayerNormalization(x, s)", 17),
    "a bound that is no scalar": ("Clip(x, s)", 17),
}


@pytest.mark.parametrize("batch", ["2", "n"])
@pytest.mark.parametrize(("node", "opset"), NEVER_RUNS.values(), ids=NEVER_RUNS)
def test_a_node_that_loads_and_never_runs(node, opset, batch):
    proto = model(f"(float[{batch},3,4,4] x) => (y) {{ [culprit] y = {node} }}", opset, 8, s=f32(1, 2, 3))
    with pytest.raises(Exception, match="while running"):
        run(proto, x=floats(2, 3, 4, 4))
    report = onnxlens.lint(proto)
    assert found(proto) == [("invalid", "culprit")]
    assert "fails on every input" in report.findings[0].message
    assert report.oldest_runtime == "1.16"


def test_a_node_that_fails_only_on_short_inputs_passes():
    proto = model('(float[1,t] x) => (y) { y = Pad<mode="reflect">(x, pads) }', pads=[0, 100, 0, 100])
    assert run(proto, x=floats(1, 101))[0].shape == (1, 301)
    assert found(proto) == []


MIXING = {
    "a floor under the loudest": "[culprit] top = ReduceMax<keepdims=0>(x) y = Sub(x, top)",
    "a mean of each feature": "[culprit] mean = ReduceMean<axes=[0]>(x) y = Sub(x, mean)",
    "a softmax down the columns": "[culprit] y = Softmax<axis=0>(x)",
    "the first sample's row": "z = Constant<value_ints=[0]>() [culprit] a = Gather(x, z) y = Sub(x, a)",
    "attention over the batch": "t = Transpose(x) q = MatMul(x, t) [culprit] y = MatMul(q, x)",
    "a covariance": "t = Transpose(x) [culprit] c = MatMul(t, x) y = MatMul(x, c)",
}


@pytest.mark.parametrize("nodes", MIXING.values(), ids=MIXING)
def test_samples_that_mix(nodes):
    proto = model(f"(float[batch,4] x) => (float[batch,4] y) {{ {nodes} }}", 17)
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    assert not np.allclose(run(proto, x=x)[0], [run(proto, x=row[None])[0][0] for row in x])
    assert found(proto) == [("mixed-samples", "culprit")]


@pytest.mark.parametrize(
    "text",
    [
        "(float[batch,4] x) => (float[batch,4] y) { top = ReduceMax<axes=[1]>(x) y = Sub(x, top) }",
        "(float[batch,4] x) => (float loss, float[batch,4] y) { loss = ReduceMean<keepdims=0>(x) y = Relu(x) }",
        "(float[n] sound) => (float[n] y) { top = ReduceMax(sound) y = Div(sound, top) }",
        "(float[frames,4] x) => (float[frames,4] y) { y = Softmax<axis=0>(x) }",
    ],
)
def test_samples_that_stay_apart(text):
    assert found(model(text, 17)) == []


def test_a_traced_loop_over_the_batch_skips_later_samples():
    body = "row = Gather(x, first) zeros = Sub(x, x) y = ScatterND(zeros, place, row)"
    proto = model(f"(float[batch,4] x) => (float[batch,4] y) {{ {body} }}", first=[0], place=[[0]])
    assert run(proto, x=np.ones((2, 4), np.float32))[0].sum(axis=1).tolist() == [4, 0]
    (finding,) = onnxlens.lint(proto).findings
    assert "depends on its place" in finding.message


def test_an_opset_that_is_too_old_is_raised(mend):
    proto = model("(float[2,3] x) => (float[2,3] y) { y = Add<broadcast=1>(x, b) }", 6, 4, b=f32(1, 2, 3))
    with pytest.raises(Exception, match="Could not find an implementation"):
        run(proto, x=floats(2, 3))
    assert run(onnx.load(mend(proto)), x=np.zeros((2, 3), np.float32))[0].tolist() == [[1, 2, 3]] * 2


@pytest.mark.parametrize("node", ["PRelu(x, b)", "Mul<broadcast=1, axis=1>(x, b)"])
def test_an_old_operand_stays_on_the_channels(node, mend):
    proto = model(f"(float[n,3,3] x) => (float[n,3,3] y) {{ y = {node} }}", 6, 4, b=f32(1, 2, 3))
    (y,) = run(onnx.load(mend(proto)), x=np.full((1, 3, 3), -1, np.float32))
    assert y.tolist() == [[[-1] * 3, [-2] * 3, [-3] * 3]]


def test_no_mend_is_offered_after_which_it_still_does_not_load():
    proto = model("(int32[2] x) => (y) <int32[2] c> { c = Cast<to=1>(x) y = Mul(c, k) }", k=np.int32(2))
    report = onnxlens.lint(proto)
    assert report.commands == ()
    assert "Mul needs one type" in report.findings[0].why_no_fix
