"""Where an instruction came from: a line of Python, and the rewrites since."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xlabench.ops.attributes import unescaped

# Bounds that keep a long chain of rewrites linear in time and memory.
_MAX_STEPS, _MAX_ORIGINALS = 8, 32


class Source(NamedTuple):
    """A line of the program that an instruction was traced from."""

    file: str
    line: int
    function: str = ""

    @property
    def is_in_cell(self) -> bool:
        """A notebook's cell runs from a temporary file, whose name would only be noise."""
        return bool(re.search(r"ipykernel_\d+|^<ipython-input", self.file))

    def __str__(self) -> str:
        return f"{'cell' if self.is_in_cell else self.file}:{self.line}"


class Step(NamedTuple):
    """One thing that a pass did to an instruction, with its reason in `note`."""

    pass_name: str
    rule: str = ""
    note: str = ""


class Origin(NamedTuple):
    steps: tuple[Step, ...]
    """Oldest first."""
    originals: tuple[str, ...]
    """Instructions of the module as it was loaded or built, each as `computation/name`."""

    @staticmethod
    def after(step: Step, parents: Iterable[Origin]) -> Origin:
        """The origin of what a step made from some instructions. The first one's history carries on."""
        parents = list(parents)
        steps = parents[0].steps if parents else ()
        originals = dict.fromkeys(name for parent in parents for name in parent.originals)
        steps = steps if steps[-1:] == (step,) else (*steps, step)[-_MAX_STEPS:]
        return Origin(steps, tuple(originals)[:_MAX_ORIGINALS])


_FIELD = re.compile(r'\b(\w++)=(?:"((?:[^"\\]|\\.)*)"|(\d+))')


def metadata_fields(text: str) -> dict[str, str]:
    return {key: unescaped(string) or number for key, string, number in _FIELD.findall(text)}


@dataclass(frozen=True)
class FrameTables:
    """The tables of Python stack frames that may follow the `HloModule` line, kept as written."""

    text: str = ""

    @cached_property
    def _tables(self) -> dict[str, dict[str, str]]:
        tables: dict[str, dict[str, str]] = {}
        rows: dict[str, str] = {}
        for line in self.text.splitlines():
            key, _, value = line.strip().partition(" ")
            if value:
                rows[key] = value
            elif key:
                rows = tables.setdefault(key, {})
        return tables

    def source(self, metadata: str) -> Source | None:
        """The innermost frame that an instruction's metadata names."""
        fields, tables = metadata_fields(metadata), self._tables
        if "source_file" in fields:
            line = fields.get("source_line", "")
            return Source(fields["source_file"], int(line) if line.isdecimal() else 0)
        try:
            frame = metadata_fields(tables["StackFrames"][fields["stack_frame_id"]])
            place = metadata_fields(tables["FileLocations"][frame["file_location_id"]])
            file, function = (
                tables["FileNames"][place["file_name_id"]],
                tables["FunctionNames"][place["function_name_id"]],
            )
            return Source(unescaped(file[1:-1]), int(place["line"]), unescaped(function[1:-1]))
        except (KeyError, ValueError):
            return None
