import random

import numpy as np
import onnx
import pytest

import onnxlens
from onnxlens.testing import assert_transform
from onnxlens_builtin.transforms.simplify import PASSES
from toys import floats, model, op_types, run, saved

END = 2**63 - 1
HALF, ONE = np.float32(0.5), np.float32(1)
NORM = {"scale": (4,), "shift": (4,), "mean": (4,), "variance": np.float32([1, 2, 3, 4])}
HEADS = """s = Shape(x) b = Gather(s, first) n = Gather(s, second) t = Concat<axis=0>(b, n, rest) y = Reshape(x, t)"""
PICKS = {"first": [0], "second": [1]}


def simplified(proto, **options):
    return onnxlens.transform(proto, "simplify", options=options).to_proto()


def toy(inputs, body, opset=18, **weights):
    return model(f"({inputs}) => (y) {{{body}}}", opset, **weights)


CASES = {
    "a target that copies": (toy("float[b,n,8] x", HEADS, **PICKS, rest=[2, 4]), "Reshape"),
    "a Transpose of a weight": (toy("float[n,64] x", "t = Transpose(w) y = MatMul(x, t)", w=(32, 64)), "MatMul"),
    "slices of a weight": (
        toy("float[n,64] x", "a, b = Split<num_outputs=2>(w) h = MatMul(x, a) y = MatMul(h, b)", w=(128, 64)),
        "MatMul MatMul",
    ),
    "a large value on the way to a small one": (
        toy("float[n] x", "e = Expand(k, s) m = ReduceSum<keepdims=0>(e) y = Mul(x, m)", k=HALF, s=[300, 300]),
        "Mul",
    ),
    "no-ops": (
        toy("float[n] x", "a = Identity(x) b = Dropout(a) c = Cast<to=1>(b) d = Mul(c, k) y = Neg(d)", k=ONE),
        "Neg",
    ),
    "a scalar's Transposes": (toy("float x", "a = Transpose(x) b = Transpose(a) y = Neg(b)"), "Transpose Neg"),
    "a Pad before a pool": (
        toy("float[n,1,4] x", "p = Pad(x, k) y = AveragePool<kernel_shape=[3]>(p)", k=[0, 0, 1, 0, 0, 1]),
        "AveragePool",
    ),
    "twins": (toy("float[n] x", "a = Exp(x) b = Exp(x) y = Add(a, b)"), "Exp Add"),
    "Transposes": (toy("float[a,b,c] x", "t = Transpose<perm=[1,0,2]>(x) y = Transpose<perm=[0,2,1]>(t)"), "Transpose"),
    "Unsqueezes": (toy("float[a,b] x", "t = Unsqueeze(x, second) y = Unsqueeze(t, first)", **PICKS), "Unsqueeze"),
    "a Cast and back": (toy("float[n] x", "d = Cast<to=11>(x) f = Cast<to=1>(d) y = Neg(f)"), "Neg"),
    "Slices": (
        toy("float[a,b] x", "t = Slice(x, second, end, first) y = Slice(t, second, end, second)", **PICKS, end=[END]),
        "Slice",
    ),
    "a known If": (
        toy(
            "float[n,4] x",
            """s = Shape<start=1>(x) c = Greater(s, second)
            y = If(c) <then_branch = t () => (p) {p = Relu(x)}, else_branch = e () => (p) {p = Neg(x)}>""",
            second=[1],
        ),
        "Relu",
    ),
    "Pad, Conv, BatchNormalization and Mul": (
        toy(
            "float[n,2,h] x",
            "p = Pad(x, pads) c = Conv(p, w) b = BatchNormalization(c, scale, shift, mean, variance) y = Mul(b, k)",
            **NORM,
            pads=[0, 0, 1, 0, 0, 2],
            w=(4, 2, 3),
            k=(4, 1),
        ),
        "Conv",
    ),
    "MatMul, Add and Div": (
        toy("float[n,8] x", "m = MatMul(x, w) a = Add(m, b) y = Div(a, k)", w=(8, 4), b=(4,), k=HALF),
        "Gemm",
    ),
    "GELU": (
        toy(
            "float[n] x",
            "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)",
            20,
            root=np.float32(2**0.5),
            one=ONE,
            half=HALF,
        ),
        "Gelu",
    ),
    "RMSNorm": (
        toy(
            "float[n,4] x",
            "p = Mul(x, x) m = ReduceMean(p, last) a = Add(m, e) r = Sqrt(a) d = Div(x, r) y = Mul(scale, d)",
            23,
            last=[-1],
            e=np.float32(1e-6),
            scale=(4,),
        ),
        "RMSNormalization",
    ),
    "the first token": (
        toy(
            "float[b,n,8] x", "m = MatMul(x, w) t = Tanh(m) a = Add(t, x) y = Gather<axis=1>(a, zero)", w=(8, 8), zero=0
        ),
        "Gather MatMul Tanh Add Squeeze",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_what_is_left(case):
    proto, left = CASES[case]
    assert op_types(simplified(proto).graph) == left.split()
    assert_transform(proto, "simplify")


KEPT = {
    "random twins": toy("float[n] x", "a = RandomUniformLike(x) b = RandomUniformLike(x) y = Sub(a, b)"),
    "a Tile": toy("float[n,1] x", "t = Tile(w, k) y = Add(x, t)", w=(16,), k=[400]),
    "a shared weight's Transpose": toy(
        "float[n,64] x", "h = MatMul(x, w) t = Transpose(w) y = MatMul(h, t)", w=(64, 64)
    ),
    "a shared weight's scale": toy(
        "float[n,64] x", "h = MatMul(x, w) m = Mul(h, k) y = MatMul(m, w)", w=(64, 64), k=HALF
    ),
    "a quantized weight": toy(
        "float[n,8] x", "w = DequantizeLinear(q, k) y = MatMul(x, w)", q=np.ones((8, 8), "b"), k=HALF
    ),
    "a Cast that rounds": toy("float[n] x", "h = Cast<to=10>(x) y = Cast<to=1>(h)"),
    "a Pad before a MaxPool": toy(
        "float[n,1,h] x", "p = Pad(x, k) y = MaxPool<kernel_shape=[2]>(p)", k=[0, 0, 1, 0, 0, 1]
    ),
    "a Pad before a pool whose input may be too small": toy(
        "float[n,1,h] x", "p = Pad(x, k) y = AveragePool<kernel_shape=[3], strides=[2]>(p)", k=[0, 0, 1, 0, 0, 0]
    ),
    "a float16 sum": toy("float16[n] x", "s = ReduceSum(w) y = Add(x, s)", w=np.ones(3000, np.float16)),
    "a float16 overflow": toy("float16[n] x", "a = Mul(k, k) b = Div(a, k) y = Add(x, b)", k=np.float16(300)),
    "a norm without channels": toy(
        "float[n] x", "a = BatchNormalization(x, s, s, s, s) y = Mul(a, k)", s=np.float32([2]), k=HALF
    ),
    "twin sequences that are outputs": model(
        "(float[n] x) => (seq(float[n]) a, seq(float[n]) b) {a = SequenceConstruct(x) b = SequenceConstruct(x)}", 13
    ),
    "a shift before padding": toy("float[n,1,h] x", "a = Add(x, k) y = Conv<pads=[1,1]>(a, w)", k=HALF, w=(1, 1, 3)),
    "a Slice that reverses": toy("float[4] x", "y = Slice(x, a, b, c, a)", a=[-1], b=[-END], c=[0]),
    "a default": toy("float[n] x, float k", "y = Mul(x, k)", k=ONE),
    "axes that only share a name": toy("float[n] x, float[n] z", "s = Shape(z) y = Expand(x, s)"),
    "a false value_info": model(
        "(float[n] x) => (y) <float[1] g> {g = com.example.Odd(x) s = Shape(g) y = Cast<to=1>(s)}"
    ),
    "rows that mix": toy(
        "float[b,n,8] x", "m = MatMul(x, w) s = Softmax<axis=1>(m) y = Gather<axis=1>(s, zero)", w=(8, 8), zero=0
    ),
}


@pytest.mark.parametrize("case", KEPT)
def test_what_must_stay(case):
    assert onnxlens.transform(KEPT[case], "simplify", verify=False).applied[0].changes == {}


@pytest.mark.parametrize("body", ["t = MatMul(x, w) y = Mul(t, k)", "t = Transpose(w) m = MatMul(x, t) y = Max(m, k)"])
def test_a_sparse_weight_stays_sparse(body):
    dense = toy("float[n,100] x", body, w=np.eye(100, dtype=np.float32), k=HALF)
    sparse = onnxlens.transform(dense, "sparsify").to_proto()
    assert simplified(sparse).ByteSize() <= sparse.ByteSize()


def test_a_list_of_small_integers_does_not_grow():
    proto = toy("int64[n] x", "t = Transpose(w) y = Gather(t, x)")
    proto.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.INT64, [40, 40], [1] * 1600))
    assert simplified(proto).ByteSize() <= proto.ByteSize()


