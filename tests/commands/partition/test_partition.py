"""The graph that providers are offered, the grouping, and the report."""

import json
import random

import numpy as np
import onnxruntime as ort
import pytest

import onnxlens
from onnxlens.api import EpChecker
from onnxlens.runtime.session import Remote
from toys import SAMPLE, model, saved


def taking(*op_types, **more):
    return EpChecker(name="npu", summary="", check=lambda node, _: None if node.op_type in op_types else "no", **more)


def groups(provider):
    return sorted(sorted(partition.nodes) for partition in provider.partitions)


def random_graph(seed, count=30):
    rng, values, nodes = random.Random(seed), ["x"], []
    for index in range(count):
        op = rng.choice(["Add", "Sub", "Tanh", "Abs", "Sinh", "Cosh"])
        nodes.append((f"n{index}", op, rng.choices(values[-6:], k=2 if op in ("Add", "Sub") else 1)))
        values.append(f"n{index}")
    read = {name for *_, inputs in nodes for name in inputs}
    outputs = ", ".join(f"float[1,8] {name}" for name in values if name not in read)
    body = " ".join(f"{name} = {op}({', '.join(inputs)})" for name, op, inputs in nodes)
    return nodes, model(f"(float[1,8] x) => ({outputs}) {{ {body} }}", opset=17)


def queue_grouping(nodes, supported):
    """ONNX Runtime's own procedure: rounds over the nodes that are ready."""
    done, found = {"x"}, []
    while len(done) <= len(nodes):
        group = set()
        for name, op, inputs in nodes:
            if name not in done and done.issuperset(inputs) and (op in supported or group.isdisjoint(inputs)):
                done.add(name)
                group.update([name] * (op in supported))
        found += [sorted(group)] * bool(group)
    return sorted(found)


SUPPORTED = ("Add", "Sub", "Tanh", "Abs")


@pytest.mark.parametrize("seed", range(20))
def test_grouping_matches_the_queue_procedure(seed):
    nodes, proto = random_graph(seed)
    (npu,) = onnxlens.partition(proto, taking(*SUPPORTED), optimize=False).providers
    assert groups(npu) == queue_grouping(nodes, SUPPORTED)


@pytest.mark.parametrize("seed", range(2))
def test_grouping_matches_qualcomms_real_provider(seed):
    qnn = pytest.importorskip("onnxruntime_qnn")
    options = {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "57"}
    library = qnn.get_library_path() if seed else None
    report = onnxlens.partition(
        random_graph(seed)[1],
        taking(*SUPPORTED),
        optimize=False,
        live="QNN",
        live_options=options,
        live_library=library,
    )
    predicted, real = report.providers
    assert (real.live, real.nodes, real.crossing_bytes) == (True, 30, predicted.crossing_bytes)
    assert groups(real) == groups(predicted)
    assert len(real.partitions) > 1


def test_a_provider_that_is_not_installed_is_explained(cli):
    code, _, err = cli("partition", SAMPLE, "--live", "Imaginary")
    assert code == 2
    assert "no installed provider called 'imaginary'" in err


def test_the_graph_is_optimised_unless_that_is_skipped():
    proto = model("(float[1,2] x) => (y) {i = Identity(x) m = MatMul(i, w) y = Add(m, b)}", w=(2, 2), b=(2,))
    seen = [[r.op for r in onnxlens.partition(proto, taking(), optimize=on).providers[0].rejected] for on in (1, 0)]
    assert seen == [["Gemm"], ["Identity", "MatMul", "Add"]]


@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_hard_swish_is_offered_whole_and_no_casts_appear(dtype):
    proto = model(f"({dtype}[1,4] x) => (y) {{a = Erf(x) i = Identity(a) h = HardSwish(i) y = Erf(h)}}")
    report = onnxlens.partition(proto, taking("Erf", "HardSigmoid", "Mul"))
    (npu,) = report.providers
    assert (npu.nodes, groups(npu), [entry.op for entry in npu.rejected]) == (3, [["a"], ["y"]], ["HardSwish"])
    assert "A refused HardSwish is later offered again in pieces" in npu.notes[-1]
    assert "refused HardSwish" not in onnxlens.partition(proto, taking("HardSwish")).render("text")


