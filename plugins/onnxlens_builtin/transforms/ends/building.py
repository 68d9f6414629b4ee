"""Drafting nodes that come before a graph or after it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

from onnxlens.api import Array, Draft, Editor, ModelError, Unsuitable, dtype_code
from onnxlens_builtin.transforms.opset import raise_opset
from onnxlens_builtin.transforms.rewriting import indices

_OPS = {
    "add": "Add",
    "divide": "Div",
    "equal": "Equal",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "rint": "Round",
    "subtract": "Sub",
}


def require_opset(editor: Editor, opset: int) -> None:
    """Raises the model's, if it is lower."""
    try:
        raise_opset(editor, opset)
    except Unsuitable as reason:
        raise ModelError(f"The new nodes need opset {opset}, and {reason}.") from None
    editor.refresh()


class Addition(Draft):
    """Its nodes form a module of their own, which reports show and `extract` can cut at."""

    def __init__(self, editor: Editor, module: str, position: int) -> None:
        name = editor.fresh(f"/{module}/{module}")
        editor.main.insert(position, [NodeProto(op_type="Identity", name=name, output=[name])])
        super().__init__(editor.main, editor.main.nodes()[position])

    def finish(self, values: Mapping[str, str]) -> None:
        """Each value gets the name that it is listed under. Nodes that none of them needs are left out."""
        graph = self.graph
        first = graph.position(self.node)
        self.insert()
        added = [name for node in graph.nodes()[first : graph.position(self.node)] for name in node.output]
        graph.replace(self.node, [])
        for name, value in values.items():
            graph.rename(value, name)
        graph.remove_dead(name for name in added if name not in values.values())

    def sides(self, picture: str, first_axis: int) -> Traced:
        """Its height and its width."""
        axes = indices(first_axis, first_axis + 1)
        return Traced(self, self.Cast(self.Gather(self.Shape(picture), axes), to=TensorProto.DOUBLE))

    def numbers(self, values: Traced | Array, dtype: str) -> str | Array:
        """As an operand of that type."""
        if isinstance(values, Traced):
            return self.Cast(values.name, to=dtype_code(dtype))
        return np.asarray(values).astype(dtype)


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """A small value of the graph, on which NumPy's functions add nodes. It is float64, to round as Python does."""

    def __init__(self, draft: Draft, name: str) -> None:
        self._draft = draft
        self.name = name

    def __getitem__(self, index: int | list[int]) -> Traced:
        return self._add("Gather", self.name, np.array(index, np.int64))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **_: Any) -> Traced:
        if ufunc is np.trunc:  # older releases of the runtime have no Floor for float64
            return self._add("Cast", self._draft.Cast(self.name, to=TensorProto.INT64), to=TensorProto.DOUBLE)
        return self._add(_OPS[ufunc.__name__], *map(_operand, inputs))

    def __array_function__(self, function: Any, types: Any, arguments: Any, _: Any) -> Any:
        return self._add("Where", *map(_operand, arguments)) if function is np.where else NotImplemented

    def _add(self, op_type: str, *inputs: str | Array, **settings: Any) -> Traced:
        return Traced(self._draft, self._draft.add(op_type, *inputs, **settings))


def _operand(value: Any) -> str | Array:
    if isinstance(value, Traced):
        return value.name
    array = np.asarray(value)
    return array if array.dtype == bool else array.astype(np.float64)
