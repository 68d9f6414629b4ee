"""BeamSearch and GreedySearch, with the runtime's profile as the oracle."""

import numpy as np
import onnx
import pytest
from onnx import helper

import onnxlens
from toys import evaluate, model, profiled

LONGEST = 9
BEAMS = "longest, shortest, beams, returned, penalty"
WEIGHTS = {"table": (11, 8), "head": (8, 11), "heads": [0, 0, 2, 4]}
# One layer with two heads of four, whose every new token meets every key.
DECODER = model(
    """(int32[b,n] input_ids, int32[b,n] position_ids, int32[b,t] attention_mask, float[2,b,2,p,4] past_0)
        => (float[b,n,11] logits, float[2,b,2,t,4] present_0) {
        hidden = Gather(table, input_ids)
        split = Reshape(hidden, heads)
        new = Transpose<perm=[0,2,1,3]>(split)
        one = Unsqueeze(new, first)
        both = Concat<axis=0>(one, one)
        present_0 = Concat<axis=3>(past_0, both)
        keys = Transpose<perm=[0,1,2,4,3]>(present_0)
        scores = MatMul(one, keys)
        mean = ReduceMean<keepdims=0>(scores)
        mixed = Add(hidden, mean)
        logits = MatMul(mixed, head)
    }""",
    **WEIGHTS,
    first=[0],
).graph


def search(op, inputs, **attributes):
    """No token ends a sequence, so every step is taken."""
    numbers = {"longest": LONGEST, "shortest": LONGEST, "beams": 3, "returned": 2}
    proto = model(
        f"(int32[2,4] ids) => (y) {{y = com.microsoft.{op}<eos_token_id=10, pad_token_id=10>(ids, {inputs})}}",
        **{name: np.array([number], np.int32) for name, number in numbers.items()},
        penalty=np.float32([1]),
    )
    proto.graph.node[0].attribute.extend(helper.make_attribute(*each) for each in attributes.items())
    proto.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT32
    return proto


def assert_every_step_is_counted(proto, later_steps, folder):
    shapes, macs = profiled(proto, folder, ids=np.ones((2, 4), np.int32))
    report = onnxlens.cost(proto)
    (steps,) = report.symbols
    assert (report.complete, steps.origin, [report.outputs[0].shape]) == (True, "data", shapes)
    assert evaluate(report.data()["totals"]["macs"], **{steps.name: later_steps}) == macs


@pytest.mark.parametrize(("op", "inputs"), [("GreedySearch", "longest, shortest"), ("BeamSearch", BEAMS)])
def test_a_search_costs_its_decoder_at_every_step(op, inputs, tmp_path):
    assert_every_step_is_counted(search(op, inputs, decoder=DECODER), LONGEST - 4 - 1, tmp_path)


def test_a_search_with_an_encoder_runs_it_once(tmp_path):
    encoder = model(
        """(int32[b,n] encoder_input_ids, int32[b,n] encoder_attention_mask, int32[b,1] decoder_input_ids) => (
            float[b,1,11] logits, float[b,n,8] encoder_hidden_states, float[b,2,1,4] present_key_self_0,
            float[b,2,1,4] present_value_self_0, float[b,2,n,4] present_key_cross_0, float[b,2,n,4] present_value_cross_0
        ) {
            source = Gather(table, encoder_input_ids) encoder_hidden_states = MatMul(source, mix)
            split = Reshape(encoder_hidden_states, heads) present_key_cross_0 = Transpose<perm=[0,2,1,3]>(split)
            present_value_cross_0 = Neg(present_key_cross_0)
            hidden = Gather(table, decoder_input_ids) logits = MatMul(hidden, head)
            new = Reshape(hidden, heads) present_key_self_0 = Transpose<perm=[0,2,1,3]>(new)
            present_value_self_0 = Neg(present_key_self_0)
        }""",
        mix=(8, 8),
        **WEIGHTS,
    ).graph
    decoder = model(
        """(
            int32[b,1] input_ids, int32[b,n] encoder_attention_mask, float[b,2,p,4] past_key_self_0,
            float[b,2,p,4] past_value_self_0, float[b,2,n,4] past_key_cross_0, float[b,2,n,4] past_value_cross_0
        ) => (float[b,1,11] logits, float[b,2,t,4] present_key_self_0, float[b,2,t,4] present_value_self_0) {
            hidden = Gather(table, input_ids) split = Reshape(hidden, heads) new = Transpose<perm=[0,2,1,3]>(split)
            present_key_self_0 = Concat<axis=2>(past_key_self_0, new) present_value_self_0 = Neg(present_key_self_0)
            both = Concat<axis=2>(present_key_self_0, past_key_cross_0) keys = Transpose<perm=[0,1,3,2]>(both)
            scores = MatMul(new, keys) mean = ReduceMean<keepdims=0>(scores)
            mixed = Add(hidden, mean) logits = MatMul(mixed, head)
        }""",
        **WEIGHTS,
    ).graph
    attributes = {"encoder": encoder, "decoder": decoder, "model_type": 1, "decoder_start_token_id": 0}
    assert_every_step_is_counted(search("BeamSearch", BEAMS, **attributes), LONGEST - 2, tmp_path)
