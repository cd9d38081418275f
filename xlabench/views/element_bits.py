"""The bits of one element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from xlabench.backends.options import as_list
from xlabench.core import Array, ElementType, Error, Literal
from xlabench.views import colors
from xlabench.views.literal import index_text
from xlabench.views.markup import Html, facts, join, tag
from xlabench.views.page import Picture


class Field(NamedTuple):
    name: str
    bits: str
    color: str


def _fields(scalar: Array) -> list[Field]:
    element_type = ElementType.of(scalar.dtype)
    bits = format(int(scalar.view(f"u{scalar.itemsize}")), "064b")[-element_type.bits :]
    if element_type.is_float:
        info = ml_dtypes.finfo(scalar.dtype)
        sign = element_type.bits - info.nexp - info.nmant
        parts = {"sign": bits[:sign], "exponent": bits[sign : sign + info.nexp], "mantissa": bits[sign + info.nexp :]}
    else:
        sign = int(element_type.is_signed)
        parts = {"sign": bits[:sign], "value": bits[sign:]}
    shades = colors.PINK, colors.BLUE, colors.ORANGE
    return [Field(name, part, color) for (name, part), color in zip(parts.items(), shades) if part]


def _float_facts(scalar: Array) -> list[tuple[str, str]]:
    value, info = float(scalar), ml_dtypes.finfo(scalar.dtype)
    if not np.isfinite(value):
        return []
    smallest = float(info.smallest_normal)
    exponent = int(np.frexp(max(abs(value), smallest))[1]) - 1
    kind = "zero" if value == 0 else "subnormal" if abs(value) < smallest else "normal"
    return [("class", kind), ("scale", f"2^{exponent}"), ("one ulp", f"{2.0 ** (exponent - info.nmant):.3g}")]


def _part_html(scalar: Array, label: str) -> Html:
    fields, element_type = _fields(scalar), ElementType.of(scalar.dtype)
    head = [tag("th", field.name, colspan=len(field.bits), style="text-align:left") for field in fields]
    cells = [
        tag("td", bit, style=f"background-color:{colors.tint(field.color, 0.45 if bit == '1' else 0.15)}")
        for field in fields
        for bit in field.bits
    ]
    hexadecimal = f"0x{int(''.join(field.bits for field in fields), 2):0{(element_type.bits + 3) // 4}x}"
    value = f"{scalar.item():.9g}" if element_type.is_float and element_type.bits < 64 else repr(scalar.item())
    extra = _float_facts(scalar) if element_type.is_float else []
    return join(
        facts([(f"{element_type} {label}", value), ("hexadecimal", hexadecimal), *extra]),
        tag("div.xb-facets", tag("table.xb-grid.bits", tag("tr", head), tag("tr", cells))),
    )


def bits(value: Any, index: int | Sequence[int] = ()) -> Picture:
    """Show the sign, exponent and mantissa of one element.

    Args:
        value: A Literal, an array or a scalar.
        index: The element's.

    Returns:
        A picture, which a notebook displays.

    Example:
        >>> xb.views.bits(np.float16([1, -1.5]), 1)
        [1] = -1.5: sign 1, exponent 01111, mantissa 1000000000
    """
    array = np.asarray(Literal.of(value))
    index = tuple(as_list(index))
    is_inside = all(isinstance(i, int | np.integer) and -size <= i < size for i, size in zip(index, array.shape))
    if len(index) != array.ndim or not is_inside:
        raise Error(f"{index_text(index)} is not an index of an array of dimensions {list(array.shape)}")
    scalar, label = np.array(array[index], array.dtype), index_text(index) if index else "scalar"
    is_complex = scalar.dtype.kind == "c"
    parts = {f"{label} real": scalar.real, f"{label} imaginary": scalar.imag} if is_complex else {label: scalar}
    lines = [
        f"{name} = {part.item()!r}: " + ", ".join(f"{field.name} {field.bits}" for field in _fields(part))
        for name, part in parts.items()
    ]
    return Picture([_part_html(part, name) for name, part in parts.items()], "\n".join(lines))