def test_a_known_output_is_valid_in_an_old_opset():
    onnx.checker.check_model(simplified(model("(float[2,3] x) => (int64[2] y) {y = Shape(x)}", 8)), full_check=True)


def test_a_target_gets_no_minus_one_beside_an_axis_that_may_be_empty():
    body = "s = Shape(x) b = Gather(s, first) n = Gather(s, second) m = Add(n, n) t = Concat<axis=0>(b, m) y = Reshape(x, t)"
    result = simplified(toy("float[b,n,2] x", body, **PICKS))
    assert run(result, x=floats(0, 3, 2))[0].shape == (0, 6)


def test_a_tied_embedding_is_stored_once(tmp_path):
    table = floats(300, 64)
    body = "e = Gather(table, ids) a = MatMul(e, head) f = Gather(again, ids) y = Concat<axis=1>(a, f)"
    path = saved(toy("int64[n] ids", body, table=table, again=table, head=table.T.copy()), tmp_path / "m.onnx")
    onnxlens.transform(path, "simplify", tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").stat().st_size < table.nbytes + 1000


def test_weights_that_differ_only_in_the_middle_both_stay():
    a, b = floats(200, 200), floats(200, 200)
    b[100, 7] += 1
    for other in b, b.T.copy():
        assert (
            len(simplified(toy("float[n,200] x", "h = MatMul(x, a) y = MatMul(h, b)", a=a, b=other)).graph.initializer)
            == 2
        )


def test_outputs_and_the_nodes_that_remain_keep_their_names():
    proto = model(
        """(float[n,2,h] x) => (float[n,4,h] y, float[n,4,h] twin, float[n,2,h] echo) {
            ["/stem/Conv"] c = Conv(x, w)  ["/stem/Mul"] m = Mul(c, k)  y = Identity(m)  twin = Identity(m)  echo = Identity(x)
        }""",
        w=(4, 2, 1),
        k=HALF,
    )
    graph = simplified(proto).graph
    assert graph.output == proto.graph.output
    assert [(node.op_type, node.name) for node in graph.node] == [
        ("Conv", "/stem/Conv"),
        ("Identity", ""),
        ("Identity", ""),
    ]
    assert [tensor.name for tensor in graph.initializer] == ["w"]


def test_a_function_is_simplified_for_all_its_calls():
    proto = model("""(float[2,3] x, float[5,3] z) => (y, v) {y = local.F(x) v = local.F(z)}
        <domain: "local", opset_import: ["" : 18]>
        F (a) => (c) {i = Identity(a) w = Shape<start=1>(i) n = Shape<end=1>(i) s = Mul(w, n) c = Cast<to=1>(s)}""")
    result = simplified(proto)
    assert [each.tolist() for each in run(result, x=floats(2, 3), z=floats(5, 3))] == [[6], [15]]
    assert "Identity" not in op_types(result.graph) + [op for each in result.functions for op in op_types(each)]


def test_a_higher_opset_fuses_more_and_a_pass_can_be_skipped():
    proto = onnx.ModelProto()
    proto.CopyFrom(CASES["GELU"][0])
    proto.opset_import[0].version = 13
    assert "Gelu" not in op_types(simplified(proto).graph)
    assert op_types(simplified(proto, opset=20).graph) == ["Gelu"]
    assert "Gelu" not in op_types(simplified(proto, opset=20, skip=["fusions"]).graph)


@pytest.mark.parametrize(
    ("options", "words"), [({"skip": ["fusion"]}, "no pass 'fusion'"), ({"opset": 9}, "only raises")]
)
def test_bad_options(options, words):
    with pytest.raises(onnxlens.UsageError, match=words):
        simplified(CASES["twins"][0], **options)


def test_only_a_softmax_loses_its_guard_against_nan():
    def guarded(op):
        return toy("float[n,4] x", f"p = {op}(x) n = IsNaN(p) g = Where(n, zero, p) y = Neg(g)", zero=np.float32(0))

    assert op_types(onnxlens.transform(guarded("Softmax"), "drop-nan-guards").to_proto().graph) == ["Softmax", "Neg"]
    assert not onnxlens.transform(guarded("Log"), "drop-nan-guards").applied[0].changes


@pytest.mark.parametrize("between", ["Identity", "LeakyRelu"])
def test_a_division_before_a_floor_is_not_folded(between):
    body = f"h = MatMul(x, w) d = Div(h, k) e = {between}(d) y = Floor(e)"
    proto = toy("float[n,1] x", body, w=np.float32([[1]]), k=np.float32(41))
    multiples = 41 * np.arange(200, dtype=np.float32)[:, None]
    assert run(simplified(proto), x=multiples)[0].ravel().tolist() == list(range(200))


@pytest.mark.parametrize("taken", [True, False])
def test_a_floor_is_seen_in_each_of_two_branches_that_share_names(taken):
    def branch(name):
        body = f"h = MatMul(x, w) {name}_d = Div(h, k) e = LeakyRelu({name}_d) p = Floor(e)"
        return f"{name}_branch = {name}_graph () => (p) {{{body}}}"

    body = f"y = If(c) <{branch('then')}, {branch('else')}>"
    proto = toy("float[n,1] x, bool c", body, w=np.float32([[1]]), k=np.float32(41))
    multiples = 41 * np.arange(200, dtype=np.float32)[:, None]
    assert run(simplified(proto), x=multiples, c=np.array(taken))[0].ravel().tolist() == list(range(200))


def test_a_floor_in_a_branch_is_seen_from_inside_an_earlier_if():
    body = """q = If(c) <then_branch = t () => (d) {h = MatMul(x, w) d = Div(h, k)}, else_branch = e () => (g) {g = Neg(x)}>
        y = If(c) <then_branch = u () => (p) {p = Floor(q)}, else_branch = v () => (r) {r = Neg(q)}>"""
    proto = toy("float[n,1] x, bool c", body, w=np.float32([[1]]), k=np.float32(41))
    multiples = 41 * np.arange(200, dtype=np.float32)[:, None]
    assert run(simplified(proto), x=multiples, c=np.array(True))[0].ravel().tolist() == list(range(200))


def test_a_floor_in_a_loop_is_seen_from_its_first_state():
    body = """h = MatMul(x, w) d = Div(h, k)
        y = Loop(trips, c, d) <body = b (int64 i, bool go, float[n,1] s) => (bool on, float[n,1] p) {on = Identity(go) p = Floor(s)}>"""
    proto = toy("float[n,1] x, bool c", body, w=np.float32([[1]]), k=np.float32(41), trips=np.int64(1))
    multiples = 41 * np.arange(200, dtype=np.float32)[:, None]
    assert run(simplified(proto), x=multiples, c=np.array(True))[0].ravel().tolist() == list(range(200))


def test_a_float_remainder_has_the_sign_that_its_op_gives_it():
    def folded(fmod):
        body = f"m = Mod<fmod={fmod}>(a, b) y = Add(x, m)"
        proto = toy("float[1] x", body, 28, a=np.float32([-7]), b=np.float32([3]))
        result = onnxlens.transform(proto, "simplify", verify=False).to_proto()
        return [onnx.numpy_helper.to_array(each).item() for each in result.graph.initializer]

    if onnx.defs.onnx_opset_version() < 28:
        pytest.skip("a float Mod without fmod is of opset 28")
    assert (folded(1), folded(0)) == ([-1], [2])


def test_a_random_output_may_be_renamed():
    report = onnxlens.transform(toy("float[8] x", "r = RandomNormalLike(x) y = Identity(r)"), "simplify")
    assert op_types(report.to_proto().graph) == ["RandomNormalLike"]
    assert report.verification.status == "verified"


THERE = BACK = "Transpose<perm=[0,2,1]>"
ACROSS = {
    "an activation": (f"t = {THERE}(x) r = Relu(t) y = {BACK}(r)", 0),
    "a gate and a bias": (f"t = {THERE}(x) s = Sigmoid(t) m = Mul(t, s) a = Add(m, bias) y = {BACK}(a)", 0),
    "two branches": (f"e = Exp(x) t = {THERE}(x) u = {THERE}(e) a = Sub(t, u) y = {BACK}(a)", 0),
    "a softmax, which minds its axis": (f"t = {THERE}(x) s = Softmax(t) y = {BACK}(s)", 2),
}


@pytest.mark.parametrize(("body", "left"), ACROSS.values(), ids=ACROSS)
def test_transposes_cancel_across_elementwise_ops(body, left):
    proto = toy("float[2,3,4] x", body, bias=(3,))
    result = simplified(proto)
    assert op_types(result.graph).count("Transpose") == left
    np.testing.assert_allclose(run(result, x=floats(2, 3, 4))[0], run(proto, x=floats(2, 3, 4))[0], rtol=1e-6)


@pytest.mark.parametrize(("heads", "gemms"), [([1, 3, 2, 2], 2), ([0, 0, 2, 2], 0)])
def test_projections_into_heads_become_gemms(heads, gemms):
    body = """a = MatMul(x, wq) b = Add(bq, a) q = Reshape(b, heads) c = MatMul(x, wk) d = Add(c, bk)
        k = Reshape(d, heads) y = Mul(q, k)"""
    sizes = "1,3" if gemms else "b,n"
    proto = toy(f"float[{sizes},8] x", body, wq=(8, 4), wk=floats(8, 4) + 1, bq=(4,), bk=floats(4) + 1, heads=heads)
    result = simplified(proto)
    assert op_types(result.graph).count("Gemm") == gemms
    assert len(result.graph.node) == (6 if gemms else 7)
    np.testing.assert_allclose(run(result, x=floats(1, 3, 8))[0], run(proto, x=floats(1, 3, 8))[0], rtol=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "(float[4,4] x) => (y, r) { t = Transpose<perm=[1,0]>(x) r = Relu(t) y = Transpose<perm=[1,0]>(r) }",
        "(float[4,4] x) => (y) { a = Mul(x, x) u = Transpose<perm=[1,0]>(a) b = Add(a, u) y = Transpose<perm=[1,0]>(b) }",
    ],
)
def test_transposes_with_other_readers(text):
    proto = model(text)
    np.testing.assert_array_equal(run(simplified(proto), x=floats(4, 4)), run(proto, x=floats(4, 4)))


