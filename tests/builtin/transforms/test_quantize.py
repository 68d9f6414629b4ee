"""quantize, its budget, and the kit that it is built with."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxlens
from onnxlens.api import Transform
from onnxlens_builtin.transforms.quantize.codes import fitted_codes, in_int8, in_pairs
from toys import cosine, floats, model, op_types, ort, run, saved


def normal_samples(*shape):
    """From a generator of their own, so that they do not depend on which tests ran before."""
    random = np.random.default_rng(5)
    return [{"x": random.standard_normal(shape, np.float32)} for _ in range(8)]


SAMPLES = normal_samples(4, 32)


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
    return model(f"(float[4,32] x) => (float[4,32] features) {{ {text} features = Identity(v4) }}", **weights)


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
    report = quantized(proto := layers(fragile), min_cosine=0.999, smoothing=0)
    assert list(report.applied[0].left_alone.values()) == [(f"layer{fragile}",)]
    plain = onnxlens.transform(proto, "quantize", verify=False)
    assert worst_cosine(proto, plain.to_proto()) < 0.999 <= worst_cosine(proto, report.to_proto())


@pytest.mark.parametrize("more", [[], ["--no-verify"]])
def test_a_budget_that_cannot_be_met_writes_nothing(more, tmp_path, cli):
    np.savez(tmp_path / "sample.npz", **SAMPLES[0])
    words = saved(layers(), tmp_path / "m.onnx"), "--inputs", tmp_path / "sample.npz", "-o", tmp_path / "out.onnx"
    result = cli("transform", "quantize", *words, "--min-cosine=1", *more)
    assert result.code == 1
    assert "'features' has cosine 0.999" in result.err
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("options", [{"static": True}, {"min_cosine": 0.9}, {}])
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
    samples = normal_samples(1, 8, 6, 6)
    report = quantized(proto, samples, static=True, min_cosine=0.99)
    assert op_types(report.to_proto().graph).count("QuantizeLinear") == 3
    assert worst_cosine(proto, report.to_proto(), samples) >= 0.99
    assert (report.verification.coverage.samples, report.verification.coverage.tuning_samples) == (4, 4)
    assert capfd.readouterr() == ("", "")
    assert "only with --static" in str(quantized(proto, samples))


def test_a_gemm_is_quantized_and_can_be_excluded():
    proto = model(
        "(float[4,32] x) => (float[4,32] features) {[p] a = Gemm<transB=1>(x, u, b) [q] features = Gemm(a, v, b)}",
        u=(32, 32),
        v=(32, 32),
        b=(32,),
    )
    result = quantized(proto, exclude=["q"]).to_proto()
    assert op_types(result.graph).count("MatMulInteger") == 1
    assert worst_cosine(proto, result) > 0.999


def test_four_bits():
    result = quantized(layers(), bits=4, exclude=["layer0"], min={"cosine": 0.95}).to_proto()
    assert op_types(result.graph) == ["MatMul", *3 * ["MatMulNBits"], "Identity"]
    assert worst_cosine(layers(), result) > 0.95


def test_a_plugin_observes_values_and_states_its_goal():
    proto, seen = (
        model("(float[3] x) => (float[3] features) {a = Neg(x) features = Mul(a, w)}", w=np.float32([1, 1, 1])),
        [],
    )

    def apply(editor, _):
        seen.append(next(editor.runs.observe(["a"]))["a"])
        editor.store(editor.proto.graph.initializer[0], np.float32([1.1, 1.1, 1.1]))

    samples = [{"x": floats(3) * gain} for gain in range(1, 9)]
    report = onnxlens.transform(
        proto, Transform(name="louder", summary="", apply=apply, default_goal={"cosine": 0.99}), inputs=samples
    )
    np.testing.assert_array_equal(seen[0], -floats(3))
    assert report.verification.worst("sqnr_db") == pytest.approx(20, abs=1e-3)
    assert (report.verification.status, report.verification.goal) == ("verified", "cosine ≥ 0.99")


def test_a_weight_with_another_use_is_left_alone():
    proto = model("(float[4,32] x) => (float[4,32] y, float[32,32] z) {y = MatMul(x, w) z = Neg(w)}", w=(32, 32))
    assert "its weight has another use" in str(quantized(proto))


@pytest.mark.parametrize(("left", "step"), [([], 1 / 7), (["y"], 1 / 127)], ids=["4 bits", "8 bits"])
def test_a_table_in_blocks_is_off_by_a_few_steps_at_most(left, step):
    proto, ids = model("(int64[64] i) => (float[64,96] y) {y = Gather(u, i)}", u=(64, 96)), np.arange(64)
    result = onnxlens.transform(proto, "quantize", options={"bits": 4, "mixed": True, "exclude": left}, verify=False)
    assert "GatherBlockQuantized" in op_types(result.to_proto().graph)
    expected, got = (run(each, i=ids)[0].reshape(-1, 32) for each in (proto, result.to_proto()))
    assert 0 < np.max(abs(got - expected) / abs(expected).max(1, keepdims=True)) < 1.5 * step


def test_a_table_whose_rows_fill_no_block_stays_float():
    proto = model("(int64[4] i) => (float[4,40] y) {y = Gather(u, i)}", u=(64, 40))
    report = onnxlens.transform(proto, "quantize", options={"bits": 4}, verify=False)
    assert op_types(report.to_proto().graph) == ["Gather"]
    assert "no multiple of 32" in str(report)


def test_mixed_gives_eight_bits_to_the_layers_that_suffer_and_products_run_in_integers():
    result = quantized(layers(), bits=4, mixed=True, min={"cosine": 0.99}).to_proto()
    products = [{each.name: each.i for each in node.attribute} for node in result.graph.node[:-1]]
    assert {(each["bits"], each["accuracy_level"]) for each in products} == {(4, 4), (8, 4)}
    assert worst_cosine(layers(), result) > 0.99


def test_four_bit_codes_that_are_fitted_do_better_on_fresh_inputs():
    """The inputs lie near a plane, so most of a row's error can be made up for."""
    random = np.random.default_rng(0)
    rows = (random.normal(size=(40, 64, 8)) @ random.normal(size=(8, 128))).astype("f")
    proto = model("(float[64,128] x) => (float[64,32] features) {features = MatMul(x, w)}", w=(128, 32))
    errors = []
    for inputs in None, [{"x": each} for each in rows[1:]]:
        result = onnxlens.transform(proto, "quantize", options={"bits": 4}, inputs=inputs, verify=False).to_proto()
        errors.append(np.square(run(result, x=rows[0])[0] - run(proto, x=rows[0])[0]).mean())
    assert errors[1] < errors[0] / 4


