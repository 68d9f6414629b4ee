"""quantize, its budget, and the kit that it is built with."""

import numpy as np
import pytest

import onnxlens
from onnxlens.api import Transform
from toys import cosine, floats, model, op_types, run, saved

RANDOM = np.random.default_rng(5)
SAMPLES = [{"x": RANDOM.standard_normal((4, 32), np.float32)} for _ in range(8)]


def layers(fragile=None):
    """The layer before the fragile one makes an outlier, which leaves few levels for the rest of its input."""
    weights = {
        f"w{n}": np.linalg.qr(np.random.default_rng(n).standard_normal((32, 32)))[0].astype(np.float32)
        for n in range(4)
    }
    if fragile:
        weights[f"w{fragile - 1}"][:, 0] *= 300
        weights[f"w{fragile}"][0] /= 300
    text = " ".join(f"[layer{n}] v{n + 1} = MatMul({f'v{n}' if n else 'x'}, w{n})" for n in range(4))
    return model(f"(float[4,32] x) => (float[4,32] v4) {{ {text} }}", **weights)


def worst_cosine(before, after, samples=SAMPLES):
    return min(cosine(run(before, **sample)[0], run(after, **sample)[0]) for sample in samples)


def quantized(proto, inputs=SAMPLES, **options):
    return onnxlens.transform(proto, "quantize", inputs=inputs, options=options)


def test_every_layer_is_quantized_where_none_suffers():
    result = quantized(layers(), min_cosine=0.999).to_proto()
    assert op_types(result.graph).count("MatMulInteger") == 4
    assert worst_cosine(layers(), result) >= 0.999
    assert "quantized already" in str(quantized(result))


@pytest.mark.parametrize("fragile", [1, 2, 3])
def test_only_the_harmful_layer_is_left_alone(fragile):
    report = quantized(proto := layers(fragile), min_cosine=0.999)
    assert list(report.applied[0].left_alone.values()) == [(f"layer{fragile}",)]
    assert worst_cosine(proto, quantized(proto).to_proto()) < 0.999 <= worst_cosine(proto, report.to_proto())


@pytest.mark.parametrize("more", [[], ["--no-verify"]])
def test_a_budget_that_cannot_be_met_writes_nothing(more, tmp_path, cli):
    np.savez(tmp_path / "sample.npz", **SAMPLES[0])
    words = saved(layers(), tmp_path / "m.onnx"), "--inputs", tmp_path / "sample.npz", "-o", tmp_path / "out.onnx"
    result = cli("transform", "quantize", *words, "--min-cosine=1", *more)
    assert result.code == 1
    assert "best cosine that was reached is 0.9999" in result.err
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("options", [{"static": True}, {"min_cosine": 0.9}])
def test_real_samples_are_asked_for(options):
    with pytest.raises(onnxlens.UsageError, match=r"numpy\.savez"):
        quantized(layers(), inputs=None, **options)


def test_layers_are_excluded_by_pattern():
    assert op_types(quantized(layers(), exclude=["layer[12]"]).to_proto().graph).count("MatMul") == 2
    with pytest.raises(onnxlens.UsageError, match="matches no node"):
        quantized(layers(), exclude=["nonsense"])


def test_static_quantization_of_an_old_model_with_unnamed_nodes(capfd):
    proto = model(
        "(float[1,8,6,6] x) => (float[1,8,2,2] y) {a = Conv(x, k) r = Relu(a) y = Conv(r, j)}",
        11,
        k=(8, 8, 3, 3),
        j=(8, 8, 3, 3),
    )
    samples = [{"x": RANDOM.standard_normal((1, 8, 6, 6), np.float32)} for _ in range(8)]
    report = quantized(proto, samples, static=True, min_cosine=0.99)
    assert op_types(report.to_proto().graph).count("QuantizeLinear") == 3
    assert worst_cosine(proto, report.to_proto(), samples) >= 0.99
    assert "2 of them held out" in report.verification.goal
    assert capfd.readouterr() == ("", "")
    assert "only with --static" in str(quantized(proto, samples))


def test_a_gemm_is_quantized_and_can_be_excluded():
    proto = model(
        "(float[4,32] x) => (float[4,32] y) {[p] a = Gemm<transB=1>(x, u, b) [q] y = Gemm(a, v, b)}",
        u=(32, 32),
        v=(32, 32),
        b=(32,),
    )
    result = quantized(proto, exclude=["q"]).to_proto()
    assert op_types(result.graph).count("MatMulInteger") == 1
    assert worst_cosine(proto, result) > 0.999


def test_four_bits():
    pytest.importorskip("onnx_ir")
    result = quantized(layers(), bits=4, exclude=["layer0"]).to_proto()
    assert op_types(result.graph) == ["MatMul", *3 * ["MatMulNBits"]]
    assert worst_cosine(layers(), result) > 0.95


def test_a_plugin_observes_values_tries_a_candidate_and_states_its_goal():
    proto, seen = model("(float[3] x) => (float[3] y) {a = Neg(x) y = Mul(a, w)}", w=np.float32([1, 1, 1])), []

    def apply(editor, _):
        candidate = editor.copy()
        candidate.store(candidate.proto.graph.initializer[0], np.float32([1.1, 1.1, 1.1]))
        seen.extend([next(editor.runs.observe(["a"]))["a"], editor.runs.accuracy(candidate).sqnr_db])
        editor.adopt(candidate)
        editor.judge_by("19 dB", lambda accuracy: accuracy.sqnr_db >= 19)

    report = onnxlens.transform(proto, Transform(name="louder", summary="", apply=apply), inputs={"x": floats(3)})
    np.testing.assert_array_equal(seen[0], -floats(3))
    assert seen[1] == pytest.approx(20, abs=1e-3)
    assert (report.verification.status, report.verification.goal) == ("verified", "19 dB")


def test_a_weight_with_another_use_is_left_alone():
    proto = model("(float[4,32] x) => (float[4,32] y, float[32,32] z) {y = MatMul(x, w) z = Neg(w)}", w=(32, 32))
    assert "its weight has another use" in str(quantized(proto))
