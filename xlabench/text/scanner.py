"""A position in HLO text, and errors that point at one."""

import re
from typing import NoReturn

from xlabench.core import Error, ParseError, Shape
from xlabench.core.shape import read_shape

_SPACE = re.compile(r"(?:\s+|/\*.*?\*/|//[^\n]*)*", re.DOTALL)
_NAME = re.compile(r"%?([A-Za-z_][\w.\-]*)")
_PIECE = re.compile(r'"(?:[^"\\]|\\.)*"|/\*.*?\*/|[(\[{]|[)\]}]|[\s,]|[^"(\[{)\]}\s,/]+|/', re.DOTALL)


class Scanner:
    """Always rests on the start of a token."""

    def __init__(self, text: str, file_name: str) -> None:
        self.text, self.file_name, self.position = text, file_name, 0
        self.move_to(0)

    def move_to(self, position: int) -> None:
        space = _SPACE.match(self.text, position)
        self.position = space.end() if space else position

    def at_end(self) -> bool:
        return self.position >= len(self.text)

    def sees(self, word: str) -> bool:
        return self.text.startswith(word, self.position)

    def take(self, word: str) -> bool:
        if seen := self.sees(word):
            self.move_to(self.position + len(word))
        return seen

    def expect(self, word: str) -> None:
        if not self.take(word):
            self.fail(f"expected {word!r}")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.position):
            self.move_to(match.end())
        return match

    def name(self, what: str) -> str:
        match = self.match(_NAME)
        return match[1] if match else self.fail(f"expected {what}")

    def shape(self) -> Shape:
        try:
            shape, end = read_shape(self.text, self.position)
        except Error as error:
            self.fail(str(error))
        self.move_to(end)
        return shape

    def balanced(self) -> str:
        """Text up to a comma, space or closing bracket that is outside all brackets and strings."""
        start = end = self.position
        depth = 0
        while piece := _PIECE.match(self.text, end):
            first = piece[0][0]
            if depth == 0 and (first in ",)]}" or first.isspace()):
                break
            depth += (first in "([{") - (first in ")]}")
            end = piece.end()
        if depth or end == start:
            self.fail("this bracket is never closed" if depth else "expected a value")
        self.move_to(end)
        return self.text[start:end]

    def fail(self, cause: str, position: int | None = None) -> NoReturn:
        position = self.position if position is None else position
        start = self.text.rfind("\n", 0, position) + 1
        line, column = self.text.count("\n", 0, start) + 1, position - start
        excerpt = self.text[start : start + column + 120].partition("\n")[0]
        raise ParseError(f"{self.file_name}:{line}:{column + 1}: {cause}\n{excerpt}\n{' ' * column}^") from None
