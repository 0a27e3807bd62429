"""What an ONNX file says of itself. The daemon is sent only the custom entries."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._library import FilePath

# The numbers of fields in ONNX's ModelProto and GraphProto, and Protocol Buffers' wire types.
_MODEL_TEXTS = {2: "producer_name", 4: "domain", 6: "description"}
_GRAPH_TEXTS = {2: "graph_name", 10: "graph_description"}
_VERSION, _GRAPH = 5, 7
_VARINT, _FIXED_SIZES = 0, {1: 8, 5: 4}

_NO_VERSION = 2**63 - 1  # As in ONNX Runtime.


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str = ""
    domain: str = ""
    description: str = ""
    graph_name: str = ""
    graph_description: str = ""
    version: int = _NO_VERSION


def _varint(data: bytes | mmap.mmap, at: int) -> tuple[int, int]:
    """A number, and the position after it."""
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def _fields(data: bytes | mmap.mmap, message: slice) -> Iterator[tuple[int, int | slice]]:
    """Each field's number, with its integer or the place of its bytes."""
    at = message.start
    while at < message.stop:
        key, at = _varint(data, at)
        number, wire_type = divmod(key, 8)
        if wire_type in _FIXED_SIZES:
            at += _FIXED_SIZES[wire_type]
            continue
        value, at = _varint(data, at)
        if wire_type == _VARINT:
            yield number, value
        else:
            yield number, slice(at, at + value)
            at += value


def _header(data: bytes | mmap.mmap) -> dict[str, Any]:
    found: dict[str, Any] = {}

    def keep_text(names: dict[int, str], number: int, value: int | slice) -> None:
        if number in names and isinstance(value, slice):
            found[names[number]] = data[value].decode(errors="replace")

    for number, value in _fields(data, slice(0, len(data))):
        keep_text(_MODEL_TEXTS, number, value)
        if number == _VERSION and isinstance(value, int):
            found["version"] = (value + 2**63) % 2**64 - 2**63
        elif number == _GRAPH and isinstance(value, slice):
            for field in _fields(data, value):
                keep_text(_GRAPH_TEXTS, *field)
    return found


def read_header(model: FilePath | bytes) -> dict[str, Any]:
    """ModelMetadata's other fields, for a model that has loaded. No weight is read."""
    if isinstance(model, bytes):
        return _header(model)
    with Path(model).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        return _header(data)
