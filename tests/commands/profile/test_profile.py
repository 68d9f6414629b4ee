"""Measured time and memory. No test holds a time against a limit: traces are written out, or only added up."""

import json
from dataclasses import replace

import numpy as np
import pytest

import onnxlens
from onnxlens_commands.timing.clock import Latency, Speedup, in_turns
from toys import floats, model, ort, saved

CNN = model(
    """(float[1,16,h,8] x) => (float[1,16,?,8] y) {
        a = Conv<pads=[1,1,1,1]>(x, k) b = BatchNormalization(a, one, one, one, one) c = Relu(b) d = Conv(c, j) y = Relu(d)
    }""",
    k=(16, 16, 3, 3),
    j=(16, 16, 1, 1),
    one=np.ones(16, np.float32),
)
for node, name in zip(CNN.graph.node, ["stem/conv", "stem/norm", "stem/relu", "head/conv", "head/relu"], strict=True):
    node.name = f"/{name}"
STEM, HEAD = 16 * 4 * 8 * 16 * 9, 16 * 4 * 8 * 16


def owners(report):
    return {kernel.nodes: kernel.macs for kernel in report.kernels if kernel.nodes}


def test_fused_kernels_are_traced_to_the_nodes_that_they_replaced():
    report = onnxlens.profile(CNN, dims={"h": 4}, threads=1, seconds=0, by="module")
    assert owners(report) == {("/stem/conv", "/stem/norm", "/stem/relu"): STEM, ("/head/conv", "/head/relu"): HEAD}
    assert {"stem", "head"} <= {row.name for row in report.breakdown}
    assert sum(row.seconds for row in report.breakdown) == pytest.approx(sum(k.seconds for k in report.kernels))
    assert report.runs >= 5


def test_a_pattern_without_macs_goes_by_the_kernel_s_op():
    proto = model(
        """(float[9,8] x) => (float[9,8] y) {
            m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes=[-1]>(p)
            e = Add(v, eps) s = Sqrt(e) n = Div(d, s) g = Mul(n, w) y = Add(g, w)
        }""",
        17,
        two=np.float32(2),
        eps=np.float32(1e-5),
        w=(8,),
    )
    (kernel,) = onnxlens.profile(proto, seconds=0).kernels
    assert (kernel.main_op, kernel.nodes) == ("LayerNormalization (fused)", tuple("mdpvesngy"))


def test_resident_memory_holds_at_least_the_output(tmp_path):
    proto = model("(float[1] x) => (float[5000000] y) {y = Expand(x, size)}", size=[5_000_000])
    assert onnxlens.profile(saved(proto, tmp_path / "m.onnx"), seconds=0).peak_resident_bytes > 4 * 5_000_000


def test_a_trace_from_elsewhere_gives_its_own_sizes(tmp_path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "phone")
    session = ort.InferenceSession(CNN.SerializeToString(), options)
    for _ in range(3):
        session.run(None, {"x": floats(1, 16, 4, 8)})
    report = onnxlens.profile(CNN, trace=(trace := session.end_profiling()))
    assert owners(report) == {("/stem/conv", "/stem/norm", "/stem/relu"): STEM, ("/head/conv", "/head/relu"): HEAD}
    assert (report.runs, report.peak_resident_bytes) == (2, None)
    with pytest.raises(onnxlens.UsageError, match="of another model"):
        onnxlens.profile(model("(float[2] x) => (float[2] z) {z = Exp(x)}"), trace=trace)


def test_a_body_is_not_counted_in_its_loop_too(tmp_path):
    proto = model(
        """(float[2,3] x) => (float[2,3] y) {
            [loop] y = Loop<body = b (int64 i, bool c, float[2,3] s) => (bool c, float[2,3] t) {[step] t = MatMul(s, w)}>(n, yes, x)
        }""",
        w=(3, 3),
        n=2,
        yes=True,
    )
    spans = [("step", "MatMul", 110, 30), ("step", "MatMul", 150, 40), ("loop", "Loop", 100, 100)]
    events = [
        {"name": f"{name}_kernel_time", "ts": at, "dur": long, "args": {"op_name": op}} for name, op, at, long in spans
    ]
    (tmp_path / "trace.json").write_text(json.dumps(events))
    report = onnxlens.profile(proto, trace=tmp_path / "trace.json")
    assert [(row.name, row.seconds, row.macs) for row in report.breakdown] == [
        ("MatMul", 70e-6, 36),
        ("Loop", 20e-6, 0),
    ]
    assert "22.2% of the time is in ops with no MACs" in str(report)


def test_a_trace_counts_only_the_runs_at_its_commonest_sizes(tmp_path):
    proto = model("(float[n,3] x) => (float[n,3] y) {[step] y = MatMul(x, w)}", w=(3, 3))
    events = []
    for number, rows in enumerate((500, 500, 8, 500, 8, 500)):
        kernel = {"op_name": "MatMul", "input_type_shape": [{"float": [rows, 3]}, {"float": [3, 3]}]}
        events.append({"name": "step_kernel_time", "ts": 1000 * number + 1, "dur": rows, "args": kernel})
        events.append({"name": "model_run", "ts": 1000 * number, "dur": rows + 2})
    (tmp_path / "trace.json").write_text(json.dumps(events))
    report = onnxlens.profile(proto, trace=tmp_path / "trace.json")
    assert report.runs == 3
    assert [(row.seconds, row.macs) for row in report.breakdown] == [(500e-6, 500 * 3 * 3)]


