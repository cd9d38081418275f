"""Where in the user's program an instruction came from: its scopes, its phase and its stack of Python frames."""

from __future__ import annotations

import functools
import linecache
import re
import sys
import typing
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from xlabench.ops.attributes import STRING, unescaped

Phase = typing.Literal["forward", "backward", "recomputed"]

_MAX_FRAMES = 200
"""Keeps the stacks linear in the tables' size."""
_FIELD = re.compile(r'\b(\w++)=(?:"((?:[^"\\]|\\.)*)"|(\d+))')
_OP_NAME = re.compile(r'\bop_name="(?:[^"\\]|\\.)*"')
_FRAME_FIELD = re.compile(r'\b(?:stack_frame_id|source_\w+)=(?:"(?:[^"\\]|\\.)*"|\d+)')
_CELL = re.compile(r"ipykernel_\d+|ipython-input-")
_LIBRARY = re.compile(
    r"[/\\](site|dist)-packages[/\\]|[/\\]lib[/\\]python3[\d.]*t?[/\\]|^<frozen |third_party/py/|[/\\]jax[/\\]_src[/\\]"
)
_TOKEN = re.compile(r"([^()/]*+)\(|([)/])|([^()/]++)")
_TRANSFORMS = frozenset({"jvp", "transpose", "vmap", "pmap", "xmap", "remat", "custom_jvp", "custom_vjp", "shmap"})
_JAX_SCOPE = re.compile(
    r"checkpoint|remat\d?|rematted_computation|while|body|cond|body_pred|branch_\d+_fun|scan|closed_call|core_call"
    r"|eval_jaxpr|custom_[jv][vj]p_call\w*|custom_lin|shard_map|p?jit|[\w.,]*->[\w.]*"
)


class Source(NamedTuple):
    """A line of the program that an instruction was traced from."""

    file: str
    line: int
    function: str = ""

    @property
    def is_in_cell(self) -> bool:
        return bool(_CELL.search(self.file))

    @property
    def text(self) -> str:
        """The line itself, if it is in a cell of the running notebook. A file that a module names is never opened."""
        is_known = self.is_in_cell and self.file in linecache.cache
        return linecache.getline(self.file, self.line).strip() if is_known else ""

    def __str__(self) -> str:
        if not self.is_in_cell:
            return f"{self.file}:{self.line}"
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        named = getattr(getattr(shell, "compile", None), "format_code_name", lambda file: None)(self.file)
        return f"{named[1] if named else 'a cell'}, line {self.line}"


def users_frame(stack: Sequence[Source]) -> Source | None:
    """The innermost frame that is not in an installed library, or else the innermost."""
    return next((frame for frame in stack if not is_library(frame.file)), stack[0] if stack else None)


@functools.lru_cache(1024)
def is_library(file: str) -> bool:
    return bool(_LIBRARY.search(file))


@dataclass(frozen=True)
class Metadata:
    """An instruction's `metadata={...}`, with the frames that it names."""

    text: str = ""
    """As it is printed. The builder's lines are not."""
    op_name: str = ""
    stack: tuple[Source, ...] = field(default=(), compare=False)
    """The innermost frame first."""

    @staticmethod
    def parse(text: str, frames: FrameTables) -> Metadata:
        fields = _fields(text)
        stack = frames.stack(fields.get("stack_frame_id", ""))
        if "source_file" in fields and not stack:
            line = fields.get("source_line", "")[:18]
            stack = (Source(fields["source_file"], int(line) if line.isdecimal() else 0),)
        return Metadata(text, fields.get("op_name", ""), stack)

    @staticmethod
    def of(op_name: str = "", stack: Sequence[Source] = ()) -> Metadata:
        """Metadata that refers to no frame table, and so may stand in any module."""
        return Metadata(f"{{op_name={STRING.show(op_name)}}}" if op_name else "", op_name, tuple(stack))

    @property
    def frame(self) -> tuple[str, ...]:
        """Equal for the instructions that one call in the source made, and not for others on its line."""
        return tuple(_FRAME_FIELD.findall(self.text))

    @property
    def scope(self) -> str:
        return _scope(self.op_name)

    @property
    def phase(self) -> Phase:
        if "rematted_computation" in self.op_name:
            return "recomputed"
        return "backward" if "transpose(" in self.op_name else "forward"

    def within(self, caller: Metadata) -> Metadata:
        """As seen from outside a call. JAX traces a jitted function once, so its names and frames start at its top."""
        if not caller.op_name and not caller.stack:
            return self
        op_name = _joined(caller.op_name, self.op_name)
        stack = self.stack if _is_whole(self.stack, caller.stack) else self.stack + caller.stack
        if (op_name, stack) == (self.op_name, self.stack):
            return self
        fields = [f"op_name={STRING.show(op_name)}"] if op_name else []
        fields += [_OP_NAME.sub("", self.text[1:-1]).strip()]
        fields += [] if self.stack else _FRAME_FIELD.findall(caller.text)
        text = " ".join(filter(None, fields))
        return Metadata(text and f"{{{text}}}", op_name, stack)


