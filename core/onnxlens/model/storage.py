"""A model, and the files in which its tensors lie."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import ModelProto, SparseTensorProto, TensorProto, helper, numpy_helper

from onnxlens.model import wire
from onnxlens.model.dtypes import dtype_bits, dtype_name
from onnxlens.model.scratch import Scratch, Workspace
from onnxlens.support.errors import ModelError, first_line
from onnxlens.support.run_settings import RunSettings

Array: TypeAlias = NDArray[Any]
AnyTensor: TypeAlias = TensorProto | SparseTensorProto

Stamp: TypeAlias = tuple[int, ...]

RAW_DATA = 9
_COMMON_WEIGHTS: dict[str | None, str] = {"float32": "<f4", "float16": "<f2"}
_CHUNK_BYTES = 8 << 20
_SCRATCH_BYTES = 1 << 16


class Extent(NamedTuple):
    """Where a tensor's payload lies, and which field of a TensorProto those bytes would fill."""

    file: Path
    offset: int
    length: int
    field: int


class Model:
    """A ModelProto whose large tensors stay on disk until they are asked for."""

    def __init__(self, proto: ModelProto, path: Path | None = None, stamp: Stamp | None = None) -> None:
        self.proto = proto
        self.path = path
        self.run_settings = RunSettings()
        self.workspace = Workspace()
        self._files: dict[str, Path] = {}
        self._stamp = stamp
        self._scratches: dict[str, Scratch] = {}
        self._own_scratch: Scratch | None = None

    def with_proto(self, proto: ModelProto) -> Self:
        """Another graph, whose tensors lie in the same files."""
        other = copy(self)
        other.proto = proto
        other._scratches = dict(self._scratches)
        other._own_scratch = None
        return other

    def take_over(self, other: Model) -> None:
        """Become a copy of a model that was made from this one."""
        self.proto.CopyFrom(other.proto)
        self.keep_files_of(other)

    def keep_files_of(self, other: Model) -> None:
        """So that this model can hold tensors that were stored for one that was made from it."""
        self._scratches |= other._scratches

    def stored(self, array: Array, name: str) -> TensorProto:
        """A tensor for this model. A large one lies in a temporary file until the model is saved."""
        if array.nbytes < _SCRATCH_BYTES or array.dtype.isbuiltin != 1 or array.dtype.kind not in "fiu":
            return numpy_helper.from_array(array, name)
        scratch = self._own_scratch = self._own_scratch or self.workspace.new_scratch()
        self._scratches[scratch.path.name] = scratch
        offset = scratch.append(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
        tensor = TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
        pointer = {"location": scratch.path.name, "offset": offset, "length": array.nbytes, wire.INLINE_FIELD: RAW_DATA}
        wire.point(tensor, pointer)
        return tensor

    def is_in_scratch(self, tensor: TensorProto) -> bool:
        """Whether its payload lies in a temporary file."""
        return any(entry.key == "location" and entry.value in self._scratches for entry in tensor.external_data)

    def forget_scratch(self) -> None:
        """Once no tensor lies in a temporary file."""
        self._scratches = {}
        self._own_scratch = None

    def require_unchanged(self) -> None:
        """Raise if the file has been replaced since it was read, as its weights then lie elsewhere."""
        if self.path and self._stamp and file_stamp(self.path) != self._stamp:
            raise ModelError(f"{self.path} was changed by something else while it was in use. Try again.")

    @property
    def name(self) -> str:
        """What messages call it."""
        return self.path.name if self.path else "the model"

    def size(self, tensors: Iterable[AnyTensor]) -> int:
        """The file plus the external data of `tensors`. Data that is absent or short counts as declared."""
        own = self.path.stat().st_size if self.path else self.proto.ByteSize()
        return own + sum(max(needed, self._size_of(file)) for file, needed in self._declared(tensors).items())

    def short_files(self, tensors: Iterable[AnyTensor]) -> dict[Path, int]:
        """The data files that hold less than these tensors need, with the bytes that they do hold."""
        sizes = {file: (self._size_of(file), needed) for file, needed in self._declared(tensors).items()}
        return {file: size for file, (size, needed) in sizes.items() if size < needed}

    def _size_of(self, file: Path) -> int:
        return file.stat().st_size if self.path and file.is_file() else 0

    def _declared(self, tensors: Iterable[AnyTensor]) -> dict[Path, int]:
        declared: dict[Path, int] = {}
        parts = (part for tensor in tensors for part in dense_parts(tensor))
        for extent in map(self.extent, filter(is_external, parts)):
            declared[extent.file] = max(extent.offset + extent.length, declared.get(extent.file, 0))
        return declared

    def array(self, tensor: AnyTensor) -> Array:
        """The tensor's contents, dense."""
        try:
            if isinstance(tensor, SparseTensorProto):
                return self._densify(tensor)
            if tensor.data_location == TensorProto.EXTERNAL and dtype_name(tensor.data_type) in _COMMON_WEIGHTS:
                extent = self.extent(tensor)
                if extent.field == RAW_DATA:  # spares three copies
                    self.require(extent)
                    raw = np.fromfile(extent.file, np.uint8, extent.length, offset=extent.offset)
                    return raw.view(_COMMON_WEIGHTS[dtype_name(tensor.data_type)]).reshape(tuple(tensor.dims))
            return numpy_helper.to_array(self.filled(tensor))
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise _damaged(tensor, error) from error

    def payload(self, tensor: TensorProto) -> Iterator[bytes]:
        """Its elements as `raw_data` holds them, in pieces. One that is damaged raises at once."""
        if tensor.data_location != TensorProto.EXTERNAL or (extent := self.extent(tensor)).field != RAW_DATA:
            return iter([numpy_helper.from_array(self.array(tensor)).raw_data])
        if extent.length != payload_bytes(tensor):
            raise _damaged(tensor, ValueError(f"it has {extent.length:,} bytes and needs {payload_bytes(tensor):,}"))
        return self.read(extent)

    def elements(self, tensor: TensorProto, start: int, stop: int) -> Array:
        """A run of its elements, flat."""
        layout = _COMMON_WEIGHTS.get(dtype_name(tensor.data_type))
        extent = self.extent(tensor) if layout and tensor.data_location == TensorProto.EXTERNAL else None
        if layout is None or extent is None or extent.field != RAW_DATA:
            return self.array(tensor).ravel()[start:stop]
        self.require(extent)
        width = np.dtype(layout).itemsize
        count = min(stop, extent.length // width) - start
        return np.fromfile(extent.file, layout, count, offset=extent.offset + start * width)

    def filled(self, tensor: TensorProto) -> TensorProto:
        """The tensor with its payload in it."""
        if tensor.data_location != TensorProto.EXTERNAL:
            return tensor
        extent = self.extent(tensor)
        whole = without_pointer(tensor)
        try:
            whole.MergeFromString(b"".join([wire.field_header(extent.field, extent.length), *self.read(extent)]))
        except DecodeError as error:
            raise _damaged(tensor, error) from error
        return whole

    def extent(self, tensor: TensorProto) -> Extent:
        """Where the payload of a tensor that is on disk lies."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        numbers = [entries.get(key) or "0" for key in ("offset", "length", wire.INLINE_FIELD)]
        if not all(isinstance(text, str) and text.isdecimal() and len(text) < 20 for text in numbers):
            raise ModelError(f"Tensor '{tensor.name}' has a damaged offset or length. Export again.")
        offset, length, field = map(int, numbers)
        if field and (scratch := self._scratches.get(str(entries.get("location")))):
            return Extent(scratch.path, offset, length, field)
        if field and self.path:
            return Extent(self.path, offset, length, field)
        file = self.data_file(str(entries.get("location", "")))
        return Extent(file, offset, length or payload_bytes(tensor), RAW_DATA)

    def require(self, extent: Extent) -> None:
        """Raise unless the bytes are there to be read."""
        if self.path is None and extent.file.name not in self._scratches:
            raise ModelError("The ModelProto refers to external data. Pass the model's path instead.")
        self.require_unchanged()
        if not extent.file.is_file():
            raise ModelError(f"The external data file {extent.file} is missing. Put it beside the model.")
        size = extent.file.stat().st_size
        needed = extent.offset + extent.length
        if size < needed:
            raise ModelError(
                f"The data file {extent.file} is too short: it has {size:,} bytes and the model needs "
                f"{needed:,}. Download or copy it again."
            )

    def read(self, extent: Extent) -> Iterator[bytes]:
        """The bytes, a few megabytes at a time."""
        self.require(extent)
        with extent.file.open("rb") as file:
            self.require_unchanged()  # a save switches the model before it touches the data
            file.seek(extent.offset)
            for done in range(0, extent.length, _CHUNK_BYTES):
                yield file.read(min(_CHUNK_BYTES, extent.length - done))

    def data_file(self, location: str) -> Path:
        """The file that the model names, which must lie in its folder."""
        if location not in self._files:
            self._files[location] = _contained(self.path, location) if self.path else Path(location)
        return self._files[location]

    def _densify(self, tensor: SparseTensorProto) -> Array:
        values, indices = self.array(tensor.values), self.array(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        if indices.ndim == 2:
            dense[tuple(indices.T)] = values
        else:
            dense.reshape(-1)[indices] = values
        return dense


def file_stamp(path: Path) -> Stamp:
    """What tells one version of a file from the next."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _damaged(tensor: AnyTensor, error: Exception) -> ModelError:
    return ModelError(f"Tensor '{dense_parts(tensor)[0].name}' is damaged ({first_line(error)}). Export again.")


def _contained(model: Path, location: str) -> Path:
    """Hugging Face's cache links both files into one folder, so the model's real folder counts too."""
    if not location or "\0" in location:
        raise ModelError(f"{model} refers to external data without a usable file name. Export it again.")
    folders = model.parent.resolve(), model.resolve().parent
    candidates = [Path(os.path.realpath(folder / location)) for folder in folders]
    file = next(filter(os.path.exists, candidates), candidates[0])
    if not any(file.is_relative_to(folder) for folder in folders):
        raise ModelError(
            f"The external data '{location}' lies outside the model's folder, so it is not read. "
            "Save the model with its data beside it."
        )
    return file


def dense_parts(tensor: AnyTensor) -> tuple[TensorProto, ...]:
    """A sparse tensor's values and indices, or a dense one itself."""
    return (tensor.values, tensor.indices) if isinstance(tensor, SparseTensorProto) else (tensor,)


def is_external(tensor: TensorProto) -> bool:
    """Whether the payload is in a file other than the model's own."""
    return tensor.data_location == TensorProto.EXTERNAL and all(
        entry.key != wire.INLINE_FIELD for entry in tensor.external_data
    )


def without_pointer(tensor: TensorProto) -> TensorProto:
    """A copy that no longer says where its payload lies."""
    bare = TensorProto()
    bare.CopyFrom(tensor)
    bare.ClearField("external_data")
    bare.ClearField("data_location")
    return bare


def payload_bytes(tensor: TensorProto) -> int:
    """The packed size of the elements."""
    bits = dtype_bits(dtype_name(tensor.data_type))
    return (math.prod(tensor.dims) * bits + 7) // 8 if bits else sum(map(len, tensor.string_data))
