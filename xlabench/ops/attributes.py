"""Kinds of attribute, each with its text form. Every value is immutable and hashable."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

REQUIRED: Any = object()


@dataclass(frozen=True, eq=False)
class Codec:
    """`parse` raises ValueError on text that is not of this kind."""

    expects: str
    parse: Callable[[str], Any]
    show: Callable[[Any], str] = str


@dataclass(frozen=True)
class Attribute:
    """An attribute with a default is printed only where it differs from it."""

    codec: Codec
    doc: str
    default: Any = REQUIRED


class SliceDim(NamedTuple):
    start: int
    limit: int
    stride: int = 1


class PadDim(NamedTuple):
    low: int
    high: int
    interior: int = 0


class WindowDim(NamedTuple):
    size: int
    stride: int = 1
    pad_low: int = 0
    pad_high: int = 0
    base_dilation: int = 1
    window_dilation: int = 1
    reversed: bool = False


class ConvDims(NamedTuple):
    """Which dimension of a convolution's input, kernel and output plays each role."""

    input_batch: int
    input_feature: int
    input_spatial: tuple[int, ...]
    kernel_input: int
    kernel_output: int
    kernel_spatial: tuple[int, ...]
    output_batch: int
    output_feature: int
    output_spatial: tuple[int, ...]


def _braced(text: str) -> str:
    if not (text.startswith("{") and text.endswith("}")):
        raise ValueError(text)
    return text[1:-1]


def _items(text: str) -> list[str]:
    inner = _braced(text).strip()
    return [item.strip() for item in inner.split(",")] if inner else []


def _join(values: Iterable[object], separator: str = ",") -> str:
    return separator.join(map(str, values))


def _parse_bool(text: str) -> bool:
    return bool(("false", "true").index(text.lower()))


def _parse_slice(text: str) -> tuple[SliceDim, ...]:
    ranges = [item.strip("[]").split(":") for item in _items(text)]
    if any(len(bounds) not in (2, 3) for bounds in ranges):
        raise ValueError(text)
    return tuple(SliceDim(*map(int, bounds)) for bounds in ranges)


def _show_slice(bounds: Iterable[Iterable[int]]) -> str:
    ranges = [SliceDim(*each) for each in bounds]
    return "{" + ", ".join(f"[{_join(r if r.stride != 1 else r[:2], ':')}]" for r in ranges) + "}"


def _parse_padding(text: str) -> tuple[PadDim, ...]:
    amounts = [item.split("_") for item in text.split("x")] if text else []
    if any(len(amount) not in (2, 3) for amount in amounts):
        raise ValueError(text)
    return tuple(PadDim(*map(int, amount)) for amount in amounts)


def _show_padding(amounts: Iterable[Iterable[int]]) -> str:
    padding = [PadDim(*each) for each in amounts]
    width = 3 if any(p.interior for p in padding) else 2
    return "x".join(_join(p[:width], "_") for p in padding)


_WINDOW_FIELDS = {
    "size": ("size",),
    "stride": ("stride",),
    "pad": ("pad_low", "pad_high"),
    "lhs_dilate": ("base_dilation",),
    "rhs_dilate": ("window_dilation",),
    "rhs_reversal": ("reversed",),
}


def _parse_window(text: str) -> tuple[WindowDim, ...]:
    written = dict(item.split("=") for item in _braced(text).split())
    if not written.keys() <= _WINDOW_FIELDS.keys() or (written and "size" not in written):
        raise ValueError(text)
    dims: list[dict[str, Any]] = [{} for _ in written["size"].split("x")] if written else []
    for key, values in written.items():
        for dim, value in zip(dims, values.split("x"), strict=True):
            dim.update(zip(_WINDOW_FIELDS[key], map(int, value.split("_")), strict=True))
    return tuple(WindowDim(**{**dim, "reversed": bool(dim.get("reversed"))}) for dim in dims)


def _show_window(window: tuple[WindowDim, ...]) -> str:
    parts = [
        f"{key}=" + "x".join(_join((int(getattr(dim, name)) for name in names), "_") for dim in window)
        for key, names in _WINDOW_FIELDS.items()
        if any(getattr(dim, name) != WindowDim._field_defaults.get(name) for dim in window for name in names)
    ]
    return "{" + " ".join(parts) + "}"


