"""A folder as a MODEL, and as what is saved."""

import json
import shutil

import numpy as np
import onnx
import pytest

import onnxlens
from folders import chat_folder, export, lines, llama, texts, translation, translator
from onnxlens.api import ModelError, UsageError
from onnxlens_commands.folders import saving
from toys import assert_close, op_types, run, saved

LOOSE = {"min": {"top1": "50%", "words": "20%"}}


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def ports(path):
    graph = onnx.load(path).graph
    return list(graph.input), list(graph.output)


@pytest.mark.parametrize("inner", ["", "onnx"])
@pytest.mark.parametrize("form", ["merged", "separate", "both", "uncached"])
def test_every_file_is_converted_and_keeps_its_inputs_and_outputs(tmp_path, form, inner):
    folder, out = translator(tmp_path / "t", form, inner=inner), tmp_path / "out"
    onnxlens.transform(folder, "quantize", out, inputs=lines(tmp_path / "s.txt", texts(8, 5)), verify=False)
    before, after = contents(folder), contents(out)
    assert after.keys() == {*before, ".onnxlens"}
    for name in before:
        if name.endswith(".json"):
            assert after[name] == before[name]
            continue
        onnx.checker.check_model(out / name, full_check=True)
        assert ports(out / name) == ports(folder / name)
        stored = onnx.load(out / name).graph.initializer
        assert not [
            each.name
            for each in stored
            if each.data_type == each.FLOAT and min(each.dims, default=0) > 1 < len(each.dims)
        ]


def test_merged_and_separate_decoders_still_agree(tmp_path):
    out, ids = tmp_path / "out", np.array([[5]])
    inputs = lines(tmp_path / "s.txt", texts(24, 5))
    report = onnxlens.transform(translator(tmp_path / "t"), "quantize", out, inputs=inputs, options=LOOSE)
    assert report.verification.status == "verified"
    cache, states = np.ones((1, 1, 3, 64), "f"), np.ones((1, 3, 64), "f")
    shared = {"input_ids": ids, "encoder_attention_mask": np.ones((1, 3), np.int64)}
    own = [{"encoder_hidden_states": states}, {"past_key_values_0_key": cache, "past_key_values_0_encoder": cache}]
    for is_later, name in enumerate(["decoder_model.onnx", "decoder_with_past_model.onnx"]):
        flag = np.array([is_later], bool)
        merged = run(out / "decoder_model_merged.onnx", **shared, **own[0], **own[1], use_cache_branch=flag)
        assert_close(merged[0], run(out / name, **shared, **own[is_later])[0])


def test_an_exact_rewrite_is_verified_file_by_file_and_writes_the_same(tmp_path):
    folder, out = translator(tmp_path / "t"), tmp_path / "out"
    report = onnxlens.transform(folder, "simplify", out)
    assert {each.name.partition(":")[0] for each in report.verification.outputs} == {
        "encoder_model.onnx",
        "decoder_model_merged.onnx",
    }
    assert [translation(out, row) for row in texts(4, 5)] == [translation(folder, row) for row in texts(4, 5)]


def test_each_part_is_tuned_on_what_it_is_really_fed(tmp_path):
    folder = translator(tmp_path / "t", "separate")
    seen = []

    def watch(editor, options):
        seen.extend(editor.runs.samples())

    rows = texts(2, 5)
    onnxlens.transform(
        folder, onnxlens.api.Transform(name="watch", summary="", apply=watch), inputs=lines(tmp_path / "s.txt", rows)
    )
    for row, feed in zip(rows, seen, strict=True):
        ids, text = np.array([row]), [2, *translation(folder, row)]
        (encoded,) = run(folder / "encoder_model.onnx", input_ids=ids, attention_mask=np.ones_like(ids))
        assert_close(feed["decoder:encoder_hidden_states"], encoded)
        assert feed["decoder:input_ids"].tolist() == [text[:-2]]
        assert feed["decoder_with_past:input_ids"].tolist() == [text[-2:-1]]
        assert feed["decoder_with_past:past_key_values_0_key"].shape == (1, 1, len(text) - 2, 64)


def test_variants_other_weights_and_samples_are_not_copied(tmp_path):
    folder = export(tmp_path / "hub", {"model": llama(), "model_fp16": llama()}, inner="onnx")
    for name in "model.safetensors", "README.md", "merges.txt", "1_Pooling/config.json", ".git/config", "labels.json":
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("{}")
    inputs = lines(folder / "dict.txt", texts(2))
    onnxlens.transform(folder, "simplify", tmp_path / "out", inputs=inputs)
    left_out = contents(folder).keys() - contents(tmp_path / "out").keys()
    assert left_out == {"onnx/model_fp16.onnx", "model.safetensors", ".git/config", "dict.txt"}


@pytest.mark.parametrize(
    "names", [["a", "b"], ["model", "other"], ["encoder_model", "model"], ["decoder_model_merged", "vocoder"]]
)
def test_an_ambiguous_folder_lists_its_models(tmp_path, names):
    folder = export(tmp_path / "f", dict.fromkeys(names, llama()))
    with pytest.raises(ModelError, match=f"not clear.*{names[0]}.onnx, {names[1]}.onnx"):
        onnxlens.cost(folder)


