"""Each kind of head gives the same boxes, in whatever order."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxlens
from answers import compared, gate
from toys import model

PICTURES, BOXES, CLASSES = 6, 20, 3
CENTRES = np.array([[40 + 100 * (n % 5), 40 + 100 * (n // 5), 50, 50] for n in range(BOXES)], np.float32)
KINDS = np.arange(BOXES) % CLASSES
PICTURE = {"picture": (8, 8)}


def corners(centres):
    return np.c_[centres[:, :2] - centres[:, 2:] / 2, centres[:, :2] + centres[:, 2:] / 2]


def by_class(scores, kinds):
    return np.eye(CLASSES)[kinds] * scores[:, None]


def detr(centres, scores, kinds):
    logits = np.log(np.c_[by_class(scores, kinds), 1 - scores] + 1e-6)
    return {"logits": logits, "pred_boxes": centres / 500}


def yolo(centres, scores, kinds):
    """Each box has a weaker twin, which suppression removes."""
    rows = np.c_[centres, by_class(scores, kinds)]
    return {"output0": np.r_[rows, rows * ([1] * 4 + [0.9] * CLASSES) + ([1] * 4 + [0] * CLASSES)].T}


def old_yolo(centres, scores, kinds):
    return {"output0": np.c_[centres, scores, np.eye(CLASSES)[kinds]]}


def rows(centres, scores, kinds):
    return {"found": np.c_[corners(centres), scores, kinds]}


def apart(centres, scores, kinds):
    return {"labels": kinds, "boxes": corners(centres), "scores": scores}


HEADS = [detr, yolo, old_yolo, rows, apart]


def outputs(head, order=slice(None), shift=0, lost=0, renamed=0):
    """Half of the boxes are confident."""
    scores = np.where((np.arange(BOXES) < 10) & (np.arange(BOXES) >= lost), 0.95, 0.01)
    kinds = np.where(np.arange(BOXES) < renamed, (KINDS + 1) % CLASSES, KINDS)
    made = head((CENTRES + np.float32([shift, 0, 0, 0]))[order], scores[order], kinds[order])
    return {
        name: np.stack([array.astype("f" if array.dtype.kind == "f" else array.dtype)] * PICTURES)
        for name, array in made.items()
    }


def boxes(head, **damage):
    scores = compared(outputs(head), outputs(head, **damage), model=PICTURE, task="detection").answers.metrics
    return scores["boxes"].kept / PICTURES, scores["boxes"].count / PICTURES, scores["overlap"].value


@pytest.mark.parametrize("head", HEADS)
def test_boxes_that_vanish_move_or_change_their_class(head):
    assert boxes(head, lost=3) == (7, 10, 1)
    assert boxes(head, renamed=2) == (8, 12, 1)
    assert boxes(head, shift=10) == pytest.approx((10, 10, 40 / 60), abs=1e-5)
    assert boxes(head, shift=20) == (0, 20, None)


@settings(max_examples=15, deadline=None)
@given(st.sampled_from(HEADS), st.permutations(range(BOXES)), st.integers(0, 2))
def test_the_order_of_boxes_changes_no_verdict(head, order, lost):
    report = gate(outputs(head), outputs(head, list(order), lost=lost), model=PICTURE, min={"boxes": "90%"})
    assert report.passed == (lost <= 1)


def test_boxes_that_all_shift_a_little_fail_by_default():
    assert "overlap" in gate(outputs(detr), outputs(detr, shift=5), model=PICTURE).failures[0]


def test_a_list_that_the_graph_cuts_may_change_its_length():

    text = """(float[1,20,6] x) => (found) {b = Slice(x, zero, four, two) s = Gather<axis=2>(x, score) t = Transpose<perm=[0,2,1]>(s)
        picked = NonMaxSuppression(b, t, most, overlap, least) at = Gather<axis=1>(picked, last) row = Squeeze(x) found = Gather(row, at)}"""
    stored = {"zero": [0], "four": [4], "two": [2], "score": [4], "most": [99], "overlap": np.float32([0.5]), "last": 2}
    before, after = (model(text, **stored, least=np.float32([least])) for least in (0.5, 0.001))
    inputs = [{"x": outputs(rows, shift=shift)["found"][:1]} for shift in range(4)]
    report = onnxlens.check(after, baseline=before, inputs=inputs, min={"boxes": "100%"})
    assert report.passed
    assert report.data()["answers"]["task_from"] == "the graph"


def pose(centres, scores, kinds):
    return {"output0": np.tile(np.c_[centres, scores, centres[:, :2] + 5], (2, 1)).T}


def with_masks(centres, scores, kinds):
    return {**apart(centres, scores, kinds), "masks": np.eye(BOXES)[centres[:, 0].astype(int) // 100].reshape(-1, 4, 5)}


@pytest.mark.parametrize(("head", "name"), [(pose, "output0"), (with_masks, "masks")])
def test_details_go_with_their_boxes(head, name):
    arguments = {"model": PICTURE, "min": {"boxes": "90%"}}
    assert gate(outputs(head), outputs(head, slice(None, None, -1)), **arguments).passed
    damaged = outputs(head)
    damaged[name][:, 5:] = 0
    assert "box_details" in gate(outputs(head), damaged, **arguments).failures[0]


def test_a_first_picture_without_boxes_does_not_hide_which_output_has_the_scores():
    before = outputs(apart)
    before = {"boxes": before["boxes"], "classes": np.float32(before["labels"] > 1), "scores": before["scores"]}
    for array in before.values():
        array[0] = 0
    after = {**before, "scores": before["scores"] / 100}
    assert "keeps 0 of 50 boxes" in gate(before, after, min={"boxes": "90%"}).failures[0]


def test_anchors_in_rows_need_not_have_a_score_for_any_object():
    def turned(centres, scores, kinds):
        return {"output0": np.r_[yolo(centres, scores, kinds)["output0"].T, np.zeros((9, 7))]}

    assert boxes(turned, lost=3) == (7, 10, 1)
