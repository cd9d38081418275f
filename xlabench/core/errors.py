"""The errors that bad input causes."""

import difflib
from collections.abc import Iterable

MAX_NESTING = 100
"""How deeply tuples, calls and nested text may nest. It keeps what recurses over them within Python's stack."""


class Error(Exception):
    """Base of every error that bad input causes.

    Example:
        >>> try:
        ...     xb.parse("x = f32[2] parameter(0)  ROOT y = f32[3] negate(x)")
        ... except xb.Error as error:
        ...     print(error.line)
        1
    """


class ParseError(Error):
    """Text that is not HLO. `line` and `column` count from 1, and are None where the text was only a fragment."""

    line: int | None = None
    column: int | None = None


class ShapeError(Error):
    """Shapes, layouts or attributes that do not fit together."""


class EvaluationError(Error):
    """A program that cannot be run, or not with these arguments."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A suggestion to append to a message, or nothing where no known name is close."""
    names = list(known)
    close = difflib.get_close_matches(name, names, n=1)
    close = close or sorted((each for each in names if len(name) > 2 and each.startswith(name)), key=len)
    return f"; did you mean {close[0]!r}?" if close else ""


def plural(count: int, noun: str, nouns: str = "") -> str:
    """Such as `1 argument` and `1,024 arguments`. `nouns` is an irregular plural."""
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def failure_text(error: BaseException) -> str:
    """Our own errors explain themselves; any other needs its class."""
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}".removesuffix(": ")
