"""The line of the user's code that is building an instruction."""

import functools
import linecache
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import ParamSpec, TypeVar

from xlabench.core import Error, ShapeError
from xlabench.ir import Source
from xlabench.ir.metadata import is_library

P = ParamSpec("P")
T = TypeVar("T")
_PACKAGE = str(Path(__file__).parent.parent) + os.sep


def caller() -> Source:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return Source(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


class BuildError(ShapeError):
    """A mistake in a computation that is being built. xlabench's own frames would say nothing about it."""

    def hide_own_frames(self) -> None:
        kept = None
        for frame, line in reversed(list(traceback.walk_tb(self.__traceback__))):
            if not frame.f_code.co_filename.startswith(_PACKAGE):
                kept = TracebackType(kept, frame, frame.f_lasti, line)
        self.__traceback__ = kept

    def _render_traceback_(self) -> list[str]:
        """What IPython shows: the user's lines, of which the message has the last."""
        self.hide_own_frames()
        frames = traceback.extract_tb(self.__traceback__)[:-1]
        callers = [f"{Source(f.filename, f.lineno or 0)}\n  {f.line}" for f in frames if "IPython" not in f.filename]
        return [*callers, f"BuildError: {self}"]


def mistake(cause: object) -> BuildError:
    """An error that points at the user's line, and shows it."""
    source = caller()
    line = linecache.getline(source.file, source.line).strip()
    return BuildError(f"{source}: {cause}\n  {line}".rstrip())


def reports_mistakes(function: Callable[P, T]) -> Callable[P, T]:
    """For what users call: whatever their arguments cause inside points at their line. Their own code's errors stay."""

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except (Error, TypeError, ValueError, AttributeError, LookupError, ArithmeticError) as error:
            files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
            if isinstance(error, BuildError) or not all(f.startswith(_PACKAGE) or is_library(f) for f in files):
                raise
            if isinstance(error, Error):
                raise mistake(error) from None
            raise mistake(f"{call.__name__} cannot take these arguments: {error}") from error

    return call
