"""Finding an HloModuleProto in bytes, and XLA's flags in jaxlib, from protobuf's wire format alone."""

import importlib.metadata
import mmap
import re

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def module_proto_in(data: bytes) -> bytes | None:
    """The bytes themselves, or the module inside the HloProto or HloSnapshot that XLA dumps."""
    for _ in range(3):  # Each wrapper holds the next in its field 1.
        fields = _fields(data) if data.startswith(b"\n") else {}
        if 1 not in fields:
            break
        name, entry_name = fields[1], fields.get(2, b"")  # Field 3 is a computation, which starts with its name.
        if fields.get(3, b"").startswith(b"\n") and (name + entry_name).decode("latin-1").isprintable():
            return data
        data = fields[1]
    return None


def flag_names() -> list[str]:
    """The fields of `DebugOptions`, from its descriptor in XLA's library. XLA's own `--help` is cut short."""
    library = max(importlib.metadata.files("jaxlib") or (), key=lambda file: file.size or 0, default=None)
    if library is None:
        return []
    with open(library.locate(), "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        descriptor = image[(start := image.find(b"\n\x0cDebugOptions\x12")) : start + (1 << 17)]
    return [name.decode() for name in re.findall(rb"\n.(xla_\w+)\x18", descriptor, re.DOTALL)]


def _fields(data: bytes) -> dict[int, bytes]:
    """The length-delimited fields by number, or none if the bytes are not a message."""
    fields, position = {}, 0
    try:
        while position < len(data):
            tag, position = _varint(data, position)
            number, kind = divmod(tag, 8)
            if kind in (_VARINT, _LENGTH_DELIMITED):
                value, position = _varint(data, position)
                if kind == _LENGTH_DELIMITED:
                    fields[number] = data[position : position + value]
                    position += value
            else:
                position += _FIXED_SIZES[kind]
    except LookupError:
        return {}
    return fields if position == len(data) else {}


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for i in range(10):
        value |= (data[position + i] & 0x7F) << 7 * i
        if data[position + i] < 0x80:
            return value, position + i + 1
    raise IndexError
