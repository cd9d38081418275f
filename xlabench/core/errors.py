"""The errors that bad input causes."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """Base of every error that bad input causes."""


class ParseError(Error):
    """Text that is not HLO."""


class ShapeError(Error):
    """Shapes, layouts or attributes that do not fit together."""


class EvaluationError(Error):
    """A program that cannot be run, or not with these arguments."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A suggestion to append to a message, or nothing where no known name is close."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""
