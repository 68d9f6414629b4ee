"""Nodes that WebGPU takes and then fails on, each beside a near miss, and both run on the real provider."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import onnxlens
from toys import model, saved

MHA = "com.microsoft.MultiHeadAttention<num_heads=2"
GQA = "com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2"
NBITS = "com.microsoft.MatMulNBits<K=32, N=4, block_size=16"
QMOE = "com.microsoft.QMoE<k=1, expert_weight_bits=8"
PAGED = "com.microsoft.PagedAttention<num_heads=2, kv_num_heads=2"
QKV = "com.microsoft.MatMulNBitsQkv<K=32, Nq=8, Nkv=8, block_size=32"
CACHED = "float[1,4,32] q, float[1,2,4,16] p"
ROTATED = f"{CACHED}, float[8,8] c, float[16] n"
NORMED = "p, p, last, total, c, c, , , , , , n, n"
EXPERTS = "float[2,32] x, float[2,2] r, uint8[2,32,32] b, float[2,32] s"
FUSED_EXPERTS = f"{EXPERTS}, uint8[2,64,32] a, float[2,64] t"
SWIGLU = f'{QMOE}, activation_type="swiglu", swiglu_fusion=1'
PAGES = "float16[4,32] q, float16[1,256,2,16] c, float16[1,256,2,16] d, int32[1] p, int32[1,1] t"
WEIGHTS = {
    "last": np.int32([3]),
    "total": np.int32(4),
    "starts": np.int32([0, 4]),
    "half": np.float32([1, 1, 0.5, 0.5]),
}
# Inputs, a node, and words of the reason. «This runs|and this fails».
CASES = [
    ("float[1,4,16] q, int32[1,4] m", f"y = {MHA}>(q, q, q«|, , m»)", "key_padding_mask"),
    ("float[1,4,«16|2,3,8»] q", f"y = {MHA}>(q«, q, q|»)", "packed"),
    ("float[1,4,16] q, float[1,4,«16|2,2,8»] k", f"y = {MHA}>(q, k«, k|»)", "packed"),
    (CACHED, f"y, k, v = {GQA}, causal=«1|0»>(q, q, q, p, p, last, total)", "causal"),
    (
        CACHED,
        f"y, k, v = {GQA}, local_window_size=4, sliding_window_cache=«0|1»>(q, q, q, p, p, last, total)",
        "sliding",
    ),
    (CACHED, f"y, k, v«|, s» = {GQA}, qk_output=«0|1»>(q, q, q, p, p, last, total)", "qk"),
    ("float[2,32] x, uint8[4,2,8] b, float[8] s, int32[32] g", f"y = {NBITS}, bits=4>(x, b, s«|, , g»)", "g_idx"),
    ("float[2,32] x, uint8[4,2,«8|6»] b, float[8] s", f"y = {NBITS}, bits=«4|3»>(x, b, s)", "bits"),
    (
        "float[1,32] x, float[32] n, uint8[8,1,16] b, float[8] s",
        f"q, k, v = {QKV}, bits=4>(x, , n, b, s, «|s», b, s, , b, s)",
        "q_bias",
    ),
    (
        "float[1,32] x, float[32] n, uint8[8,1,«16|32»] b, float[8] s",
        f"q, k, v = {QKV}, bits=«4|8»>(x, , n, b, s, , b, s, , b, s)",
        "bits",
    ),
    (
        FUSED_EXPERTS,
        f'y = «{SWIGLU}>(x, r, a, t|{QMOE}, activation_type="relu">(x, r, b, s», , b, s)',
        "activation_type",
    ),
    (f"{FUSED_EXPERTS}, uint8[2,64] z", f"y = {SWIGLU}>(x, r, a, t, , b, s«|, , , , , z»)", "zero_points"),
    (FUSED_EXPERTS, f"y = {SWIGLU}>(x, r, a, t, , b, s«|, , , , , , , , r»)", "router_weights"),
    (FUSED_EXPERTS, f"y = {SWIGLU}, use_sparse_mixer=«0|1»>(x, r, a, t, , b, s)", "use_sparse_mixer"),
    (PAGES, f"y = {PAGED}, softcap=«0.0|30.0»>(q, q, q, c, d, starts, p, t)", "softcap"),
    (PAGES, f"y = {PAGED}, is_causal=«1|0»>(q, q, q, c, d, starts, p, t)", "is_causal"),
    (f"{PAGES}, int32[4] m", f"y = {PAGED}>(q, q, q, c, d, starts, p, t«|, , , m»)", "slot_mapping"),
    (f"{PAGES}, float16[16] n", f"y = {PAGED}>(q, q, q, c, d, starts, p, t«|, , , , , n, n»)", "q_norm_weight"),
    (
        "float[1,2,8] x, float[2,1,3] w",
        "y, s = com.microsoft.CausalConvWithState<state_window=«0|2»>(x, w)",
        "state_window",
    ),
    ("float[1,2,8«|,8»] x, float[2,1,3«|,3»] w", "y, s = com.microsoft.CausalConvWithState<ndim=«1|2»>(x, w)", "ndim"),
    (
        "float[1,4,16] q",
        'y, s = com.microsoft.LinearAttention<q_num_heads=2, kv_num_heads=2, update_rule="linear", state_window=«0|2»>(q, q, q)',
        "state_window",
    ),
    ("float[1,2,8,8] x", "y«|, i» = MaxPool<kernel_shape=[2,2]>(x)", "Indices"),
    ("float[1,2,8,8] x", "y = MaxPool<kernel_shape=[2,2], storage_order=«0|1»>(x)", "storage_order"),
    ("float[1,2,4,4«|,4»] x, float[2,2,2,2«|,2»] w", "y = ConvTranspose(x, w)", "3-D"),
    ("float[1,2,4,4,4] x, float[2,«2|1»,2,2,2] w", "y = Conv<group=«1|2»>(x, w)", "group"),
    ("float[1,2,4,4,4«|,4»] x, float[2,2,2,2,2«|,2»] w", "y = Conv(x, w)", "4-D"),
    (
        "float[1,2,4,4,4] x, float[2,«2|1»,2,2,2] w",
        'y = com.microsoft.FusedConv<activation="Relu", group=«1|2»>(x, w)',
        "group",
    ),
    (
        "float[2,2,4,4] x, float[2] s",
        "y«|, m, v» = BatchNormalization<training_mode=«0|1»>(x, s, s, s, s)",
        "training_mode",
    ),
    (
        "float[3,1,2] x, float[1,8,2] w",
        'y = LSTM<hidden_size=2, activations=["«Relu|HardSigmoid»", "Tanh", "Tanh"]>(x, w, w)',
        "HardSigmoid",
    ),
    (
        "float[3,1,2] x, float[1,6,2] w",
        'y = GRU<hidden_size=2, activations=["Sigmoid", "«Tanh|Softsign»"]>(x, w, w)',
        "Softsign",
    ),
    ("float[1,1,4,4] x", 'y = Resize<mode="linear", antialias=«0|1»>(x, , half)', "antialias"),
    (
        "«float|float16»[4,2] x, int64[1,1] i, «float|float16»[1,2] u",
        'y = ScatterND<reduction="add">(x, i, u)',
        "reduction",
    ),
    ("float[1,2,8,8] x", 'y«|, ""» = MaxPool<kernel_shape=[2,2]>(x)', "Indices"),
    ("float[2,4] x, float[«4|1»] s", "y = LayerNormalization(x, s)", "broadcasts"),
    ("float[2,4] x, float[4] s, float[«4|2,4»] b", "y = LayerNormalization(x, s, b)", "broadcasts"),
    ("float[2,4] x, float[«4|1»] s", "y = SimplifiedLayerNormalization(x, s)", "broadcasts"),
    ("float[1,132] x", "a, b, c, d, e, f, g, h, i, j, k«|, l» = Split<axis=1, num_outputs=«11|12»>(x)", "buffers"),
    (ROTATED, f"y, k, v = {GQA}, do_rotary=«1|0»>(q, q, q, {NORMED})", "do_rotary"),
    (f"{ROTATED}, float[1,4,96] a", f"y, k, v = {GQA}, do_rotary=1>(«q, q, q|a, , », {NORMED})", "packed"),
    (FUSED_EXPERTS, f"y = {SWIGLU}>(x, r, a, t, , b, s«|, , b, s»)", "fc3"),
    (PAGES, f"y = {PAGED}, rotary_offset=«0|8»>(q, q, q, c, d, starts, p, t)", "rotary_offset"),
    ("float[2,4] x, float[«4|1»] s", "y = RMSNormalization(x, s)", "broadcasts"),
    ("float[«1|0»,4] x", "y = Softmax(x)", "empty"),
    ("float[2,«1|0»] x", "y = ReduceMax(x)", "empty"),
    ("float[2,«1|0»] x", "y = ReduceMin(x)", "empty"),
]
REGISTRY = onnxlens.Registry()
POOL = "p, i = MaxPool<kernel_shape=[2,2]>(x)"


def built(inputs, node, fails):
    inputs, node = (re.sub(r"«(.*?)\|(.*?)»", r"\2" if fails else r"\1", text) for text in (inputs, node))
    weights = {name: array for name, array in WEIGHTS.items() if re.search(rf", {name}\b", node)}
    outputs = node.partition(" = ")[0].removesuffix(', ""')
    return model(f"({inputs}) => ({outputs}) {{{node}}}", 23 if "RMS" in node else 19, **weights)


def judged(proto, **settings):
    return onnxlens.partition(proto, "webgpu", registry=REGISTRY, **settings).providers[0]


def real_failures(protos, folder):
    paths = [saved(proto, folder / f"{index}.onnx") for index, proto in enumerate(protos)]
    script = Path(__file__).with_name("run_on_webgpu.py")
    return json.loads(subprocess.check_output([sys.executable, script, *paths]))


@pytest.mark.parametrize(("inputs", "node", "words"), CASES, ids=[case[2] for case in CASES])
def test_the_failure_is_predicted_and_its_near_miss_passes(inputs, node, words):
    """Unoptimised, as the CPU has no kernel for some of these."""
    sound, failing = (judged(built(inputs, node, fails), optimize=False) for fails in (False, True))
    assert sound.verdict == "yes"
    assert (failing.verdict, failing.why) == ("no", "fails to run")
    assert words in failing.failure


def test_the_real_provider_fails_there_and_not_on_the_near_miss(software_adapter, tmp_path):
    errors = real_failures([built(*case[:2], fails) for case in CASES for fails in (False, True)], tmp_path)
    lacks_float16 = "requires f16"  # the adapter's own limit, which comes after a kernel's checks
    for case, sound, failing in zip(CASES, errors[::2], errors[1::2], strict=True):
        assert sound is None or lacks_float16 in sound, case
        assert failing, case
        assert lacks_float16 not in failing, case


def test_the_failure_names_its_node_and_fails_the_check():
    proto = model(f"(float[1,2,8,8] x) => (y) {{{POOL} y = Relu(p)}}")
    assert "fail to run" in onnxlens.partition(proto, "webgpu").conclusion
    (failure,) = onnxlens.check(proto, ep="webgpu", max={"copies": 9}).failures
    assert "MaxPool 'p'" in failure


def test_a_failure_in_a_branch_is_found():
    branches = (
        f"then_branch=t () => (float[1,2,7,7] p) {{{POOL}}}, else_branch=e () => (float[1,2,8,8] q) {{q = Relu(x)}}"
    )
    assert judged(model(f"(float[1,2,8,8] x, bool c) => (y) {{y = If<{branches}>(c)}}")).why == "fails to run"


def test_a_node_that_stays_on_the_cpu_does_not_fail():
    assert judged(model(f"(double[1,2,8,8] x) => (p, i) {{{POOL}}}")).failure is None


@pytest.mark.parametrize(("parts", "warned"), [(7, False), (8, True)])
def test_a_split_that_only_some_devices_run_gets_a_warning(parts, warned):
    names = ", ".join(f"y{index}" for index in range(parts))
    result = judged(model(f"(float[56] x) => ({names}) {{{names} = Split<num_outputs={parts}>(x)}}"))
    assert result.verdict == "yes"
    assert bool(result.warnings) == warned


def test_the_advice_for_a_masked_attention_runs(software_adapter, tmp_path):
    inputs = "float[1,2,4] x, int32[1] m, float[4,12] w, float[12] b, float[1,1,2,2] bias"
    text = f"({inputs}) => (y) {{{{y = com.microsoft.Attention<num_heads=1>(x, w, b, {{}})}}}}"
    assert "as attention_bias" in judged(model(text.format("m"))).rejected[0].reason
    advised = model(text.format(", , bias"))
    assert judged(advised).verdict == "yes"
    assert real_failures([advised], tmp_path) == [None]
