"""A detector's head as nodes: boxes as corners in pixels, with their scores and classes, the best first."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxlens.api import Array, Draft, Run, Unsuitable, require
from onnxlens_builtin.samples.placing import PREPROCESSING, Preparation, Sides
from onnxlens_builtin.tasks import evidence
from onnxlens_builtin.tasks.detection import MOST_BOXES, MOST_OVERLAP, are_shares, boxes_above, rows_of
from onnxlens_builtin.tasks.heads import Anchors, Columns, Head, Queries
from onnxlens_builtin.transforms.ends.building import Addition, Traced
from onnxlens_builtin.transforms.ends.decoders import Arrays, Decoder
from onnxlens_builtin.transforms.rewriting import indices

_AS_CORNERS = [1, 0, 1, 0]  # from a height and a width
_TO_EDGES = np.array([-0.5, -0.5, 0.5, 0.5], np.float32)
_NO_CLASS = -1


class Detection(Decoder):
    """In a batch, a picture with fewer boxes than the others gets rows of zeros, whose class is -1."""

    def build(self, draft: Addition, *outputs: str) -> dict[str, str]:
        rows = rows_of(self._rows(*self.example[:2])[0], self.claim)
        require(rows.shape[1] == 6, "it also has keypoints, masks or angles")
        boxes, scores, labels = self._read(draft, *outputs)
        has_boxes = rows[:, :4].any()
        require(has_boxes, "it found no box, which would show their unit. Give pictures with objects as --inputs")
        if not self._head.are_corners:
            halves = draft.Mul(draft.Gather(boxes, indices(2, 3, 2, 3), axis=2), _TO_EDGES)
            boxes = draft.Add(draft.Gather(boxes, indices(0, 1, 0, 1), axis=2), halves)
        if are_shares(rows):
            boxes = draft.Mul(boxes, self._extent(draft))
        threshold = np.float32(self.threshold)
        scores = draft.Where(draft.Greater(scores, threshold), scores, np.float32(0))
        if self._head.needs_suppression:
            scores = self._suppressed(draft, boxes, scores, labels)
        if preparation := Preparation.noted_in(self.ends):
            shift, factor = _to_raw(preparation, draft.sides(self._raw, 0))
            boxes = draft.Mul(draft.Add(boxes, draft.numbers(shift, "float32")), draft.numbers(factor, "float32"))
        return self._listed(draft, boxes, scores, labels)

    def _read(self, draft: Draft, *outputs: str) -> tuple[str, str, str]:
        """[batch, boxes, 4], and each box's score and class."""
        read = self._head.read
        if isinstance(read, Queries):
            boxes, scores = outputs
            if not read.are_probabilities:
                scores = draft.Softmax(scores, axis=-1) if read.has_no_object else draft.Sigmoid(scores)
            scores = _columns(draft, scores, 0, -1) if read.has_no_object else scores
        elif isinstance(read, Anchors):
            rows = outputs[0] if read.by_rows else draft.Transpose(outputs[0], perm=[0, 2, 1])
            boxes = _columns(draft, rows, 0, 4)
            scores = _columns(draft, rows, 4 + read.has_objectness, 4 + read.scores)
            scores = draft.Mul(_columns(draft, rows, 4, 5), scores) if read.has_objectness else scores
        elif isinstance(read, Columns) and self._output.ndim == 3 and len(read.order) == 6:
            parts = read.order[:4], *read.order[4:]
            boxes, scores, labels = (draft.Gather(outputs[0], np.array(each, np.int64), axis=2) for each in parts)
            return boxes, scores, draft.Cast(labels, to=TensorProto.INT64)
        else:
            raise Unsuitable("it lists its boxes already")
        return boxes, draft.ReduceMax(scores, axes=[2], keepdims=0), draft.ArgMax(scores, axis=2, keepdims=0)

    def _extent(self, draft: Addition) -> str | Array:
        if preparation := Preparation.noted_in(self.ends):
            return draft.numbers(preparation.extent(draft.sides(self._raw, 0))[_AS_CORNERS], "float32")
        found = evidence.picture_input(self.example)
        if found is None:
            raise Unsuitable("its boxes are in shares of a picture, and it takes none")
        mask = self.example.inputs.get(self._head.mask)
        if mask is None or mask.shape[-2:] != evidence.picture_size(self.example):
            return draft.numbers(draft.sides(*found)[_AS_CORNERS], "float32")
        ones = draft.Cast(self._head.mask, to=TensorProto.FLOAT)
        width, height = (draft.ReduceSum(draft.ReduceMax(ones, axes=[each]), axes=[1, 2]) for each in (1, 2))
        return draft.Concat(width, height, width, height, axis=2)

    def _suppressed(self, draft: Draft, boxes: str, scores: str, labels: str) -> str:
        """Each box competes in its best class alone. One that loses gets a score of 0."""
        read = self._head.read
        classes = np.arange(read.scores - read.has_objectness if isinstance(read, Anchors) else 1, dtype=np.int64)
        is_own = draft.Equal(draft.Unsqueeze(labels, axes=[1]), classes[:, None])
        by_class = draft.Where(is_own, draft.Unsqueeze(scores, axes=[1]), np.float32(0))
        limits = indices(MOST_BOXES), np.array([MOST_OVERLAP], np.float32), np.array([self.threshold], np.float32)
        places = draft.Gather(draft.NonMaxSuppression(boxes, by_class, *limits), indices(0, 2), axis=1)
        return draft.ScatterND(draft.Mul(scores, np.float32(0)), places, draft.GatherND(scores, places))

    def _listed(self, draft: Draft, boxes: str, scores: str, labels: str) -> dict[str, str]:
        found = draft.ReduceSum(draft.Cast(draft.Greater(scores, np.float32(0)), to=TensorProto.INT64), axes=[1])
        most = draft.ReduceMax(found, axes=[0], keepdims=0)
        most = draft.Min(most, indices(MOST_BOXES)) if self._head.needs_suppression else most
        scores, order = draft.add_several("TopK", 2, scores, most, axis=1)
        is_box = draft.Greater(scores, np.float32(0))
        boxes = draft.GatherElements(boxes, draft.Tile(draft.Unsqueeze(order, axes=[2]), indices(1, 1, 4)), axis=1)
        return {
            "boxes": draft.Where(draft.Unsqueeze(is_box, axes=[2]), boxes, np.float32(0)),
            "scores": scores,
            "labels": draft.Where(is_box, draft.GatherElements(labels, order, axis=1), np.array(_NO_CLASS, np.int64)),
        }

    def expected(self, inputs: Arrays, outputs: Arrays) -> Arrays:
        found = [boxes_above(run, self.claim, self.threshold) for run in self._rows(inputs, outputs)]
        pictures = np.concatenate([np.full(len(each.scores), number) for number, each in enumerate(found)])
        corners, scores, labels = (np.concatenate([each[part] for each in found]) for part in range(3))
        if preparation := Preparation.noted_in(self.ends):
            shift, factor = _to_raw(preparation, np.array(inputs[self._raw].shape[:2]))
            corners = (corners + shift) * factor
        return _in_one_order(pictures, corners.astype(np.float32), scores.astype(np.float32), labels)

    def comparable(self, outputs: Arrays) -> Arrays:
        is_box = outputs["labels"] != _NO_CLASS
        listed = (outputs[name][is_box] for name in ("boxes", "scores", "labels"))
        return {**outputs, **_in_one_order(np.nonzero(is_box)[0], *listed)}

    @property
    def description(self) -> str:
        suppressed = f", without overlaps of over {MOST_OVERLAP:.0%}" if self._head.needs_suppression else ""
        return f"detection, above {self.threshold:g}{suppressed}"

    def _rows(self, inputs: Arrays, outputs: Arrays) -> list[Run]:
        """A run for each picture."""
        count = len(outputs[self.claim.outputs[0]])
        if count == 1 or self._output.ndim != 3:
            return [Run(inputs, outputs)]

        def of_row(arrays: Arrays, row: int) -> Arrays:
            return {name: each[[row]] for name, each in arrays.items() if np.shape(each)[:1] == (count,)}

        return [Run(of_row(inputs, row), of_row(outputs, row)) for row in range(count)]

    @property
    def _head(self) -> Head:
        head: Head = self.claim.layout
        return head

    @property
    def threshold(self) -> float:
        return self._head.threshold if self.setting is None else float(self.setting)

    @property
    def _raw(self) -> str:
        first = self.ends[PREPROCESSING]["input"]
        return next(name for name in self.example.inputs if self._first_name(name) == first)


def _columns(draft: Draft, rows: str, start: int, end: int) -> str:
    return draft.Slice(rows, indices(start), indices(end), indices(2))


def _to_raw(preparation: Preparation, sides: Traced | Array) -> tuple[Sides, Sides]:
    """What to add to corners, and then multiply them by, to undo the padding, the crop and the resize."""
    placing = preparation.placing(sides)
    return (placing.cut - placing.margin)[_AS_CORNERS], (sides / placing.resized)[_AS_CORNERS]


def _in_one_order(pictures: Array, boxes: Array, scores: Array, labels: Array) -> Arrays:
    """By their places, as rounding decides the order of two nearly equal scores."""
    order = np.lexsort((boxes @ np.sqrt([1, 2, 3, 5]), labels, pictures))
    return {"boxes": boxes[order], "scores": scores[order], "labels": labels[order].astype(np.int64)}
