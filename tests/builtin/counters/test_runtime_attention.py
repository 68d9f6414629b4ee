"""The runtime's attention ops. Shapes are held against the runtime where it has a CPU kernel, MACs against arithmetic.

Each element of Q meets every key, and each element of the output mixes every value: 2 * queries * width * keys.
"""

import numpy as np
import pytest

import onnxlens
from onnxlens.testing import assert_counter, assert_shape_rule
from toys import model, runtime_has

MS = "com.microsoft"


def ints(*values):
    return np.array(values, np.int32)


def grouped(cache, new, total, attributes="", rest="", outputs="y, pk, pv", dtype="float", size=16, **weights):
    """Four query heads and two key heads of 16."""
    return model(
        f"""(float[1,{new},64] q, float[1,{new},32] k, {dtype}[1,2,{cache},{size}] c) => (y) {{
            {outputs} = {MS}.GroupQueryAttention<num_heads=4, kv_num_heads=2 {attributes}>(q, k, k, c, c, last, total {rest})
        }}""",
        last=ints(total - 1),
        total=np.int32(total),
        **weights,
    )


@pytest.mark.parametrize("cache", [7, 8, 100], ids=["growing", "full buffer", "long buffer"])
def test_grouped_attention_meets_the_keys_that_are_filled(cache):
    assert_shape_rule(proto := grouped(cache, new=1, total=8))
    assert_counter(proto, 2 * 64 * 8)


def test_a_total_that_contradicts_the_cache_is_refused():
    with pytest.raises(onnxlens.SizeError, match="total length is 20, but the cache holds 7 tokens and 1 are new"):
        onnxlens.cost(grouped(7, new=1, total=20))


def test_the_scores_output_has_a_column_for_each_key():
    assert_shape_rule(grouped(7, 1, 8, ", qk_output=1", outputs="y, pk, pv, scores"))


def test_a_sliding_cache_keeps_its_length():
    proto = grouped(8, 1, 50, ", sliding_window_cache=1, local_window_size=8")
    proto.graph.output.add(name="pk")
    report = onnxlens.cost(proto)
    assert (report.macs, report.outputs[1].shape) == (2 * 64 * 8, (1, 2, 8, 16))


def test_a_cache_of_four_bits_keeps_its_type_and_width():
    attributes = ', kv_cache_bit_width=4, k_quant_type="PER_TENSOR", v_quant_type="PER_TENSOR"'
    proto = grouped(7, 1, 8, attributes, ', "", "", "", "", "", s, s', dtype="uint8", size=8, s=(1,))
    proto.graph.output.add(name="pk")
    report = onnxlens.cost(proto)
    assert (report.macs, report.outputs[1].dtype, report.outputs[1].shape) == (2 * 64 * 8, "uint8", (1, 2, 8, 8))


def test_a_context_beyond_the_rotary_table_is_refused():
    assert_shape_rule(grouped(7, 1, 8, ", do_rotary=1", ", table, table", table=(8, 8)))
    with pytest.raises(onnxlens.SizeError, match="rotary table holds 8 positions, and 9 are needed"):
        onnxlens.cost(grouped(8, 1, 9, ", do_rotary=1", ", table, table", table=(8, 8)))


