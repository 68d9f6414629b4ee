"""extract and interface, and comparing models whose ends differ."""

import numpy as np
import onnx
import pytest

import onnxlens
from folders import chat_folder, lines, texts
from toys import assert_close, floats, model, op_types, run, saved

REGISTRY = onnxlens.Registry()


def changed(proto, name, arguments=None, **options):
    report = onnxlens.transform(proto, name, options=options, registry=REGISTRY, **arguments or {})
    result = report.to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert report.verification.status == "verified"
    return result


def ports(values):
    def described(tensor):
        return tensor.elem_type, [axis.dim_param or axis.dim_value or None for axis in tensor.shape.dim]

    return {value.name: described(value.type.tensor_type) for value in values}


def blocks():
    proto = model(
        """(float[n,4] x, float[n,1] gain) => (float[n,2] y) {
            a = MatMul(x, first) b = Relu(a) c = MatMul(b, second) d = Mul(c, gain) y = Tanh(d)
        }""",
        first=(4, 8),
        second=(8, 2),
    )
    for node, module in zip(proto.graph.node, ["front", "front", "back", "back", "end"], strict=True):
        node.name = f"/{module}/{node.op_type}"
    return proto


@pytest.mark.parametrize(("to", "start"), [("b", "b"), ("front", "/back/MatMul"), ("/front/Relu", "b")])
def test_two_halves_give_the_whole(to, start):
    front, back = changed(blocks(), "extract", to=[to]), changed(blocks(), "extract", **{"from": [start]})
    assert ports(front.graph.input) == {"x": (1, ["n", 4])}
    assert ports(front.graph.output) == {"b": (1, ["n", 8])}
    assert ports(back.graph.input) == {"b": (1, ["n", 8]), "gain": (1, ["n", 1])}
    assert [[tensor.name for tensor in half.graph.initializer] for half in (front, back)] == [["first"], ["second"]]
    x, gain = floats(3, 4), floats(3, 1)
    assert_close(run(back, b=run(front, x=x)[0], gain=gain)[0], run(blocks(), x=x, gain=gain)[0])


def test_a_cut_that_is_not_whole_names_what_crosses_it():
    proto = model("(float[n,4] x) => (float[n,4] y) { a = Relu(x) b = Tanh(a) s = Abs(a) c = Neg(b) y = Add(c, s) }")
    with pytest.raises(onnxlens.UsageError, match=r"crossed by 's'\."):
        changed(proto, "extract", **{"from": ["b"]})
    assert op_types(changed(proto, "extract", **{"from": ["b", "a"]}).graph) == ["Abs", "Neg", "Add"]


def test_what_a_branch_reads_crosses_a_cut_too():
    proto = model("""(float[2] x, bool p) => (float[2] y) {
        a = Relu(x) b = Neg(a)
        y = If(p) <then_branch = t () => (float[2] u) { u = Add(a, b) }, else_branch = e () => (float[2] v) { v = Abs(b) }>
    }""")
    with pytest.raises(onnxlens.UsageError, match="crossed by 'a'"):
        changed(proto, "extract", **{"from": ["b"]})
    with pytest.raises(onnxlens.UsageError, match="inside an If"):
        changed(proto, "extract", to=["u"])


def test_a_node_that_stays_for_one_output_does_not_make_the_other():
    proto = model("(float[4] x) => (float[2] y) { a, b = Split<num_outputs=2>(x) y = Sub(a, b) }")
    part = changed(proto, "extract", **{"from": ["a", "x"]})
    assert run(part, a=np.float32([5, 5]), x=np.float32([0, 0, 1, 2]))[0].tolist() == [4, 3]


def test_sizes_that_differ_do_not_share_a_name():
    proto = model("(float[n] x) => (float[m] y) { a = Concat<axis=0>(x, x) b = Neg(x) y = Concat<axis=0>(a, b) }")
    inputs = ports(changed(proto, "extract", **{"from": ["a", "b"]}).graph.input)
    assert inputs == {"a": (1, ["size_1"]), "b": (1, ["n"])}


