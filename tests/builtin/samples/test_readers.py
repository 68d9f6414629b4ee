"""Samples as people keep them."""

import json
import tracemalloc

import numpy as np
import onnx
import PIL
import pytest
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import onnxlens
from builtin.samples.record_processors import RECORDED, SIZES, picture, probes
from onnxlens.given import Given
from toys import floats, model, run, saved

# The answers were recorded with Pillow 13. Earlier ones resize some pictures differently, by one grey level.
RESIZE_TOLERANCE = 2e-4 if int(PIL.__version__.partition(".")[0]) >= 13 else 0.01
ANSWERS = json.loads(RECORDED.read_text())
ROW = floats(1, 3, 4)


def feeds(ports, inputs, **arguments):
    proto = (
        model(f"({ports}) => (y) {{y = Shape({ports.split(']')[1].split(',')[0]})}}")
        if isinstance(ports, str)
        else ports
    )
    opened = Given.of({"inputs": inputs, **arguments}).open(proto)
    return [opened.feed(sample) for sample in opened.sizes.samples]


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


@pytest.mark.parametrize(
    ("arrays", "count"),
    [
        ({"arr_0": ROW.astype(float)}, 1),
        ({"x": ROW[0]}, 1),
        ({"x": ROW, "names": np.array([None])}, 1),
        ({"x": np.concatenate([ROW] * 5)}, 5),
        ({"x": np.stack([ROW] * 5)}, 5),
        ({"label": np.arange(2), "images": np.concatenate([ROW] * 2)}, 2),
    ],
)
def test_arrays(arrays, count, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    np.testing.assert_array_equal([feed["x"] for feed in feeds("float[1,3,4] x", tmp_path)], [ROW] * count)


def test_an_extra_key_is_named_once(tmp_path):
    for name in "ab":
        np.savez(tmp_path / f"{name}.npz", x=ROW, weight=3)
    assert str(onnxlens.cost(model("(float[1,3,4] x) => (y) {y = Neg(x)}"), inputs=tmp_path)).count("'weight'") == 1


def test_onnx_s_test_layout(tmp_path):
    for number in 0, 10, 2:
        (folder := tmp_path / f"test_data_set_{number}").mkdir()
        for name, array in {"input_0": ROW, "input_1": np.int64([number]), "output_0": ROW}.items():
            onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / f"{name}.pb")
    assert [feed["k"][0] for feed in feeds("float[1,3,4] x, int64[1] k", tmp_path)] == [0, 2, 10]


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (floats(1, 8, 8, 3), r"b\.npy does not fit.*'x'.*channels last.*moveaxis"),
        (np.full((1, 3, 8, 8), 200, np.uint8), r"b\.npy has uint8 pixels for 'x'"),
        (np.full((1, 3, 8, 8), 200, np.int64), r"b\.npy has int64 pixels for 'x'"),
    ],
)
def test_a_bad_array_is_named_with_its_input(array, words, tmp_path):
    np.save(tmp_path / "a.npy", floats(1, 3, 8, 8))
    np.save(tmp_path / "b.npy", array)
    with pytest.raises(onnxlens.OnnxLensError, match=words):
        feeds("float[n,3,h,w] x", tmp_path)


@pytest.mark.parametrize(
    ("name", "words"), [("b.txt", "mixes arrays"), ("b.avi", r"holds b\.avi"), ("b.py", r"holds b\.py")]
)
def test_a_folder_that_mixes_kinds(name, words, tmp_path):
    np.save(tmp_path / "a.npy", ROW)
    for stray in ".DS_Store", "Thumbs.db", "README.md", "._a.npy":
        written(tmp_path / stray, "")
    assert len(feeds("float[1,3,4] x", tmp_path)) == 1
    written(tmp_path / name, "raise SystemExit")
    with pytest.raises(onnxlens.UsageError, match=words):
        feeds("float[1,3,4] x", tmp_path)