def _parse_conv_dims(text: str) -> ConvDims:
    roles: list[Any] = []
    for labels, letters in zip(re.split("_|->", text), ("bf", "io", "bf"), strict=True):
        roles += [*map(labels.index, letters), tuple(labels.index(str(d)) for d in range(len(labels) - 2))]
    return ConvDims(*roles)


def _show_conv_dims(dims: ConvDims) -> str:
    def labels(letters: str, first: int, second: int, spatial: tuple[int, ...]) -> str:
        named = {first: letters[0], second: letters[1], **{d: str(i) for i, d in enumerate(spatial)}}
        return "".join(named[d] for d in sorted(named))

    return f"{labels('bf', *dims[:3])}_{labels('io', *dims[3:6])}->{labels('bf', *dims[6:])}"


_ESCAPE = re.compile(rb"\\(?:([0-3][0-7]{2}|[0-7]{1,2})|x([0-9a-fA-F]{1,2})|([abfnrtv?'\"\\]))")
_CONTROLS = bytes.maketrans(b"abfnrtv", b"\a\b\f\n\r\t\v")


def unescaped(string: str, errors: str = "replace") -> str:
    """XLA escapes strings as C does, with each byte outside ASCII in octal. Any other backslash stays."""

    def byte(escape: re.Match[bytes]) -> bytes:
        octal, hexadecimal, letter = escape.groups()
        return letter.translate(_CONTROLS) if letter else bytes([int(octal, 8) if octal else int(hexadecimal, 16)])

    if "\\" not in string:
        return string
    return _ESCAPE.sub(byte, string.encode(errors="replace")).decode(errors=errors)


class _NotUtf8(str):
    """A string whose stray bytes read as `\\xe9`, so that any view can show it. It prints back as it was written."""

    written: str


def _parse_string(text: str) -> str:
    if len(text) < 2 or text[0] != '"' or text[-1] != '"':
        raise ValueError(text)
    try:
        return unescaped(text[1:-1], "strict")
    except UnicodeDecodeError:
        string = _NotUtf8(unescaped(text[1:-1], "backslashreplace"))
        string.written = text
        return string


def _show_string(value: str) -> str:
    def escaped(byte: int) -> str:
        if chr(byte) in '"\\':
            return f"\\{chr(byte)}"
        return chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"

    if isinstance(value, _NotUtf8):
        return value.written
    return '"' + "".join(map(escaped, value.encode(errors="surrogateescape"))) + '"'


def _parse_lists(text: str) -> tuple[tuple[int, ...], ...]:
    if not re.fullmatch(r"\s*(\{[^{}]*\}\s*(,\s*)?)*", inner := _braced(text)):
        raise ValueError(text)
    return tuple(tuple(map(int, _items(group))) for group in re.findall(r"\{[^{}]*\}", inner))


def choice(*words: str) -> Codec:
    """One of some words, in any case."""
    folded = [word.lower() for word in words]
    return Codec("one of " + ", ".join(words), lambda text: words[folded.index(text.lower())])


INT = Codec("an integer", int)
FLOAT = Codec("a number", float, repr)
BOOL = Codec("true or false", _parse_bool, lambda value: str(value).lower())
INTS = Codec("a list such as {0,1}", lambda text: tuple(map(int, _items(text))), lambda v: "{" + _join(v) + "}")
INT_LISTS = Codec("lists such as {{0,1},{2,3}}", _parse_lists, lambda v: "{" + _join(map(INTS.show, v)) + "}")
STRING = Codec("a string in double quotes", _parse_string, _show_string)
TEXT = Codec("any text", str)
"""Kept as written."""
SLICE = Codec("ranges such as {[0:4], [1:9:2]}", _parse_slice, _show_slice)
PADDING = Codec("padding such as 1_1x0_2_1", _parse_padding, _show_padding)
WINDOW = Codec("a window such as {size=3x3 stride=2x2 pad=1_1x1_1}", _parse_window, _show_window)
CONV_DIMS = Codec("labels such as b01f_01io->b01f", _parse_conv_dims, _show_conv_dims)
CALLEE = Codec("a computation's name", lambda text: text.removeprefix("%"), lambda name: f"%{name}")
CALLEES = Codec(
    "a list of computations' names",
    lambda text: tuple(name.removeprefix("%") for name in _items(text)),
    lambda names: "{" + ", ".join(f"%{name}" for name in names) + "}",
)
INLINE = Codec("a value between the parentheses", str)
"""A parameter's number or a constant's literal, which the parser and printer handle themselves."""