PRODUCTS = {
    "a Gemm with every attribute": ("y = Gemm<alpha=0.5, beta=2.0, transA=1, transB=1>(t, u, b)", {"u": (32, 32)}),
    "a transposed weight": ("v = Transpose(u) y = MatMul(x, v)", {"u": (48, 32)}),
    "a depth that fills no block": ("h = MatMul(x, u) y = MatMul(h, v)", {"u": (32, 40), "v": (40, 32)}),
    "a tied table": ("i = ArgMax<axis=1, keepdims=0>(x) e = Gather(u, i) v = Transpose(u) y = MatMul(e, v)", {"u": (96, 64)}),
}  # fmt: skip


@pytest.mark.parametrize(("bits", "least"), [(8, 0.999), (4, 0.97)])
@pytest.mark.parametrize("case", PRODUCTS)
def test_products_of_every_kind(case, bits, least):
    text, weights = PRODUCTS[case]
    proto = model(f"(float[4,32] x) => (float[4,?] y) {{t = Transpose(x) {text}}}", b=(32,), **weights)
    result = onnxlens.transform(proto, "quantize", options={"bits": bits}, verify=False).to_proto()
    assert not {"MatMul", "Gemm"} & set(op_types(result.graph))
    assert sum(tensor.name.endswith(("quantized", "codes")) for tensor in result.graph.initializer) == len(weights)
    for sample in SAMPLES:
        (wanted,), (got,) = run(proto, **sample), run(result, **sample)
        assert np.linalg.norm(got - wanted) < np.sqrt(2 - 2 * least) * np.linalg.norm(wanted)