@pytest.mark.parametrize("spelling", [0, 1])
@pytest.mark.parametrize("name", ANSWERS)
def test_pictures_are_prepared_as_transformers_prepares_them(name, spelling, tmp_path):
    config = written(tmp_path / "config.json", ANSWERS[name]["spellings"][spelling])
    for number, size in enumerate(SIZES):
        picture(*size).save(tmp_path / f"{number}.png")
    for feed, wanted in zip(
        feeds("float[n,3,h,w] x", tmp_path, preprocess=config), ANSWERS[name]["results"], strict=True
    ):
        assert list(feed["x"].shape) == wanted["shape"]
        np.testing.assert_allclose(probes(feed["x"]), wanted["probes"], atol=RESIZE_TOLERANCE)


@pytest.mark.parametrize(
    ("port", "shape", "value"),
    [
        ("float[1,3,2,4]", (1, 3, 2, 4), 0.2),
        ("uint8[n,2,4,3]", (1, 2, 4, 3), 51),
        ("float[2,1,h,w]", (2, 1, 2, 4), 0.2),
    ],
)
def test_pictures_are_turned_and_laid_out_as_the_input_needs(port, shape, value, tmp_path):
    written(tmp_path / "preprocessor_config.json", {"do_resize": False})
    path = saved(model(f"({port} x) => (y) {{y = Shape(x)}}"), written(tmp_path / "onnx/m.onnx", ""))
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.full((4, 2), 51 << 8, np.uint16)).save(written(tmp_path / "photos/cats/a.PNG", ""), exif=exif)
    (feed,) = feeds(path, tmp_path / "photos")
    np.testing.assert_allclose(feed["x"], np.full(shape, value), 1e-6)
    assert "prepared by" in str(onnxlens.cost(path, inputs=tmp_path / "photos"))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"size": 8, "do_thumbnail": True}, "'do_thumbnail', which is not carried out"),
        ({"size": 8, "image_processor_type": "DonutImageProcessor"}, "may do more than its settings say"),
        ({"size": {"shortest_edge": 8}}, "8×16, and 'x' takes 8×8"),
    ],
)
def test_a_setting_that_would_not_be_carried_out(config, words, tmp_path):
    picture(10, 20).save(tmp_path / "a.png")
    with pytest.raises(onnxlens.UsageError, match=words):
        feeds("float[1,3,8,8] x", tmp_path, preprocess=written(tmp_path / "c.json", config))


def test_many_photos_take_no_more_memory_than_few(tmp_path):
    paths = [tmp_path / f"{number}.png" for number in range(80)]
    for number, path in enumerate(paths):
        Image.new("RGB", (10, 20), (number, 1, 2)).save(path)
    proto = model("(float[1,3,256,256] x) => (features) {features = GlobalAveragePool(x)}")
    arguments = {"baseline": proto, "min": {"cosine": 0.9}, "preprocess": written(tmp_path / "c.json", {"size": 256})}

    def peak(count):
        tracemalloc.start()
        onnxlens.check(proto, inputs=paths[:count], **arguments)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(1)  # the first call also imports
    assert peak(80) < peak(8) + 3 * 4 * 3 * 256 * 256


@pytest.fixture
def tokenizer(tmp_path):
    words = ["[UNK]", "[CLS]", "[SEP]", "good", "bad", "très", ",", "[PAD]"]
    made = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "[UNK]"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    made.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1", [("[CLS]", 1), ("[SEP]", 2)]
    )
    made.enable_padding(length=32, pad_id=7)
    made.enable_truncation(3)
    return written(tmp_path / "tokenizer.json", made.to_str())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufefftrès good, bad\r\n\r\nbad"),
        ("a.jsonl", '{"id": "a", "Text": "tr\\u00e8s good, bad"}\n\n{"id": "b", "Text": "bad"}\n'),
        ("a.csv", 'label,text\n1,"très good, bad"\n,\n0,bad\n'),
        ("a.csv", "\ufeffSentence;label\r\ntrès good, bad;1\r\nbad;0\r\n"),
        ("a.tsv", '"sentence"\t"label"\n"très good, bad"\t1\n"bad"\t0\n'),
        ("a.tsv", "très good, bad\t1\nbad\t0\n"),
        ("a.txt", "très good, bad\t1\nbad\t0\n"),
        ("a.txt", "__label__1 très good, bad\n__label__0 bad\n"),
        ("a.tsv", "sentence;label\ntrès good, bad;1\nbad;0\n"),
        ("a.csv", "Survey;;Rating\nid;text;label\n1;très good, bad;1\n2;bad;0\n"),
        ("a.csv", "sep=;\nid;text\n1;très good, bad\n2;bad\n"),
        ("a.csv", 'Customer reviews\n\ntext\n"très good, bad"\nbad\n'),
        ("a.tsv", "sentence\tlabel\ntrès good, bad\t1\nbad\t0\n"),
    ],
)
def test_text(name, content, tokenizer, tmp_path):
    found = feeds("int32[n,s] ids", written(tmp_path / name, content), preprocess=tokenizer)
    assert [feed["ids"].tolist() for feed in found] == [[[1, 5, 3, 6, 4, 2]], [[1, 4, 2]]]