def test_separate_decoders_that_are_not_the_merged_one_are_not_overwritten_by_it(tmp_path):
    folder = translator(tmp_path / "t")
    other = onnx.load(folder / "decoder_model.onnx")
    head = next(each for each in other.graph.initializer if each.name == "head")
    head.raw_data = bytes(len(head.raw_data))
    saved(other, folder / "decoder_model.onnx")
    with pytest.raises(ModelError, match="other weights than the merged"):
        onnxlens.transform(folder, "simplify", tmp_path / "out")


def test_only_our_own_untouched_folder_is_replaced(tmp_path):
    folder, out = chat_folder(tmp_path / "chat"), tmp_path / "out"
    out.mkdir()
    onnxlens.transform(folder, "simplify", out)
    onnxlens.transform(out, "fuse-attention", out)
    assert "RotaryEmbedding" in op_types(onnx.load(out / "model.onnx").graph)
    edited, added = shutil.copytree(out, tmp_path / "edited"), shutil.copytree(out, tmp_path / "added")
    (edited / "config.json").write_text("{}")
    (added / "notes.txt").write_text("mine")
    for target, name in (folder, "config.json"), (edited, "config.json"), (added, "notes.txt"):
        before = contents(target)
        with pytest.raises(UsageError, match=f"did not write.*{name}"):
            onnxlens.transform(folder, "simplify", target)
        assert contents(target) == before


def test_a_failed_save_leaves_the_old_folder_and_nothing_else(tmp_path, monkeypatch):
    folder, out = translator(tmp_path / "t"), tmp_path / "out"
    onnxlens.transform(folder, "simplify", out, verify=False)
    before, save = contents(tmp_path), saving.save

    def fill_the_disk(model, path, *arguments, **options):
        if "merged" in path.name:
            raise OSError(28, "No space left on device")
        save(model, path, *arguments, **options)

    monkeypatch.setattr(saving, "save", fill_the_disk)
    with pytest.raises(UsageError, match="No space left"):
        onnxlens.transform(folder, "quantize", out, verify=False)
    assert contents(tmp_path) == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "t"]


def test_external_data_goes_with_each_file(tmp_path):
    folder = translator(tmp_path / "t")
    expected = translation(folder, [5, 6, 7])
    for file in folder.glob("*.onnx"):
        saved(onnx.load(file), file, save_as_external_data=True, location=f"{file.name}_data")
    onnxlens.transform(folder, "simplify", tmp_path / "out")
    shutil.rmtree(folder)
    assert translation(tmp_path / "out", [5, 6, 7]) == expected


def test_one_model_may_be_saved_as_a_file_and_several_may_not(tmp_path):
    onnxlens.transform(chat_folder(tmp_path / "chat"), "simplify", tmp_path / "one.onnx")
    assert (tmp_path / "one.onnx").is_file()
    with pytest.raises(UsageError, match="must name a folder"):
        onnxlens.transform(translator(tmp_path / "t"), "simplify", tmp_path / "two.onnx")


def test_cost_counts_the_files_that_are_loaded_and_lint_reads_all(tmp_path, cli):
    folder = translator(tmp_path / "t")
    counted, linted = (json.loads(cli(command, folder, "--format=json").out) for command in ("cost", "lint"))
    assert [each["model"] for each in counted] == ["encoder_model.onnx", "decoder_model_merged.onnx"]
    assert {each["model"] for each in linted} == {file.name for file in folder.glob("*.onnx")}
    size = sum((folder / each["model"]).stat().st_size for each in counted)
    assert onnxlens.check(folder, max={"model_bytes": size}).passed
    assert not onnxlens.check(folder, max={"model_bytes": size - 1}).passed


@pytest.mark.parametrize("has_samples", [True, False])
def test_profile_times_whole_answers(tmp_path, has_samples):
    folder, (row,) = translator(tmp_path / "t"), texts(1, 5)
    inputs = lines(tmp_path / "s.txt", [row]) if has_samples else None
    report = onnxlens.profile(folder, seconds=0, inputs=inputs)
    (steps,) = report.input_shapes["answer"]
    assert not has_samples or steps == len(translation(folder, row)) - 1
    assert sum(each.macs for each in report.kernels if "decoder_with_past:/logits" in each.nodes) == steps * 64 * 40
    paces = onnxlens.profile(chat_folder(tmp_path / "chat"), seconds=0, inputs=inputs).paces
    assert [pace.context for pace in paces] == [32, 512]


@pytest.mark.parametrize("make", [chat_folder, translator])
def test_what_optimize_saves_check_passes(tmp_path, make, cli):
    folder, out, inputs = make(tmp_path / "in"), tmp_path / "out", lines(tmp_path / "s.txt", texts(16, 8))
    limits = LOOSE if make is translator else {"min": {"top1": "50%"}}
    report = onnxlens.optimize(folder, out, inputs=inputs, goal="size", seconds=100, threads=1, **limits)
    assert report.data()["answers"]["task"] == "generation"
    assert onnxlens.check(out, baseline=folder, inputs=inputs, **limits).passed
    assert onnxlens.diff(folder, out, profile=True, seconds=0, inputs=inputs).profile.after.input_shapes["answer"]
