"""The values of one graph during the walk."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property

from onnx import TensorProto, TypeProto

from onnxlens.algebra.types import Dim
from onnxlens.model.dtypes import dtype_name
from onnxlens.model.graph import Graph, Weight
from onnxlens.model.storage import AnyTensor, Array
from onnxlens.model.view import ModelView
from onnxlens.shapes.constraints import SizeConstraints
from onnxlens.shapes.provenance import Provenance
from onnxlens.shapes.tensor import MAX_VALUE_SIZE, Tensor, as_elements
from onnxlens.support.errors import ModelError, Unknown

_MAX_INDEX_LIST = 1024  # such as the sizes of a Split into many parts


class Scope:
    """The tensors of one graph by name, and the constraints that hold in it."""

    def __init__(
        self,
        view: ModelView,
        graph: Graph,
        constraints: SizeConstraints,
        given: Mapping[str, Tensor],
        outer: Scope | None = None,
    ) -> None:
        self.view = view
        self.graph = graph
        self.constraints = constraints
        self.data_sizes: dict[Tensor, list[Dim]] = {}
        self._values: dict[bytes, Array | None] = {}
        self.tensors = {**given, **{name: self._weight(weight) for name, weight in graph.weights.items()}}
        self.provenance: Provenance = Provenance(
            view, graph, self.tensors, constraints.table, outer.provenance if outer else None
        )
        self.trusts_declared_shapes: bool = outer.trusts_declared_shapes if outer else True

    def stored_tensor(self, dtype: str | None, proto: AnyTensor) -> Tensor:
        """A tensor from the file, with its contents if it is small."""
        shape = tuple(proto.dims)
        return Tensor(dtype, shape, self._contents(dtype, shape, proto))

    def check_readable(self, tensor: Tensor) -> None:
        """A constant that cannot be read does not depend on data, so it must not become a symbol."""
        if tensor.weight is not None:
            try:
                self.view.model.array(tensor.weight.proto)
            except ModelError as error:
                raise Unknown(str(error).rstrip(".")) from error

    def declared(self, name: str) -> Tensor:
        """What the file says of a value, for when inference has no answer."""
        declared = self.as_declared(name)
        usable = self.trusts_declared_shapes and None not in (declared.shape or ())
        return declared if usable else Tensor(declared.dtype)

    def as_declared(self, name: str) -> Tensor:
        """The same, however little that is. An axis with no number and no input's label is None."""
        if name not in self._declared_types:
            return Tensor()
        declared = self._declared_types[name].tensor_type
        sizes = (
            axis.dim_value if axis.HasField("dim_value") else self.constraints.table.lookup(axis.dim_param)
            for axis in declared.shape.dim
        )
        shape = tuple(None if size == -1 else size for size in sizes)
        return Tensor(dtype_name(declared.elem_type), shape if declared.HasField("shape") else None)

    @cached_property
    def _declared_types(self) -> dict[str, TypeProto]:
        return {value.name: value.type for value in (*self.graph.proto.value_info, *self.graph.proto.output)}

    def _weight(self, weight: Weight) -> Tensor:
        value = self._contents(weight.dtype, weight.shape, weight.proto)
        return Tensor(weight.dtype, weight.shape, value, weight=weight)

    def _contents(self, dtype: str | None, shape: tuple[int, ...], proto: AnyTensor) -> Array | None:
        limit = _MAX_INDEX_LIST if dtype == "int64" and len(shape) == 1 else MAX_VALUE_SIZE
        if math.prod(filter(None, shape)) > limit or dtype in (None, "string") or len(shape) > 32:
            return None
        key = proto.SerializeToString()  # exports repeat a few constants thousands of times
        if key not in self._values:
            self._values[key] = self._read(proto)
        return self._values[key]

    def _read(self, proto: AnyTensor) -> Array | None:
        try:
            return as_elements(self.view.model.array(proto))
        except ModelError:
            if isinstance(proto, TensorProto) and proto.data_location != TensorProto.EXTERNAL:
                raise
            return None  # a count can mostly do without the weights file
