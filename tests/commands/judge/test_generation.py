"""Models that write are judged through their caches."""

import json
import sys

import numpy as np
import pytest

import onnxlens
from folders import END, chat_folder, export, lines, llama, llama_scores, texts, translation, translator, words
from onnxlens.api import UsageError


@pytest.fixture
def chat(tmp_path):
    return chat_folder(tmp_path / "chat")


def answers(before, after, inputs, **arguments):
    return onnxlens.diff(before, after, run=True, inputs=inputs, **arguments).data()["answers"]


def log_softmax(scores):
    scores = scores.astype(float)
    return scores - np.log(np.exp(scores).sum(-1, keepdims=True))


def perplexity(source, rows):
    losses = (-log_softmax(llama_scores(source, row))[range(len(row) - 1), row[1:]] for row in rows)
    return np.exp(np.concatenate(list(losses)).mean())


@pytest.mark.parametrize("length", [2, 5, 30, 300])
def test_perplexity_is_over_every_token_but_the_first(chat, tmp_path, length):
    rows = texts(3, length)
    found = answers(chat, chat, lines(tmp_path / "s.txt", rows))
    assert (found["task"], found["task_from"]) == ("generation", "config.json")
    assert found["metrics"]["perplexity"]["before"] == pytest.approx(perplexity(llama(), rows), 1e-4)
    assert found["metrics"]["perplexity"]["drop"] == 0


def test_steps_are_compared_along_the_text_and_a_drop_in_perplexity_is_a_share(chat, tmp_path):
    rows, changed = texts(4), llama(angles="angle, less")
    other = export(tmp_path / "other", {"model": changed})
    found = answers(chat, other, lines(tmp_path / "s.txt", rows))["metrics"]
    old, new = (np.vstack([log_softmax(llama_scores(each, row[:-1])) for row in rows]) for each in (llama(), changed))
    assert (found["top1"]["kept"], found["top1"]["of"]) == (np.sum(old.argmax(1) == new.argmax(1)), 4 * 29)
    assert found["kl"]["value"] == pytest.approx((np.exp(old) * (old - new)).sum(1).mean(), 1e-3)
    assert found["perplexity"]["drop"] == pytest.approx(perplexity(changed, rows) / perplexity(llama(), rows) - 1, 1e-2)


@pytest.mark.parametrize("file", ["", "model.onnx"], ids=["folder", "lone file"])
@pytest.mark.parametrize(("count", "length"), [(12, 30), (2, 3)])
def test_a_lost_cache_fails(chat, tmp_path, file, count, length):
    forgetful = chat_folder(tmp_path / "forgetful", keeps=0)
    limits = {"baseline": chat / file, "inputs": lines(tmp_path / "s.txt", texts(count, length)), "min": {"top1": 0.95}}
    assert onnxlens.check(chat / file, **limits).passed
    assert not onnxlens.check(forgetful / file, **limits).passed


def test_another_task_judges_a_lone_decoder_on_one_run(chat, tmp_path):
    file, inputs = chat / "model.onnx", lines(tmp_path / "s.txt", texts(3))
    report = onnxlens.diff(file, file, run=True, inputs=inputs, task="tokens")
    found = report.data()["answers"]
    assert (found["task"], found["metrics"]["top1"]["of"]) == ("tokens", 3 * 30)
    assert "with a blank cache" in str(report)


def test_outputs_with_other_names_fill_the_caches_in_their_order(tmp_path):
    renamed, rows = llama(), texts(2)
    names = {"logits": "y", "present_key": "k_out", "present_value": "v_out"}
    for node in renamed.graph.node:
        for values in node.input, node.output:
            values[:] = [names.get(name, name) for name in values]
    for output in renamed.graph.output:
        output.name = names[output.name]
    folder = export(tmp_path / "f", {"model": renamed})
    found = answers(folder, folder, lines(tmp_path / "s.txt", rows))["metrics"]
    assert found["perplexity"]["before"] == pytest.approx(perplexity(llama(), rows), 1e-4)


def test_a_model_that_attends_to_padding_fails_whatever_its_perplexity(chat, tmp_path):
    careless = chat_folder(tmp_path / "careless", padding="any")
    inputs = lines(tmp_path / "s.txt", texts(4))
    report = onnxlens.check(careless, baseline=chat, inputs=inputs, max_drop={"perplexity": "5%"})
    assert not report.passed
    assert report.verification.reason.startswith("In a padded batch")


@pytest.mark.parametrize("form", ["merged", "separate", "both", "uncached"])
def test_word_errors_are_of_what_it_writes_by_itself(tmp_path, form):
    rows, plain = texts(6, 5), translator(tmp_path / "plain")
    written = [translation(plain, row) for row in rows]
    labels = [words([0, *text[1:]]) for text in written]  # no answer starts with this word
    assert all(text[0] for text in written)
    folder = translator(tmp_path / "t", form)
    found = answers(folder, folder, lines(tmp_path / "s.tsv", rows, labels))["metrics"]
    assert found["wer"]["before"] == found["wer"]["after"] == pytest.approx(6 / sum(map(len, written)))


@pytest.mark.parametrize("form", ["merged", "separate"])
def test_a_translator_that_loses_its_cache_fails(tmp_path, form):
    sound, forgetful = translator(tmp_path / "a", form), translator(tmp_path / "b", form, keeps=0)
    report = onnxlens.check(forgetful, baseline=sound, inputs=lines(tmp_path / "s.txt", texts(8, 5)), min={"top1": 0})
    assert not report.passed
    assert "of words" in report.verification.reason


