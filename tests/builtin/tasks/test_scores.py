"""Scores against labels, held to the scorers that each field goes by."""

import json

import numpy as np
import pytest
from PIL import Image

import onnxlens
from answers import compared, described, gate, metrics, samples_of, table_model
from builtin.tasks.record_scorers import RECORDED, SIDE, TAGS
from toys import floats, model

CASES = json.loads(RECORDED.read_text())


def own_score(path, name, **arguments):
    return onnxlens.diff(path, path, run=True, **arguments).data()["answers"]["metrics"][name]["before"]


def detector(letterbox):
    """It tells the pictures apart by their shade, and gives the recorded boxes where the picture lies in its input."""
    rows = np.zeros((8, 12, 6), np.float32)
    for picture in range(8):
        for place, box in enumerate(each for each in CASES["detection"]["found"] if each["image_id"] == picture):
            x, y, width, height = np.array(box["bbox"]) * ([1, 0.5] * 2 if letterbox else 1)
            top = y + (SIDE / 4 if letterbox else 0)
            rows[picture, place] = x, top, x + width, top + height, box["score"], box["category_id"]
    text = "(uint8[1,3,100,100] image) => (found) {most = ReduceMax<keepdims=0>(image, axes) id = Cast<to=7>(most) found = Gather(rows, id)}"
    return model(text, rows=rows, axes=[1, 2, 3])