LENGTHS = {"offsets": np.zeros((2, 3), np.int32), "starts": ints(0, 2, 5)}  # sequences of 2 and 3 tokens
CASES = {
    "PackedAttention": (
        "float[5,8] x",
        "<num_heads=2>(x, w, b, offsets, starts)",
        {"w": (8, 24), "b": (24,), **LENGTHS},
        (5, 8),
        5 * 8 * 24 + 2 * 8 * (2 * 2 + 3 * 3),
    ),
    "PackedMultiHeadAttention": (
        "float[5,8] x",
        '<num_heads=2>(x, x, x, "", offsets, starts)',
        LENGTHS,
        (5, 8),
        2 * 8 * (2 * 2 + 3 * 3),
    ),
    "PagedAttention": (
        "float[5,16] x, float[5,8] k, float[4,256,1,8] c",
        "<num_heads=2, kv_num_heads=1>(x, k, k, c, c, starts, pasts, blocks)",
        {"starts": ints(0, 2, 5), "pasts": ints(10, 0), "blocks": np.zeros((2, 2), np.int32)},
        (5, 16),
        2 * 16 * (2 * 12 + 3 * 3),
    ),
    "SparseAttention": (
        "float[1,3,16] x, float[1,3,8] k, float[1,1,32,8] c",
        "<num_heads=2, kv_num_heads=1, sparse_block_size=16>(x, k, k, c, c, rows, columns, total, lengths)",
        {"rows": [ints(0, 1, 3)], "columns": [ints(0, 0, 1)], "total": np.int32(3), "lengths": ints(3)},
        (1, 3, 16),
        2 * 3 * 16 * 3,
    ),
    "DecoderMaskedMultiHeadAttention": (
        "float[1,1,64] x, float[1,2,32,32] c",
        '<num_heads=2, past_present_share_buffer=1>(x, x, x, "", "", c, c, past)',
        {"past": ints(6)},
        (1, 1, 64),
        2 * 64 * 7,
    ),
    "DecoderMaskedSelfAttention": (
        "float[1,1,64] x, float[2,1,2,32,32] c",
        '<num_heads=2, past_present_share_buffer=1>(x, w, b, "", c, "", past)',
        {"w": (64, 192), "b": (192,), "past": ints(6)},
        (1, 1, 64),
        64 * 192 + 2 * 64 * 7,
    ),
    "RelativePositionBias": (
        "float[32,4] x",
        "<max_distance=128>(x, queries, keys)",
        {"queries": 3, "keys": 5},
        (1, 4, 3, 5),
        0,
    ),
    "GatedRelativePositionBias": (
        "float[1,3,8] x, float[1,2,3,3] p",
        "<num_heads=2>(x, b, p, w, c, a)",
        {"b": (8,), "w": (4, 6), "c": (6,), "a": (1, 2, 1, 1)},
        (1, 2, 3, 3),
        3 * 2 * 4 * 6,
    ),
}


@pytest.mark.parametrize("op", CASES)
def test_by_arithmetic(op):
    inputs, call, weights, shape, macs = CASES[op]
    report = onnxlens.cost(model(f"({inputs}) => (y) {{y = {MS}.{op}{call}}}", **weights))
    assert (report.complete, report.outputs[0].shape, report.macs) == (True, shape, macs)


def test_packed_lengths_that_are_inputs_give_no_exact_figure():
    call = f'{MS}.PackedMultiHeadAttention<num_heads=2>(x, x, x, "", offsets, starts)'
    report = onnxlens.cost(model(f"(float[5,8] x, int32[2,3] offsets, int32[3] starts) => (y) {{y = {call}}}"))
    assert [symbol.origin for symbol in report.symbols] == ["data"]
    assert report.macs.free_symbols


def test_linear_attention_writes_and_reads_its_state_once_a_token():
    proto = model(
        f"""(float[1,n,16] q, float[1,n,8] k, float[1,n,12] v) => (y) {{
            y, state = {MS}.LinearAttention<q_num_heads=4, kv_num_heads=2, update_rule="linear">(q, k, v)
        }}"""
    )
    assert_counter(proto, 5 * (2 + 4) * 4 * 6, dims={"n": 5})
    if runtime_has("LinearAttention"):
        assert_shape_rule(proto, dims={"n": 5})


def test_a_causal_convolution_is_depthwise():
    proto = model(f"(float[2,6,n] x) => (y) {{y, state = {MS}.CausalConvWithState(x, w)}}", w=(6, 1, 4))
    assert_counter(proto, 2 * 6 * 9 * 4, dims={"n": 9})
    if runtime_has("CausalConvWithState"):
        assert_shape_rule(proto, dims={"n": 9})