@pytest.mark.parametrize(
    "nodes",
    [
        "h = Cast<to=10>(x) m = MatMul(h, h) y = Cast<to=1>(m)",
        "k = Constant<value=float16[1] {1}>() h = CastLike(x, k) m = MatMul(h, h) y = CastLike(m, x)",
    ],
)
def test_a_float16_node_between_casts_is_judged_as_float16_or_a_note_says_otherwise(nodes):
    proto = model(f"(float[4,4] x) => (float[4,4] y) {{{nodes}}}")
    report = onnxlens.partition(proto, taking("Cast", "MatMul"))
    if ort.__version__.startswith("1.23."):
        assert "may be judged as float32" in report.notes[0]
    else:
        assert not report.notes
        assert groups(report.providers[0]) == [["h", "m", "y"]]


@pytest.mark.parametrize(
    "nodes",
    [
        "h = Cast<to=10>(x) m = MatMul(h, h) c = Cast<to=1>(m)",
        pytest.param(
            "h = RandomUniformLike<dtype=10>(x) m = MatMul(h, h) c = Cast<to=1>(m)",
            marks=pytest.mark.skipif(ort.__version__.startswith("1.23."), reason="it has no such kernel"),
        ),
    ],
)
def test_check_stops_where_float16_may_be_judged_as_float32(nodes, monkeypatch):
    """The runtime is made to answer as 1.23 does, so that this is tested on every release."""
    call = Remote.call
    monkeypatch.setattr(Remote, "call", lambda self, name, *rest: name != "has_compiler" and call(self, name, *rest))
    proto = model(f"(float[4,4] x) => (float[4,4] y) {{{nodes} y = Relu(c)}}")
    gate = {"ep": taking("Cast", "MatMul", "Relu"), "max": {"partitions": 1}}
    with pytest.raises(onnxlens.OnnxLensError, match=r"cannot be checked.*judged as float32"):
        onnxlens.check(proto, **gate)
    assert onnxlens.check(proto, optimize=False, **gate).passed
    assert onnxlens.check(proto, max={"nodes": 9}).passed
    assert onnxlens.check(model("(int32[4] x) => (y) {y = Cast<to=1>(x)}"), **gate).passed


def test_shapes_are_no_stronger_than_the_runtimes_but_macs_use_ours():
    proto = model(
        "(float[n,4] x) => (y) {s = Shape(x) h = Mul(s, k) r = Expand(x, h) y = MatMul(r, w)}", k=[1, 1], w=(4, 2)
    )
    seen = {}
    spy = EpChecker(name="spy", summary="", check=lambda node, _: seen.setdefault(node.name, node.data.shape) and None)
    (result,) = onnxlens.partition(proto, spy, dims={"n": 1}, optimize=False).providers
    assert (seen["y"], result.macs) == ((None, 4), 8)


def test_a_model_that_the_runtime_cannot_load_is_judged_unoptimised():
    report = onnxlens.partition(model("(float[2] x) => (y) {a = Relu(x) y = com.example.Odd(a)}"), "nnapi")
    assert (report.optimized, report.providers[0].supported_nodes, report.providers[0].mac_share) == (False, 1, None)
    assert "cannot load" in report.notes[0]


def test_a_model_that_does_not_load_is_never_recommended():
    proto = model("(float[1,2] x) => (float[1,2] y) {y = com.example.MatMul(x, w)}", w=(2, 2))
    report = onnxlens.partition(proto, "nnapi")
    (nnapi,) = report.providers
    assert (nnapi.node_share, nnapi.verdict, nnapi.why) == (1, "no", "does not load")
    assert report.conclusion == "No provider is worth trying: the model does not load."
    assert "com.example::MatMul is taken for ONNX's MatMul" in nnapi.warnings[0]
    assert onnxlens.partition(proto, "nnapi", optimize=False).conclusion.endswith("was not tested.")


def test_a_group_that_will_not_load_fails_the_verdict_and_the_budget():
    npu = taking("Tanh", load_failures=lambda group, _: ["it is cursed"])
    assert onnxlens.partition(chain("Tanh"), npu).providers[0].verdict == "no"
    assert "it is cursed" in onnxlens.check(chain("Tanh"), ep=npu, max={"partitions": 1}).failures[0]


def chain(*ops):
    body = " ".join(f"v{index + 1} = {op}(v{index})" for index, op in enumerate(ops))
    return model(f"(float[2] v0) => (v{len(ops)}) {{ {body} }}")


