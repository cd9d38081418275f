"""Quantities, and tables of them, as people read them."""

import math
from collections.abc import Iterable, Sequence


def bytes_text(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:,.1f} TiB"


def seconds_text(seconds: float) -> str:
    if not seconds:
        return "0 s"
    for unit, scale in (("ns", 1e9), ("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.2f} s"


def metric_text(amount: float, unit: str = "") -> str:
    """With a metric prefix: `metric_text(2e9, "FLOP/s")` is "2 GFLOP/s"."""
    prefixes = ["", "k", "M", "G", "T", "P", "E"]
    while abs(amount) >= 999.5 and len(prefixes) > 1:
        amount, prefixes = amount / 1000, prefixes[1:]
    return f"{amount:.3g} {prefixes[0]}{unit}".strip()


def percent_text(share: float) -> str:
    """Only none and all read as 0% and 100%."""
    if 0 < abs(share) < 0.0005:
        return "<0.1%" if share > 0 else ">-0.1%"
    if 0.9995 <= share < 1:
        return ">99.9%"
    return f"{share:.1%}" if 0 < abs(share) < 0.0995 or 0.995 <= share < 1 else f"{share:.0%}"


def number_text(value: complex, digits: int = 4) -> str:
    """A Python scalar, with NaN and the infinities spelt so that they stand out."""
    if isinstance(value, int):
        return str(value).lower()
    if isinstance(value, complex):
        imaginary = number_text(value.imag, digits)
        return f"{number_text(value.real, digits)}{'' if imaginary[0] == '-' else '+'}{imaginary}j"
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "+∞" if value > 0 else "-∞"
    if (value.is_integer() or abs(value) >= 10**digits - 0.5) and abs(value) < min(10 ** (digits + 2), 1e16):
        return f"{value:.0f}"
    return f"{value:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def telling_digits(values: Iterable[complex], least: int = 4) -> int:
    """As many as it takes for different values to read differently."""
    distinct = {number_text(value, 17): value for value in values}.values()
    tried = range(least, 17)
    return next((n for n in tried if len({number_text(value, n) for value in distinct}) == len(distinct)), 17)


def error_text(error: float) -> str:
    """A relative error."""
    if not math.isfinite(error):
        return "∞"
    return f"{100 * error:.3g}%" if 9.95e-5 <= error < 9.995 else f"{error:.2g}".replace("e-0", "e-")


def text_table(columns: Sequence[str], rows: Sequence[Sequence[object]], limit: int = 60) -> str:
    """A column whose name starts with ">" is set to the right. Where none has a name, there is no heading."""
    names = [name.removeprefix(">") for name in columns]
    cells = [[str(cell) for cell in row] for row in ([names] if any(names) else []) + list(rows[:limit])]
    signs = [">" if name.startswith(">") else "<" for name in columns]
    formats = [f"{sign}{max(map(len, column))}" for sign, column in zip(signs, zip(*cells))]
    lines = ["  ".join(map(format, row, formats)).rstrip() for row in cells]
    return "\n".join([*lines, f"... {len(rows) - limit:,} more"] if len(rows) > limit else lines)
