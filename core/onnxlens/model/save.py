"""Writing files so that a failure at any moment leaves the old ones whole. Weights are streamed."""

from __future__ import annotations

import io
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TensorProto, numpy_helper

from onnxlens.errors import ModelError
from onnxlens.files import atomic, writing
from onnxlens.model import wire
from onnxlens.model.load import load
from onnxlens.model.protos import stored_tensors
from onnxlens.model.storage import RAW_DATA, Extent, Model, dense_parts, is_external, payload_bytes, without_pointer

MAX_INLINE_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the graph

_RAW_LAYOUT = {4, RAW_DATA, 10}  # packed floats and doubles are laid out as raw data is
_PAYLOAD_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data")
_PAGE_BYTES = 4096
_ALWAYS_INLINE_BYTES = 8192  # a runtime's shape inference reads small tensors, and only inline ones


def _dense_tensors(proto: ModelProto) -> list[TensorProto]:
    return [part for tensor in stored_tensors(proto) for part in dense_parts(tensor)]


def copy_of(model: Model) -> Model:
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    return Model(proto, model.path)


def in_memory(model: Model) -> ModelProto:
    """A copy with every weight in it."""
    whole = copy_of(model).proto
    for tensor in _dense_tensors(whole):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(model.filled(tensor))
    return whole


def saved_size(model: Model) -> int:
    """What `save` would write, to within the few bytes that frame each tensor."""
    on_disk = (tensor for tensor in _dense_tensors(model.proto) if tensor.data_location == TensorProto.EXTERNAL)
    return model.proto.ByteSize() + sum(
        model.extent(t).length - t.ByteSize() + without_pointer(t).ByteSize() for t in on_disk
    )


def wants_external_data(model: Model) -> bool:
    tensors = _dense_tensors(model.proto)
    return any(map(is_external, tensors)) or sum(map(payload_bytes, tensors)) > MAX_INLINE_BYTES


def by_reference(model: Model) -> tuple[bytes, Path | None]:
    """The model serialised with its weights left where they lie, and the folder that it finds them from."""
    proto, extents = copy_of(model).proto, []
    for tensor in stored_tensors(proto):
        for part in dense_parts(tensor):
            if part.data_location != TensorProto.EXTERNAL:
                continue
            extent = model.extent(part)
            model.require(extent)
            if part is tensor and extent.field in _RAW_LAYOUT and extent.length > _ALWAYS_INLINE_BYTES:
                extents.append((part, extent, extent.file.resolve()))
            else:
                part.CopyFrom(model.filled(part))
    folder = Path(os.path.commonpath([file.parent for *_, file in extents])) if extents else None
    for part, extent, file in extents:
        _refer(part, file.relative_to(folder or "").as_posix(), extent.offset, extent.length)
    return proto.SerializeToString(), folder


def save(model: Model, path: Path, *, external_data: bool = False) -> None:
    """Weights go to `<path>.data` when asked, when any were external, or above protobuf's 2 GB."""
    sources = {model.extent(t).file for t in _dense_tensors(model.proto) if is_external(t)}
    replaces_source = model.path is not None and path.exists() and path.samefile(model.path)
    shared = set() if replaces_source else sources
    with writing(path):
        if external_data or wants_external_data(model):
            kept = _save_with_data(copy_of(model), path, shared)
        else:
            kept = None
            _replace(model, path)
        own_data = re.compile(rf"{re.escape(path.name)}(\.\d+)?\.data")
        for old in path.parent.iterdir():
            if own_data.fullmatch(old.name) and old != kept and old.resolve() not in shared:
                old.unlink()


def _save_with_data(model: Model, path: Path, shared: set[Path]) -> Path | None:
    """The data is written under a name that nothing refers to, so one rename switches both files."""
    usual = path.with_name(f"{path.name}.data")
    spares = (path.with_name(f"{path.name}.{number}.data") for number in count(1))
    data = next(filter(_is_free, spares)) if os.path.lexists(usual) else usual
    with _removed_on_failure(data, path):
        with atomic(data) as file:
            moved = _move_weights(model, file)
        _point(moved, data)
        _replace(model, path)
    if not moved:
        data.unlink()
        return None
    if data != usual and usual.resolve() not in shared:
        # Back to the usual name by the same means. A hard link would be quicker, but onnx refuses those.
        with suppress(OSError), _removed_on_failure(usual, path):
            usual.unlink()
            with data.open("rb") as source, atomic(usual) as file:
                shutil.copyfileobj(source, file, 8 << 20)
            saved = load(path)
            _point(filter(is_external, _dense_tensors(saved.proto)), usual)
            _replace(saved, path)
            return usual
    return data


