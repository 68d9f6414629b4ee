"""Faults that show only on some inputs, and what a verification says that it covered."""

import os
import signal

import numpy as np
import pytest

import onnxlens
from onnxlens.api import Transform
from onnxlens.runtime import child
from toys import floats, model, ort, run, saved


def becomes(result):
    return Transform(name="swap", summary="", apply=lambda editor, _: editor.proto.CopyFrom(result))


def failure(before, after, **arguments):
    with pytest.raises(onnxlens.VerificationError) as caught:
        onnxlens.transform(before, becomes(after), **arguments)
    return caught.value.report.verification


def branches(then, otherwise, flag="bool c", test="go = Identity(c)", **weights):
    return model(
        f"""(float[2] x, {flag}) => (float[2] y) {{ {test}
            y = If<then_branch = t () => (float[2] a) {{a = {then}(x)}}, else_branch = e () => (float[2] b) {{b = {otherwise}(x)}}>(go)
        }}""",
        **weights,
    )


TOWERS = "(float[n,4] a, float[m,4] b) => (float[?,4] y) {%s}"


def test_each_size_is_tried_at_1_alone():
    after = model(TOWERS % "s = Shape(b) c = Reshape(a, s) y = Add(c, b)")
    assert sorted(failure(model(TOWERS % "y = Add(a, b)"), after).sizes.values())[0] == 1


def test_a_realistic_size_is_tried_even_if_another_is_given():
    text = "(float[1,seq] x) => (float[1,?] y) {y = Slice(x, start, end, axis)}"
    before, after = (model(text, start=[0], end=[end], axis=[1]) for end in (9999, 100))
    assert failure(before, after, dims={"seq": 4}).sizes == {"seq": 128}


def test_zeros_are_tried():
    text = "(float[1,9] x) => (float[1,9] y) {a = Abs(x) b = Add(a, eps) y = Log(b)}"
    assert "on zeros" in failure(model(text, eps=np.float32(1e-20)), model(text, eps=np.float32(0))).reason


def test_ids_are_tried_across_their_table():
    text, table = "(int64[1,8] ids) => (float[1,8,4] y) {i = Identity(ids) y = Gather(table, i)}", floats(500, 4)
    damaged = np.concatenate([table[:400], 0 * table[400:]])
    assert "ids across their range" in failure(model(text, table=table), model(text, table=damaged)).reason


@pytest.mark.parametrize("ops", [("Exp", "Neg"), ("Neg", "Exp")])
@pytest.mark.parametrize("flag", [{}, {"flag": "int64 rate", "test": "go = Equal(rate, usual)", "usual": 16000}])
def test_both_sides_of_an_if_are_tried(ops, flag):
    assert "Outputs differ" in failure(branches("Exp", "Exp", **flag), branches(*ops, **flag)).reason


def test_stored_shapes_are_tried_with_the_optimisation_that_trusts_them():
    text = "(float[n] x) => (int64[1] y) %s {r = NonZero(x) y = Shape<start=1>(r)}"
    assert "default optimisation" in failure(model(text % ""), model(text % "<int64[1,8] r>")).reason


def test_what_was_covered_is_said():
    report = onnxlens.transform(branches("HardSigmoid", "Neg"), "expand-hard-sigmoid", values={"c": True})
    coverage = report.verification.coverage
    assert (coverage.given_inputs, coverage.made_up_inputs, coverage.optimized) == (("c",), ("x",), True)
    assert "never ran: else_branch of 'y'" in str(report)


@pytest.mark.parametrize(("offset", "flat"), [(-100, ("y",)), (0, ())])
def test_outputs_that_hardly_vary_are_named(offset, flat):
    proto = model("(float[1,99] x) => (float[1,99] y) {a = Add(x, o) y = HardSigmoid(a)}", o=np.float32(offset))
    assert onnxlens.transform(proto, "expand-hard-sigmoid").verification.coverage.nearly_constant == flat


@pytest.mark.parametrize("write", ["annotate", "fix-shapes"])
def test_an_assumption_is_not_saved(write, tmp_path):
    proto, out = model(TOWERS % "r = Relu(b) s = Add(a, r) y = Relu(s)"), tmp_path / "out.onnx"
    if write == "annotate":
        onnxlens.annotate(proto, out)
    else:
        onnxlens.transform(proto, write, out, verify=False)
    for n, m in (5, 1), (1, 5):
        a, b = floats(n, 4), floats(m, 4)
        (y,) = ort.InferenceSession(out).run(None, {"a": a, "b": b})
        np.testing.assert_array_equal(y, np.maximum(a + np.maximum(b, 0), 0))