@pytest.mark.parametrize("seed", range(40))
def test_any_tangle_of_transposes_keeps_its_numbers_and_gains_no_node(seed):
    chance = random.Random(seed)
    ops = ["Transpose<perm=[1,2,0]>({})", "Transpose<perm=[2,0,1]>({})", "Transpose<perm=[0,2,1]>({})"]
    ops += ["Relu({})", "Add({}, {})", "Mul({}, w)"]
    names, lines = ["x"], []
    for name in (f"v{index}" for index in range(12)):
        lines.append(f"{name} = {chance.choice(ops).format(chance.choice(names[-2:]), chance.choice(names))}")
        names.append(name)
    outputs = ", ".join([names[-1], *chance.sample(names[1:-1], 2)])
    proto = model(f"(float[3,3,3] x) => ({outputs}) {{ {' '.join(lines)} }}", w=floats(3))
    result = simplified(proto)
    assert len(result.graph.node) <= len(lines)
    np.testing.assert_allclose(run(result, x=floats(3, 3, 3)), run(proto, x=floats(3, 3, 3)), rtol=1e-5)


def test_a_pass_that_never_settles_is_stopped(monkeypatch):
    monkeypatch.setitem(PASSES, "chains", lambda editor: editor.changed("undone again"))
    assert op_types(simplified(toy("float[2] x", "h = Identity(x) y = Relu(h)")).graph) == ["Relu"]