def test_a_pair_with_its_mask_types_positions_and_an_empty_cache(tokenizer, tmp_path):
    ports = "int64[1,6] input_ids, int64[1,6] attention_mask, int64[1,6] token_type_ids, int64[1,6] position_ids"
    path = written(tmp_path / "a.csv", "premise,hypothesis\ngood,bad\n")
    (feed,) = feeds(f"{ports}, float[n,2,past,4] past_key", path, preprocess=tokenizer)
    assert feed.pop("past_key").shape == (1, 2, 0, 4)
    assert [array[0].tolist() for array in feed.values()] == [[1, 3, 2, 4, 7, 7], [1, 1, 1, 1, 0, 0], [0, 0, 0, 1, 0, 0], [0, 1, 2, 3, 4, 5]]  # fmt: skip


def test_a_stray_quote_in_a_tsv_is_text(tokenizer, tmp_path):
    path = written(tmp_path / "a.tsv", 'text\n"good" bad\n"bad\ngood\n')
    assert len(feeds("int32[n,s] ids", path, preprocess=tokenizer)) == 3


def test_a_very_long_cell_is_cut(tokenizer, tmp_path):
    path = written(tmp_path / "a.csv", "text\n" + "good " * 30_000)
    assert feeds("int32[1,4] ids", path, preprocess=tokenizer)[0]["ids"].tolist() == [[1, 3, 3, 2]]


def test_a_cache_position_counts_the_tokens(tokenizer, tmp_path):
    path = written(tmp_path / "a.txt", "good bad")
    (feed,) = feeds("int64[n,s] input_ids, int64[s] cache_position", path, preprocess=tokenizer)
    assert feed["cache_position"].tolist() == [0, 1, 2, 3]


def test_a_line_is_cut_to_the_model_s_table_and_counted(tokenizer, tmp_path):
    text = "(int64[1,s] ids) => (y) {n = Shape<start=1>(ids) p = Slice(table, zero, n) y = Add(p, ids)}"
    proto, path = model(text, table=np.arange(5), zero=[0]), written(tmp_path / "a.txt", "good " * 9 + "\nbad")
    assert [feed["ids"].tolist() for feed in feeds(proto, path, preprocess=tokenizer)] == [
        [[1, 3, 3, 3, 2]],
        [[1, 4, 2]],
    ]
    assert "1 of 2 lines were cut to 5 tokens" in str(onnxlens.cost(proto, inputs=path, preprocess=tokenizer))


def test_a_line_is_cut_where_positions_are_counted_off_the_ids(tokenizer, tmp_path):
    """As in RoBERTa, whose first position is 2."""
    text = """(int64[n,s] ids) => (y) {pad = Equal(ids, zero) real = Not(pad) mask = Cast<to=7>(real)
        count = CumSum(mask, one) masked = Mul(count, mask) at = Add(masked, one) y = Gather(table, at)}"""
    proto = model(text, table=(7, 2), zero=np.int64(0), one=np.int64(1))
    (feed,) = feeds(proto, written(tmp_path / "a.txt", "good " * 9), preprocess=tokenizer)
    assert feed["ids"].shape == (1, 7 - 2)
    assert run(proto, **feed)[0].shape == (1, 5, 2)