def test_a_part_leaves_external_weights_behind(tmp_path):
    proto = model("(float[n,64] x) => (float[n,64] y) { a = MatMul(x, v) y = MatMul(a, w) }", v=(64, 64), w=(64, 64))
    source = saved(proto, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    onnxlens.transform(source, "extract", tmp_path / "part.onnx", options={"to": ["a"]})
    assert (tmp_path / "part.onnx.data").stat().st_size == 64 * 64 * 4


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("extract", {}, "Say where to cut"),
        ("extract", {"to": ["gian"]}, "Did you mean 'gain'"),
        ("extract", {"from": ["d"], "to": ["b"]}, "No output of the part needs 'd'"),
        ("interface", {}, "Say what to change"),
        ("interface", {"rename": {"a": "z"}}, "no input or output 'a'"),
        ("interface", {"rename": {"x": "y"}}, "Two inputs or outputs would be called 'y'"),
        ("interface", {"retype": {"x": "int32"}}, "It can be float16"),
    ],
)
def test_mistakes(name, options, message):
    with pytest.raises(onnxlens.UsageError, match=message):
        changed(blocks(), name, **options)


def test_names_may_change_places_or_be_those_of_inner_values():
    result = changed(blocks(), "interface", rename={"x": "gain", "gain": "x", "y": "a"}, expose=["front"])
    assert [value.name for value in result.graph.output] == ["a", "b"]
    x, gain = floats(3, 4), floats(3, 1)
    assert_close(run(result, gain=x, x=gain)[0], run(blocks(), x=x, gain=gain)[0])


def looking_up(more=""):
    return model(
        f"""(int64[n,s] input_ids, int64[n,s] attention_mask) => (float[n,s,4] last_hidden_state, int64[n,s] next) {{
            rows = Gather(table, input_ids) m = Unsqueeze(attention_mask, last) f = Cast<to=1>(m)
            last_hidden_state = Mul(rows, f) next = {more or "Neg(attention_mask)"}
        }}""",
        table=(300, 4),
        last=[-1],
    )


def test_ids_that_are_only_looked_up_need_no_cast():
    result = changed(looking_up(), "interface", retype={"int64": "int32"})
    assert op_types(result.graph).count("Cast") == 1 + 2  # its own; and for the mask, which is negated, and its result
    ids, mask = np.int32([[299, 3]]), np.int32([[1, 0]])
    rows, negated = run(result, input_ids=ids, attention_mask=mask)
    assert_close(rows, run(looking_up(), input_ids=ids.astype("i8"), attention_mask=mask.astype("i8"))[0])
    assert_close(negated, np.int32([[-1, 0]]))


def test_a_type_that_cannot_hold_the_ids_is_refused():
    with pytest.raises(onnxlens.VerificationError, match="ids across their range"):
        changed(looking_up(), "interface", retype={"input_ids": "uint8"})


def test_metadata_alone_needs_no_run(cli, tmp_path):
    out = tmp_path / "out.onnx"
    result = cli("transform", "interface", saved(blocks(), tmp_path / "m.onnx"), "--metadata", "a=b=c", "-o", out)
    assert "not run" in result.out
    assert [(entry.key, entry.value) for entry in onnx.load(out).metadata_props] == [("a", "b=c")]


RENAMED = {"input_ids": "a", "attention_mask": "b", "last_hidden_state": "c"}
TOKENS = [{"input_ids": np.arange(n, n + 5)[None], "attention_mask": np.ones((1, 5), int)} for n in range(24)]


@pytest.mark.parametrize("is_reversed", [False, True])
def test_a_renamed_model_is_compared_on_the_same_samples(is_reversed):
    result = changed(looking_up(), "interface", rename=RENAMED, retype={"a": "int32"})
    before, after = (result, looking_up()) if is_reversed else (looking_up(), result)
    assert onnxlens.diff(before, after, run=True).outputs.status == "verified"
    report = onnxlens.check(after, baseline=before, inputs=TOKENS, min={"cosine": 0.999}, max_increase={"macs": "0%"})
    assert report.passed
    assert ("embedding", "its name") in [(each.task, each.source) for each in report.verification.answers.tasks]
    after.graph.initializer[0].raw_data = floats(300, 4).tobytes()
    assert not onnxlens.check(after, baseline=before, inputs=TOKENS, min={"cosine": 0.999}).passed


def test_a_tail_is_compared_with_the_whole():
    tail = changed(blocks(), "extract", **{"from": ["b"]})
    samples = [{"x": floats(1, 4) * n, "gain": floats(1, 1)} for n in range(1, 9)]
    assert onnxlens.diff(blocks(), tail, run=True).outputs.status == "verified"
    assert onnxlens.diff(blocks(), tail, run=True, inputs=samples).outputs.status == "verified"
    tail.graph.node[-1].op_type = "Sigmoid"
    assert onnxlens.diff(blocks(), tail, run=True, inputs=samples).outputs.status == "failed"


