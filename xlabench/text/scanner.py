"""A position in HLO text, and errors that point at one."""

import re
from typing import NoReturn

from xlabench.core import Error, ParseError, Shape
from xlabench.core.shape import COMMENT, SPACE, read_shape

NAME = r"[A-Za-z_][A-Za-z0-9_.\-]*+"

_STRING = r'"[^"\\]*+(?:\\(?s:.)[^"\\]*+)*+"'
_FLAT = rf'(?:[^"/()\[\]{{}}]++|{_STRING}|{COMMENT}|/)*+'
_GROUP = rf"[(\[{{]{_FLAT}[)\]}}]"
_WORD = rf'(?:\s*+<=\s*+(?=\[)|[^"/()\[\]{{}}\s,]++|{_GROUP}|{_STRING}|/(?![/*]))*+'

_SPACE = re.compile(SPACE)
_NAME = re.compile(rf"%?({NAME})")
_INSIDE = re.compile(rf"{_FLAT}(?:{_GROUP}{_FLAT})*+")
_VALUE = re.compile(_WORD)
_EXCERPT_WIDTH = 120


class Scanner:
    """Always rests on the start of a token."""

    def __init__(self, text: str, file_name: str) -> None:
        self.text, self.file_name, self.position = text, file_name, 0
        self.move_to(0)

    def move_to(self, position: int) -> None:
        self.position = self._end(_SPACE, position)

    def _end(self, pattern: re.Pattern[str], position: int) -> int:
        match = pattern.match(self.text, position)
        return match.end() if match else position

    def at_end(self) -> bool:
        return self.position >= len(self.text)

    def take(self, word: str) -> bool:
        if seen := self.text.startswith(word, self.position):
            self.move_to(self.position + len(word))
        return seen

    def expect(self, word: str) -> None:
        if not self.take(word):
            self.missing(repr(word))

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Pass over a pattern, which must end in `SPACE` or consume nothing."""
        if match := pattern.match(self.text, self.position):
            self.position = match.end()
        return match

    def name(self, what: str) -> str:
        match = _NAME.match(self.text, self.position) or self.missing(what)
        self.move_to(match.end())
        return match[1]

    def shape(self) -> Shape:
        try:
            shape, end = read_shape(self.text, self.position)
        except Error as error:
            self.fail(str(error))
        self.move_to(end)
        return shape

    def value(self) -> str:
        """Text up to a comma, space or closing bracket that is outside all brackets and strings."""
        start, text = self.position, self.text
        end = self._end(_VALUE, start)
        while text.startswith(("(", "[", "{", '"'), end):
            end = self._end(_VALUE, self._closing(end))
        if end == start:
            self.missing("a value")
        self.move_to(end)
        return text[start:end]

    def parenthesized(self) -> str:
        """What stands between an opening parenthesis, just passed, and its partner."""
        start = self.position
        end = self._closing(start - 1, inside=True)
        self.position = end - 1
        self.expect(")")
        return self.text[start : end - 1].strip()

    def _closing(self, opening: int, *, inside: bool = False) -> int:
        position, depth = opening + inside, int(inside)
        while True:
            position = self._end(_INSIDE, position) if depth else position
            mark = self.text[position : position + 1]
            if mark in ('"', ""):
                what, where = ("string", position) if mark else ("bracket", opening)
                self.fail(f"this {what} is never closed; is the text cut off?", where)
            position, depth = position + 1, depth + (1 if mark in "([{" else -1)
            if depth == 0:
                return position

    def missing(self, what: str) -> NoReturn:
        if self.at_end():
            self.fail(f"expected {what}, but the text ends here; is it cut off?", len(self.text.rstrip()))
        self.fail(f"expected {what}, got {self.text[self.position : self.position + 24].split()[0]!r}")

    def fail(self, cause: str, position: int | None = None) -> NoReturn:
        position = self.position if position is None else position
        line_start = self.text.rfind("\n", 0, position) + 1
        start = line_start if position - line_start < _EXCERPT_WIDTH else position - _EXCERPT_WIDTH // 2
        excerpt = self.text[start : start + _EXCERPT_WIDTH + 40].partition("\n")[0]
        excerpt = "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in excerpt)
        line, column = self.text.count("\n", 0, position) + 1, position - line_start + 1
        error = ParseError(f"{self.file_name}:{line}:{column}: {cause}\n{excerpt}\n{' ' * (position - start)}^")
        error.line, error.column = line, column
        raise error from None