@pytest.mark.parametrize(("microseconds", "is_seen"), [(100, False), (9000, True)])
def test_kernels_that_only_queue_a_device_s_work_give_no_rates(microseconds, is_seen, tmp_path):
    proto = model("(float[2,3] x) => (float[2,3] y) {[step] y = MatMul(x, w)}", w=(3, 3))
    kernel = {"op_name": "MatMul", "provider": "WebGpuExecutionProvider"}
    events = [
        {"name": "step_kernel_time", "ts": 110, "dur": microseconds, "args": kernel},
        {"name": "model_run", "ts": 100, "dur": 10_000},
    ]
    (tmp_path / "trace.json").write_text(json.dumps(events))
    report = onnxlens.profile(proto, trace=tmp_path / "trace.json")
    assert ("MACs/s" in str(report)) == is_seen
    assert ("explain only 1.0% of a run" in report.data()["findings"][0]) != is_seen


@pytest.mark.parametrize("content", ["", "{}", "[1]", "[]", '[{"name": "a_kernel_time"}]'])
def test_a_file_that_is_no_trace(content, tmp_path):
    (tmp_path / "trace.json").write_text(content)
    with pytest.raises(onnxlens.UsageError, match="enable_profiling"):
        onnxlens.profile(CNN, trace=tmp_path / "trace.json")


def test_a_model_that_cannot_run_says_why():
    with pytest.raises(onnxlens.OnnxLensError, match=r"cannot load the model.*Odd"):
        onnxlens.profile(model("(float[2] x) => (float[2] y) {y = com.example.Odd(x)}"), seconds=0)


def test_latency_figures():
    assert Latency.of(range(20, 0, -1)) == Latency(min=1, median=10.5, p90=18)


@pytest.mark.parametrize(
    ("ratios", "verdict"),
    [([2.0] * 9, "faster"), ([0.5] * 9, "slower"), ([1.03] * 9, "same"), ([0.7, 1.2, 1.6] * 5, "too noisy")],
)
def test_a_difference_must_be_beyond_the_noise_and_a_few_percent(ratios, verdict):
    assert Speedup.of(ratios).verdict == verdict


def test_a_machine_that_slows_down_hits_both_models_alike():
    class Fake:
        calls = 0

        def timed(self, *_):
            Fake.calls += 1
            return [1.2**Fake.calls]

    assert in_turns([Fake(), Fake()], 0, lambda *_: None)[1].median == pytest.approx(1, abs=0.02)


def test_the_markdown_opens_with_the_answer():
    first = onnxlens.diff(CNN, CNN, run=True, profile=True, seconds=0, inputs={"x": floats(1, 16, 4, 8)}).render(
        "markdown"
    )
    assert ", same size, cosine 1:" in first.partition("\n")[0]


def test_branches_that_use_the_same_names_are_told_apart():
    branch = "() => (float[2,3] b) {[same] a = MatMul(x, w) b = %s(a)}"
    text = f"y = If<then_branch = t {branch % 'Exp'}, else_branch = e {branch % 'Tanh'}>(c)"
    proto = model(f"(float[2,3] x, bool c) => (float[2,3] y) {{ {text} }}", w=(3, 3))
    for value in True, False:
        rows = {row.name: row.macs for row in onnxlens.profile(proto, values={"c": value}, seconds=0).breakdown}
        assert rows == {"If": 0, "MatMul": 18, "Exp" if value else "Tanh": 0}


def test_a_provider_that_compiles_nodes_gets_them_as_one_kernel():
    qnn = pytest.importorskip("onnxruntime_qnn")
    options = {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "57"}
    report = onnxlens.profile(CNN, dims={"h": 4}, seconds=0, live="qnn", live_options=options)
    assert "took no node" in str(report)  # its shapes are open
    fixed = onnxlens.transform(CNN, "fix-shapes", dims={"h": 4}).to_proto()
    (kernel,) = onnxlens.profile(fixed, seconds=0, live="qnn", live_options=options).kernels
    assert (kernel.provider, len(kernel.nodes), kernel.macs) == ("QNNExecutionProvider", 5, STEM + HEAD)


def test_a_trace_of_unnamed_nodes_goes_by_the_runs_that_count(tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    proto = model("(float[n,8] x) => (y) {a = MatMul(x, u) s = Sin(a) y = MatMul(s, v)}", u=(8, 4), v=(4, 2))
    session = ort.InferenceSession(proto.SerializeToString(), options)
    for rows in 1, 64, 64:
        session.run(None, {"x": floats(rows, 8)})
    kernels = onnxlens.profile(proto, trace=session.end_profiling()).kernels
    assert [(kernel.nodes, kernel.macs) for kernel in kernels] == [(("a",), 64 * 32), (("s",), 0), (("y",), 64 * 8)]


@pytest.mark.parametrize("trips", [2000, 200_000])
def test_a_loop_of_tiny_trips_gives_no_findings(trips):
    proto = model(
        """(float[2] x) => (y) {
            y = Loop(n, go, x) <body = b (int64 i, bool c, float[2] s) => (bool more, float[2] t) {more = Identity(c) t = Neg(s)}>
        }""",
        n=trips,
        go=True,
    )
    report = onnxlens.profile(proto, seconds=0)
    slow = replace(report, kernels=tuple(replace(kernel, seconds=1.0) for kernel in report.kernels))
    assert bool(report.kernels) == (trips == 2000)
    assert slow.data()["findings"] == []


def test_threads_that_the_environment_sets_are_reported(monkeypatch):
    monkeypatch.setenv("ORT_INTRA_OP_NUM_THREADS", "5")
    assert "on 5 threads" in str(onnxlens.profile(CNN, dims={"h": 4}, seconds=0))
    assert "on 1 thread" in str(onnxlens.profile(CNN, dims={"h": 4}, seconds=0, threads=1))
