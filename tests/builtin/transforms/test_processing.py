"""add-preprocessing against Pillow, and add-postprocessing against answers that are worked out by hand."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image

import onnxlens
from toys import assert_close, floats, model, run, saved

REGISTRY = onnxlens.Registry()


def picture(height, width, seed=0):
    """Smooth, as photos are."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.BICUBIC)


def beside(proto, folder, **files):
    for name, settings in files.items():
        (folder / f"{name}.json").write_text(json.dumps(settings))
    return saved(proto, folder / "model.onnx")


def photos(folder, count=10):
    (folder / "photos").mkdir()
    for seed in range(count):
        picture(20 + 3 * seed, 45 - 2 * seed, seed).save(folder / "photos" / f"{seed}.png")
    return folder / "photos"


def added(source, name, options=None, **arguments):
    result = onnxlens.transform(source, name, options=options, registry=REGISTRY, **arguments).to_proto()
    onnx.checker.check_model(result, full_check=True)
    return result


def prepared(folder, port, settings, photo, more=""):
    """What a model that gives back its inputs is fed."""
    copies = " ".join(f"{name}_seen = Identity({name})" for name in ["x", *more.split()[1:]])
    outputs = ", ".join(f"{each}_seen" for each in filter(None, [f"{port} x", more]))
    proto = model(f"({port} x{more and ', '}{more}) => ({outputs}) {{ {copies} }}", 13, 7)
    result = added(beside(proto, folder, preprocessor_config=settings), "add-preprocessing", verify=False)
    assert [value.name for value in result.graph.input] == ["raw_image"]
    return run(result, raw_image=np.asarray(photo))


def assert_within_two_levels(got, expected, level=1):
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, 0, 2.01 * level)


