"""From text and bytes as people have them to bare HLO text, with its lines still where they were."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable
from typing import Any

from xlabench import interop
from xlabench.core import Error

_MAX_BYTES = 2**31
_ARCHIVES: dict[bytes, Callable[[io.BytesIO], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_BOMS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32", codecs.BOM_UTF16_LE: "utf-16"}
_BOMS[codecs.BOM_UTF16_BE] = "utf-16"
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*+[mK]")
_HEADER = re.compile(r"^[ \t]*+HloModule ", re.MULTILINE)
_FENCE = re.compile(r"^[ \t]*+(```++|~~~++)[^\n`]*+\n(.*?)(?:^[ \t]*+\1|\Z)", re.MULTILINE | re.DOTALL)
_PROGRAM = re.compile(r"HloModule|ENTRY|func\.func|\bparameter\(")
_MLIR = re.compile(
    r'(?:\s++|//[^\n]*+)*+(?:#\w++ = |module\s++(?:@|attributes|\{\s*+(?:func|sdy))|"?func\.func|"builtin)'
)
_TEXT_PROTO = re.compile(r'\s*+(?:hlo_module \{|hlo \{|name: ")')


def from_bytes(data: bytes, name: str) -> str:
    """HLO text from a file's contents."""
    data = _unpacked(data, name)
    if data.startswith(interop.BYTECODE_MAGIC):
        return interop.stablehlo_to_hlo(data, name)
    if encoding := _wide_encoding(data):
        return from_text(data.decode(encoding, "replace"), name)
    if proto := interop.module_proto_in(data):
        return interop.proto_to_hlo(proto, name)
    head = data[:4096].rstrip(b"\0")
    if len(_CONTROL_BYTE.findall(head)) > len(head) // 50:  # A stray one in text gets an error that points at it.
        raise Error(f"{name} is a binary file, but neither an HloModuleProto nor StableHLO bytecode")
    try:
        return from_text(data.decode("utf-8"), name)
    except UnicodeDecodeError:  # Only comments and strings can hold such bytes, and Windows editors write them.
        return from_text(data.decode("cp1252", "replace"), name)


def from_text(text: str, name: str) -> str:
    """HLO text from HLO or StableHLO, alone or as it comes from a terminal or a Markdown page."""
    text = text.lstrip("\ufeff").rstrip("\0\x1a")
    if "\r" in text:
        text = re.sub(r"\r+\n?", lambda ends: "\n" * (1 if ends[0][-1] == "\n" else len(ends[0])), text)
    if "\x1b" in text:
        text = _COLOUR_CODE.sub("", text)
    if "```" in text or "~~~" in text:
        text = _unfenced(text, name)
    if not text or text.isspace():
        raise Error(f"{name} is empty")
    if _TEXT_PROTO.match(text):
        raise Error(f"{name} is a protobuf in text form; dump with --xla_dump_hlo_as_text or --xla_dump_hlo_as_proto")
    if _MLIR.match(text):
        return interop.stablehlo_to_hlo(text.encode(errors="replace"), name)
    header = _HEADER.search(text)
    before = text[: header.start()] if header else ""
    if before and "{" not in before and "/*" not in before:  # A prompt, a title or lines of a log.
        return "\n" * before.count("\n") + text[len(before) :]
    return text


def _unpacked(data: bytes, name: str) -> bytes:
    for magic, open_archive in _ARCHIVES.items():
        if data.startswith(magic):
            try:
                with open_archive(io.BytesIO(data)) as archive:
                    data = archive.read(_MAX_BYTES)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise Error(f"{name} is a damaged archive: {error}") from None
            if len(data) == _MAX_BYTES:
                raise Error(f"{name} unpacks to more than 2 GiB")
    return data


def _wide_encoding(data: bytes) -> str | None:
    """UTF-16 or UTF-32, from a byte order mark or else from the zero half of each ASCII character."""
    for mark, encoding in _BOMS.items():
        if data.startswith(mark):
            return encoding
    for encoding, low, high in (("utf-16-le", data[:16:2], data[1:16:2]), ("utf-16-be", data[1:16:2], data[:16:2])):
        if high == bytes(8) and not _CONTROL_BYTE.search(low):
            return encoding
    return None


def _unfenced(text: str, name: str) -> str:
    fences = list(_FENCE.finditer(text))
    programs = [fence for fence in fences if _PROGRAM.search(fence[2])] or fences[:1]
    if len(programs) > 1:
        raise Error(f"{name} has {len(programs)} fenced programs; give each its own file or string")
    return "\n" * text.count("\n", 0, programs[0].start(2)) + programs[0][2] if programs else text