@pytest.mark.parametrize("form", ["merged", "separate"])
def test_a_lost_cache_fails_though_every_answer_is_one_token(tmp_path, form):
    sound = translator(tmp_path / "a", form, max_length=2)
    forgetful = translator(tmp_path / "b", form, keeps=0, max_length=2)
    limits = {"baseline": sound, "inputs": lines(tmp_path / "s.txt", texts(8, 5)), "min": {"top1": 0}}
    assert onnxlens.check(sound, **limits).passed
    report = onnxlens.check(forgetful, **limits)
    assert not report.passed
    assert report.verification.reason.startswith("In a later step")


def _without(banned):
    return lambda scores, text: np.where(np.isin(range(len(scores)), banned(text)), -np.inf, scores).argmax()


def _penalised(scores, text):
    is_seen = np.isin(range(len(scores)), text)
    return np.where(is_seen, np.where(scores > 0, scores / 9, scores * 9), scores).argmax()


def _as_whisper(scores, text):
    return {1: 30 + scores[30:32].argmax(), 2: 33, 3: 34}.get(len(text), scores.argmax())


WHISPER = {"lang_to_id": {"<|a|>": 30, "<|b|>": 31}, "task_to_id": {"transcribe": 33}, "no_timestamps_token_id": 34}


@pytest.mark.parametrize(
    ("settings", "loop"),
    [
        ({"suppress_tokens": list(range(3, 30))}, {"pick": _without(lambda _: range(3, 30))}),
        ({"begin_suppress_tokens": list(range(30))}, {"pick": _without(lambda text: () if text[1:] else range(30))}),
        ({"no_repeat_ngram_size": 1}, {"pick": _without(lambda text: text)}),
        ({"repetition_penalty": 9}, {"pick": _penalised}),
        ({"min_new_tokens": 99}, {"pick": _without(lambda _: [END])}),
        ({"max_new_tokens": 3}, {"length": 4}),
        ({"forced_bos_token_id": 7, "max_length": 12}, {"start": (2, 7), "length": 12}),
        (WHISPER | {"forced_decoder_ids": [[1, None], [2, 33]]}, {"pick": _as_whisper}),
        (WHISPER | {"language": "<|b|>"}, {"start": (2, 31, 33, 34)}),
    ],
    ids=lambda each: next(iter(each)),
)
def test_it_decodes_as_its_settings_say(tmp_path, settings, loop):
    rows, folder = texts(20, 5), translator(tmp_path / "t", **settings)
    written = [translation(folder, row, **loop) for row in rows]
    assert written != [translation(folder, row) for row in rows]
    inputs = lines(tmp_path / "s.tsv", rows, list(map(words, written)))
    assert answers(folder, folder, inputs)["metrics"]["wer"]["before"] == 0


@pytest.mark.parametrize("place", ["chat_template.jinja", "tokenizer_config.json"])
def test_messages_go_through_the_chat_template(chat, tmp_path, place):
    template = (
        "{{ bos_token }} {% for m in messages %}{{ 'w4' if m.role == 'user' else 'w5' }} {{ m.content }} {% endfor %}"
        "{% if add_generation_prompt %}w6{% endif %}"
    )
    settings = {"bos_token": {"content": "w3"}} | ({"chat_template": template} if "json" in place else {})
    (chat / place).write_text(template)
    (chat / "tokenizer_config.json").write_text(json.dumps(settings))
    (chat / "generation_config.json").write_text('{"max_new_tokens": 6}')
    chats = []
    for row in texts(5, 4):
        text = [3, 4, *row, 6]
        while len(text) < 13 and text[-1] != END:
            text.append(int(llama_scores(llama(), text)[-1].argmax()))
        chats.append([{"role": "user", "content": words(row)}, {"role": "assistant", "content": words(text[7:])}])
    (tmp_path / "s.jsonl").write_text("\n".join(json.dumps({"messages": each}) for each in chats))
    found = answers(chat, chat, tmp_path / "s.jsonl")["metrics"]
    assert found["wer"]["before"] == 0
    assert "perplexity" not in found


def test_messages_without_a_template_are_an_error(chat, tmp_path):
    (tmp_path / "s.jsonl").write_text('{"messages": [{"role": "user", "content": "w7"}]}')
    with pytest.raises(UsageError, match="no chat template"):
        answers(chat, chat, tmp_path / "s.jsonl")


def test_texts_are_shown_on_a_terminal_and_nowhere_else(tmp_path, cli, monkeypatch):
    sound, forgetful = translator(tmp_path / "a"), translator(tmp_path / "b", keeps=0)
    (row,) = texts(1, 5)
    inputs, text = lines(tmp_path / "s.txt", [row]), words(translation(sound, row))
    report = onnxlens.diff(sound, forgetful, run=True, inputs=inputs)
    for format in "text", "json", "markdown", "csv", "html":
        assert text not in report.render(format)
    assert text not in cli("diff", sound, forgetful, "--run", "--inputs", inputs).out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert f"before: {text}" in cli("diff", sound, forgetful, "--run", "--inputs", inputs).out
    cli("diff", sound, forgetful, "--run", "--inputs", inputs, "-o", tmp_path / "r.txt")
    assert text not in (tmp_path / "r.txt").read_text()


def test_a_text_with_a_label_in_words_is_answered_and_a_lone_token_has_no_perplexity(chat, tmp_path):
    (chat / "generation_config.json").write_text('{"max_new_tokens": 1}')
    rows = texts(9, 4)
    labels = [words([llama_scores(llama(), row)[-1].argmax()]) for row in rows]
    assert answers(chat, chat, lines(tmp_path / "s.tsv", rows, labels))["metrics"]["wer"]["before"] == 0
    assert (
        answers(chat, chat, lines(tmp_path / "s.txt", texts(3, 1)))["metrics"].keys().isdisjoint({"wer", "perplexity"})
    )