@pytest.mark.parametrize("home", ["old", "new"])
def test_the_tokenizer_may_lie_beside_either_model(home, tokenizer, tmp_path, cli):
    proto = model("(int64[n,s] ids) => (features) {features = Gather(table, ids)}", table=(9, 4))
    for name in "old", "new":
        (tmp_path / name / "onnx").mkdir(parents=True)
    old, new = (saved(proto, tmp_path / name / "onnx/m.onnx") for name in ("old", "new"))
    tokenizer.rename(tmp_path / home / "tokenizer.json")
    lines = written(tmp_path / "a.txt", "good bad")
    assert cli("check", new, "--baseline", old, "--inputs", lines, "--min=cosine=0.99", "--max=macs=1M").code == 0
    assert cli("diff", old, new, "--run", "--inputs", lines).code == 0


def test_half_an_emoji_is_named_by_its_line(tokenizer, tmp_path):
    path = written(tmp_path / "a.jsonl", '{"text": "good"}\n{"text": "bad \\ud83d"}')
    with pytest.raises(onnxlens.UsageError, match="line 2, has half a character"):
        feeds("int64[n,s] ids", path, preprocess=tokenizer)


def test_a_table_of_numbers_is_not_taken_for_text(tmp_path):
    with pytest.raises(onnxlens.UsageError, match="takes only floats"):
        feeds("float[n,2] x", written(tmp_path / "a.csv", "a,b\n1,2\n"))


@pytest.mark.parametrize(
    ("content", "words"),
    [("good,1\nbad,0\n", "not clear where the text"), ("text,label\ngood, bad,1\n", "line 2, has 3 cells")],
)
def test_a_table_that_is_not_clear(content, words, tokenizer, tmp_path):
    with pytest.raises(onnxlens.UsageError, match=words):
        feeds("int64[n,s] ids", written(tmp_path / "a.csv", content), preprocess=tokenizer)


SCRIPT = """
def samples():
    print("noise")
    for first in 1, 2, 3, -4:
        yield {"x": [[first, 0.0]]}

def agree(before, after):
    return before["y"][0, 0] == after["y"][0, 0]
"""


def test_a_script_gives_samples_and_its_own_measure_but_never_from_a_config_file(tmp_path, cli):
    old, new = (
        saved(model(f"(float[1,2] x) => (y) {{y = {op}(x)}}"), tmp_path / f"{op}.onnx") for op in ("Identity", "Abs")
    )
    words = "check", new, "--baseline", old, "--format=json"
    script = written(tmp_path / "mine.py", SCRIPT)
    assert json.loads(cli(*words, "--inputs", script, "--min=agree=0.7").out)["accuracy"][0]["value"] == 0.75
    assert cli(*words, "--inputs", script, "--min=agree=0.8").code == 1
    config = written(tmp_path / "pyproject.toml", '[tool.onnxlens]\ninputs = "mine.py"')
    result = cli(*words, "--config", config, "--min=agree=0.7")
    assert "a config file cannot have it run" in result.err
    assert "noise" not in result.err


def test_a_pipeline():
    encoder = model("(float[1,8] x) => (y) {y = MatMul(x, w)}", w=(8, 4))
    decoder = model("(float[n,4] x) => (y) {y = MatMul(x, w)}", w=(4, 2))
    totals = onnxlens.compare([encoder, decoder], times=[1, 96], dims={"n": 1}).data()[-1]["totals"]
    assert (totals["macs"], totals["parameters"]) == (32 + 96 * 8, 40)
    with pytest.raises(onnxlens.UsageError, match="--dim n=N"):
        onnxlens.compare([encoder, decoder], times=[1, 96])