def test_an_input_that_nothing_feeds_is_named():
    other = model("(float[n,4] x, float[n,4] z) => (float[n,2] y) { s = Add(x, z) y = MatMul(s, w) }", w=(4, 2))
    outputs = onnxlens.diff(blocks(), other, run=True).outputs
    assert outputs.status == "not verified"
    assert "such an input as 'z'" in outputs.reason


def test_each_step_of_a_list_is_verified_against_the_one_before(tmp_path):
    steps = ["simplify", ("extract", {"to": ["b"]}), ("interface", {"rename": {"x": "in", "b": "out"}}), "simplify"]
    samples = [{"x": floats(1, 4), "gain": floats(1, 1)}]
    report = onnxlens.transform(blocks(), steps, tmp_path / "out.onnx", inputs=samples)
    assert report.verification.status == "verified"
    assert (len(report.applied), report.before.op_counts["MatMul"], report.after.op_counts["MatMul"]) == (4, 2, 1)
    weight = onnx.numpy_helper.to_array(blocks().graph.initializer[0])
    assert_close(run(tmp_path / "out.onnx", **{"in": floats(2, 4)})[0], np.maximum(floats(2, 4) @ weight, 0))


def test_advice_takes_int64_off_the_inputs():
    body = "n = Transpose(ids) r = Gather(t, n) y = MatMul(r, w)"
    proto = model(f"(int64[2,8] ids) => (float[8,2,16] y) {{ {body} }}", t=(50, 16), w=(16, 16))
    report = onnxlens.advise(proto, ep="webgpu")
    assert [step.transform for step in report.steps] == ["interface"]
    assert "--retype=int64=int32" in report.steps[0].command
    assert "your program must change" in str(report)


def test_a_new_output_may_be_renamed_at_once_or_be_an_input():
    result = changed(blocks(), "interface", expose=["b", "gain"], rename={"b": "features"})
    assert [value.name for value in result.graph.output] == ["y", "features", "gain"]


def test_a_tail_is_still_compared_when_it_is_renamed_and_never_with_the_wrong_input():
    whole = model("(float[n,4] x) => (float[n,4] y) { a = Neg(x) y = Relu(a) }")
    tail = changed(whole, "extract", **{"from": ["a"]})
    renamed = changed(tail, "interface", rename={"a": "features"})
    assert onnxlens.diff(whole, renamed, run=True).outputs.status == "verified"
    assert "name the whole one first" in onnxlens.diff(tail, whole, run=True).outputs.reason


def test_a_backbone_lacks_the_output_of_the_whole():
    samples = [{"x": floats(1, 4) * n, "gain": floats(1, 1)} for n in range(1, 9)]
    outputs = onnxlens.diff(blocks(), changed(blocks(), "extract", to=["b"]), run=True, inputs=samples).outputs
    assert [(each.name, each.problem) for each in outputs.outputs] == [("y", "is gone, or changed shape")]


def test_a_renamed_mask_is_still_one():
    report = onnxlens.transform(changed(looking_up(), "interface", rename=RENAMED), "fix-shapes", dims={"s": 6})
    assert "padding" in report.verification.coverage.contents


def test_two_losses_are_never_judged_apart():
    with pytest.raises(onnxlens.UsageError, match="judged together"):
        onnxlens.transform(blocks(), ["quantize", ("interface", {"rename": {"x": "z"}}), "to-fp16"])


def test_a_decoder_with_other_names_is_still_judged_through_its_cache(tmp_path):
    source = chat_folder(tmp_path / "chat") / "model.onnx"
    graph = onnx.load(source).graph
    names = {value.name: f"v{number}" for number, value in enumerate([*graph.input, *graph.output])}
    onnxlens.transform(source, "interface", out := source.with_name("app.onnx"), options={"rename": names})
    samples = lines(tmp_path / "lines.txt", texts(8))
    for before, after in (source, out), (out, source), (out, out):
        found = onnxlens.diff(before, after, run=True, inputs=samples).outputs
        assert (found.status, found.answers.tasks[0].task) == ("verified", "generation")