def test_a_stack_of_weights_and_an_lstm():
    proto = model(
        """(float[4,5,32] x) => (float[4,2,5,16] features) {
            h = MatMul(x, u) features = LSTM<hidden_size=16, direction="bidirectional">(h, w, r)
        }""",
        u=floats(4, 32, 32) / 6,
        w=floats(2, 64, 32) / 6,
        r=floats(2, 64, 16) / 6,
    )
    samples = normal_samples(4, 5, 32)
    result = quantized(proto, samples).to_proto()
    assert {"MatMulInteger", "DynamicQuantizeLSTM"} <= set(op_types(result.graph))
    assert worst_cosine(proto, result, samples) > 0.999


@pytest.mark.parametrize("options", [{}, {"bits": 4}, {"static": True}])
def test_excluding_a_module_keeps_a_weight_that_others_share(options):
    text = '["/one/inner/MatMul"] a = MatMul(x, u) ["/two/MatMul"] b = MatMul(a, u) features = MatMul(b, v)'
    proto = model(f"(float[4,32] x) => (float[4,32] features) {{{text}}}", u=(32, 32), v=(32, 32))
    report = quantized(proto, exclude=["one/inner"], min_cosine=0.8, **options)
    assert [times for what, times in report.applied[0].changes.items() if what.startswith("layer")] == [1]
    assert proto.graph.initializer[0] in report.to_proto().graph.initializer


def test_a_layer_that_the_tool_fails_on_is_left_with_that_reason():
    def apply(editor, _):
        def convert(candidate, left):
            for node in candidate.main.nodes("MatMul"):
                if node.name in left:
                    candidate.left(node, left[node.name])
                else:
                    node.op_type, node.domain = "Nonsense" if node.name == "layer2" else "FusedMatMul", "com.microsoft"

        editor.adopt(editor.runs.within_goal(editor, convert, {f"layer{n}": 1 for n in range(4)}))

    transform = Transform(name="fuse", summary="", apply=apply, default_goal={"cosine": 0.99})
    report = onnxlens.transform(layers(), transform, inputs=SAMPLES)
    assert report.applied[0].left_alone == {"ONNX Runtime fails on its converted form": ("layer2",)}


def product_error(inputs, weight, **options):
    """The relative error of the worst row, on the inputs that did not tune it."""
    proto = model("(float[n,64] x) => (float[n,64] y) {y = MatMul(x, w)}", w=weight)
    feeds = [{"x": rows} for rows in inputs[:32]]
    result = onnxlens.transform(proto, "quantize", inputs=feeds, options=options, verify=False).to_proto()
    unseen = np.concatenate(inputs[32:])
    wanted = unseen @ weight
    return (np.linalg.norm(run(result, x=unseen)[0] - wanted, axis=1) / np.linalg.norm(wanted, axis=1)).max()


def test_a_scale_for_each_token_spares_the_small_ones():
    inputs = floats(40, 16, 64)
    inputs[:, 0] *= 200
    assert product_error(inputs, floats(64, 64)) < 0.05
    assert product_error(inputs, floats(64, 64), scales="tensor") > 0.5


def test_smoothing_spares_the_small_channels():
    inputs, weight = floats(40, 16, 64), floats(64, 64)
    inputs[..., 0] *= 200
    weight[0] /= 200
    assert product_error(inputs, weight) < 0.2 * product_error(inputs, weight, smoothing=0)


def test_fitted_codes_beat_the_nearest_ones_on_inputs_that_go_together():
    rows, weight = floats(600, 8) @ floats(8, 100), floats(100, 30)
    nearest, scales = in_pairs(weight)
    fitted = fitted_codes(weight, nearest, scales, rows[:500], may_saturate=True)
    errors = [np.linalg.norm(rows[500:] @ (codes * scales - weight)) for codes in (fitted, nearest)]
    assert errors[0] < 0.5 * errors[1]
    assert not saturates(fitted)


def saturates(codes):
    """As VPMADDUBSW would, where each activation is 0 or 255."""
    pairs = np.pad(codes.astype(int), [(0, len(codes) % 2), (0, 0)]).reshape(-1, 2, codes.shape[1])
    return 255 * max(pairs.clip(0).sum(1).max(), (-pairs).clip(0).sum(1).max()) > 2**15 - 1