@pytest.mark.parametrize(
    ("pattern", "verdict", "why"),
    [
        ("TTTTe", "yes", "1 partition"),
        ("TTTe", "maybe", "75.0% of nodes"),
        ("TTee", "no", "50.0% of nodes"),
        ("TTeTT", "maybe", "2 partitions"),
        ("TeTT", "no", "75.0% of nodes"),
        ("TTTeTTTeT", "no", "3 partitions"),
        ("e", "no", "takes nothing"),
        ("", "no", "takes nothing"),
    ],
)
def test_verdicts(pattern, verdict, why):
    report = onnxlens.partition(chain(*("Tanh" if letter == "T" else "Erf" for letter in pattern)), taking("Tanh"))
    assert report.providers[0].verdict == verdict
    assert f"{verdict}: {why}" in str(report)
    assert report.sections()[0].key == "conclusion"
    assert report.conclusion.startswith("No provider" if verdict == "no" else "Worth trying: npu")
    assert report.conclusion in " ".join(str(report).split())


def test_shares_crossing_bytes_and_the_verdict_with_fixed_shapes():
    proto = model(
        "(float[batch,4] x) => (y) {a = MatMul(x, w) e = Erf(a) y = MatMul(e, v)}",
        w=(4, 6),
        v=np.ones((6, 1), np.float32),
    )
    report = onnxlens.partition(proto, "nnapi")
    now, fixed = report.providers[0], report.providers[0].if_fixed
    assert (now.supported_nodes, report.dynamic_inputs, report.dynamic_outputs) == (0, ("x",), ("y",))
    assert [(part.macs, part.input_bytes, part.output_bytes) for part in fixed.partitions] == [(24, 16, 24), (6, 24, 4)]
    assert (fixed.mac_share, report.reference_sizes) == (1, {"batch": 1})


def test_the_old_checkers_flags(cli, tmp_path):
    path = saved(chain("Identity", "Erf"), tmp_path / "m.onnx")
    report = json.loads(cli("partition", path, "--skip_optimize", "--format", "json").out)
    assert [(p["name"], p["nodes"]) for p in report["providers"]] == [
        ("nnapi", 2),
        ("coreml-neuralnetwork", 2),
        ("coreml-mlprogram", 2),
        ("webgpu", 2),
    ]
    assert "Nodes that nnapi leaves" in cli("partition", path, "--log_level", "debug").out
    assert "Nodes that nnapi leaves" not in cli("partition", path, "--log_level", "info").out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--ep", "nnpai"], "Did you mean 'nnapi'"),
        (["--ep-option", "api_levl=3"], "Did you mean 'api_level'"),
        (["--ep-option", "api_level=high"], "whole number"),
        (["--ep-option", "CPU_ONLY=1", "--ep-option", "CPU_DISABLED=1"], "cannot both"),
        (["--ort-version", "new"], "looks like 1.23"),
        (["--ep", "absent.toml"], "cannot be read"),
    ],
)
def test_bad_usage(cli, flags, words):
    code, _, err = cli("partition", SAMPLE, *flags)
    assert code == 2
    assert words in err


def test_a_provider_does_not_see_what_another_made_of_the_graph():
    proto = model(
        "(uint8[1,4] x) => (y) {a = DequantizeLinear(x, s) b = Softmax(a) y = QuantizeLinear(b, s)}", s=np.float32(0.5)
    )

    def alone(node, options):
        neighbours = [node, *node.result.consumers]
        return "in a unit" if any(len(each.unit) > 1 for each in neighbours) else None

    def vandal(node, options):
        node.result.consumers.append(node)
        node.unit = [node, node]

    first, second = (onnxlens.api.EpChecker(name=check.__name__, summary="", check=check) for check in (vandal, alone))
    assert onnxlens.partition(proto, ["nnapi", first, second], optimize=False).providers[2].supported_nodes == 3


def test_helpers_are_not_predicates():
    from onnxlens_builtin.providers.nnapi import predicates
    from onnxlens_builtin.providers.tables import read_table

    names = read_table("nnapi", predicates).predicates.keys()
    assert {"two_kernel_axes", "softmax_axis"} <= names
    assert names.isdisjoint({"unless", "shape_of", "dtype_name", "clip_range"})


def test_a_verdict_at_given_sizes_is_not_called_the_files():
    report = onnxlens.partition(model("(float[n] x) => (y) {y = Relu(x)}"), "nnapi", dims={"n": 1})
    assert report.conclusion == "Worth trying: nnapi with the given sizes fixed."
    assert "fix-shapes" in report.notes[0]


def test_a_model_that_does_not_load_has_its_reason_under_each_provider():
    proto = model("(float[n] x) => (y) { r = Relu(x) y = com.example.Odd(r) }")
    report = onnxlens.partition(proto, "nnapi")
    (card,) = (section for section in report.sections() if section.key == "provider")
    assert card.title == "nnapi: no, does not load"
    assert any("Odd" in line and "not a registered" in line for line in card.lines)