def _is_free(path: Path) -> bool:
    return not os.path.lexists(path)


@contextmanager
def _removed_on_failure(data: Path, path: Path) -> Iterator[None]:
    before = path.stat().st_ino if path.exists() else None
    try:
        yield
    except BaseException:
        if before == (path.stat().st_ino if path.exists() else None):  # the model was not switched
            data.unlink(missing_ok=True)
        raise


def _point(tensors: Iterable[TensorProto], data: Path) -> None:
    for tensor in tensors:
        tensor.external_data[0].value = data.name


def _replace(model: Model, path: Path) -> None:
    with atomic(path) as file:
        _write(file, model)


def _move_weights(model: Model, file: BinaryIO) -> list[TensorProto]:
    """Small and sparse tensors stay in the model, where onnx's checker and shape inference need them."""
    moved = []
    for tensor in stored_tensors(model.proto):
        large = isinstance(tensor, TensorProto) and tensor.data_type != TensorProto.STRING
        if isinstance(tensor, TensorProto) and large and payload_bytes(tensor) > wire.LARGE_BYTES:
            _move(model, tensor, file)
            moved.append(tensor)
        else:
            for part in filter(is_external, dense_parts(tensor)):
                part.CopyFrom(model.filled(part))
    return moved


def _move(model: Model, tensor: TensorProto, file: BinaryIO) -> None:
    if payload_bytes(tensor) >= 256 * _PAGE_BYTES:  # lets a runtime map it
        file.write(bytes(-file.tell() % _PAGE_BYTES))
    offset = file.tell()
    if tensor.data_location == TensorProto.EXTERNAL and model.extent(tensor).field in _RAW_LAYOUT:
        file.writelines(model.read(model.extent(tensor)))
    else:
        file.write(tensor.raw_data or numpy_helper.from_array(model.array(tensor)).raw_data)
    _refer(tensor, "", offset, file.tell() - offset)


def _refer(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    for name in (*_PAYLOAD_FIELDS, "external_data"):
        tensor.ClearField(name)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))


def _write(file: BinaryIO, model: Model) -> None:
    skeleton = model.proto.SerializeToString()
    parts = _splice(model, skeleton, "model", 0, len(skeleton))
    if _length(parts) >= 2**31:
        raise ModelError("The model's sparse tensors alone pass protobuf's limit of 2 GB, so it cannot be saved.")
    for part in parts:
        file.writelines(model.read(part) if isinstance(part, Extent) else [part])


def _splice(model: Model, skeleton: bytes, message: str, start: int, end: int) -> list[bytes | Extent]:
    """The inverse of `wire.strip_weights`: the message, with skipped payloads back in their places."""
    if message == "tensor":
        tensor = TensorProto.FromString(skeleton[start:end])
        if tensor.data_location != TensorProto.EXTERNAL or is_external(tensor):
            return [skeleton[start:end]]
        extent = model.extent(tensor)
        return [without_pointer(tensor).SerializeToString(), wire.field_header(extent.field, extent.length), extent]
    marker, children = wire.INLINE_FIELD.encode(), wire.CHILDREN[message]
    parts, copied = list[bytes | Extent](), start
    for field in wire.fields(io.BytesIO(skeleton), start, end):
        if field.number in children and skeleton.find(marker, field.body, field.end) >= 0:
            inner = _splice(model, skeleton, children[field.number], field.body, field.end)
            parts += [skeleton[copied : field.start], wire.field_header(field.number, _length(inner)), *inner]
            copied = field.end
    return [*parts, skeleton[copied:end]]


def _length(parts: Iterable[bytes | Extent]) -> int:
    return sum(part.length if isinstance(part, Extent) else len(part) for part in parts)