@pytest.mark.parametrize("inputs", [64, 65])
def test_codes_in_pairs_are_finer_than_seven_bits_and_exact_in_the_runtime(inputs):
    weight = floats(inputs, 200)
    codes, scales = in_pairs(weight)
    assert np.median(scales / in_int8(weight, 0, 7)[1]) < 0.75
    product = model("(uint8[n,k] x) => (int32[n,m] y) { y = MatMulInteger(x, w) }", w=codes)
    x = 255 * np.concatenate([codes.T > 0, codes.T < 0]).astype(np.uint8)
    np.testing.assert_array_equal(run(product, x=x)[0], x.astype(int) @ codes)
    assert not saturates(codes)


def test_only_the_named_ops_are_quantized():
    text = "(float[1,8,4,4] x) => (float[1,8,4,64] features) { c = Conv<pads=[1,1,1,1]>(x, k) features = MatMul(c, w) }"
    feeds = [{"x": x} for x in floats(8, 1, 8, 4, 4)]
    options = {"static": True, "only": ["Conv"]}
    report = onnxlens.transform(model(text, k=(8, 8, 3, 3), w=(4, 64)), "quantize", inputs=feeds, options=options)
    names = {each.name for each in report.to_proto().graph.initializer}
    assert names & {"k", "w"} == {"w"}
    with pytest.raises(onnxlens.UsageError, match="not 'conv'"):
        onnxlens.transform(layers(), "quantize", options={"only": ["conv"]})


@pytest.mark.parametrize("target", ["any", "vnni"])
@pytest.mark.parametrize("static", [False, True])
def test_weights_get_eight_bits_only_for_a_target_that_takes_them(static, target):
    result = onnxlens.transform(
        layers(), "quantize", inputs=SAMPLES, options={"static": static, "target": target}, verify=False
    )
    codes = [numpy_helper.to_array(each) for each in result.to_proto().graph.initializer if each.name == "w0_quantized"]
    assert saturates(codes[0]) == (target == "vnni")


@pytest.mark.parametrize("clip", [False, True])
def test_a_static_block_is_all_integers_in_the_runtime(clip, tmp_path):
    proto = model(
        """(float[1,8,9,9] x) => (float[1,8,3,3] features) {
            c = Conv<pads=[1,1,1,1]>(x, w) n = BatchNormalization(c, scale, shift, shift, scale) r = Relu(n)
            d = Conv<pads=[1,1,1,1]>(r, v) a = Add(d, r) k = Clip(a, zero, top)
            features = MaxPool<kernel_shape=[3,3], strides=[3,3]>(k)
        }""",
        w=(8, 8, 3, 3),
        v=floats(8, 8, 3, 3) / 8,
        scale=np.float32([1, 2, 3, 1e-9] * 2),
        shift=(8,),
        zero=np.float32(0),
        top=np.float32(30),
    )
    feeds = [{"x": each} for each in floats(16, 1, 8, 9, 9)]
    result = quantized(proto, feeds, static=True, clip=clip).to_proto()
    assert worst_cosine(proto, result, feeds) > 0.995
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    ort.InferenceSession(result.SerializeToString(), options)
    kernels = "QuantizeLinear QLinearConv QLinearConv QLinearAdd MaxPool DequantizeLinear"
    assert op_types(onnx.load(tmp_path / "fused.onnx").graph) == kernels.split()


def test_the_bias_makes_up_for_what_rounding_takes_from_the_mean():
    """Each small weight is 0.4 of a step, and so rounds to 0. Together they give 63 × 0.4 / 63 of the mean input."""
    weight = np.full((64, 8), 0.4 / 63, np.float32)
    weight[0] = 1
    proto = model("(float[1,64] x) => (float[1,8] features) {features = Gemm(x, w)}", w=weight)
    feeds = [{"x": 1 + each / 100} for each in floats(16, 1, 64)]
    assert run(quantized(proto, feeds, static=True).to_proto(), x=np.ones((1, 64), "f"))[0] == pytest.approx(
        1.4, abs=0.02
    )


