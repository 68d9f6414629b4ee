"""free-batch, against ONNX Runtime's answers to each sample alone."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxlens
from onnxlens.testing import assert_transform
from toys import assert_close, model, op_types, run

REGISTRY = onnxlens.Registry()


def ints(*values):
    return np.array(values, np.int64)


def declared(value):
    return [dim.dim_param or dim.dim_value or None for dim in value.type.tensor_type.shape.dim]


def free(proto, **axis):
    return onnxlens.transform(proto, "free-batch", options={"axis": axis}, registry=REGISTRY).to_proto()


def assert_batches(proto, result, shapes, axes=None, result_axis=0):
    """`shapes` are one feed's. Five feeds go into the batch, a number that the product's own check does not use."""
    random = np.random.default_rng(5)
    feeds = [{name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()} for _ in range(5)]
    batch = {name: np.concatenate([feed[name] for feed in feeds], (axes or {}).get(name, 0)) for name in shapes}
    alone = zip(*(run(proto, **feed) for feed in feeds), strict=True)
    for got, rows, value in zip(run(result, **batch), alone, result.graph.output, strict=True):
        assert_close(got, np.concatenate(rows, result_axis))
        for size, axis in zip(got.shape, declared(value), strict=True):
            assert not isinstance(axis, int) or axis == size
    onnx.checker.check_model(result, full_check=True)


BODY = "b (int64 i, bool c, float[1,2] s) => (bool k, float[1,2] t, float[1,2] o)"
STEP = "b (float[1,2] s, float[1,2] e) => (float[1,2] t, float[1,2] o)"

# The input's shape, the result's rank, the nodes and their weights.
MENDED = {
    "flatten": ((1, 2, 3), 2, "y = Reshape(x, s)", {"s": ints(1, -1)}),
    "class token": ((1, 2, 4), 3, "y = Concat<axis=1>(t, x)", {"t": (1, 1, 4)}),
    "class token, expanded": (
        (1, 2, 4),
        3,
        "d = Shape<end=1>(x) s = Concat<axis=0>(d, r) e = Expand(t, s) y = Concat<axis=1>(e, x)",
        {"t": (1, 1, 4), "r": ints(1, 4)},
    ),
    "heads in the batch, with a bias for each": (
        (1, 3, 4),
        3,
        """t = Transpose<perm=[1,0,2]>(x) h = Reshape(t, split) q = Transpose<perm=[1,0,2]>(h)
        k = Transpose<perm=[0,2,1]>(q) m = MatMul(q, k) s = Add(m, bias) p = Softmax(s) o = MatMul(p, q)
        b = Transpose<perm=[1,0,2]>(o) f = Reshape(b, rows) g = Gemm(f, w) j = Reshape(g, join)
        y = Transpose<perm=[1,0,2]>(j)""",
        {"split": ints(3, 2, 2), "rows": ints(3, 4), "join": ints(3, 1, 4), "bias": (2, 3, 3), "w": (4, 4)},
    ),
    "a sample's mask over its heads": (
        (1, 2, 3),
        3,
        "h = Reshape(x, a) m = ReduceMax(x, one) s = Add(h, m) y = Reshape(s, b)",
        {"a": ints(2, 1, 3), "b": ints(1, 2, 3), "one": ints(1)},
    ),
    "a Reshape that cuts across the batch": (
        (1, 12),
        2,
        "a = Reshape(x, s) t = Transpose(a) b = Reshape(t, s) m = Mul(b, w) y = Reshape(m, flat)",
        {"s": ints(3, 4), "w": (3, 4), "flat": ints(1, 12)},
    ),
    "a Slice up to the batch": ((1, 4, 3), 3, "y = Slice(x, a, b)", {"a": ints(0, 1, 0), "b": ints(1, 3, 3)}),
    "Resize": ((1, 1, 2, 2), 4, 'y = Resize<mode="linear">(x, , , s)', {"s": ints(1, 1, 4, 4)}),
    "Expand": ((1, 1, 3), 3, "y = Expand(x, s)", {"s": ints(1, 4, 3)}),
    "Expand over the batch": (
        (1, 3),
        2,
        "e = Expand(x, s) m = Mul(e, w) y = Reshape(m, r)",
        {"s": ints(2, 3), "w": (2, 3), "r": ints(1, 6)},
    ),
    "Tile over the batch": (
        (1, 3),
        2,
        "e = Tile(x, s) m = Mul(e, w) y = Reshape(m, r)",
        {"s": ints(2, 1), "w": (2, 3), "r": ints(1, 6)},
    ),
    "two views in one batch": (
        (1, 2, 3, 3),
        4,
        "n = Neg(x) c = Concat<axis=0>(x, n) v = Conv(c, w) r = Relu(v) a, b = Split<num_outputs=2>(r) y = Sub(a, b)",
        {"w": (2, 2, 1, 1)},
    ),
    "recurrent state": (
        (1, 3, 2),
        3,
        "t = Transpose<perm=[1,0,2]>(x) a, l = GRU<hidden_size=2>(t, w, r, , , h) y = Transpose<perm=[1,0,2]>(l)",
        {"w": (1, 6, 2), "r": (1, 6, 2), "h": (1, 1, 2)},
    ),
    "squeeze of everything": (
        (1, 3, 1),
        2,
        "s = Squeeze(x) m = MatMul(s, w) a = Add(m, b) p = Softmax(a) y = Unsqueeze(p, zero)",
        {"w": (3, 2), "b": (2,), "zero": ints(0)},
    ),
    "folded indices": ((1, 3), 2, "y = GatherND(x, i)", {"i": ints([[0, 2], [0, 0]])}),
    "assignment to a slice": (
        (1, 3),
        2,
        "u = ReduceSum(x, one) y = ScatterND(x, i, u)",
        {"i": ints([[0, 1]]), "one": ints(1)},
    ),
    "the row that a sample picks": (
        (1, 4, 3),
        2,
        "s = ReduceSum<keepdims=0>(x, two) i = ArgMax<axis=1, keepdims=0>(s) f = Flatten<axis=2>(x) y = Gather(f, i)",
        {"two": ints(2)},
    ),
    "the same, along axis 1": (
        (1, 4, 3),
        3,
        "s = ReduceSum<keepdims=0>(x, two) i = ArgMax<axis=1, keepdims=0>(s) y = Gather<axis=1>(x, i)",
        {"two": ints(2)},
    ),
    "a count of elements": ((1, 3), 2, "n = Size(x) f = Cast<to=1>(n) y = Div(x, f)", {}),
    "a constant result": ((1, 3), 2, "y = Neg(w)", {"w": (1, 3)}),
    "Einsum": ((1, 2, 3), 3, 'y = Einsum<equation="bij,bkj->bik">(x, w)', {"w": (1, 4, 3)}),
    "branches": (
        (1, 4),
        3,
        """m = ReduceMax<keepdims=0>(w) c = Less(m, m) y = If<then_branch = t () => (float[1,2,2] a) {a = Neg(w)},
        else_branch = e () => (float[1,2,2] b) {b = Reshape(x, s)}>(c)""",
        {"w": (1, 2, 2), "s": ints(1, 2, 2)},
    ),
    "Loop": (
        (1, 3, 2),
        3,
        f"""z, all = Loop<body = {BODY} {{k = Identity(c) e = Gather<axis=1>(x, i) t = Add(s, e) o = Tanh(t)}}>(n, , h)
        y = Transpose<perm=[1,0,2]>(all)""",
        {"n": np.array(3), "h": (1, 2)},
    ),
    "Scan": (
        (1, 3, 2),
        3,
        f"""z, y = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1],
        body = {STEP} {{t = Add(s, e) o = Tanh(t)}}>(h, x)""",
        {"h": (1, 2)},
    ),
    "fused attention": (
        (1, 3, 4),
        3,
        "a = com.microsoft.MultiHeadAttention<num_heads=2>(x, k, k) y = com.microsoft.SkipLayerNormalization(a, x, g)",
        {"k": (1, 5, 4), "g": (4,)},
    ),
}


def built(shape, rank, nodes, weights, opset=18):
    ports = f"(float[{','.join(map(str, shape))}] x) => (float[{','.join('?' * rank)}] y)"
    return model(f"{ports} {{{nodes}}}", opset, **weights)


@pytest.mark.parametrize("case", MENDED)
def test_mended(case):
    proto = built(*MENDED[case])
    result = assert_transform(proto, "free-batch", registry=REGISTRY)
    assert_batches(proto, result, {"x": MENDED[case][0]})
    assert declared(result.graph.input[0])[0] == declared(result.graph.output[0])[0] == "batch"


def test_merged_heads_cost_no_transpose_and_nodes_keep_their_names():
    proto = built(*MENDED["heads in the batch, with a bias for each"])
    for number, node in enumerate(proto.graph.node):
        node.name = f"layer{number}"
    result = free(proto)
    assert list(op_types(result.graph)).count("Transpose") == list(op_types(proto.graph)).count("Transpose")
    assert {node.name for node in proto.graph.node} <= {node.name for node in result.graph.node}


def test_an_open_batch_that_is_frozen_inside():
    proto = model("(float[n,2,3] x) => (float[1,?] y) {r = Relu(x) y = Reshape(r, s)}", s=ints(1, -1))
    result = assert_transform(proto, "free-batch", registry=REGISTRY)
    assert_batches(proto, result, {"x": (1, 2, 3)})
    assert declared(result.graph.output[0]) == ["n", 6]


def test_an_open_batch_that_is_frozen_inside_at_four():
    proto = model("(float[n,2,3] x) => (float[4,5] y) {r = Reshape(x, s) y = Gemm(r, w)}", s=ints(4, -1), w=(6, 5))
    assert_batches(proto, free(proto), {"x": (4, 2, 3)})


def test_a_sample_is_not_cut_into_the_batch_that_was_traced():
    proto = model("(float[n,2,4] x) => (float[4,8] y) {y = Reshape(x, s)}", s=ints(4, -1))
    with pytest.raises(onnxlens.ModelError, match="fix-shapes"):
        free(proto)
    fixed = onnxlens.transform(proto, "fix-shapes", dims={"n": 4}, registry=REGISTRY).to_proto()
    assert_batches(proto, free(fixed), {"x": (4, 2, 4)})


def test_noise_for_each_sample_is_freed_but_cannot_be_verified():
    proto = built((1, 3), 2, "n = RandomNormalLike(x) y = Add(x, n)", {})
    with pytest.raises(onnxlens.VerificationError, match=r"random numbers.*--no-verify"):
        free(proto)


def test_a_frozen_transposition_is_seen_though_every_shape_fits():
    nodes = "t = Transpose<perm=[1,0,2]>(x) y = Reshape(t, s)"
    proto = model(f"(float[n,2,3] x) => (float[n,2,3] y) {{{nodes}}}", s=ints(-1, 2, 3))
    assert_batches(proto, free(proto), {"x": (1, 2, 3)})


@pytest.mark.parametrize("length", [1, 7])
def test_other_sizes_stay_open(length):
    nodes = """d = Shape<end=2>(x) s = Concat<axis=0>(d, heads) h = Reshape(x, s) t = Transpose<perm=[0,2,1,3]>(h)
        m = Reshape(t, merged) a = Mul(m, w) p = Softmax<axis=1>(a) y = Reshape(p, back)"""
    weights = {"heads": ints(2, 2), "merged": ints(2, -1, 2), "back": ints(1, 2, -1, 2), "w": (2, 1, 2)}
    proto = model(f"(float[1,seq,4] x) => (float[1,2,seq,2] y) {{{nodes}}}", **weights)
    result = free(proto)
    assert_batches(proto, result, {"x": (1, length, 4)})
    assert declared(result.graph.output[0]) == ["batch", 2, "seq", 2]


def test_value_info_is_true_afterwards():
    proto = onnx.shape_inference.infer_shapes(built(*MENDED["heads in the batch, with a bias for each"]))
    shapes = {value.name: declared(value) for value in free(proto).graph.value_info}
    assert shapes["t"] == [3, "batch", 4]
    assert shapes["q"] == ["2*batch", 3, 2]


RNN = "{a, y = RNN<hidden_size=2>(x, w, r, , , h)}"


def test_axis_says_where_the_batch_is():
    proto = model(f"(float[3,1,2] x, float[1,1,2] h) => (float[1,1,2] y) {RNN}", w=(1, 2, 2), r=(1, 2, 2))
    with pytest.raises(onnxlens.ModelError, match=r"\(RNN\).*--axis"):
        free(proto, x="0")
    result = free(proto, x="1", h="-2")
    assert_batches(proto, result, {"x": (3, 1, 2), "h": (1, 1, 2)}, {"x": 1, "h": 1}, result_axis=1)


def test_the_state_of_one_layer_has_its_batch_second():
    text = """(float[1,3,2] x, float[1,1,2] h) => (float[1,1,2] y) {
        t = Transpose<perm=[1,0,2]>(x) a, y = RNN<hidden_size=2>(t, w, r, , , h)}"""
    proto = model(text, w=(1, 2, 2), r=(1, 2, 2))
    assert_batches(proto, free(proto), {"x": (1, 3, 2), "h": (1, 1, 2)}, {"h": 1}, result_axis=1)


def test_the_labels_of_the_nearest_neighbours():
    text = """(float[1,6] x) => (float[1,3] y) {d, near = TopK(x, k)
        flat = ai.onnx.ml.ArrayFeatureExtractor(labels, near) y = Reshape(flat, s)}"""
    proto = model(text, k=ints(3), labels=(6,), s=ints(-1, 3))
    proto.opset_import.add(domain="ai.onnx.ml", version=1)
    assert_batches(proto, free(proto), {"x": (1, 6)})


def test_nodes_out_of_order():
    proto = model("(float[1,2,4] x) => (float[1,3,4] y) {y = Concat<axis=1>(t, r) r = Relu(x)}", t=(1, 1, 4))
    assert_batches(proto, free(proto), {"x": (1, 2, 4)})


def test_a_shifted_sequence_may_be_empty():
    text = """(float[1,seq,2] x) => (float[1,?,2] y) {rest = Slice(x, one, end, one) s = Shape(rest)
        ones = ConstantOfShape<value=float[1]{1}>(s) both = Concat<axis=1>(ones, rest) y = Concat<axis=1>(x, both)}"""
    proto = model(text, one=ints(1), end=ints(99))
    assert_batches(proto, free(proto), {"x": (1, 1, 2)})


def test_an_output_of_tokens_with_no_batch_axis():
    text = "(float[1,seq,8] x) => (float[?,3] y) {rows = Reshape(x, s) y = MatMul(rows, w)}"
    proto = model(text, s=ints(-1, 8), w=(8, 3))
    assert_batches(proto, free(proto), {"x": (1, 4, 8)})


def test_an_input_may_serve_all_samples():
    proto = model("(float[1,3] x, float[1] gain, float bias) => (float[1,3] y) {m = Mul(x, gain) y = Add(m, bias)}")
    assert list(map(declared, free(proto).graph.input)) == [["batch", 3], ["batch"], []]
    assert list(map(declared, free(proto, gain="none").graph.input)) == [["batch", 3], [1], []]


@pytest.mark.parametrize(
    ("axis", "words"),
    [({"z": "0"}, "no input"), ({"x": "2"}, "has 2 axes"), ({"x": "first"}, "has 2 axes"), ({"x": "none"}, "No input")],
)
def test_a_bad_axis(axis, words):
    with pytest.raises(onnxlens.UsageError, match=words):
        free(built((1, 3), 2, "y = Relu(x)", {}), **axis)


def test_a_batch_frozen_at_two():
    same = np.tile(np.arange(4, dtype=np.float32), (2, 1, 1))
    nodes = "c = Concat<axis=1>(t, x) h = Reshape(c, a) s = Softmax(h) y = Reshape(s, b)"
    weights = {"t": same, "a": ints(8, 2, 2), "b": ints(2, -1)}
    proto = built((2, 3, 4), 2, nodes, weights)
    result = free(proto)
    assert_batches(proto, result, {"x": (2, 3, 4)})
    x = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)
    np.testing.assert_allclose(run(result, x=x[1:])[0], run(proto, x=x)[0][1:], atol=1e-6)
    with pytest.raises(onnxlens.ModelError, match=r"'c' \(Concat\): 't' has other contents for each of the 2"):
        free(built((2, 3, 4), 2, nodes, weights | {"t": (2, 1, 4)}))


@pytest.mark.parametrize("batch", [1, 4, "n"])
@pytest.mark.parametrize(
    ("nodes", "op"),
    [
        ("bad = ReduceMean(x) y = Sub(x, bad)", "ReduceMean"),
        ("bad = Gather(x, first) y = Mul(x, bad)", "Gather"),
        ("bad = Softmax<axis=0>(x) y = Mul(x, bad)", "Softmax"),
        ("t = Transpose(x) bad = MatMul(x, t) y = Neg(bad)", "MatMul"),
        ("bad, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(bad, s, z)", "DynamicQuantizeLinear"),
    ],
)
def test_mixing_is_refused_by_name(nodes, op, batch, tmp_path):
    proto = built((batch, 3), 2, nodes, {"first": np.array(0)})
    with pytest.raises(onnxlens.ModelError, match=rf"Samples would mix at 'bad' \({op}\)"):
        onnxlens.transform(proto, "free-batch", tmp_path / "out.onnx", verify=False, registry=REGISTRY)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("n = RandomNormal<shape=[1,3]>() y = Add(x, n)", "same random numbers"),
        ("y = Clip(x, x)", "one 'x' for all"),
        ("y = com.example.Mystery(x)", "not known to treat each"),
        ("n = NonZero(x) y = Cast<to=1>(n)", "another length"),
    ],
)
def test_what_cannot_be_followed_is_refused(nodes, words):
    with pytest.raises(onnxlens.ModelError, match=words):
        free(built((1, 3), 2, nodes, {}))


def test_a_function_with_a_default():
    proto = built((1, 2, 3), 2, "y = local.Flat(x)", {})
    function = """<domain: "local", opset_import: ["" : 18]> Flat <slope: float = 0.5> (a) => (b) {
        s = Constant<value_ints=[1, 6]>() r = Reshape(a, s) b = LeakyRelu<alpha: float = @slope>(r)}"""
    proto.functions.append(onnx.parser.parse_function(function))
    assert_batches(proto, free(proto), {"x": (1, 2, 3)})


def test_later_steps_work_on_the_freed_model():
    proto = built((1, 2, 3), 2, "r = Reshape(x, s) y = HardSwish(r)", {"s": ints(1, -1)})
    report = onnxlens.transform(proto, ["free-batch", "expand-hard-sigmoid"], registry=REGISTRY)
    assert_batches(proto, report.to_proto(), {"x": (1, 2, 3)})
    with pytest.raises(onnxlens.UsageError, match="put it first"):
        onnxlens.transform(proto, ["expand-hard-sigmoid", "free-batch"], registry=REGISTRY)


SHAPES = [(12,), (1, 12), (12, 1), (3, 4), (2, 1, 6), (1, 2, 6), (2, 3, 2), (1, 1, 3, 4), (3, 2, 1, 2)]


@settings(max_examples=60)
@given(st.data())
def test_any_chain_of_layouts(data):
    """Whatever way the batch takes, the answers are right."""
    shape = (1, 12)
    nodes = ["v0 = Relu(x)"]
    weights = {"flat": ints(1, 12)}
    steps = data.draw(st.integers(1, 7))
    for step in range(steps):
        old, new, w = f"v{step}", f"v{step + 1}", f"w{step}"
        wide = [axis for axis, size in enumerate(shape) if size > 1]
        op = data.draw(
            st.sampled_from(["Reshape", "Transpose", "Add", "Softmax", "Centre", "Gather", "MatMul", "Skip"])
        )
        axis = data.draw(st.sampled_from(wide))
        if op == "Reshape":
            shape = data.draw(st.sampled_from(SHAPES))
            weights[w] = ints(*shape)
            nodes.append(f"{new} = Reshape({old}, {w})")
        elif op == "Transpose":
            order = data.draw(st.permutations(range(len(shape))))
            shape = tuple(shape[each] for each in order)
            nodes.append(f"{new} = Transpose<perm={order}>({old})")
        elif op == "Add":
            weights[w] = shape[axis:]
            nodes.append(f"{new} = Add({old}, {w})")
        elif op == "Softmax":
            nodes.append(f"{new} = Softmax<axis={axis}>({old})")
        elif op == "Centre" and len(wide) > 1:
            weights[w] = ints(axis)
            nodes.append(f"m{step} = ReduceMean({old}, {w}) {new} = Sub({old}, m{step})")
        elif op == "Gather":
            weights[w] = ints(*reversed(range(shape[axis])))
            nodes.append(f"{new} = Gather<axis={axis}>({old}, {w})")
        elif op == "MatMul" and shape[-1] > 1:
            weights[w] = (shape[-1], shape[-1])
            nodes.append(f"{new} = MatMul({old}, {w})")
        else:
            weights[w] = ints(*shape)
            nodes.append(f"s{step} = Reshape(x, {w}) {new} = Mul({old}, s{step})")
    proto = built((1, 12), 2, f"{' '.join(nodes)} y = Reshape(v{steps}, flat)", weights)
    result = onnxlens.transform(proto, "free-batch", verify=False, registry=REGISTRY).to_proto()
    assert_batches(proto, result, {"x": (1, 12)})


@pytest.mark.parametrize("anchors", [1, 2])
@pytest.mark.parametrize("sides", ["4,6", "h,w"])
def test_scores_and_boxes_keep_their_rows_paired(anchors, sides):
    nodes = """s = Conv(x, ws) st = Transpose<perm=[2,3,0,1]>(s) sr = Reshape(st, by_one) score = Sigmoid(sr)
        b = Conv(x, wb) bt = Transpose<perm=[2,3,0,1]>(b) box = Reshape(bt, by_four)"""
    weights = {"ws": (anchors, 3, 1, 1), "wb": (4 * anchors, 3, 1, 1), "by_one": [-1, 1], "by_four": [-1, 4]}
    proto = model(f"(float[1,3,{sides}] x) => (float[?,1] score, float[?,4] box) {{ {nodes} }}", 11, **weights)
    assert_batches(proto, free(proto), {"x": (1, 3, 4, 6)})


STREAM = model(
    """(float[1,5,1,4] frame, float[2,1,5,4] cache) => (float[1,5,1,4] clean, float[2,1,5,4] cache_out) {
        steps = Reshape(frame, bands) a = Gather(cache, zero) b = Gather(cache, one)
        ya, ha = GRU<hidden_size=4>(steps, w, r, "", "", a) yb, hb = GRU<hidden_size=4>(ha, w, r, "", "", b)
        clean = Reshape(yb, back) both = Concat<axis=0>(ha, hb) cache_out = Reshape(both, stacked)
    }""",
    w=(1, 12, 4), r=(1, 12, 4), bands=[1, 5, 4], back=[1, 5, 1, 4], stacked=[2, 1, 5, 4], zero=np.int64(0), one=np.int64(1),
)  # fmt: skip


@pytest.mark.parametrize("axis", [{}, {"cache": "1"}])
def test_a_state_goes_in_as_it_comes_out(axis):
    def streamed(proto, frames):
        cache = np.zeros((2, len(frames), 5, 4), np.float32)
        for _ in range(3):
            clean, cache = run(proto, frame=frames, cache=cache)
        return clean

    frames = np.random.default_rng(0).standard_normal((3, 5, 1, 4), np.float32)
    alone = [streamed(STREAM, frame[None]) for frame in frames]
    assert_close(streamed(free(STREAM, **axis), frames), np.concatenate(alone))


def test_a_state_without_room_for_the_batch_is_refused():
    proto = model("(float[1,4] x, float[2,4] state) => (float[2,4] state_out) { state_out = Add(state, x) }")
    with pytest.raises(onnxlens.OnnxLensError, match="'state' looks like a state that 'state_out' feeds"):
        free(proto)
    assert declared(free(proto, state="none").graph.input[1]) == [2, 4]


@pytest.mark.parametrize("opset", [13, 14])
def test_a_value_may_be_empty(opset):
    nodes = "t = Transpose<perm=[1,0,2]>(x) r = Reshape(t, rows) y = Slice(r, one, end, one)"
    proto = model(f"(float[1,4,s] x) => (float[4,?] y) {{ {nodes} }}", opset, rows=[4, -1], one=[1], end=[99])
    assert run(free(proto), x=np.ones((3, 4, 1), np.float32))[0].shape == (12, 0)


@pytest.mark.parametrize("batch", ["1", "n"])
@pytest.mark.parametrize("after", ["y = Sigmoid(q)", "y = Mul(q, q)"])
def test_a_squeeze_to_one_number_gives_one_for_each_sample(batch, after):
    proto = model(f"(float[{batch},8] x) => (float y) {{ s = Gemm(x, w) q = Squeeze(s) {after} }}", w=(8, 1))
    x = np.random.default_rng(0).standard_normal((5, 8), np.float32)
    assert_close(run(free(proto), x=x)[0], np.stack([run(proto, x=row[None])[0] for row in x]))


def test_one_number_for_each_sample_is_broadcast_over_its_own():
    nodes = "s = Gemm(x, w) q = Squeeze(s) u = Unsqueeze(q, zero) m = Mul(x, q) y = Add(m, u)"
    proto = model(f"(float[1,8] x) => (float[1,8] y) {{ {nodes} }}", w=(8, 1), zero=[0])
    assert_batches(proto, free(proto), {"x": (1, 8)})


def test_an_open_batch_stays_free_through_a_squeeze_without_axes():
    proto = model("(float[n,1,8] x) => (y) { q = Squeeze(x) y = Softmax(q) }")
    assert run(free(proto), x=np.ones((5, 1, 8), np.float32))[0].shape == (5, 8)
