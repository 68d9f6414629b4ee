"""The llm analysis, on one layer of attention whose figures are arithmetic."""

import numpy as np
import onnx
import pytest

import onnxlens
from onnxlens.testing import assert_analysis
from toys import SAMPLE, model, saved

VOCABULARY, POSITIONS = 50, 300
DECODER = model(
    """(int64[batch,seq] input_ids, float[batch,total] attention_mask, float[batch,2,past,4] past_key) => (logits, present) {
        length = Shape<start=1>(attention_mask) cached = Shape<start=2, end=3>(past_key)
        start = Squeeze(cached) end = Squeeze(length) at = Range(start, end, one) where = Gather(positions, at)
        what = Gather(table, input_ids) hidden = Add(what, where)
        split = Reshape(hidden, heads) new = Transpose<perm=[0,2,1,3]>(split) present = Concat<axis=2>(past_key, new)
        keys = Transpose<perm=[0,1,3,2]>(present) scores = MatMul(new, keys) mixed = MatMul(scores, present)
        logits = MatMul(hidden, head)
    }""",
    table=(VOCABULARY, 8),
    positions=(POSITIONS, 8),
    head=(8, VOCABULARY),
    heads=[0, 0, 2, 4],
    one=1,
)


def test_the_cache_the_work_and_the_limit():
    found = assert_analysis(DECODER, "llm", options={"context": [10]}).data()
    (row,) = found["rows"]
    assert (found["kind"], found["kv_bytes_per_token"], found["longest_context"]) == ("llm", 2 * 4 * 4, POSITIONS)
    assert (row["decode_macs"], row["kv_bytes"]) == (2 * 8 * 10 + 8 * VOCABULARY, 320)
    assert row["prefill_macs"] == 10 * row["decode_macs"]


def test_the_longest_context_that_fits_is_judged_by_what_a_run_needs():
    def analysed(**options):
        return onnxlens.analyse(DECODER, "llm", options=options).data()

    fitting = analysed(memory="34MB")["longest_context"]
    last, beyond = analysed(context=[fitting, fitting + 1])["estimated_memory"]
    assert last["run_bytes"] <= 34_000_000 < beyond["run_bytes"]
    sizes = {"batch": 1, "seq": fitting, "total": fitting, "past": 0}
    assert onnxlens.profile(DECODER, dims=sizes, seconds=0).peak_resident_bytes < 34_000_000


def test_what_fits_holds_where_scores_are_the_peak():
    """Attention as PyTorch exports it, with its guard against NaN."""
    layer = """s{0} = MatMul(h{0}, t) m{0} = Add(s{0}, mask) p{0} = Softmax(m{0}) n{0} = IsNaN(p{0})
        g{0} = Where(n{0}, zero, p{0}) h{1} = MatMul(g{0}, later) """
    text = f"""(float[batch,4,seq,8] embeds, float[batch,4,past,8] memory) => (h3, later) {{
        h0 = Relu(embeds) later = Concat<axis=2>(memory, h0) t = Transpose<perm=[0,1,3,2]>(later)
        all = MatMul(embeds, t) mask = ReduceMax(all, one) {"".join(layer.format(n, n + 1) for n in range(3))} }}"""
    proto = model(text, zero=np.float32(0), one=[1])
    fitting = onnxlens.analyse(proto, "llm", options={"memory": "500MB"}).data()["longest_context"]
    measured = onnxlens.profile(proto, dims={"batch": 1, "seq": fitting, "past": 0}, seconds=0).peak_resident_bytes
    assert 150e6 < measured < 500e6


def test_positions_that_are_an_input_and_a_picture_that_is_no_cache():
    proto = model(
        """(int64[batch,seq] position_ids, float[batch,3,height,width] pixel_values, float[batch,2,past,4] memory)
        => (later, seen) {
            shifted = Add(position_ids, two) hidden = Gather(positions, shifted) split = Reshape(hidden, heads)
            new = Transpose<perm=[0,2,1,3]>(split) later = Concat<axis=2>(memory, new) seen = GlobalAveragePool(pixel_values)
        }""",
        positions=(POSITIONS, 8),
        heads=[0, 0, 2, 4],
        two=2,
    )
    found = onnxlens.analyse(proto, "llm").data()
    assert found["longest_context"] == POSITIONS - 2
    assert found["kv_bytes_per_token"] == 2 * 4 * 4


