"""Writing files so that a failure at any moment leaves the old ones whole. Weights are streamed."""

from __future__ import annotations

import io
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TensorProto, numpy_helper

from onnxlens.model import wire
from onnxlens.model.load import TEXT_FORMATS, load
from onnxlens.model.neighbours import data_files, data_of_others
from onnxlens.model.protos import dense_tensors, stored_tensors
from onnxlens.model.storage import RAW_DATA, Extent, Model, dense_parts, is_external, payload_bytes, without_pointer
from onnxlens.support.errors import ModelError, UsageError
from onnxlens.support.files import atomic, claim, exclusive, is_among, tidy_termination, writing

MAX_INLINE_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the graph

_RAW_LAYOUT = {4, RAW_DATA, 10}  # packed floats and doubles are laid out as raw data is
_PAYLOAD_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data")
_REPORT_SUFFIXES = (".csv", ".html", ".md", ".txt")
_MAPPED_BYTES = 1 << 20  # a runtime maps tensors of this size, and reads smaller ones
_ALIGNMENT = 1 << 16  # Windows maps only at multiples of this
_ALWAYS_INLINE_BYTES = 8192  # a runtime's shape inference reads small tensors, and only inline ones


def copy_of(model: Model) -> Model:
    """A copy to edit. Its large weights stay where they lie."""
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    return model.with_proto(proto)


def in_memory(model: Model) -> ModelProto:
    """A copy with every weight in it."""
    whole = copy_of(model).proto
    for tensor in dense_tensors(whole):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(model.filled(tensor))
    return whole


def saved_size(model: Model) -> int:
    """What `save` would write, to within the few bytes that frame each tensor."""
    on_disk = (tensor for tensor in dense_tensors(model.proto) if tensor.data_location == TensorProto.EXTERNAL)
    added = (model.extent(each).length - each.ByteSize() + without_pointer(each).ByteSize() for each in on_disk)
    return model.proto.ByteSize() + sum(added)


def without_scratch(model: Model) -> Model:
    """A copy that outlives its workspace, as it holds what lay there in memory."""
    whole = copy_of(model)
    for tensor in filter(model.is_in_scratch, dense_tensors(whole.proto)):
        tensor.CopyFrom(model.filled(tensor))
    whole.forget_scratch()
    return whole


def by_reference(model: Model) -> tuple[bytes, Path | None]:
    """The model serialised with its weights left where they lie, and the folder that it finds them from."""
    proto = copy_of(model).proto
    extents = list[tuple[TensorProto, Extent, Path]]()
    for tensor in stored_tensors(proto):
        for part in dense_parts(tensor):
            if part.data_location != TensorProto.EXTERNAL:
                continue
            extent = model.extent(part)
            model.require(extent)
            is_large = part is tensor and extent.field in _RAW_LAYOUT and extent.length > _ALWAYS_INLINE_BYTES
            file = extent.file.resolve()
            if is_large and _is_unicode(file) and all(file.drive == other.drive for *_, other in extents[:1]):
                extents.append((part, extent, file))
            else:
                part.CopyFrom(model.filled(part))
    folder = Path(os.path.commonpath([file.parent for *_, file in extents])) if extents else None
    for part, extent, file in extents:
        _refer(part, file.relative_to(folder or "").as_posix(), extent.offset, extent.length)
    return proto.SerializeToString(), folder


def _is_unicode(path: Path) -> bool:
    """A file's name may be any bytes, but a model can only hold UTF-8."""
    return not re.search("[\ud800-\udfff]", str(path))


def check_target(path: Path, source: Model) -> None:
    """Raise if what is made from `source` should not be saved under this name."""
    if path.suffix.lower() in (*TEXT_FORMATS, *_REPORT_SUFFIXES):
        raise UsageError(f"Models are saved in ONNX's binary format, which the name {path} would belie. Use .onnx.")
    claim(path, "model")
    if not path.is_file():
        return
    owners = {file: model.name for file, model in data_of_others(path).items()}
    owners |= dict.fromkeys(data_files(source), source.name)
    for file, owner in owners.items():
        if is_among(path, [file]):
            raise UsageError(f"{path} holds the weights of {owner}, which saving there would lose. Name another file.")


def save(model: Model, path: Path, source: Model, *, external_data: bool = False) -> None:
    """Save what was made from `source`, whose own files stay whole unless `path` is the source.

    Weights go to `<path>.data` when asked, when the source had external data, or above protobuf's 2 GB.
    A data file that another model in the folder refers to is left alone. A link is followed, and both files
    go where it leads.
    """
    check_target(path, source)
    target = Path(os.path.realpath(path)) if path.is_symlink() and (path.is_file() or not path.exists()) else path
    with writing(path), tidy_termination(), exclusive(target):
        source.require_unchanged()
        needed = data_files(source)
        old = _own_data(target)
        has_data = external_data or needed or sum(map(payload_bytes, dense_tensors(model.proto))) > MAX_INLINE_BYTES
        spoken_for = set(data_of_others(target)) if old or has_data else set()
        if not (source.path and target.exists() and target.resolve() == source.path.resolve()):
            spoken_for |= needed
        old = {file for file in old if file.resolve() not in spoken_for}
        if has_data:
            _check_data_names(path, target)
            data = _save_with_data(copy_of(model), target, old, spoken_for)
            old.discard(data)
            if data.exists() and _is_free(beside_link := path.with_name(data.name)):  # where a runtime looks for it
                beside_link.symlink_to(os.path.relpath(data, path.parent.resolve()))
        else:
            _replace(model, target)
        for file in old:
            file.unlink(missing_ok=True)