def test_a_size_that_rounding_decides_is_not_written_in():
    proto = model(
        """(float[1,n,4] x) => (float[1,?,4] y) {
            s = Shape(x) sides = Cast<to=1>(s) scales = Div(wanted, sides) r = Resize(x, "", scales) y = MatMul(r, w)
        }""",
        wanted=np.float32([1, 96, 4]),
        w=(4, 4),
    )
    result = onnxlens.transform(proto, "matmul-to-gemm", verify=False).to_proto()
    n = next(n for n in range(1, 999) if int(np.float32(96) / np.float32(n) * np.float32(n)) == 95)
    assert run(result, x=floats(1, n, 4))[0].shape == (1, 95, 4)


@pytest.mark.parametrize("eps", [[1e-10], [1e-10] * 19 + [1]])
def test_sparsify_keeps_an_epsilon(eps):
    proto = model("(float[20] x) => (float[20] y) {a = Add(x, eps) y = Log(a)}", eps=np.float32(eps))
    result = onnxlens.transform(proto, "sparsify", verify=False).to_proto()
    assert np.isfinite(run(result, x=np.zeros(20, np.float32))[0]).all()


def test_float16_is_judged_alike_in_either_order(tmp_path, cli):
    ports, w = "(float[4,64] x) => (float[4,64] y)", floats(64, 64)
    full = saved(model(f"{ports} {{y = MatMul(x, w)}}", w=w), tmp_path / "full.onnx")
    half = model(f"{ports} {{h = Cast<to=10>(x) m = MatMul(h, w) y = Cast<to=1>(m)}}", w=w.astype(np.float16))
    assert (
        onnxlens.diff(full, half, run=True).outputs.status
        == onnxlens.diff(half, full, run=True).outputs.status
        == "verified"
    )
    assert (
        '"failed"'
        in cli(
            "diff", full, saved(half, tmp_path / "half.onnx"), "--run", "--rtol=0", "--atol=1e-9", "--format=json"
        ).out
    )


@pytest.mark.parametrize(("number", "words"), [(signal.SIGKILL, "lack of memory"), (signal.SIGSEGV, "SIGSEGV")])
def test_a_runtime_that_dies_gives_a_sentence_and_nothing_is_written(number, words, tmp_path, cli, monkeypatch):
    call = child.Child.call

    def dying(self, *request):
        os.kill(self._process.pid, number)
        return call(self, *request)

    monkeypatch.setattr(child.Child, "call", dying)
    path = saved(branches("HardSigmoid", "Neg"), tmp_path / "m.onnx")
    result = cli("transform", "expand-hard-sigmoid", path, "-o", tmp_path / "out.onnx")
    assert result.code == 2
    assert words in result.err
    assert list(tmp_path.iterdir()) == [path]


def test_a_model_that_is_unchanged_is_not_run():
    verification = onnxlens.transform(branches("Abs", "Neg"), "fuse-layernorm").verification
    assert (verification.status, verification.coverage) == ("unchanged", None)


def test_what_was_not_run_is_not_called_verified():
    assert "erified" not in str(onnxlens.transform(branches("Abs", "Neg"), "fuse-layernorm"))


def test_a_masked_score_does_not_widen_the_tolerance():
    def masking(op):
        mask = np.float32([-3.4e38, 0, 0, 0])
        return model(f"(float[4] x) => (float[4] y) {{ s = {op}(x) y = Add(s, mask) }}", mask=mask)

    assert onnxlens.diff(masking("Sin"), masking("Cos"), run=True).outputs.status == "failed"


@pytest.mark.parametrize("masks", [(-3.4e38, -1e4), (-1e9, -1e4), (3.4e38, 0)])
def test_masks_of_two_kinds_do_not_carry_the_cosine(masks):
    def masking(op):
        mask = np.float32([*masks, 0, 0, 0, 0])
        return model(f"(float[1,6] x) => (float[1,6] y) {{ s = {op}(x) y = Add(s, mask) }}", mask=mask)

    gate = {"inputs": [{"x": floats(1, 6)}], "min": {"cosine": 0.9}}
    assert not onnxlens.check(masking("Neg"), baseline=masking("Identity"), **gate).passed
    assert onnxlens.check(masking("Identity"), baseline=masking("Identity"), **gate).passed


@pytest.mark.parametrize(("scale", "passes"), [(0.3, True), (0.303, False)])
def test_a_model_that_magnifies_its_rounding_may_be_rewritten_with_as_much(scale, passes):
    """Beside 20,000, float32 has steps of 0.002. The runtime's own optimisation moves the scale too."""
    text = "(float[256,64] x) => (float[256,256] y) {%s r = Relu(p) q = Add(r, big) y = Sub(q, big)}"
    stored = {"w": (64, 256), "big": np.float32(20000)}
    before = model(text % "a = Mul(x, s) p = MatMul(a, w)", **stored, s=np.float32(0.3))
    after = model(text % "a = MatMul(x, w) p = Mul(a, s)", **stored, s=np.float32(scale))
    if passes:
        (output,) = onnxlens.transform(before, becomes(after)).verification.outputs
        assert output.largest_error > 2 * 5e-5 * output.largest_value
    else:
        assert "beyond the tolerance" in failure(before, after).reason
