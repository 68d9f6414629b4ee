"""Opening a model without reading its weights."""

from __future__ import annotations

import io
import os
import warnings
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Protocol, TypeAlias

import onnx
from google.protobuf.message import DecodeError

from onnxlens.model import diagnose, wire
from onnxlens.model.storage import Model, file_stamp
from onnxlens.support.errors import ModelError, UsageError, first_line


class Exported(Protocol):
    """What an exporter returns, such as PyTorch's ONNXProgram."""

    @property
    def model_proto(self) -> onnx.ModelProto: ...


ModelSource: TypeAlias = str | os.PathLike[str] | onnx.ModelProto | bytes | bytearray | IO[bytes] | Exported

TEXT_FORMATS = {
    **dict.fromkeys((".txtpb", ".textproto", ".prototxt", ".pbtxt"), "textproto"),
    **dict.fromkeys((".json", ".onnxjson"), "json"),
    **dict.fromkeys((".onnxtxt", ".onnxtext"), "onnxtxt"),
}
IR_VERSION_TAG = b"\x08"


def load(source: ModelSource | Model) -> Model:
    """A caller's ModelProto is shared and not copied: whoever edits must copy it first."""
    if isinstance(source, Model):
        return source
    model = _opened(source)
    if not model.proto.HasField("graph"):
        raise ModelError(f"{model.name} holds no graph: it is incomplete, or is not an ONNX model.")
    if not model.proto.opset_import and model.proto.ir_version >= 3:
        raise ModelError(f"{model.name} imports no opset, so it may be truncated. Copy or export it again.")
    return model


def _opened(source: object) -> Model:
    if isinstance(source, onnx.ModelProto):
        return Model(source)
    if path := path_of(source):
        stamp = file_stamp(path)
        return Model(_read(path), path, stamp)
    if isinstance(source, bytes | bytearray | memoryview):
        return Model(_parse_bytes(bytes(source)))
    if isinstance(proto := getattr(source, "model_proto", None), onnx.ModelProto):
        return Model(proto)
    if hasattr(source, "read"):
        return Model(_parse_bytes(_contents(source)))
    kinds = "a path, bytes, a binary file, an onnx.ModelProto or an ONNXProgram"
    raise UsageError(f"A model is {kinds}, not {type(source).__name__}.")


def path_of(source: object) -> Path | None:
    """A plain file at its start goes by its path, so that its weights stay on disk and its external data is found."""
    if isinstance(source, str | os.PathLike):
        return Path(source)
    with suppress(OSError, ValueError, AttributeError):
        if isinstance(source, io.BufferedReader | io.FileIO) and isinstance(source.name, str) and source.tell() == 0:
            path = Path(source.name)
            return path if os.path.samestat(os.fstat(source.fileno()), path.stat()) else None
    return None


def _contents(file: Any) -> bytes:
    """The rest of the file. It is left where it was, so that a notebook's cell can run twice."""
    if isinstance(file, io.TextIOBase):
        raise UsageError("The model's file is open as text. Open it with 'rb'.")
    try:
        start = file.tell() if isinstance(file, io.IOBase) and file.seekable() else None
        contents = bytes(file.read())
        if start is not None:
            file.seek(start)
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"The model's file cannot be read: {first_line(error)}") from error
    return contents


def _parse_bytes(contents: bytes) -> onnx.ModelProto:
    if not contents:
        raise ModelError("The model is empty. If it comes from a file object, rewind that with seek(0).")
    if what := diagnose.other_format(contents[:256]):
        raise ModelError(f"The model is {what}")
    try:
        return onnx.ModelProto.FromString(contents)
    except DecodeError as error:
        raise ModelError(f"The model {_explain(error, contents[:256])}") from error


def _read(path: Path) -> onnx.ModelProto:
    try:
        if path.is_dir():
            raise ModelError(f"{path} is a folder. {diagnose.folder_advice(path)}")
        if not path.exists():
            raise ModelError(f"{path} does not exist. Check the path.")
        if not path.is_file():
            raise ModelError(f"{path} is not a regular file. Save the model to one first.")
        return _parse(path)
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from error


def _parse(path: Path) -> onnx.ModelProto:
    size = path.stat().st_size
    if size == 0:
        raise ModelError(f"{path} is empty. Download or export it again.")
    with path.open("rb") as file:
        head = file.read(256)
        if what := diagnose.other_format(head):
            raise ModelError(f"{path} is {what}")
        if path.suffix.lower() in TEXT_FORMATS:
            return _parse_text(path, TEXT_FORMATS[path.suffix.lower()])
        try:
            return onnx.ModelProto.FromString(wire.strip_weights(file, size))
        except (wire.Malformed, DecodeError) as error:
            raise ModelError(f"{path} {_explain(error, head)}") from error


def _explain(error: Exception, head: bytes) -> str:
    if not head.startswith(IR_VERSION_TAG):
        return "is not an ONNX model. Check the path, or export the model to ONNX."
    if isinstance(error, wire.Truncated):
        return "is truncated: it ends in the middle of the model. Download or copy it again."
    if isinstance(error, wire.TooDeep) or "depth" in str(error).lower():
        return "nests subgraphs more deeply than protobuf's limit of about 32 levels."
    return "is damaged: it starts like an ONNX model but does not parse. Download or export it again."


def _parse_text(path: Path, form: str) -> onnx.ModelProto:
    try:
        with warnings.catch_warnings(action="ignore"):  # onnx calls its own syntax experimental
            return onnx.load_model_from_string(path.read_text("utf-8-sig").encode(), format=form)
    except Exception as error:  # each format's parser has its own exception types
        raise ModelError(f"{path} is not a model in ONNX's {form} format: {first_line(error)}") from error