@pytest.mark.parametrize(("height", "width", "resized"), [(40, 60, (30, 20)), (33, 11, (20, 60)), (20, 20, (20, 20))])
def test_a_picture_is_resized_cropped_and_normalised(height, width, resized, tmp_path):
    mean, deviation = [0.4, 0.5, 0.6], [0.2, 0.25, 0.5]
    settings = {
        "size": {"shortest_edge": 20},
        "crop_size": 16,
        "resample": 3,
        "image_mean": mean,
        "image_std": deviation,
    }
    (got,) = prepared(tmp_path, "float[n,3,h,w]", settings, photo := picture(height, width))
    left, top = ((side - 16) // 2 for side in resized)
    pixels = np.asarray(photo.resize(resized, Image.BICUBIC))[top : top + 16, left : left + 16]
    assert_within_two_levels(got, ((pixels / 255 - mean) / deviation).transpose(2, 0, 1)[None], 1 / 255 / 0.2)


def test_a_letterbox_with_its_channels_last_and_reversed(tmp_path):
    settings = {"size": {"longest_edge": 16}, "pad_center": True, "pad_value": 114, "do_flip_channel_order": True}
    (got,) = prepared(tmp_path, "uint8[16,16,3]", settings, photo := picture(20, 40))
    expected = np.full((16, 16, 3), 114.0)
    expected[4:12] = np.asarray(photo.resize((16, 8), Image.BILINEAR))[..., ::-1]
    assert_within_two_levels(got, expected)


def test_a_grey_line_of_text_keeps_its_proportions(tmp_path):
    (got,) = prepared(tmp_path, "float16[1,1,8,w]", {"size": {"height": 8}}, photo := picture(24, 50))
    assert_within_two_levels(
        got, np.asarray(photo.convert("L").resize((17, 8), Image.BILINEAR))[None, None] / 255, 1 / 255
    )


def test_the_mask_of_the_padding_is_made_too(tmp_path):
    settings = {"size": {"shortest_edge": 8, "longest_edge": 12}, "pad_size": {"height": 12, "width": 12}}
    pixels, mask = prepared(tmp_path, "float[n,3,h,w]", settings, picture(20, 40), "int64[n,h,w] pixel_mask")
    assert mask.tolist() == [[[1] * 12] * 6 + [[0] * 12] * 6]
    assert pixels[..., :6, :].any()
    assert not pixels[..., 6:, :].any()


def classifier(folder):
    body = "c = Conv<strides=[8,8]>(x, w) logits = Flatten(c)"
    proto = model(f"(float[n,3,8,8] x) => (float[n,3] logits) {{ {body} }}", w=(3, 3, 8, 8))
    config = {"architectures": ["ToyForImageClassification"], "id2label": {"0": "a", "1": "b", "2": "c"}}
    return beside(proto, folder, config=config, preprocessor_config={"size": 8, "image_mean": 0.5, "image_std": 0.5})


def test_a_model_with_both_ends_is_fed_and_judged_without_its_files(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    source, samples, out = classifier(tmp_path / "a/b"), photos(tmp_path), tmp_path / "raw.onnx"
    assert onnxlens.transform(source, "add-preprocessing", out, inputs=samples).verification.status == "verified"
    (task,) = onnxlens.diff(out, out, run=True, inputs=samples).outputs.answers.tasks
    assert (task.task, task.source) == ("classification", "config.json")
    assert "raw pictures already" in str(onnxlens.transform(out, "add-preprocessing", inputs=samples))
    onnxlens.transform(out, "add-postprocessing", both := tmp_path / "both.onnx")
    for before, after in (source, out), (out, source), (source, both), (both, source):
        assert onnxlens.check(after, baseline=before, inputs=samples, min={"top1": 0.9}).passed
    assert "Give samples" in onnxlens.diff(source, out, run=True).outputs.reason
    wrong = onnx.load(out)
    next(node for node in wrong.graph.node if node.op_type == "Transpose").attribute[0].ints[:] = [2, 1, 0]
    assert not onnxlens.check(wrong, baseline=source, inputs=samples, min={"cosine": 0.99}).passed


def test_preprocessing_is_judged_on_real_pictures(tmp_path):
    with pytest.raises(onnxlens.UsageError, match="Give real samples"):
        onnxlens.transform(classifier(tmp_path), "add-preprocessing")


def passing_on(shape, name="logits", more="", last="Identity"):
    return model(f"(float[{shape}] x{more}) => (float[{shape}] {name}) {{ {name} = {last}(x) }}")


def test_a_classifier_gives_labels_and_scores():
    result = added(passing_on("n,3"), "add-postprocessing", task="classification")
    labels, scores = run(result, x=np.log(np.float32([[1, 2, 5], [6, 1, 1]])))
    assert labels.tolist() == [2, 0]
    assert_close(scores, np.float32([[1, 2, 5], [6, 1, 1]]) / 8)


def test_one_logit_stands_for_two_classes():
    result = added(passing_on("n,1"), "add-postprocessing", task="classification")
    labels, scores = run(result, x=np.log(np.float32([[3], [1 / 3]])))
    assert labels.tolist() == [1, 0]
    assert_close(scores, np.float32([[0.25, 0.75], [0.75, 0.25]]))


def test_pixels_have_their_classes_on_the_second_axis():
    labels, scores = run(added(passing_on("n,5,h,w"), "add-postprocessing", task="segmentation"), x=floats(2, 5, 3, 4))
    assert_close(labels, floats(2, 5, 3, 4).argmax(1))
    assert_close(scores.sum(1), np.ones((2, 3, 4), np.float32))


def test_tags_have_a_threshold():
    result = added(passing_on("n,3", "scores", last="Sigmoid"), "add-postprocessing", {"threshold": 0.7})
    labels, scores = run(result, x=np.log(np.float32([[1, 2, 3]])))
    assert labels.tolist() == [[False, False, True]]
    assert_close(scores, np.float32([[1 / 2, 2 / 3, 3 / 4]]))


@pytest.mark.parametrize(
    ("options", "task", "message"),
    [
        ({}, None, "Nothing says what 'y' is"),
        ({"threshold": 0.5}, "classification", "--threshold does nothing"),
        ({}, "values", "only these are decoded"),
    ],
)
def test_nothing_is_decoded_on_a_guess(options, task, message):
    with pytest.raises(onnxlens.UsageError, match=message):
        added(passing_on("n,3", "y"), "add-postprocessing", options, task=task)


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [("mean", [[3, 4], [4, 3]]), ("first", [[5, 0], [0, 5]]), ("last", [[0, 5], [5, 0]]), ("max", [[3, 4], [4, 3]])],
)
def test_pooling_leaves_out_padding_on_either_side(pooling, expected):
    result = added(passing_on("n,s,2", "y", ", int64[n,s] mask"), "add-postprocessing", {"pooling": pooling})
    x = np.float32([[[3, 0], [0, 4], [9, 9]], [[np.nan, 9], [0, 3], [4, 0]]])
    assert_close(run(result, x=x, mask=np.int64([[1, 1, 0], [0, 1, 1]]))[0], np.float32(expected) / 5)


@pytest.mark.parametrize("pooling", ["mean", "first", "last", "max"])
def test_a_row_that_is_all_padding_is_pooled_to_zeros(pooling):
    result = added(passing_on("n,s,2", "y", ", int64[n,s] mask"), "add-postprocessing", {"pooling": pooling})
    x = np.float32([[[-3, -4], [9, 9]], [[9, 9], [9, 9]]])
    assert_close(run(result, x=x, mask=np.int64([[1, 0], [0, 0]]))[0], np.float32([[-0.6, -0.8], [0, 0]]))


def test_a_folder_says_how_to_pool(tmp_path):
    (tmp_path / "1_Pooling").mkdir()
    source = beside(passing_on("n,s,2", "y"), tmp_path, **{"1_Pooling/config": {"pooling_mode_cls_token": True}})
    assert run(added(source, "add-postprocessing"), x=np.float32([[[2, 0], [0, 7]]]))[0].tolist() == [[1, 0]]


def detector(**outputs):
    """Each is a table with a row for dark pictures and one for bright ones."""
    nodes = " ".join(f"{name} = Gather({name}_table, row)" for name in outputs)
    declared = ", ".join(f"float[n,{','.join(map(str, each.shape[1:]))}] {name}" for name, each in outputs.items())
    body = f"m = ReduceMean<keepdims=0>(x, axes) bright = Greater(m, half) row = Cast<to=7>(bright) {nodes}"
    tables = {f"{name}_table": each for name, each in outputs.items()}
    return model(f"(float[n,3,h,w] x) => ({declared}) {{ {body} }}", axes=[1, 2, 3], half=np.float32(0.5), **tables)


def queries():
    """Two classes, and then "no object"."""
    dark = [[1, 8, 1], [1, 1, 98], [90, 5, 5], [1, 1, 98]]
    bright = [[1, 1, 98], [1, 1, 98], [1, 1, 98], [75, 5, 20]]
    boxes = [[0.5, 0.5, 0.5, 0.5], [0.1] * 4, [0.25, 0.5, 0.5, 1], [0.5, 0.5, 1, 1]]
    return detector(logits=np.log(np.float32([dark, bright])), pred_boxes=np.float32([boxes] * 2))


def test_queries_become_corners_in_pixels_with_the_best_first():
    x = np.float32([0, 1]).reshape(2, 1, 1, 1) * np.ones((3, 10, 20), np.float32)
    boxes, scores, labels = run(added(queries(), "add-postprocessing"), x=x)
    assert_close(boxes, np.float32([[[0, 0, 10, 10], [5, 2.5, 15, 7.5]], [[0, 0, 20, 10], [0, 0, 0, 0]]]))
    assert_close(scores, np.float32([[0.9, 0.8], [0.75, 0]]))
    assert labels.tolist() == [[0, 1], [0, -1]]


def test_a_threshold_that_no_box_reaches_says_that_little_was_tried():
    report = onnxlens.transform(queries(), "add-postprocessing", options={"threshold": 0.95})
    assert report.verification.coverage.nearly_constant == ("boxes", "scores", "labels")
    assert run(report.to_proto(), x=floats(1, 3, 4, 4))[0].shape == (1, 0, 4)


def anchors(*details):
    """The second covers the first and has its class. The third covers it too, and has another."""
    rows = [[8, 8, 8, 4, 0.9, 0.1], [8.2, 8, 8, 4, 0.8, 0.1], [8, 8, 8, 4, 0.3, 0.6], *[[3, 3, 2, 2, 0.1, 0.2]] * 9]
    proto = detector(output0=np.float32([[[*row, *details] for row in rows]] * 2).transpose(0, 2, 1))
    onnx.helper.set_model_props(proto, {"task": "detect", "names": "{0: 'a', 1: 'b'}"})
    return proto


def test_anchors_are_suppressed_within_their_class():
    boxes, scores, labels = run(added(anchors(), "add-postprocessing"), x=floats(1, 3, 16, 16))
    assert boxes.tolist() == [[[4, 6, 12, 10]] * 2]
    assert_close(scores, np.float32([[0.9, 0.6]]))
    assert labels.tolist() == [[0, 1]]


def test_keypoints_are_refused():
    with pytest.raises(onnxlens.UsageError, match="keypoints"):
        added(anchors(5, 5), "add-postprocessing")


def test_boxes_come_in_the_pixels_of_the_raw_picture(tmp_path):
    settings = {"size": {"longest_edge": 16}, "pad_size": 16, "pad_center": True}
    source, samples = beside(anchors(), tmp_path, preprocessor_config=settings), photos(tmp_path)
    both = added(source, ["add-preprocessing", "add-postprocessing"], inputs=samples)
    # 32 by 64 is shrunk four times, and gets four rows above it.
    assert run(both, raw_image=np.asarray(picture(32, 64)))[0][0, 0].tolist() == [16, 8, 48, 24]
    with pytest.raises(onnxlens.UsageError, match="before the postprocessing"):
        added(source, ["add-postprocessing", "add-preprocessing"], inputs=samples)


@pytest.mark.parametrize("steps", [[], ["add-preprocessing"], ["add-preprocessing", "add-postprocessing"]])
def test_drawn_boxes_fit_whatever_ends_a_detector_has(steps, tmp_path):
    settings = {"size": {"longest_edge": 16}, "pad_size": 16, "pad_center": True}
    source = beside(queries(), tmp_path, preprocessor_config=settings)
    (folder := tmp_path / "drawn").mkdir()
    Image.new("RGB", (64, 32)).save(folder / "0.png")
    # The middle half of the square of 16 is the middle half of the picture's width, and all of its height.
    truth = {
        "images": [{"id": 0, "file_name": "0.png", "width": 64, "height": 32}],
        "annotations": [{"id": 1, "image_id": 0, "category_id": 1, "bbox": [16, 0, 32, 32]}],
        "categories": [{"id": 1, "name": "b"}],
    }
    (folder / "annotations.json").write_text(json.dumps(truth))
    onnxlens.transform(source, steps, out := tmp_path / "out.onnx", inputs=folder)
    assert onnxlens.diff(out, out, run=True, inputs=folder).outputs.answers.metrics["map"].before == 1


def test_pictures_may_be_thinned(tmp_path):
    report = onnxlens.transform(classifier(tmp_path), "add-preprocessing", inputs=photos(tmp_path), max_samples=4)
    assert (report.verification.status, report.verification.answers.samples) == ("verified", 4)


def test_prepared_arrays_cannot_judge_preprocessing(tmp_path):
    with pytest.raises(onnxlens.UsageError, match="pictures in place of arrays"):
        onnxlens.transform(classifier(tmp_path), "add-preprocessing", inputs=[{"x": floats(1, 3, 8, 8)}])


def test_sizes_stay_in_float64_when_the_rest_becomes_float32(tmp_path):
    proto = model("(float16[n,3,h,w] x) => (float16[n,3,h,w] y) { y = Neg(x) }")
    source = beside(proto, tmp_path, preprocessor_config={"size": {"shortest_edge": 800, "longest_edge": 1333}})
    result = added(source, ["add-preprocessing", "to-fp32"], verify=False)
    width = int(1333 * 172 / 369 * 369 / 172)  # which is 1332, and in float32 is not
    assert run(result, raw_image=np.asarray(picture(172, 369)))[0].shape == (1, 3, 621, width)


def test_a_number_for_each_of_two_samples_is_not_two_classes():
    proto = model("(float[2,1] x) => (float[2] y) { y = Squeeze(x) }")
    labels, _ = run(added(proto, "add-postprocessing", task="classification"), x=np.float32([[3], [2]]))
    assert labels.tolist() == [1, 1]


def test_with_a_cache_the_end_of_the_mask_counts():
    ports = "int64[n,s] input_ids, int64[n,total_sequence_length] attention_mask"
    proto = model(f"({ports}) => (float[n,s,2] y) {{ y = Gather(t, input_ids) }}", t=np.float32([[1, 0], [0, 2]]))
    result = added(proto, "add-postprocessing", {"pooling": "last"})
    assert run(result, input_ids=np.int64([[0, 1, 0]]), attention_mask=np.int64([[1, 1, 1, 1, 0]]))[0].tolist() == [
        [0, 1]
    ]


def test_the_output_that_was_decoded_is_the_one_that_is_compared():
    proto = model("(float[n,3] x) => (float[n,3] a, float[n,3] b) { a = Relu(x) b = Neg(x) }")
    result = added(proto, "add-postprocessing", task="classification", judge=["b"])
    assert onnxlens.diff(proto, result, run=True).outputs.status == "verified"


def test_boxes_leave_out_the_padding_of_a_renamed_mask():
    proto = queries()
    proto.graph.input.append(onnx.helper.make_tensor_value_info("pixel_mask", onnx.TensorProto.INT64, ["n", "h", "w"]))
    result = added(proto, [("interface", {"rename": {"pixel_mask": "valid"}}), "add-postprocessing"])
    valid = np.pad(np.ones((1, 4, 6), np.int64), [(0, 0), (0, 4), (0, 2)])
    assert run(result, x=np.ones((1, 3, 8, 8), np.float32), valid=valid)[0].tolist() == [[[0, 0, 6, 4]]]


def test_the_unit_of_listed_boxes_is_learnt_from_a_sample_that_has_some():
    rows = np.zeros((2, 8, 6), np.float32)
    rows[1, 0] = 1, 2, 5, 6, 0.9, 3
    with pytest.raises(onnxlens.UsageError, match="found no box"):
        added(detector(rows=rows), "add-postprocessing", task="detection")
    samples = [{"x": np.full((1, 3, 8, 8), level, np.float32)} for level in (0, 1)]
    result = added(detector(rows=rows), "add-postprocessing", task="detection", inputs=samples)
    assert run(result, **samples[1])[0].tolist() == [[[1, 2, 5, 6]]]


def test_a_threshold_is_not_changed_afterwards():
    once = added(queries(), "add-postprocessing", {"threshold": 0.5})
    assert added(once, "add-postprocessing", {"threshold": 0.5}) == once
    with pytest.raises(onnxlens.UsageError, match="start from the original"):
        added(once, "add-postprocessing", {"threshold": 0.6})


def test_ends_as_they_were_first_noted_are_still_read(tmp_path):
    recipe = {"size": {"height": 8, "width": 8}, "resample": 2, "crop": None, "scale": 1, "mean": 0, "deviation": 1}
    recipe |= {"padded": None, "is_bgr": False, "divisor": 1, "on_white": False, "is_centred": False, "pad_value": None}
    ends = {
        "renamed": {"photo": "raw_image", "y": "logits"},
        "add-preprocessing": {
            "options": {},
            "input": "raw_image",
            "preparation": {"recipe": recipe, "wanted": [8, 8], "has_mask": False},
        },
        "config.json": {"architectures": ["ToyForImageClassification"]},
    }
    proto = model(
        "(uint8[height,width,3] photo) => (float[1,3] y) { f = Cast<to=1>(photo) m = ReduceMean(f, axes) y = Flatten<axis=2>(m) }",
        axes=[0, 1],
    )
    onnx.helper.set_model_props(proto, {"onnxlens.ends": json.dumps(ends)})
    answers = onnxlens.diff(proto, proto, run=True, inputs=photos(tmp_path)).outputs.answers
    assert (answers.samples, answers.tasks[0].source) == (10, "config.json")


def test_answers_that_are_never_finite_verify_nothing():
    proto = model("(float[n,4] x) => (float[n,4] features) { features = Mul(x, k) }", k=np.float32("nan"))
    with pytest.raises(onnxlens.VerificationError, match="No output is finite"):
        onnxlens.transform(proto, "add-postprocessing")