def labels(ports, inputs, **arguments):
    opened = Given.of({"inputs": inputs, **arguments}).open(model(f"({ports} x) => (y) {{y = Shape(x)}}"))
    return [sample.label and sample.label() for sample in opened.sizes.samples]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.tsv", "good film\t1\nbad film\t0\n", ["1", "0"]),
        ("a.tsv", "7\tgood film\tpos\n8\tbad film\tpos\n", ["pos", "pos"]),
        ("a.tsv", "is it good\tquestion\nis it bad\tquestion\n", ["question"] * 2),
        ("a.tsv", "John Smith\tpraise\nbad film\tblame\n", ["praise", "blame"]),
        ("a.csv", "sentence1;sentence2;Score\ngood;bad;2,5\nbad;bad;\n", ["2,5", ""]),
        ("a.jsonl", '{"tokens": ["good,", "bad"], "ner_tags": [1, 2]}', [[None, 1, None, 2, None]]),
    ],
)
def test_labels_of_text(name, content, expected, tokenizer, tmp_path):
    assert labels("int64[n,s]", written(tmp_path / name, content), preprocess=tokenizer) == expected


def test_labels_that_lie_elsewhere_must_be_as_many(tokenizer, tmp_path):
    arguments = {"inputs": written(tmp_path / "a.txt", "good\nbad"), "preprocess": tokenizer}
    assert labels("int64[n,s]", **arguments, labels=written(tmp_path / "l.txt", "yes\nno\n")) == ["yes", "no"]
    with pytest.raises(onnxlens.UsageError, match="has 3 labels, and there are 2 samples"):
        labels("int64[n,s]", **arguments, labels=written(tmp_path / "l.txt", "1\n0\n1\n"))


def test_rows_without_text_are_counted(tokenizer, tmp_path):
    path = written(tmp_path / "a.csv", "text,label\ngood,1\n,0\n")
    proto = model("(int64[n,s] x) => (y) {y = Shape(x)}")
    assert "1 of the 2 rows of a.csv have no text" in str(onnxlens.cost(proto, inputs=path, preprocess=tokenizer))


def test_padding_on_the_left(tokenizer, tmp_path):
    written(tmp_path / "tokenizer_config.json", {"padding_side": "left"})
    (feed,) = feeds(
        "int64[1,5] input_ids, int64[1,5] position_ids", written(tmp_path / "a.txt", "good"), preprocess=tokenizer
    )
    assert [array[0].tolist() for array in feed.values()] == [[7, 7, 1, 3, 2], [0, 0, 0, 1, 2]]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cat/a.png": "", "dog/b.png": ""}, ["cat", "dog"]),
        ({"x/a.png": "", "y/a.png": "", "metadata.csv": "file_name,label\ny\\a.png,2\nx/a.png,1"}, ["1", "2"]),
        ({"a.png": "", "b.png": "", "metadata.jsonl": '{"file_name": "b.png", "label": 0}'}, [None, 0]),
        ({"a.png": "", "labels.csv": "file,label\na.png,1"}, ["1"]),
    ],
)
def test_labels_of_pictures(files, expected, tmp_path):
    for name, content in files.items():
        path = written(tmp_path / "p" / name, content)
        if not content:
            picture(8, 8).save(path)
    assert labels("float[1,3,8,8]", tmp_path / "p", preprocess=written(tmp_path / "c.json", {"size": 8})) == expected


def test_yolo_s_boxes_move_with_a_letterbox(tmp_path):
    for name in "ab":
        Image.new("RGB", (40, 20), "white").save(written(tmp_path / f"set/images/val/{name}.png", ""))
    written(tmp_path / "set/labels/val/a.txt", "3 0.5 0.5 0.5 1.0\n")
    recipe = written(tmp_path / "c.json", {"size": {"longest_edge": 8}, "pad_center": True, "pad_value": 51})
    first, second = labels("float[1,3,8,8]", tmp_path / "set", preprocess=recipe)
    assert (first["boxes"].tolist(), first["classes"], second["classes"]) == ([[2, 2, 6, 6]], [3], [])
    column = feeds("float[1,3,8,8] x", tmp_path / "set", preprocess=recipe)[0]["x"][0, 0, :, 0]
    np.testing.assert_allclose(column, [0.2, 0.2, 1, 1, 1, 1, 0.2, 0.2], 1e-6)


