"""Protobuf's wire format, as far as it takes to step over weights.

`strip_weights` copies a serialised model without the payloads of its large tensors. Each such tensor
comes out as external data that points back into the model's own file, and onnx parses the rest.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import BinaryIO, NamedTuple

from onnx import TensorProto

LARGE_BYTES = 1024
INLINE_FIELD = "onnxlens.inline_field"
"""The external-data key that marks a skipped payload, and holds the number of its field."""

# The way to every tensor: message, then field number, then the message in that field.
CHILDREN: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "function": {7: "node", 11: "attribute"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
_PAYLOADS = {4, 5, 7, 9, 10, 11}
_EXTERNAL_DATA = 13
_VARINT, _SIZED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_MAX_DEPTH = 100  # protobuf's own limit


class Malformed(Exception):
    """The bytes are not a protobuf message."""


class Truncated(Malformed):
    """A field runs past the end of its message."""


class TooDeep(Malformed):
    """Messages nest more deeply than protobuf allows."""


class Field(NamedTuple):
    """Where a field's tag starts, where its body does, and where it ends."""

    number: int
    start: int
    body: int
    end: int


def strip_weights(file: BinaryIO, size: int) -> bytes:
    """The serialised model, with pointers in place of its large payloads."""
    return _strip(file, "model", 0, size, depth=0)


def field_header(number: int, length: int) -> bytes:
    """What precedes `length` bytes of a length-delimited field."""
    return _encode(number << 3 | _SIZED) + _encode(length)


def fields(file: BinaryIO, start: int, end: int) -> Iterator[Field]:
    """The fields of the message between two offsets."""
    while start < end:
        file.seek(start)
        head = file.read(20)
        tag, used = _decode(head, 0)
        wire_type = tag & 7
        if wire_type == _SIZED:
            length, used = _decode(head, used)
        elif wire_type == _VARINT:
            length = 0
            used = _decode(head, used)[1]
        elif wire_type in _FIXED_WIDTHS:
            length = _FIXED_WIDTHS[wire_type]
        else:
            raise Malformed
        field = Field(tag >> 3, start, start + used, start + used + length)
        if field.end > end:
            raise Truncated
        yield field
        start = field.end


def read_range(file: BinaryIO, start: int, end: int) -> bytes:
    """The bytes between two offsets."""
    file.seek(start)
    return file.read(end - start)


def point(tensor: TensorProto, entries: Mapping[str, object]) -> None:
    """Have a tensor say that its payload lies on disk, and where."""
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def _strip(file: BinaryIO, message: str, start: int, end: int, depth: int) -> bytes:
    if depth > _MAX_DEPTH:
        raise TooDeep
    if message == "tensor":
        return _strip_tensor(file, start, end)
    children = CHILDREN[message]
    parts = []
    copied = start
    for field in fields(file, start, end):
        if field.end - field.body > LARGE_BYTES and field.number in children:
            child = _strip(file, children[field.number], field.body, field.end, depth + 1)
            parts += [read_range(file, copied, field.start), field_header(field.number, len(child)), child]
            copied = field.end
    return b"".join([*parts, read_range(file, copied, end)])


def _strip_tensor(file: BinaryIO, start: int, end: int) -> bytes:
    payload = None
    for field in fields(file, start, end):
        if field.number == _EXTERNAL_DATA or (payload and field.number in _PAYLOADS):
            return read_range(file, start, end)  # not one run of bytes, so no offset can stand for it
        if field.number in _PAYLOADS:
            payload = field
    if payload is None or payload.end - payload.body <= LARGE_BYTES:
        return read_range(file, start, end)
    pointer = TensorProto()
    point(pointer, {INLINE_FIELD: payload.number, "offset": payload.body, "length": payload.end - payload.body})
    rest = read_range(file, start, payload.start) + read_range(file, payload.end, end)
    return rest + pointer.SerializeToString()


def _decode(data: bytes, position: int) -> tuple[int, int]:
    if position < len(data) and data[position] < 0x80:  # as most tags and lengths are
        return data[position], position + 1
    value = shift = 0
    for byte in data[position : position + 10]:
        value |= (byte & 0x7F) << shift
        position += 1
        if byte < 0x80:
            return value, position
        shift += 7
    raise Malformed if shift == 70 else Truncated


def _encode(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
