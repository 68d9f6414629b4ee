"""How many samples one run holds. A file with a batch of twelve holds twelve."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

from onnxlens.model.graph import Graph
from onnxlens.model.storage import Array
from onnxlens.shapes.binding import declared_axes

_A_BATCH = re.compile(r"batch(_?size)?", re.IGNORECASE)
_NOT_A_BATCH = re.compile(r"seq|time|frame|length|token|node|^[st]$", re.IGNORECASE)


def row_count(graph: Graph, feed: Mapping[str, Array], output_shapes: Collection[tuple[object, ...]]) -> int:
    """The first axis of the first input that has several, if it is called a batch or an output has it too."""
    leading = leading_sizes(output_shapes)
    for value in graph.inputs:
        array = feed.get(value.name)
        if array is not None and (array.ndim > 1 or (array.ndim and array.dtype.kind in "OU")):
            label, *_ = declared_axes(value) or [None]
            is_kept = len(array) in leading and not _NOT_A_BATCH.search(str(label))
            return max(len(array), 1) if is_kept or _A_BATCH.fullmatch(str(label)) else 1
    return 1


def leading_sizes(output_shapes: Collection[tuple[object, ...]]) -> set[object]:
    """Those that may be a batch: the first, or the second where a recurrent layer puts time or its direction first."""
    return {size for shape in output_shapes for size in shape[: 2 if len(shape) > 2 else 1]}


def open_batches(graph: Graph, feed: Mapping[str, Array], rows: int) -> dict[str, int]:
    """By input, the axis that holds these rows. Empty unless they can be taken apart."""
    found = {}
    for value in (value for value in graph.inputs if value.name in feed):
        shape = feed[value.name].shape
        labels = declared_axes(value) or [None] * len(shape)
        leading = [axis for axis in range(2 if len(shape) > 2 else 1) if shape[axis : axis + 1] == (rows,)]
        opened = [axis for axis in leading if not isinstance(labels[axis], int)]
        if opened and labels[opened[0]] and labels.count(labels[opened[0]]) > 1:
            return {}  # it relates each row to the others
        if opened:
            found[value.name] = opened[0]
        elif 0 in leading:
            return {}
    return found


def some_rows(feed: Mapping[str, Array], axes: Mapping[str, int], rows: Sequence[int]) -> dict[str, Array]:
    """A feed with only these rows of the inputs that are batched."""
    return {name: array.take(rows, axes[name]) if name in axes else array for name, array in feed.items()}