@pytest.mark.parametrize(
    ("config", "port", "shown"),
    [
        ({"size": {"height": 10}}, "n,3,10,w", (10, 25)),
        ({"size": {"height": 10}}, "n,3,10,32", (10, 25)),
        ({"size": {"height": 10}}, "n,3,10,16", (10, 16)),
        ({"image_processor": {"size_divisor": 16}, "processor_class": "Any"}, "n,3,h,w", (16, 48)),
    ],
)
def test_sizes_that_keep_a_picture_s_proportions(config, port, shown, tmp_path):
    Image.new("RGB", (50, 20), "white").save(tmp_path / "a.png")
    (feed,) = feeds(f"float[{port}] x", tmp_path / "a.png", preprocess=written(tmp_path / "c.json", config))
    assert (feed["x"][0, 0].any(1).sum(), feed["x"][0, 0].any(0).sum()) == shown


@pytest.mark.parametrize(
    ("stored", "config", "level"),
    [
        (np.zeros((4, 4, 4), np.uint8), {"do_convert_rgb": True}, 1),
        (np.zeros((4, 4, 4), np.uint8), {}, 0),
        (np.full((4, 4), 51, np.int32), {}, 0.2),
        (np.full((4, 4), 51 << 4, np.uint16), {}, 0.2),
    ],
)
def test_transparency_and_wide_pixels(stored, config, level, tmp_path):
    Image.fromarray(stored).save(tmp_path / "a.tif")
    (feed,) = feeds(
        "float[1,3,4,4] x", tmp_path / "a.tif", preprocess=written(tmp_path / "c.json", {"size": 4, **config})
    )
    np.testing.assert_allclose(feed["x"], level, 1e-6)


def test_an_inpainting_mask_is_not_made_up(tmp_path):
    picture(4, 4).save(tmp_path / "a.png")
    proto = model("(float[1,3,4,4] image, float[1,1,4,4] mask) => (y) {y = Mul(image, mask)}")
    with pytest.raises(onnxlens.UsageError, match="real samples of mask"):
        onnxlens.check(
            proto,
            baseline=proto,
            min={"cosine": 0.9},
            inputs=tmp_path / "a.png",
            preprocess=written(tmp_path / "c.json", {"size": 4}),
        )


def test_a_pair_is_embedded_apart_and_ranked_together(tokenizer, tmp_path):
    pairs = written(
        tmp_path / "a.csv",
        "sentence1,sentence2,score\n"
        + "".join(f"{'good ' * 12},{'good ' * n}{'bad ' * (12 - n)},{n}\n" for n in range(12)),
    )
    text = "(int64[n,s] ids) => (y) {rows = Gather(table, ids) y = ReduceSum<keepdims=0>(rows, one)}"
    for table, task in (np.eye(8, dtype=np.float32), "embedding"), (np.eye(8, dtype=np.float32)[:, 3:4], "ranking"):
        proto = model(text, table=table, one=[1])
        answers = onnxlens.diff(
            proto, proto, run=True, inputs=pairs, preprocess=tokenizer, max_drop={"spearman": 1}
        ).data()["answers"]
        assert (answers["task"], answers["metrics"]["spearman"]["before"]) == (task, 1)


@pytest.mark.parametrize(("table", "loss"), [(np.eye(8)[::-1], 0), (np.ones((8, 8)), (1 - 2 / 3) ** 2)])
def test_pruning_steers_by_the_similarity_of_a_pair_and_not_by_its_vectors(tokenizer, tmp_path, table, loss):
    """They share two of their three tokens. A mirror keeps that similarity, and a table of ones makes it 1."""
    pairs = written(tmp_path / "a.csv", "sentence1,sentence2\ngood,bad\n")
    text = "(int64[n,s] ids) => (features) {rows = Gather(table, ids) features = ReduceSum<keepdims=0>(rows, one)}"
    before, after = (model(text, table=each.astype(np.float32), one=[1]) for each in (np.eye(8), table))
    answers = onnxlens.diff(before, after, run=True, inputs=pairs, preprocess=tokenizer).outputs.answers
    assert answers.loss > 1
    assert answers.typical_loss == pytest.approx(loss, abs=1e-5)
