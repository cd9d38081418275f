"""The frozen records that a module is made of. They refer to each other by name, so stages can share them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from xlabench.core import ProgramShape, Shape, ShapeError
from xlabench.ir.metadata import NO_METADATA, Metadata
from xlabench.ir.provenance import Origin
from xlabench.ir.sharding import Sharding
from xlabench.ops import Op, Runtime, Site, Trait, find_op

T = TypeVar("T")
Extras = tuple[tuple[str, str], ...]
"""Attributes that no op record names, such as `frontend_attributes`, as written."""

CALLEE_KEYS = frozenset(
    {"to_apply", "calls", "called_computations", "condition", "body", "select", "scatter"}
    | {"true_computation", "false_computation", "branch_computations"}
)
"""The attributes that name computations, even on an op whose record lacks them."""

_CALLEE_NAME = re.compile(r"[A-Za-z_][\w.\-]*")


class Node(NamedTuple):
    """One instruction. `_replace` gives a changed copy."""

    name: str
    opcode: str
    shape: Shape
    operands: tuple[str, ...] = ()
    attrs: Mapping[str, Any] = {}
    """Every attribute of the op record, defaults included. Never mutated."""
    extras: Extras = ()
    control: tuple[str, ...] = ()
    """Instructions that must run first although their values are not used."""
    pinned: bool = False
    """Whether the user fixed its layout."""
    metadata: Metadata = NO_METADATA
    sharding: Sharding | None = None
    origin: Origin | None = None
    """None until a pass makes or changes it."""

    @staticmethod
    def parameter(name: str, shape: Shape, number: int) -> Node:
        return Node(name, "parameter", shape, attrs={"number": number})

    @property
    def op(self) -> Op | None:
        return find_op(self.opcode)

    def has(self, trait: Trait) -> bool:
        op = find_op(self.opcode)
        return op is not None and op.has(trait)

    @property
    def is_elided(self) -> bool:
        """Whether it is a constant whose text left its value out, as `constant({...})`."""
        return self.attrs.get("value", ()) is None

    @property
    def callees(self) -> tuple[str, ...]:
        """The computations that it names, in known attributes first."""
        op = find_op(self.opcode)
        names: tuple[str, ...] = ()
        for key in op.callee_attributes if op else ():
            value = self.attrs[key]
            names += value if isinstance(value, tuple) else (value,) if isinstance(value, str) and value else ()
        for key, text in self.extras:
            if key in CALLEE_KEYS:
                names += tuple(_CALLEE_NAME.findall(text))
        return names

    def with_callees(self, rename: Callable[[str], str]) -> Node:
        if not self.callees:
            return self
        attrs = dict(self.attrs)
        for key in self.op.callee_attributes if self.op else ():
            if value := attrs[key]:
                attrs[key] = rename(value) if isinstance(value, str) else tuple(map(rename, value))
        extras = tuple(
            (key, _CALLEE_NAME.sub(lambda match: rename(match[0]), text) if key in CALLEE_KEYS else text)
            for key, text in self.extras
        )
        return self._replace(attrs=attrs, extras=extras)

    def with_inputs(self, renamed: Mapping[str, str]) -> Node:
        """With some of its operands and control predecessors under other names."""
        operands, control = ([renamed.get(name, name) for name in names] for names in (self.operands, self.control))
        return self._replace(operands=tuple(operands), control=tuple(control))

    def extra(self, key: str) -> str | None:
        return next((value for name, value in self.extras if name == key), None)


@dataclass(frozen=True, eq=False)
class Body:
    """One computation: its instructions in program order, each after its operands."""

    name: str
    nodes: tuple[Node, ...]
    root: str
    extras: Extras = ()

    @cached_property
    def by_name(self) -> Mapping[str, Node]:
        return {node.name: node for node in self.nodes}

    def __getitem__(self, name: str) -> Node:
        return self.by_name[name]

    @cached_property
    def users(self) -> Mapping[str, list[str]]:
        """The distinct users of each instruction, in program order."""
        users: dict[str, list[str]] = {node.name: [] for node in self.nodes}
        for node in self.nodes:
            for operand in dict.fromkeys(node.operands):
                users[operand].append(node.name)
        return users

    @cached_property
    def parameters(self) -> tuple[Node, ...]:
        return tuple(sorted((n for n in self.nodes if n.opcode == "parameter"), key=lambda n: n.attrs["number"]))

    @cached_property
    def program_shape(self) -> ProgramShape:
        return ProgramShape(tuple(p.shape for p in self.parameters), self[self.root].shape)

    @cached_property
    def callees(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for node in self.nodes if node.attrs or node.extras for name in node.callees))

    @cached_property
    def binary_op(self) -> str | None:
        """The opcode, if this is one elementwise op on parameters 0 and 1 once float converts are ignored."""

        def is_float(node: Node) -> bool:
            return node.shape.element_type.is_float

        def unconverted(name: str) -> Node:
            node = self[name]
            while node.opcode == "convert" and is_float(node) and is_float(self[node.operands[0]]):
                node = self[node.operands[0]]
            return node

        root, parameters = unconverted(self.root), [p.name for p in self.parameters]
        operands = [unconverted(name).name for name in root.operands]
        in_order = operands == parameters or (operands[::-1] == parameters and root.has(Trait.COMMUTATIVE))
        return root.opcode if len(parameters) == 2 and in_order and root.has(Trait.ELEMENTWISE) else None

    def operand_shapes(self, node: Node) -> tuple[Shape, ...]:
        by_name = self.by_name
        return tuple([by_name[name].shape for name in node.operands])

    def through(self, name: str, *opcodes: str) -> Node:
        """An instruction or, while that has one of some opcodes, its first operand."""
        node = self[name]
        while node.opcode in opcodes and node.operands:
            node = self[node.operands[0]]
        return node

    def site(self, node: Node, bodies: Mapping[str, Body], runtime: Runtime | None = None) -> Site:
        """An instruction as its op's rules see it."""
        return Site(self.operand_shapes(node), node.attrs, node.shape, bodies, runtime)

    def __reduce__(self) -> tuple[Any, ...]:
        return Body, (self.name, self.nodes, self.root, self.extras)


class CycleError(ShapeError):
    """Something that needs itself, most directly by way of `through`."""

    def __init__(self, name: str, through: str) -> None:
        super().__init__(name, through)
        self.name, self.through = name, through

    def __str__(self) -> str:
        return f"%{self.name} depends on itself, in a cycle through %{self.through}"


def post_order(starts: Iterable[T], inputs: Callable[[T], Iterable[T]]) -> list[T]:
    """All that the starts reach, each after its inputs and otherwise in the order given."""
    done: dict[T, None] = {}
    open_: set[T] = set()
    for start in starts:
        if start in done:
            continue
        stack = [(start, iter(inputs(start)))]
        open_.add(start)
        while stack:
            name, rest = stack[-1]
            for needed in rest:
                if needed not in done:
                    if needed in open_:
                        raise CycleError(str(needed), str(name))
                    open_.add(needed)
                    stack.append((needed, iter(inputs(needed))))
                    break
            else:
                stack.pop()
                done[name] = None
    return list(done)


class Namer:
    """Gives names such as `add.3` that are not yet taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counts: dict[str, int] = {}

    def fresh(self, wanted: str, *, numbered: bool = False) -> str:
        stem, dot, number = wanted.rpartition(".")
        stem = stem if dot and number.isdecimal() else wanted
        name = wanted
        while numbered or name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name, numbered = f"{stem}.{self._counts[stem]}", False
        self._taken.add(name)
        return name