def _check_data_names(path: Path, target: Path) -> None:
    if not _is_unicode(Path(target.name)):
        raise UsageError(f"A model names its data file in UTF-8, which the name {target} is not. Choose another.")
    if path != target and not all((target.parent / name).exists() for name in _data_names(target)):
        raise UsageError(f"{path} links into a cache that other models may share. Save to a new name.")
    for file in path.parent.iterdir() if path != target else ():
        if _is_data_name(file.name, target) and file.resolve() != target.with_name(file.name).resolve():
            raise UsageError(f"{path} is a link, and {file} would be taken for its target's data. Save to a new name.")


def _is_data_name(name: str, model: Path) -> bool:
    return bool(re.fullmatch(rf"{re.escape(model.name)}(\.\d+)?\.data", name))


def _own_data(path: Path) -> set[Path]:
    """The data files that the model now at `path` refers to and that are named after it."""
    return {path.with_name(name) for name in _data_names(path) if _is_data_name(name, path)}


def _data_names(path: Path) -> set[str]:
    try:
        tensors = dense_tensors(load(path).proto)
    except ModelError:
        return set()
    return {str(entry.value) for tensor in tensors for entry in tensor.external_data if entry.key == "location"}


def _save_with_data(model: Model, path: Path, replaceable: set[Path], spoken_for: set[Path]) -> Path:
    """The data is written under a name that nothing refers to, so one rename switches both files."""
    usual = path.with_name(f"{path.name}.data")
    names = chain([usual], (path.with_name(f"{path.name}.{n}.data") for n in count(1)))
    data = next(name for name in names if _is_free(name) and name.resolve() not in spoken_for)
    with _removed_on_failure(data, path):
        with atomic(data, like=min(replaceable, default=path)) as file:
            moved = _move_weights(model, file)
        _set_location(moved, data)
        _replace(model, path)
    if not moved:
        data.unlink()
    elif usual in replaceable and data != usual:
        with suppress(OSError):  # on a full disk, the spare name serves
            _move_data(path, data, usual)
            return usual
    return data


def _move_data(path: Path, old: Path, new: Path) -> None:
    """By copying, so that the model is whole throughout. A hard link would be quicker, but onnx refuses those."""
    with _removed_on_failure(new, path):
        with old.open("rb") as source, atomic(new, like=old) as file:
            shutil.copyfileobj(source, file, 8 << 20)
        saved = load(path)
        _set_location(filter(is_external, dense_tensors(saved.proto)), new)
        _replace(saved, path)
    old.unlink()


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


def _set_location(tensors: Iterable[TensorProto], data: Path) -> None:
    for tensor in tensors:
        tensor.external_data[0].value = data.name


def _replace(model: Model, path: Path) -> None:
    with atomic(path) as file:
        _write(file, model)


def _move_weights(model: Model, file: BinaryIO) -> list[TensorProto]:
    """Small and sparse tensors stay in the model, where onnx's checker and shape inference need them."""
    moved = []
    for tensor in stored_tensors(model.proto):
        if isinstance(tensor, TensorProto) and not tensor.string_data and payload_bytes(tensor) > wire.LARGE_BYTES:
            moved.append(tensor)
        else:
            for part in filter(is_external, dense_parts(tensor)):
                part.CopyFrom(model.filled(part))
    for tensor in sorted(moved, key=_alignment_order):
        _move(model, tensor, file)
    return moved


def _alignment_order(tensor: TensorProto) -> tuple[bool, bool]:
    """Large tensors that end where the next may start come first, so that little padding is needed."""
    size = payload_bytes(tensor)
    return size < _MAPPED_BYTES, bool(size % _ALIGNMENT)


def _move(model: Model, tensor: TensorProto, file: BinaryIO) -> None:
    if payload_bytes(tensor) >= _MAPPED_BYTES:
        file.write(bytes(-file.tell() % _ALIGNMENT))
    offset = file.tell()
    if tensor.data_location == TensorProto.EXTERNAL and model.extent(tensor).field in _RAW_LAYOUT:
        file.writelines(model.read(model.extent(tensor)))
    else:
        file.write(tensor.raw_data or numpy_helper.from_array(model.array(tensor)).raw_data)
    _refer(tensor, "", offset, file.tell() - offset)


def _refer(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    for name in (*_PAYLOAD_FIELDS, "external_data"):
        tensor.ClearField(name)
    wire.point(tensor, {"location": location, "offset": offset, "length": length})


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
    marker = wire.INLINE_FIELD.encode()
    children = wire.CHILDREN[message]
    parts = list[bytes | Extent]()
    copied = start
    for field in wire.fields(io.BytesIO(skeleton), start, end):
        if field.number in children and skeleton.find(marker, field.body, field.end) >= 0:
            inner = _splice(model, skeleton, children[field.number], field.body, field.end)
            parts += [skeleton[copied : field.start], wire.field_header(field.number, _length(inner)), *inner]
            copied = field.end
    return [*parts, skeleton[copied:end]]


def _length(parts: Iterable[bytes | Extent]) -> int:
    return sum(part.length if isinstance(part, Extent) else len(part) for part in parts)
