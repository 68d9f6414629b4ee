"""Providers that place nodes one by one, and the WebGPU table held against the real provider."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import onnxlens
from toys import ROOT, SAMPLE, model

BRANCHES = "then_branch=t () => (float[4] p) {p = Relu(a)}, else_branch=e () => (float[4] q) {q = Sign(a)}"
# Each with the ops that stay on the CPU, and the copies, as worked out from the rules in docs/partition.md.
CASES = {
    "all on the GPU": (model("(float[4] x) => (y) {a = Relu(x) y = Tanh(a)}"), [], 0),
    "there and back": (model("(float[4] x) => (y) {a = Relu(x) b = Sign(a) y = Tanh(b)}"), ["Sign"], 2),
    "one copy for two readers": (
        model("(float[4] x) => (y, z) {a = Relu(x) y = Sign(a) z = Round(a)}"),
        ["Round", "Sign"],
        1,
    ),
    "an input read on both sides": (model("(float[4] x) => (y, z) {y = Relu(x) z = Sign(x)}"), ["Sign"], 1),
    "shape arithmetic": (
        model("(float[n,4] x) => (y) {a = Relu(x) s = Shape(a) t = Mul(s, k) y = Expand(a, t)}", k=[1, 1]),
        ["Mul"],
        0,
    ),
    "a kernel's input on the CPU": (
        model("(float[4] x, float l) => (y) {a = Relu(x) b = Abs(l) y = Clip(a, b)}"),
        [],
        1,
    ),
    "int64": (model("(int64[200] x) => (y) {a = Add(x, x) b = Cast<to=1>(a) y = Relu(b)}"), ["Add", "Cast"], 1),
    "too new": (model("(float[4] x) => (y) {a = Sin(x) y = Relu(a)}", 22), ["Sin"], 1),
    "the layout pass": (
        model("(float[n,2,4,4] x) => (s, r) {c = Conv(x, w) r = Relu(c) s = Shape(r)}", w=(2, 2, 1, 1)),
        ["Gather"],
        0,
    ),
    "a branch": (model(f"(float[4] x, bool c) => (y) {{a = Tanh(x) y = If<{BRANCHES}>(c)}}"), ["Sign"], 0),
    "masked attention": (
        model(
            "(float[1,2,4] x, int32[1] m) => (y) {a = Relu(x) y = com.microsoft.Attention<num_heads=1>(a, w, b, m)}",
            w=(4, 12),
            b=(12,),
        ),
        ["Attention"],
        1,
    ),
}


def left(result):
    return sorted(rejection.op.rpartition("::")[2] for rejection in result.rejected)


@pytest.mark.parametrize("name", CASES)
def test_predictions(name):
    proto, on_cpu, copies = CASES[name]
    (webgpu,) = onnxlens.partition(proto, "webgpu").providers
    assert (left(webgpu), webgpu.copies) == (on_cpu, copies)


@pytest.mark.parametrize("int64", [0, 1])
@pytest.mark.parametrize("proto", [*(case[0] for case in CASES.values()), SAMPLE], ids=[*CASES, "sample"])
def test_the_real_provider_agrees(software_adapter, proto, int64):
    settings = {"ep_options": {"enable_int64": int64}, "live_options": {"enableInt64": int64}}
    predicted, real = onnxlens.partition(proto, "webgpu", live="webgpu", **settings).providers
    assert (left(real), real.copies, real.failure) == (left(predicted), predicted.copies, None)
    if real.node_by_node:
        assert real.verdict == predicted.verdict
        assert real.crossing_bytes in (predicted.crossing_bytes, None)  # a value that the runtime adds has no size


def test_the_tables_are_what_the_script_writes(software_adapter, tmp_path):
    subprocess.run([sys.executable, ROOT / "supported_ops/generate_webgpu.py", tmp_path], check=True)
    for name in "webgpu.toml", "webgpu-int64.toml":
        assert (tmp_path / name).read_text() == (ROOT / "supported_ops/onnxlens_supported_ops" / name).read_text()


def test_free_shape_arithmetic_is_not_listed_as_a_problem():
    report = onnxlens.partition(CASES["shape arithmetic"][0], "webgpu")
    assert [rejection.free for rejection in report.providers[0].rejected] == [True]
    assert "What webgpu leaves" not in str(report)
    assert report.providers[0].verdict == "yes"


def test_copies_have_their_sizes_and_a_budget():
    proto = CASES["there and back"][0]
    (webgpu,) = onnxlens.partition(proto, "webgpu").providers
    assert [(copy.value, copy.to_cpu, copy.bytes) for copy in webgpu.copied] == [("b", False, 16), ("a", True, 16)]
    assert [onnxlens.check(proto, ep="webgpu", max={"copies": n}).passed for n in (1, 2)] == [False, True]
    assert not onnxlens.check(
        proto, ep="webgpu", baseline=CASES["all on the GPU"][0], max_increase={"copies": 1}
    ).passed


def test_the_int64_option_is_suggested_where_it_helps():
    off, on = (onnxlens.partition(CASES["int64"][0], "webgpu", ep_options={"enableInt64": n}) for n in "01")
    assert Counter("enable_int64" in rejection.reason for rejection in off.providers[0].rejected) == {True: 2}
    assert on.providers[0].rejected == ()


@pytest.mark.parametrize(("trips", "verdict"), [(5, "yes: 10 copies"), (6, "maybe: 12 copies"), (16, "no: 32 copies")])
def test_the_verdict_counts_copies(trips, verdict):
    body = " ".join(f"s{i} = Sign(m{i}) m{i + 1} = MatMul(s{i}, w)" for i in range(trips))
    proto = model(f"(float[1,4] x) => (m{trips}) {{m0 = MatMul(x, w) {body}}}", w=(4, 4))
    assert verdict in str(onnxlens.partition(proto, "webgpu"))


def test_the_verdict_counts_the_work_left_on_the_cpu():
    text = "(uint8[1,4] x) => (y) {a = MatMulInteger(x, q) f = Cast<to=1>(a) y = MatMul(f, w)}"
    (webgpu,) = onnxlens.partition(model(text, q=np.ones((4, 4), np.uint8), w=(4, 4)), "webgpu").providers
    assert (webgpu.verdict, webgpu.why, webgpu.copies) == ("no", "50.0% of MACs", 1)


def test_a_type_that_onnx_does_not_infer_is_still_known():
    proto = model(
        "(float[1,4] x) => (y) {s = ai.onnx.ml.Scaler<offset=[0.0], scale=[2.0]>(x) y = MatMul(s, w)}", w=(4, 4)
    )
    proto.opset_import.add(domain="ai.onnx.ml", version=1)
    assert left(onnxlens.partition(proto, "webgpu").providers[0]) == ["Scaler"]


def test_copies_in_a_loop_are_never_passed_off_as_few():
    body = "b (int64 i, bool c, float[1,4] v) => (bool d, float[1,4] u) {d = Identity(c) m = MatMul(v, w) s = Sign(m) u = MatMul(s, w)}"
    proto = model(f'(float[1,4] x) => (y) {{y = Loop<body={body}>(trips, "", x)}}', w=(4, 4), trips=np.int64(500))
    (webgpu,) = onnxlens.partition(proto, "webgpu").providers
    assert (webgpu.verdict, webgpu.why, webgpu.crossing_bytes) == ("maybe", "copies in a loop", None)
    assert not onnxlens.check(proto, ep="webgpu", max={"copies": 5}).passed


def test_the_real_provider_is_seen_to_place_unconnected_nodes_one_by_one(software_adapter):
    proto = model("(float[4] x) => (a, b, c) {a = Relu(x) b = Tanh(x) c = Abs(x)}")
    assert onnxlens.partition(proto, live="webgpu").providers[0].why == "0 copies"
