"""`fuse-attention` on a decoder with a cache."""

import numpy as np
import pytest

import onnxlens
from folders import llama
from toys import assert_close, floats, op_types, run


def feed(batch, new, past, padding=0):
    mask = np.ones((batch, past + new), np.int64)
    mask[0, :padding] = 0
    cache = floats(2, batch, 2, past, 16)
    return {
        "input_ids": np.arange(batch * new).reshape(batch, new) % 40,
        "attention_mask": mask,
        "position_ids": 9000 + np.maximum(mask.cumsum(1) - 1, 0)[:, past:],
        "past_key": cache[0],
        "past_value": cache[1],
    }


@pytest.fixture(scope="module")
def fused():
    return onnxlens.transform(llama(), "fuse-attention").to_proto()


def test_the_cache_is_neither_repeated_nor_turned(fused):
    ops = list(op_types(fused.graph))
    assert "RotaryEmbedding" in ops
    assert "FusedMatMul" in ops
    readers = {node.op_type for node in fused.graph.node if {"present_key", "present_value"} & set(node.input)}
    assert readers == {"FusedMatMul", "MatMul", "Shape"}
    assert (fused.graph.input, fused.graph.output) == (llama().graph.input, llama().graph.output)


@pytest.mark.parametrize("sizes", [(1, 1, 0), (1, 5, 0), (1, 1, 7), (3, 1, 7, 4), (3, 4, 0, 2), (2, 3, 5, 2)])
def test_any_batch_padding_and_position_give_the_same(fused, sizes):
    for got, expected in zip(run(fused, **feed(*sizes)), run(llama(), **feed(*sizes)), strict=True):
        assert_close(got, expected, 1e-4)


def test_angles_that_differ_within_a_pair_are_no_rotary_embedding():
    result = onnxlens.transform(llama(angles="angle, less"), "fuse-attention").to_proto()
    assert "RotaryEmbedding" not in op_types(result.graph)


def test_it_changes_nothing_the_second_time(fused):
    assert onnxlens.transform(fused, "fuse-attention").verification.status == "unchanged"