def test_a_layer_in_a_function():
    proto = model("(float[4,32] x) => (float[4,32] features) {[dense] features = local.Dense(x, w)}", w=(32, 32))
    body = '<domain: "local", opset_import: ["": 18]> Dense (a, b) => (c) { c = MatMul(a, b) }'
    proto.functions.append(onnx.parser.parse_function(body.replace("18", str(proto.opset_import[0].version))))
    result = quantized(proto).to_proto()
    assert "MatMulInteger" in op_types(result.graph)
    assert worst_cosine(proto, result) > 0.99


def test_a_gru_is_left_with_its_reason():
    text = "(float[4,32] x) => (features) {s = Unsqueeze(x, one) [gru] features = GRU<hidden_size=8>(s, w, r)}"
    report = quantized(model(text, one=[1], w=(1, 24, 32), r=(1, 24, 8)))
    assert report.applied[0].left_alone["the runtime has no integer GRU"] == ("gru",)


def test_a_result_that_needs_a_newer_runtime_says_so():
    proto = model(
        "(int64[4] ids) => (y) { e = Gather(table, ids) y = MatMul(e, w) }", 17, 8, table=(64, 64), w=(64, 64)
    )
    options = {"bits": 4}
    report = onnxlens.transform(proto, "quantize", options=options, verify=False)
    assert report.data()["newer_runtime"] == {"before": "1.16", "after": "1.23"}
    assert "It needs ONNX Runtime 1.23 or later" in str(report)
    within = onnxlens.transform(proto, "quantize", options={**options, "ort_version": "1.18"}, verify=False)
    assert "MatMulNBits" in op_types(within.to_proto().graph)
    assert onnxlens.lint(within.to_proto(), ort_version="1.18").passed


def assert_quantized_for_arm(nodes, shape, weights, **options):
    """Pairs of 255 × 127 overflow the 16 bits in which a CPU without VNNI sums them."""
    extremes = {name: np.sign(floats(*dims) + 1).astype(np.float32) / 32 for name, dims in weights.items()}
    proto = model(f"(float{shape} x) => (y) {{ {nodes} }}", **extremes)
    random = np.random.default_rng(0)
    samples = [{"x": random.uniform(0, 1, shape).astype(np.float32)} for _ in range(8)]
    report = quantized(proto, samples, target="arm", min_cosine=0.999, **options)
    stored = [each for each in report.to_proto().graph.initializer if np.prod(each.dims) >= 64 * 64]
    assert stored
    assert all(each.data_type != onnx.TensorProto.FLOAT for each in stored)
    assert report.verification.status == "verified"


@pytest.mark.parametrize("options", [{"scales": "tensor"}, {"scales": "token"}, {"static": True}], ids=str)
@pytest.mark.parametrize(
    "nodes",
    [
        "y = MatMul(x, w)",
        "h = MatMul(x, w) y = MatMul(h, w)",
        "ids = ArgMax<axis=1, keepdims=0>(x) e = Gather(w, ids) h = Gemm<transB=1>(x, w) y = Add(e, h)",
    ],
    ids=["one layer", "a shared weight", "a tied table"],
)
def test_a_model_for_arm_is_judged_without_saturation(nodes, options):
    assert_quantized_for_arm(nodes, [64, 64], {"w": (64, 64)}, **options)


@pytest.mark.parametrize(
    ("nodes", "weights"),
    [
        ("y = LSTM<hidden_size=64>(x, w, r)", {"w": (1, 256, 64), "r": (1, 256, 64)}),
        ("y = com.microsoft.Attention<num_heads=2>(x, w, bias)", {"w": (64, 192), "bias": (192,)}),
    ],
    ids=["LSTM", "Attention"],
)
def test_the_runtimes_own_ops_are_judged_without_saturation(nodes, weights):
    assert_quantized_for_arm(nodes, [2, 4, 64], weights)


def test_a_product_of_two_signed_operands_is_judged_as_it_is():
    """ONNX Runtime 1.23 has no kernel for int8 × uint8."""
    text = """(float[4,32] x) => (features) {
        codes = QuantizeLinear(x, step, zero) sums = MatMulInteger(codes, u, zero)
        h = Cast<to=1>(sums) features = MatMul(h, w)
    }"""
    proto = model(text, step=np.float32(0.1), zero=np.int8(0), u=(floats(32, 32) * 9).astype(np.int8), w=(32, 32))
    assert op_types(quantized(proto, target="arm").to_proto().graph).count("MatMulInteger") == 2


