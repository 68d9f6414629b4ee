import shlex

import numpy as np
import onnxruntime as ort
import pytest

import onnxlens
from onnxlens.api import EpChecker
from toys import floats, model, saved

DETECTOR = model(
    """(float[n,2,h,w] x) => (float[n,2,?,?] y) {
        a = Conv(x, k) b = HardSigmoid(a) c = Conv(b, k) d = ConvTranspose<strides=[2,2]>(c, up) y = Conv(d, k)
    }""",
    k=(2, 2, 1, 1),
    up=(2, 2, 2, 2),
)
GELU = model("(float[1,8] x) => (float[1,8] y) {a = MatMul(x, w) g = Gelu(a) y = MatMul(g, w)}", 20, w=(8, 8))

needs_casts_kept = pytest.mark.skipif(ort.__version__.startswith("1.23."), reason="it drops Casts to float16")


def test_following_the_commands_gives_what_was_promised(cli, tmp_path):
    source = saved(DETECTOR, tmp_path / "my model.onnx")
    advice = onnxlens.advise(source, "nnapi", shapes={"x": [1, 2, 8, 8]})
    assert [step.transform for step in advice.steps] == ["fix-shapes", "conv-transpose-to-conv", "expand-hard-sigmoid"]
    assert [(step.before.partitions, step.after.partitions) for step in advice.steps] == [(0, 3), (3, 2), (2, 1)]
    for step in advice.steps:
        assert cli(*shlex.split(step.command)[1:]).code == 0
    (nnapi,) = onnxlens.partition(tmp_path / "my model.nnapi.onnx", "nnapi").providers
    assert (len(nnapi.partitions), nnapi.mac_share) == (1, 1)
    text = " ".join(str(advice).split())
    assert text.count("latency") == 1
    assert "After 3 steps, the verdict on nnapi is yes: 1 partition." in text
    assert "ties the model to one size" in text
    assert "not been compared with a device" in text


def test_apply_verifies_and_saves(cli, tmp_path):
    source, target = saved(DETECTOR, tmp_path / "m.onnx"), tmp_path / "o.onnx"
    code, out, _ = cli("advise", source, "--ep", "nnapi", "--apply", "-o", target)
    assert code == 0
    assert "Verified" in out
    assert "guesses n=1, h=224, w=224" in out
    assert onnxlens.partition(target, "nnapi").providers[0].verdict == "yes"
    assert cli("advise", source, "--ep", "nnapi", "-o", target).code == 2


def test_steps_that_help_only_together():
    proto = model("(float[n,2,9] x) => (float[n,3,?] y) {y = Conv(x, k)}", k=(3, 2, 3))
    advice = onnxlens.advise(proto, "nnapi")
    assert [(step.transform, step.after.mac_share) for step in advice.steps] == [("fix-shapes", 0), ("1d-to-2d", 1)]


def test_shapes_stay_open_where_fixing_them_gains_nothing():
    npu = EpChecker(name="npu", summary="", check=lambda node, _: "no" if node.op_type == "HardSigmoid" else None)
    advice = onnxlens.advise(DETECTOR, npu)
    assert [(step.transform, step.after.partitions) for step in advice.steps] == [("expand-hard-sigmoid", 1)]


def test_open_shapes_are_tried_only_until_fixed_ones_prove_better():
    proto = model(
        "(float[n,2,9] x) => (float[n,2,?] y) {a = Conv(x, k) b = HardSigmoid(a) y = Conv(b, k)}", k=(2, 2, 3)
    )
    trials = []
    advice = onnxlens.advise(proto, "nnapi", progress=lambda what, *_: trials.append(what))
    assert [step.transform for step in advice.steps] == ["fix-shapes", "1d-to-2d", "expand-hard-sigmoid"]
    # After fix-shapes, and after 1d-to-2d too; but never with open shapes.
    assert trials.count("trying expand-hard-sigmoid") == 2


