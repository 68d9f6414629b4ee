import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxlens
from toys import SAMPLE, model, saved

BODY = "a = MatMul(x, w) b = Relu(a) c = MatMul(b, v) d = Softmax<axis=1>(c) y = Add(d, x)"


def chain(body=BODY, ports="(float[n,20] x) => (float[n,20] y)", **weights):
    return model(f"{ports} {{ {body} }}", **{"w": (20, 20), "v": (20, 20), **weights})


def edits(before, after):
    report = onnxlens.diff(before, after)
    return {
        **{f"-{ref.node}": ref.op for ref in report.nodes_removed},
        **{f"+{ref.node}": ref.op for ref in report.nodes_added},
        **{change.node: "; ".join(change.changes) for change in report.nodes_changed},
        **{change.name: change.largest_difference for change in report.weights_changed},
    }


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("axis=1", "axis=0", {"d": "axis: 1 → 0"}),
        ("Relu", "Tanh", {"b": "Relu → Tanh"}),
        ("b = Relu(a) c = MatMul(b,", "c = MatMul(a,", {"-b": "Relu"}),
        ("y = Add(d, x)", "e = Abs(d) y = Add(e, x)", {"+e": "Abs"}),
        ("Add(d, x)", "Add(d, b)", {"y": "input 1: x → b"}),
        ("a = MatMul(x, w)", "[renamed] a = MatMul(x, w)", {}),
    ],
)
def test_one_edit_is_one_line(old, new, expected):
    assert edits(chain(), chain(BODY.replace(old, new))) == expected


def scrambled(proto, seed):
    """The same model with all inner names exchanged, and its nodes in another order."""
    rng, graph = random.Random(seed), proto.graph
    names = [name for node in graph.node[:-1] for name in node.output] + [tensor.name for tensor in graph.initializer]
    fresh = dict(zip(names, rng.sample(names, len(names)), strict=True))
    nodes = [
        helper.make_node(n.op_type, *([fresh.get(name, name) for name in side] for side in (n.input, n.output)))
        for n in graph.node
    ]
    for copy, node in zip(nodes, graph.node, strict=True):
        copy.attribute.extend(node.attribute)
    weights = [numpy_helper.from_array(numpy_helper.to_array(t), fresh[t.name]) for t in graph.initializer]
    shuffled = helper.make_graph(rng.sample(nodes, len(nodes)), "g", graph.input, graph.output, weights)
    return helper.make_model(shuffled, opset_imports=proto.opset_import, ir_version=proto.ir_version)


@pytest.mark.parametrize("seed", range(5))
def test_renaming_and_reordering_are_no_change(seed):
    report = onnxlens.diff(SAMPLE, scrambled(onnx.load(SAMPLE), seed))
    assert "No change" in str(report)


@pytest.mark.parametrize("position", range(0, 45, 4))
def test_an_insertion_anywhere_in_a_renamed_model_is_one_node(position):
    proto = onnx.load(SAMPLE)
    node = proto.graph.node[position]
    proto.graph.node.insert(position + 1, helper.make_node("Neg", ["moved"], node.output))
    node.output[0] = "moved"
    assert list(edits(SAMPLE, scrambled(proto, position)).values()) == ["Neg"]


def test_the_layer_that_was_removed_is_told_from_its_twins():
    def stack(layers):
        body = " ".join(
            f"m{n} = MatMul({f'r{p}' if p else 'x'}, w{n}) r{n} = Relu(m{n})"
            for p, n in zip([0, *layers], layers, strict=False)
        )
        return chain(f"{body} y = Abs(r{layers[-1]})", **{f"w{n}": np.full((20, 20), n, np.float32) for n in layers})

    found = edits(stack([1, 2, 3, 4]), stack([1, 3, 4]))
    assert (found["-m2"], sorted(found.values())) == ("MatMul", ["MatMul", "Relu"])


def test_weights_are_compared_from_disk(tmp_path):
    before, after = np.zeros((2, 1200, 1000), np.float32)
    before[0, 0] = after[0, 0] = np.nan
    after[-1, -1] = 0.25
    paths = [
        saved(model("(float[1,1200] x) => (y) {y = MatMul(x, w)}", w=w), tmp_path / f"{n}.onnx")
        for n, w in enumerate((before, after))
    ]
    assert edits(*paths) == {"w": 0.25}
    assert edits(paths[0], paths[0]) == {}


