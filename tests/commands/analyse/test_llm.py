"""The llm analysis, on one layer of attention whose figures are arithmetic."""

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


def test_the_longest_context_that_fits():
    fitting = onnxlens.analyse(DECODER, "llm", options={"memory": "100kB"}).data()["longest_context"]
    peaks = [
        onnxlens.cost(DECODER, dims={"batch": 1, "seq": n, "total": n, "past": 0}).peak_memory_bytes
        for n in (fitting, fitting + 1)
    ]
    assert peaks[0] <= 100_000 < peaks[1]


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
        """(float[seq,16] inputs_embeds, float[1,2,past,4] past_key) => (y) {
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