NO_METADATA = Metadata()


def _is_whole(stack: Sequence[Source], callers: Sequence[Source]) -> bool:
    return len(stack) >= len(callers) > 1 and stack[-1] == callers[-1]


def _joined(outer: str, inner: str) -> str:
    """A loop's body repeats the loop's name from the top of their function, and a fusion's from the very top."""
    outside, inside = outer.split("/"), inner.split("/")
    if not outer or not inner or outside[0] == inside[0]:
        return inner or outer
    shared = next((n for n in range(len(outside), 0, -1) if outside[-n:] == inside[:n]), 0)
    if not shared and not outer.endswith(")"):
        outside.pop()  # The caller's primitive is no scope.
    return "/".join(outside + inside[shared:])


@functools.lru_cache(1 << 16)
def _scope(op_name: str) -> str:
    """`jit(f)/transpose(jvp(a))/b/jvp(a)/b/checkpoint/mul` is in `a/b`. Its last part is the primitive."""
    scopes: list[str] = []
    open_calls: list[str] = []
    # XLA joins the names of instructions that it has merged with a semicolon.
    for call, mark, name in _TOKEN.findall(op_name.partition(";")[0].rpartition("/")[0]):
        if mark == ")":
            del open_calls[-1:]
        elif name:
            if _TRANSFORMS.issuperset(open_calls) and not _JAX_SCOPE.fullmatch(name):
                if open_calls and scopes[:1] == [name]:  # A transform repeats all the scopes around it.
                    scopes.clear()
                scopes.append(name)
        elif not mark:
            open_calls.append(call)
    return "/".join(scopes)


def _fields(text: str) -> dict[str, str]:
    return {key: unescaped(string) or number for key, string, number in _FIELD.findall(text)}


@dataclass(frozen=True)
class FrameTables:
    """The tables of Python stack frames that may follow the `HloModule` line, kept as written."""

    text: str = ""

    @cached_property
    def _stacks(self) -> dict[str, tuple[Source, ...]]:
        tables: dict[str, dict[str, str]] = {}
        rows: dict[str, str] = {}
        for line in self.text.splitlines():
            key, _, value = line.strip().partition(" ")
            if value:
                rows[key] = value
            elif key:
                rows = tables.setdefault(key, {})
        stacks: dict[str, tuple[Source, ...]] = {}
        for number, row in tables.get("StackFrames", {}).items():
            try:
                frame = _fields(row)
                place = _fields(tables["FileLocations"][frame["file_location_id"]])
                file = tables["FileNames"][place["file_name_id"]]
                function = tables["FunctionNames"][place["function_name_id"]]
                source = Source(unescaped(file[1:-1]), int(place["line"]), unescaped(function[1:-1]))
                # XLA prints the parent's number plus one.
                callers = stacks.get(str(int(frame.get("parent_frame_id", 0)) - 1), ())
            except (KeyError, ValueError):
                continue
            stacks[number] = (source, *callers[:_MAX_FRAMES])
        return stacks

    def stack(self, frame_id: str) -> tuple[Source, ...]:
        return self._stacks.get(frame_id, ())

    def __reduce__(self) -> tuple[type[FrameTables], tuple[str]]:
        return FrameTables, (self.text,)