def test_an_approximate_step_needs_permission_and_shows_its_error():
    exact, loose = (onnxlens.advise(GELU, "nnapi", allow_approximate=allowed) for allowed in (False, True))
    assert (exact.steps, exact.approximate_left) == ((), ("gelu-to-tanh",))
    assert (loose.after.partitions, loose.steps[0].transform) == (1, "gelu-to-tanh")
    assert 0 < loose.steps[0].error.outputs[0].largest_error < 0.01


def test_blockers_are_ranked_by_what_would_be_gained():
    proto = model(
        "(float[1,8] x) => (float[1,8] y) {s = Sinh(x) t = Sinh(s) a = MatMul(t, w) e = Erf(a) y = MatMul(e, w)}",
        w=(8, 8),
    )
    blockers = onnxlens.advise(proto, "nnapi").blockers
    assert [(blocker.op, blocker.nodes, blocker.if_taken.partitions) for blocker in blockers] == [
        ("Erf", 1, 1),
        ("Sinh", 2, 2),
    ]


def test_a_vendors_table_takes_part(tmp_path):
    (tmp_path / "npu.md").write_text("".join(f"|{op}||\n" for op in ("Conv", "DepthToSpace", "HardSigmoid")))
    assert [step.transform for step in onnxlens.advise(DETECTOR, tmp_path / "npu.md").steps] == [
        "conv-transpose-to-conv"
    ]


def test_a_rewrite_is_judged_after_the_optimiser():
    # With a fixed shape and a bias, ONNX Runtime makes the Gemm itself, so the rewrite gains nothing.
    proto = model("(float[2,3,8] x) => (float[2,3,8] y) {m = MatMul(x, w) y = Add(m, b)}", w=(8, 8), b=(8,))
    npu = EpChecker(name="npu", summary="", check=lambda node, _: "no" if node.op_type == "MatMul" else None)
    assert [len(onnxlens.advise(proto, npu, optimize=on).steps) for on in (True, False)] == [0, 1]


@pytest.mark.parametrize(
    ("table", "conversion"),
    [
        pytest.param('[ops]\nMatMul = { types = ["float16"] }\nCast = {}', "to-fp16", marks=needs_casts_kept),
        ('qdq_units = true\n[ops]\nMatMul = { quantized = ["uint8", "int8"] }', "quantize"),
    ],
)
def test_conversions_need_permission_and_samples(cli, tmp_path, table, conversion):
    npu, samples = tmp_path / "npu.toml", tmp_path / "samples"
    npu.write_text(table)
    samples.mkdir()
    for number, batch in enumerate(np.sign(floats(2, 16, 32))):
        np.savez(samples / f"{number}.npz", x=batch)
    source = saved(
        model("(float[n,32] x) => (float[n,32] features) {features = MatMul(x, w)}", w=(32, 32)), tmp_path / "m.onnx"
    )
    assert conversion in onnxlens.advise(source, npu, inputs=samples).approximate_left
    assert "With samples from --inputs" in str(onnxlens.advise(source, npu, allow_approximate=True))
    advice = onnxlens.advise(source, npu, tmp_path / "out.onnx", allow_approximate=True, inputs=samples)
    assert [(step.transform, step.after.mac_share) for step in advice.steps] == [(conversion, 1)]
    assert cli(*shlex.split(advice.steps[0].command)[1:]).code == 0
    for result in "out.onnx", "m.npu.onnx":
        assert onnxlens.partition(tmp_path / result, npu).providers[0].mac_share == 1


def test_a_plan_for_many_inputs_names_their_sizes(cli, tmp_path):
    source = saved(
        model("(float[n,4] a, float[?,4] b, float[n,4] c) => (y) {d = Add(a, b) y = Add(d, c)}"), tmp_path / "m.onnx"
    )
    (step,) = onnxlens.advise(source, "nnapi").steps
    assert "--dim=n=1" in step.command
    assert cli(*shlex.split(step.command)[1:]).code == 0
    assert onnxlens.partition(tmp_path / "m.nnapi.onnx").dynamic_inputs == ()