def test_a_tied_table_beside_float16_is_judged_without_saturation():
    nodes = """ids = ArgMax<axis=1, keepdims=0>(x) e = Gather(w, ids) h = Gemm<transB=1>(x, w) sum = Add(e, h)
        half = Cast<to=10>(sum) y = Cast<to=1>(half)"""
    assert_quantized_for_arm(nodes, [64, 64], {"w": (64, 64)})


def test_branches_that_give_their_weights_one_name_keep_their_own():
    def branch(name, code):
        return f"""{name}_branch = g () => (float[4,32] {name}) <int8[1] u = {{{code}}}, int8 zero = {{0}}> {{
            gain = DequantizeLinear(u, step, zero) {name} = Mul(h, gain)
        }}"""

    text = f"""(float[4,32] x, bool c) => (features) {{
        h = MatMul(x, w) features = If<{branch("then", 10)}, {branch("else", -10)}>(c)
    }}"""
    proto = model(text, w=(32, 32), step=np.float32(0.1))
    samples = [{**sample, "c": np.array(number % 4 < 2)} for number, sample in enumerate(SAMPLES)]
    assert "MatMulInteger" in op_types(quantized(proto, samples, target="arm").to_proto().graph)


def test_fused_attention_and_embeddings_are_quantized():
    proto = model(
        """(int32[1,6] ids) => (y) {
            e, _ = com.microsoft.EmbedLayerNormalization(ids, "", words, places, "", gain, shift)
            y = com.microsoft.Attention<num_heads=2>(e, w, bias)
        }""",
        words=(200, 32), places=(8, 32), gain=np.ones(32, np.float32), shift=(32,), w=floats(32, 96) / 8, bias=(96,),
    )  # fmt: skip
    random = np.random.default_rng(5)
    samples = [{"ids": random.integers(0, 200, (1, 6), np.int32)} for _ in range(8)]
    result = quantized(proto, samples).to_proto()
    large = [each for each in result.graph.initializer if np.prod(each.dims) > 1000]
    assert [each.data_type for each in large] == [onnx.TensorProto.INT8] * 2
    assert worst_cosine(proto, result, samples) > 0.99


def test_a_function_is_opened_whatever_it_is_called():
    proto = layers()
    inner = onnx.parser.parse_function('<domain: "mine", opset_import: ["": 18]> f (a, b) => (c) { c = MatMul(a, b) }')
    outer = onnx.parser.parse_function(
        '<domain: "own", opset_import: ["mine": 7]> quantizer (a, b) => (c) { c = mine.f(a, b) }'
    )
    proto.functions.extend([inner, outer])
    proto.opset_import.extend([onnx.helper.make_opsetid("mine", 1), onnx.helper.make_opsetid("own", 1)])
    for node in proto.graph.node[:4]:
        node.domain, node.op_type = "own", "quantizer"
    assert op_types(quantized(proto).to_proto().graph).count("MatMulInteger") == 4


def test_dynamic_int8_is_added_to_what_a_static_run_left():
    partly = quantized(layers(), static=True, exclude=["layer2", "layer3"]).to_proto()
    result = quantized(partly).to_proto()
    assert op_types(result.graph).count("MatMulInteger") == 2
    assert worst_cosine(layers(), result) > 0.99


@pytest.mark.parametrize(("tokens", "observed"), [(4, 100), (128, 8192 // 128), (1024, 32)])
def test_long_samples_are_observed_only_until_they_have_given_enough_rows(tokens, observed):
    proto = model("(float[1,n,32] x) => (float[1,n,32] features) { features = MatMul(x, w) }", w=floats(32, 32))
    samples = [{"x": each} for each in np.random.default_rng(5).standard_normal((200, 1, tokens, 32), np.float32)]
    steps = []
    onnxlens.transform(proto, "quantize", inputs=samples, progress=lambda what, *_: steps.append(what))
    assert sum(what.endswith("observing") for what in steps) == observed
