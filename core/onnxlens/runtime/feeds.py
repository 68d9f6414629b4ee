"""Inputs to run a model on: the user's where given, and otherwise seeded ones."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping

import numpy as np
from onnx import ModelProto

from onnxlens.algebra import dims
from onnxlens.model.dtypes import is_float, numpy_dtype
from onnxlens.model.graph import Graph
from onnxlens.model.storage import Array
from onnxlens.shapes.binding import Sizes, bind_inputs, fill
from onnxlens.shapes.roles import is_mask
from onnxlens.shapes.samples import Sample
from onnxlens.shapes.symbols import SymbolTable
from onnxlens.shapes.tensor import Tensor
from onnxlens.support.errors import RunError, SizeError, UsageError

MAX_INPUT_ELEMENTS = 2**30


def feeds(
    inputs: Mapping[str, Tensor], given: Sizes, sizes: Mapping[str, int], model: ModelProto | None = None
) -> Iterator[dict[str, Array]]:
    """Feeds to try in turn. Made-up integers are 0 or 1, which suits any index or mask; some need all 0."""
    concrete = {name: _concrete(name, tensor, sizes) for name, tensor in inputs.items()}
    own = {name: fill(name, concrete[name], value) for name, value in given.values.items() if name in inputs}
    if len(own) == len(concrete):
        yield {name: own[name] for name in concrete}
        return
    open_integers = any(name not in own and not is_float(tensor.dtype) for name, tensor in inputs.items())
    for integer in (None, 1, 0) if open_integers else (None,):
        random = np.random.default_rng(0)
        yield {n: own[n] if n in own else _made_up(t, is_mask(n, model), random, integer) for n, t in concrete.items()}


def _concrete(name: str, tensor: Tensor, sizes: Mapping[str, int]) -> Tensor:
    if tensor.shape is None or tensor.dtype is None:
        raise RunError(f"The input '{name}' has no tensor shape to run it at. Give it one with --shape")
    shape = tuple(dims.substitute(size, sizes) for size in tensor.shape)
    if math.prod(shape) > MAX_INPUT_ELEMENTS:
        raise RunError(f"The input '{name}' is above the limit of {MAX_INPUT_ELEMENTS:,} elements for a run")
    return Tensor(tensor.dtype, shape)


def _made_up(tensor: Tensor, is_all_ones: bool, random: np.random.Generator, integer: int | None) -> Array:
    shape = tuple(map(int, tensor.shape or ()))
    if tensor.dtype == "string":
        return np.full(shape, "a", dtype=object)
    if is_all_ones:
        contents: Array = np.ones(shape)
    elif is_float(tensor.dtype):
        contents = random.standard_normal(shape, np.float32)
    elif integer is None and len(shape) > 1:
        contents = random.integers(0, 256 if tensor.dtype == "uint8" and len(shape) > 2 else 2, shape)  # a picture
    else:  # a vector or a scalar is often a length or a count, where 0 would skip the work
        contents = np.full(shape, 1 if integer is None else integer)
    return np.asarray(contents).astype(numpy_dtype(tensor.dtype))


class SampleFeeds:
    """The user's samples as feeds. What one leaves out is made up, at `sizes` where the sample does not decide."""

    def __init__(self, graph: Graph, given: Sizes, sizes: Mapping[str, int]) -> None:
        self._graph, self._given, self._sizes = graph, given, sizes
        self._inputs: dict[Hashable, dict[str, Tensor]] = {}
        """By a sample's shapes, as binding them takes longer than a small model's run."""

    def of(self, sample: Sample) -> dict[str, Array]:
        """In the model's own types."""
        try:
            own = self._given.of_sample(sample)
            shapes = tuple(own.shapes.items())
            if shapes not in self._inputs:
                self._inputs[shapes] = self._bound(own)
            return next(feeds(self._inputs[shapes], own, {}))
        except (UsageError, SizeError) as error:
            context = "" if sample.name in str(error) else f"{sample.name} does not fit the model. "
            raise UsageError(f"{context}{error}") from error

    def _bound(self, own: Sizes) -> dict[str, Tensor]:
        table = SymbolTable({}, may_assume=True)
        inputs = bind_inputs(self._graph, own, table)
        sizes = {name: self._sizes.get(name, 1) for name in table.symbols}
        return {name: _concrete(name, tensor, sizes) for name, tensor in inputs.items()}