def test_absent_weights_are_not_called_equal(tmp_path):
    path = saved(chain(), tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    (tmp_path / "w.bin").unlink()
    text = str(onnxlens.diff(path, path))
    assert "2 weights not compared" in text
    assert "No change" not in text


def test_subgraphs():
    text = "(float[2] x, bool c) => (y) {{y = If<then_branch = t () => (a) {{a = Relu(x)}}, else_branch = e () => (b) {{b = Elu<alpha={}>(x)}}>(c)}}"
    assert edits(model(text.format(1.0)), model(text.format(2.0))) == {"b": "alpha: 1.0 → 2.0"}


def test_quantization_reads_as_a_change_of_op_and_of_weights():
    quantized = "q{0}, s{0}, z{0} = DynamicQuantizeLinear({1}) i{0} = MatMulInteger(q{0}, {0}, z{0}) f{0} = Cast<to=1>(i{0}) {2} = Mul(f{0}, s{0})".format
    body = BODY.replace("a = MatMul(x, w)", quantized("w", "x", "a")).replace(
        "c = MatMul(b, v)", quantized("v", "b", "c")
    )
    text = str(onnxlens.diff(chain(), chain(body, w=np.ones((20, 20), np.int8), v=np.ones((20, 20), np.int8))))
    assert "2 × MatMul → MatMulInteger" in text
    assert "2 × float32 → int8" in text


def test_fixing_a_shape_changes_the_interface_and_not_the_cost():
    report = onnxlens.diff(chain(), chain(ports="(float[3,20] x) => (float[n,20] y)"))
    assert report.interface == ("input x float32 [n, 20] → x float32 [3, 20]",)
    assert report.before.macs == report.after.macs == 3 * 800


def test_lists_are_capped_and_outputs_compared(cli, tmp_path):
    doubled = chain(w=np.ones((20, 20), np.float32), v=np.ones((20, 20), np.float32))
    out = cli(
        "diff", saved(chain(), tmp_path / "a.onnx"), saved(doubled, tmp_path / "b.onnx"), "--limit", 1, "--run"
    ).out
    assert "and 1 more" in out
    assert "Largest error" in out


def test_a_fusion_changes_no_weight_and_a_new_opset_no_attribute():
    report = onnxlens.diff(SAMPLE, onnxlens.transform(SAMPLE, "fuse-layernorm").to_proto())
    assert (report.weights_changed, report.values_added) == ((), ())
    assert [change.changes for change in report.nodes_changed] == [("Add → LayerNormalization",)]


def test_qdq_wrapping_adds_nodes_and_changes_only_weights():
    wrap = "{0}q = QuantizeLinear({0}, s) {0}d = DequantizeLinear({0}q, s)".format
    body = f"""wd = DequantizeLinear(w, s) vd = DequantizeLinear(v, s) {wrap("x")} a = MatMul(xd, wd) {wrap("a")}
        b = Relu(ad) {wrap("b")} c = MatMul(bd, vd) {wrap("c")} d = Softmax<axis=1>(cd) {wrap("d")} y = Add(dd, xd)"""
    ones = np.ones((20, 20), np.int8)
    report = onnxlens.diff(chain(), chain(body, w=ones, v=ones, s=np.float32(1)))
    assert (report.nodes_removed, report.nodes_changed, len(report.nodes_added)) == ((), (), 12)
    assert [change.after for change in report.weights_changed] == ["int8 [20, 20]"] * 2


def test_the_ir_version_and_metadata():
    old, new = (model("(float[2] x) => (float[2] y) { y = Relu(x) }", 17, ir_version) for ir_version in (10, 8))
    onnx.helper.set_model_props(old, {"labels": f"{'cat,' * 40}dog", "owner": "us"})
    onnx.helper.set_model_props(new, {"labels": f"{'cat,' * 40}fox"})
    old.graph.node[0].metadata_props.add(key="trace", value="net.py")
    report = onnxlens.diff(old, new)
    assert report.interface == ("IR version: 10 → 8",)
    labels, *others = report.metadata
    assert "dog → " in labels
    assert labels.endswith("fox")
    assert others == ["'owner' removed: us", "'trace' removed from 1 node"]
    assert onnxlens.diff(old, old).metadata == ()
    assert onnxlens.cost(old).data()["ir_version"] == 10


def test_quantized_layers_keep_their_counterparts_when_nodes_between_them_are_folded():
    """Residual blocks, whose scaling and Relu are gone once they are quantized."""
    shapes = {f"{name}{n}": shape for n in range(4) for name, shape in (("u", (20, 30 + n)), ("v", (30 + n, 20)))}
    shapes |= {f"w{n}": (20, 20) for n in range(4)}
    plain = """a{0} = MatMul(h{0}, u{0}) b{0} = Mul(a{0}, s) c{0} = Add(b{0}, s) r{0} = Relu(c{0})
        m{0} = MatMul(r{0}, v{0}) n{0} = Mul(m{0}, s) o{0} = Add(n{0}, s)
        i{0} = MatMul(h{0}, w{0}) j{0} = Mul(i{0}, s) k{0} = Add(j{0}, s) t{0} = Add(o{0}, k{0}) h{1} = Relu(t{0})"""
    quantized = """ud{0} = DequantizeLinear(u{0}, s) vd{0} = DequantizeLinear(v{0}, s)
        a{0} = MatMul(h{0}, ud{0}) aq{0} = QuantizeLinear(a{0}, s) ad{0} = DequantizeLinear(aq{0}, s)
        m{0} = MatMul(ad{0}, vd{0}) mq{0} = QuantizeLinear(m{0}, s) md{0} = DequantizeLinear(mq{0}, s)
        wd{0} = DequantizeLinear(w{0}, s) i{0} = MatMul(h{0}, wd{0})
        iq{0} = QuantizeLinear(i{0}, s) id{0} = DequantizeLinear(iq{0}, s)
        t{0} = Add(md{0}, id{0}) tq{0} = QuantizeLinear(t{0}, s) h{1} = DequantizeLinear(tq{0}, s)"""

    def blocks(block, weights):
        body = " ".join(block.format(n, n + 1) for n in range(4))
        return model(f"(float[n,20] h0) => (float[n,20] h4) {{ {body} }}", s=np.float32(2), **weights)

    codes = {name: np.ones(shape, np.int8) for name, shape in shapes.items()}
    report = onnxlens.diff(blocks(plain, shapes), blocks(quantized, codes))
    assert [ref.node for ref in (*report.nodes_removed, *report.nodes_added) if ref.op == "MatMul"] == []
    assert {(change.before, change.after) for change in report.weights_changed} == {
        (f"float32 {list(shape)}", f"int8 {list(shape)}") for shape in shapes.values()
    }
