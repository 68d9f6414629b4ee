"""A bicubic Resize of a weight, as two products.

Vision transformers stretch their position embeddings to the picture's size on every run, and ONNX Runtime's kernel is
slow. Resizing is linear along each axis, so resizing an identity matrix gives the matrix that does it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from onnxlens.api import Draft, Recipe, require
from onnxlens_builtin.transforms.rewriting import indices, node_rewrite

_SIZES = 3  # among its inputs
_LEAVE_AN_EQUAL_AXIS = "align_corners", "asymmetric", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"


def _as_products(op: Draft) -> str | None:
    if op.setting("mode") != "cubic":
        return None
    require(op.graph.tensor(op.input(0)).weight, "it resizes no stored weight, and a product would spread any NaN")
    shape = op.shape()
    require(shape[:2] != (1, 1), "it has one channel, as the identity that would replace it has")
    is_plain = not op.setting("axes") and op.setting("keep_aspect_ratio_policy") in (None, "stretch")
    require(op.input(_SIZES) and is_plain, "it is not given a size for each axis")
    is_of_images = len(shape) == 4 and op.shape(op.node.output[0])[:2] == shape[:2]
    require(is_of_images, "it does not resize just the last two axes")
    require(op.setting("coordinate_transformation_mode") in _LEAVE_AN_EQUAL_AXIS, "it shifts or crops too")
    height, width = shape[2:]
    sizes = op.Concat(op.input(_SIZES), indices(1, height, width), axis=0)

    def resized_identity(size: int, picks: tuple[int, ...]) -> str:
        identity = op.floats(np.eye(size)[None, None])
        return op.Resize(identity, op.input(1), op.input(2), op.Gather(sizes, indices(*picks)), **op.attributes)

    rows = resized_identity(height, (4, 4, 2, 5))  # 1, 1, the new height, the old
    columns = resized_identity(width, (4, 4, 6, 3))  # 1, 1, the old width, the new
    op.MatMul(rows, op.MatMul(op.input(0), columns))  # with the weight on the left, no quantizer takes it for a layer
    return "bicubic Resize written as two products"


TRANSFORMS = [
    replace(
        node_rewrite("resize-to-matmul", "Write a bicubic Resize of a weight as two products.", "Resize", _as_products),
        rewrites=(),
        recipes=[Recipe("quick Resize", objectives=["speed"], promise=lambda macs: 0.9)],
    )
]