@pytest.mark.parametrize(
    ("lookup", "limit"),
    [
        ("table = Cast<to=1>(positions) hidden = Gather(table, position_ids)", POSITIONS),
        ("count = CumSum(mask, one) at = Mul(count, mask) hidden = Gather(positions, at)", POSITIONS - 1),
        ("count = CumSum(mask, one) at = Sub(count, one) hidden = Gather(positions, at)", POSITIONS),
    ],
)
def test_other_ways_to_a_table_of_positions(lookup, limit):
    ports = "int64[batch,seq] position_ids, int64[batch,seq] mask, float[batch,2,past,4] memory"
    rest = "split = Reshape(hidden, heads) new = Transpose<perm=[0,2,1,3]>(split) later = Concat<axis=2>(memory, new)"
    proto = model(f"({ports}) => (later) {{{lookup} {rest}}}", positions=(POSITIONS, 8), heads=[0, 0, 2, 4], one=1)
    assert onnxlens.analyse(proto, "llm").data()["longest_context"] == limit


@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_the_scores_inside_an_attention_count_as_float32(dtype):
    proto = model(
        f"""({dtype}[batch,8,seq,4] embeds, {dtype}[batch,8,past,4] memory) => (mixed, later) {{
            new = Neg(embeds) later = Concat<axis=2>(memory, new) mixed = Attention(embeds, later, later)
        }}""",
        23,
    )
    (row,) = onnxlens.analyse(proto, "llm", options={"context": [4096]}).data()["estimated_memory"]
    assert row["run_bytes"] > 4 * 8 * 4096**2


def test_float16_needs_no_less_than_float32_on_the_cpu():
    def needed(word, dtype):
        ports = f"{word}[batch,8,seq,256] embeds, {word}[batch,8,past,256] memory"
        text = f"({ports}) => (later) {{new = MatMul(embeds, w) later = Concat<axis=2>(memory, new)}}"
        proto = model(text, w=np.ones((256, 256), dtype))
        return onnxlens.analyse(proto, "llm", options={"context": [8]}).data()["estimated_memory"][0]["run_bytes"]

    assert needed("float16", np.float16) >= needed("float", np.float32)


def test_a_cache_of_fixed_length_that_takes_one_token_at_a_time():
    proto = model(
        """(float[1,2,1,4] embeds, int64[1,2,1,4] at, float[1,2,64,4] keys) => (scores, later) {
            later = ScatterElements<axis=2>(keys, at, embeds) t = Transpose<perm=[0,1,3,2]>(later) scores = MatMul(embeds, t)
        }"""
    )
    found = onnxlens.analyse(proto, "llm", options={"context": [10]}).data()
    (row,) = found["rows"]
    assert (found["longest_context"], found["kv_bytes_per_token"]) == (64, 32)
    assert (row["kv_bytes"], row["decode_macs"], row["prefill_macs"]) == (64 * 32, 2 * 4 * 64, 10 * 2 * 4 * 64)


def test_as_a_command_with_a_device(cli, tmp_path):
    (device := tmp_path / "slow.toml").write_text("macs_per_second = 560\nbytes_per_second = 1e30")
    result = cli("llm", saved(DECODER, tmp_path / "m.onnx"), "--context=10,20", "--device", device)
    assert ["10", "10.0", "s", "1.00"] in map(str.split, result.out.splitlines())


@pytest.mark.parametrize(("flag", "words"), [("--context=301", "context of 301"), ("--memory=lots", "such as 8GiB")])
def test_what_cannot_be_answered(flag, words, cli, tmp_path):
    result = cli("llm", saved(DECODER, tmp_path / "m.onnx"), flag)
    assert result.code == 2
    assert words in result.err


def test_a_model_without_a_cache(cli):
    assert "no key/value cache" in cli("llm", SAMPLE).err


def test_a_mixture_of_experts_has_fewer_active_parameters():
    proto = model(
        """(float[seq,16] inputs_embeds, float[1,2,past,4] past_key) => (y, present) {
            present = Concat<axis=2>(past_key, past_key)
            r = MatMul(inputs_embeds, router) y = com.microsoft.MoE<k=1>(inputs_embeds, r, up, "", down)
        }""",
        router=(16, 4),
        up=(4, 32, 16),
        down=(4, 16, 32),
    )
    found = onnxlens.analyse(proto, "llm").data()
    assert (found["parameters"], found["active_parameters"]) == (64 + 4 * 1024, 64 + 1024)


def test_a_larger_batch_is_named():
    report = onnxlens.analyse(DECODER, "llm", dims={"batch": 4})
    assert report.title.endswith("128 B of cache for each token of a batch of 4")
    assert "one sequence" not in str(report)


def test_a_folder_with_one_model(tmp_path):
    onnx.save(DECODER, tmp_path / "model.onnx")
    assert onnxlens.analyse(tmp_path, "llm").data()["kv_bytes_per_token"] == 2 * 4 * 4
