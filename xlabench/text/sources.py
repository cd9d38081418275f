"""From text and bytes as people have them to bare HLO text, with its lines still where they were."""

import bz2
import gzip
import io
import json
import lzma
import re
import zlib
from collections.abc import Callable
from typing import Any

from xlabench.core import Error
from xlabench.interop.conversion import BYTECODE_MAGIC, proto_to_hlo, stablehlo_to_hlo
from xlabench.interop.protos import module_proto_in
from xlabench.text import logs

_MAX_BYTES = 2**31
_ARCHIVES: dict[bytes, Callable[[io.BytesIO], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*+[mK]")
_FENCE = re.compile(r"^[ \t]*+(```++|~~~++)[^\n`]*+\n(.*?)(?:^[ \t]*+\1|\Z)", re.MULTILINE | re.DOTALL)
_PROGRAM = re.compile(r"HloModule|ENTRY|func\.func|\bparameter\(|XLA [lL]abel:")
_MLIR = re.compile(
    r'(?:\s++|//[^\n]*+)*+(?:#\w++ = |module\s++(?:@|attributes|\{\s*+(?:func|sdy))|"?func\.func|"builtin)'
)
_TEXT_PROTO = re.compile(r'\s*+(?:hlo_module \{|hlo \{|name: ")')


def from_bytes(data: bytes, name: str) -> str:
    """HLO text from a file's contents."""
    data = _unpacked(data, name)
    if data.startswith(BYTECODE_MAGIC):
        return stablehlo_to_hlo(data, name)
    if proto := module_proto_in(data):
        return proto_to_hlo(proto, name)
    # A byte that is no UTF-8 can only be in a comment or a string, where XLA reads this escape as that byte.
    text = data.decode(json.detect_encoding(data), "backslashreplace")
    head = text[:4096].rstrip("\0")
    if len(_CONTROL.findall(head)) > len(head) // 50:  # A stray one in text gets an error that points at it.
        raise Error(f"{name} is a binary file, but neither an HloModuleProto nor StableHLO bytecode")
    return from_text(text, name)


def from_text(text: str, name: str) -> str:
    """HLO text from HLO or StableHLO, alone or as it comes from a terminal, a log or a Markdown page."""
    text = text.lstrip("\ufeff").rstrip("\0\x1a")
    if not text.isascii():  # A lone surrogate could be written to no file or page.
        text = text.encode(errors="backslashreplace").decode()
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
        return stablehlo_to_hlo(text.encode(), name)
    return logs.program_in(text, name)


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


def _unfenced(text: str, name: str) -> str:
    fences = list(_FENCE.finditer(text))
    programs = [fence for fence in fences if _PROGRAM.search(fence[2])] or fences[:1]
    if len(programs) > 1:
        raise Error(f"{name} has {len(programs)} fenced programs; give each its own file or string")
    return "\n" * text.count("\n", 0, programs[0].start(2)) + programs[0][2] if programs else text