@pytest.mark.parametrize("letterbox", [False, True])
def test_map_is_that_of_pycocotools(letterbox, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number in range(8):
        Image.new("L", (400, 200), number).save(folder / f"{number}.png")
    (folder / "instances.json").write_text(json.dumps(CASES["detection"]["truth"]))
    recipe = {"size": {"longest_edge": SIDE}, "pad_center": True} if letterbox else {"size": SIDE}
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    arguments = {"inputs": folder, "preprocess": tmp_path / "recipe.json", "task": "detection"}
    assert own_score(detector(letterbox), "map", **arguments) == pytest.approx(CASES["detection"]["map"])


def test_spearman_is_that_of_scipy():
    case = CASES["ranking"]
    scores = {"y": np.float32(case["scores"])[:, None]}
    assert metrics(scores, scores, case["labels"], task="ranking")["spearman"] == pytest.approx(case["spearman"])


def test_f1_is_that_of_seqeval(tmp_path):
    case = CASES["tagging"]
    proto = model("(int64[n,s] ids) => (logits) {logits = Gather(rows, ids)}", rows=np.eye(5, dtype=np.float32))
    path = described(proto, tmp_path, architectures=["BertForTokenClassification"], id2label=dict(enumerate(TAGS)))
    inputs = {"ids": case["said"], "label": case["labels"]}
    assert own_score(path, "f1", inputs=inputs) == pytest.approx(case["f1"])


def spelt(texts):
    """Frames with each character twice, and a blank after it."""
    frames = np.zeros((len(texts), 90), int)
    for row, text in enumerate(texts):
        classes = [each for character in text for each in (*["_abc ".index(character)] * 2, 0)]
        frames[row, : len(classes)] = classes
    return {"y": np.eye(5, dtype=np.float32)[frames]}


READER = {"metadata": {"character": "a\nb\nc"}}


def test_wer_is_that_of_jiwer_and_ignores_case_and_punctuation():
    case = CASES["reading"]
    labels = [f"{text.capitalize()}." for text in case["labels"]]
    score = compared(spelt(case["labels"]), spelt(case["said"]), labels, READER).answers.metrics["wer"]
    assert (score.before, score.value, score.drop) == pytest.approx((0, case["wer"], case["wer"]))


@pytest.mark.parametrize(("texts", "verdict"), [(("ab ca", "ab cc"), "worse"), (("ab cc", "ab ca"), "better")])
def test_more_word_errors_are_called_worse(texts, verdict):
    right = ["a", "b", "c", "aa", "bb", "cc", "ba", "bc", "cb"]
    before, after = (table_model(spelt([text, *right]), **READER) for text in texts)
    inputs = samples_of(spelt(["ab ca", *right]), ["ab ca", *right], None)
    report = onnxlens.diff(before, after, run=True, inputs=inputs)
    assert f"wer is {verdict} by 9.09 points" in str(report)  # one word of eleven


def test_words_that_run_together_are_lost_though_the_frames_stay():
    before, after = spelt(["ab ca"] * 30), spelt(["abca"] * 30)
    assert "keeps 0 of 60 words" in gate(before, after, model=READER).failures[0]


@pytest.mark.parametrize("stray", [" ab ca", "ab  ca", "ab ca "])
def test_a_stray_space_changes_one_word_and_is_no_word_error(stray):
    scores = compared(spelt(["ab ca"] * 30), spelt([stray] * 30), ["ab ca"] * 30, READER).answers.metrics
    assert str(scores["words"]) == "30 of 60 words kept"
    assert scores["wer"].drop == 0


def test_sure_scores_of_many_classes_are_not_called_constant():
    scores = {"y": np.eye(1000, dtype=np.float32)[:20]}
    assert compared(scores, scores).coverage.nearly_constant == ()


TRUTH = np.arange(200) % 4


def scores_with(wrong):
    """Right but for the first so many samples."""
    return {"logits": np.eye(4, dtype=np.float32)[np.where(np.arange(200) < wrong, (TRUTH + 1) % 4, TRUTH)]}


def test_a_drop_with_its_interval():
    score = compared(scores_with(20), scores_with(36), TRUTH).answers.metrics["accuracy"]
    assert (score.before, score.value, score.drop) == pytest.approx((0.9, 0.82, 0.08))
    assert 0.015 <= score.margin <= 1.5 * 1.96 * (0.08 * 0.92 / 200) ** 0.5
    assert str(score) == "accuracy 90.0% → 82.0%"


@pytest.mark.parametrize(("drop", "passes"), [("8%", True), (8, True), (0.08, True), ("7.5%", False)])
def test_a_drop_that_is_allowed_stands_for_the_default_limits(drop, passes):
    assert not gate(scores_with(20), scores_with(36), TRUTH).passed
    assert gate(scores_with(20), scores_with(36), TRUTH, max_drop={"accuracy": drop}).passed == passes


@pytest.mark.parametrize(
    ("labels", "drop", "words"),
    [
        (np.random.default_rng(0).permutation(TRUTH), {"accuracy": 1}, "near chance"),
        (TRUTH + 1, {"accuracy": 1}, "label of sample 4 does not fit classification. It is not the number of a class"),
        (["secret"] * 200, {"accuracy": 1}, "no config.json names the classes.$"),
        (None, {"accuracy": 1}, "samples have none"),
        (TRUTH, {"map": 1}, "No output has map"),
        (TRUTH, {"acuracy": 1}, "Did you mean 'accuracy'"),
        (TRUTH, {"accuracy": 0.5}, "Write 0.5% or 50%"),
    ],
)
def test_a_drop_that_would_mean_nothing_is_an_error(labels, drop, words):
    with pytest.raises(onnxlens.UsageError, match=words):
        gate(scores_with(0), scores_with(0), labels, max_drop=drop)


def test_labels_that_do_not_fit_are_only_noted_if_nothing_rests_on_them():
    report = gate(scores_with(0), scores_with(0), ["secret"] * 200, task="classification")
    assert report.passed
    assert "Labels not used" in str(report)
    assert "secret" not in report.render("json")


def test_classes_by_name_in_any_case(tmp_path):
    scores = scores_with(50)
    names = {0: "tench, Tinca tinca", 1: "GREAT_WHITE", 2: "c", 3: "d"}
    path = described(table_model(scores), tmp_path, architectures=["ViTForImageClassification"], id2label=names)
    labels = np.array(["Tench", "great white", "2", "D"])[TRUTH]
    assert own_score(path, "accuracy", inputs=samples_of(scores, labels)) == 0.75


@pytest.mark.parametrize(
    "write", [lambda row: row, np.flatnonzero, lambda row: ",".join(map(str, np.flatnonzero(row)))]
)
def test_f1_of_tags(write):
    truth = np.eye(5, dtype=int)[np.arange(40) % 5] | np.eye(5, dtype=int)[np.arange(1, 41) % 5]
    said = truth.copy()
    said[:, 0] = 0
    scores = {"y": np.float32(2 * said - 1)}
    f1 = metrics(scores, scores, list(map(write, truth)), task="multi-label")["f1"]
    assert f1 == pytest.approx(2 * 64 / (80 + 64))


def test_miou_of_an_answer_that_is_coarser_than_its_label():
    said = np.array([[[0, 0], [1, 1]], [[1, 1], [0, 0]]] * 10)
    labels = said.repeat(2, 1).repeat(2, 2)
    labels[:, 0, 0], labels[:, 3, 3] = 255, 1 - labels[:, 3, 3]
    scores = {"logits": np.moveaxis(np.eye(2, dtype=np.float32)[said], -1, 1)}
    found = compared(scores, scores, labels, task="segmentation").answers.metrics["miou"]
    assert (found.before, found.value) == pytest.approx((14 / 16, 14 / 16))


def test_the_samples_that_changed_most_are_named():
    before = floats(30, 20)
    after = before + np.float32(np.arange(30) / 3000)[:, None] * floats(20)
    after[3] *= -1
    assert compared({"y": before}, {"y": after}).answers.most_changed[0] == "sample 4"


def test_a_project_s_file_and_diff_take_a_drop(tmp_path, cli):
    for name, wrong in ("old", 20), ("new", 36):
        (tmp_path / f"{name}.onnx").write_bytes(table_model(scores_with(wrong)).SerializeToString())
    np.save(tmp_path / "ids.npy", np.arange(200))
    (tmp_path / "labels.txt").write_text("\n".join(map(str, TRUTH)))
    settings = 'baseline = "old.onnx"\ninputs = "ids.npy"\nlabels = "labels.txt"\ntask.logits = "classification"'
    for drop, code in ("8%", 0), ("7%", 1):
        (tmp_path / "p.toml").write_text(f'[tool.onnxlens]\n{settings}\nmax_drop.accuracy = "{drop}"')
        result = cli("check", tmp_path / "new.onnx", "--config", tmp_path / "p.toml", "--format=json")
        assert result.code == code, result.err
        assert json.loads(result.out)["answers"]["task_from"] == "--task"
        flags = "--inputs", tmp_path / "ids.npy", "--labels", tmp_path / "labels.txt", f"--max-drop=accuracy={drop}"
        assert cli("diff", tmp_path / "old.onnx", tmp_path / "new.onnx", "--run", *flags).code == code


@pytest.mark.parametrize("names", [[-1, 1], np.array(["no", "yes"], object)])
def test_a_model_that_gives_its_own_labels(names):
    truth = np.asarray(names)[TRUTH % 2]
    report = gate({"y": truth}, {"y": truth[[1] * 200]}, truth, max_drop={"accuracy": 1})
    assert "accuracy 100% → 50.0%" in report.failures[0]


def test_the_first_of_the_best_five_is_the_answer():
    proto = model("(float[n,8] x) => (best, at) {p = Softmax(x) best, at = TopK(p, five)}", five=[5])
    x = floats(100, 8)
    assert own_score(proto, "accuracy", inputs={"x": x, "label": np.r_[x[:90].argmax(1), x[90:].argmin(1)]}) == 0.9


def test_an_empty_label_is_no_tags():
    before = np.float32([[1, -1], [-1, 1], [-1, -1]] * 20)
    after = np.float32([[1, -1], [-1, 1], [1, 1]] * 20)
    found = metrics({"y": before}, {"y": after}, ["0", "1", ""] * 20, task="multi-label")
    assert found["f1"] == pytest.approx(2 * 40 / (40 + 80))
