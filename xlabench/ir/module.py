"""A module, and the handles through which users look into it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from xlabench.core import Displayable, Error, ProgramShape, Shape, did_you_mean
from xlabench.ir import printer
from xlabench.ir.graph import Body, Extras, Node, post_order
from xlabench.ir.provenance import FrameTables, Source
from xlabench.ops import Trait


@dataclass(frozen=True, eq=False, repr=False)
class Module(Displayable):
    """An immutable HLO program. `str(module)` is text that XLA reads, and `module["name"]` is an instruction."""

    name: str
    bodies: Mapping[str, Body]
    """Every computation, callees before callers."""
    entry_name: str
    stated_signature: ProgramShape | None = None
    """The header's `entry_computation_layout`, where it has one."""
    extras: Extras = ()
    frames: FrameTables = field(default_factory=FrameTables)

    @property
    def entry_body(self) -> Body:
        return self.bodies[self.entry_name]

    @property
    def entry(self) -> Computation:
        return Computation(self, self.entry_body)

    @property
    def computations(self) -> tuple[Computation, ...]:
        return tuple(Computation(self, body) for body in self.bodies.values())

    @property
    def signature(self) -> ProgramShape:
        """The shapes and layouts in which the caller passes arguments and gets the result."""
        return self.stated_signature or self.entry_body.program_shape

    @property
    def instruction_count(self) -> int:
        return sum(len(body.nodes) for body in self.bodies.values())

    def __getitem__(self, key: str | Instruction) -> Instruction:
        """The instruction that a handle, `name` or `computation/name` stands for."""
        path = key.path if isinstance(key, Instruction) else str(key)
        name, found = self._holders(path)
        if len(found) > 1:
            choices = ", ".join(f"{body.name}/{name}" for body in found[:5])
            raise Error(f"{name!r} is ambiguous in {self.name}; write one of {choices}")
        if not found:
            names = (node.name for body in self.bodies.values() for node in body.nodes)
            raise Error(f"{self.name} has no instruction {path!r}{did_you_mean(name, names)}")
        return Instruction(self, found[0], found[0][name])

    __iter__ = None  # Or Python would look for instructions named 0, 1 and so on.

    def __contains__(self, name: object) -> bool:
        return bool(self._holders(name.path if isinstance(name, Instruction) else str(name))[1])

    def _holders(self, path: str) -> tuple[str, list[Body]]:
        where, _, name = path.replace("%", "").rpartition("/")
        return name, [body for body in self.bodies.values() if name in body.by_name and where in ("", body.name)]

    def with_layouts(self, layouts: Mapping[Any, Any]) -> Module:
        """The same program with some layouts pinned.

        A key is an instruction (a handle or a name), a parameter number, or "result"; "name{1}" or (key, 1) is an
        element of a tuple. A layout is a Layout, its text or a minor-to-major order; a tuple takes a list of them, with
        None for elements to leave alone.
        """
        from xlabench.ir.pinning import pin_layouts  # The editor imports this file.

        return pin_layouts(self, layouts)

    @cached_property
    def reachable(self) -> tuple[str, ...]:
        """The computations that the entry may run, callees before callers."""
        return tuple(post_order([self.entry_name], lambda name: self.bodies[name].callees))

    @cached_property
    def _effectful(self) -> frozenset[str]:
        names: set[str] = set()
        for body in self.bodies.values():
            if names.intersection(body.callees) or any(map(_is_effect, body.nodes)):
                names.add(body.name)
        return frozenset(names)

    def has_side_effect(self, node: Node) -> bool:
        """Whether an instruction, or anything that it calls, does more than give a value."""
        return _is_effect(node) or any(name in self._effectful for name in node.callees)

    def with_bodies(self, bodies: Mapping[str, Body]) -> Module:
        return replace(self, bodies=bodies)

    def __reduce__(self) -> tuple[Any, ...]:
        return Module, (self.name, self.bodies, self.entry_name, self.stated_signature, self.extras, self.frames)

    def __str__(self) -> str:
        return printer.module_text(self)

    def __repr__(self) -> str:
        """Without the frame tables, which would fill the first screen."""
        return printer.abridged(str(replace(self, frames=FrameTables())))


def check_module(value: object) -> None:
    """For each function that a user hands a module to."""
    if not isinstance(value, Module):
        makers = "make one with xb.parse(text), xb.load(path), xb.from_jax(fn, *args) or @xb.computation"
        advice = "pass its .module" if isinstance(getattr(value, "module", None), Module) else makers
        raise Error(f"expected a Module, got {type(value).__name__}; {advice}")


def _is_effect(node: Node) -> bool:
    op = node.op
    return op is None or op.has(Trait.SIDE_EFFECT) or bool(node.attrs.get("custom_call_has_side_effect"))


@dataclass(frozen=True, repr=False)
class Computation(Displayable):
    """A computation of a module."""

    module: Module
    body: Body

    @property
    def name(self) -> str:
        return self.body.name

    @property
    def instructions(self) -> tuple[Instruction, ...]:
        return tuple(Instruction(self.module, self.body, node) for node in self.body.nodes)

    @property
    def parameters(self) -> tuple[Instruction, ...]:
        return tuple(Instruction(self.module, self.body, node) for node in self.body.parameters)

    @property
    def root(self) -> Instruction:
        return Instruction(self.module, self.body, self.body[self.body.root])

    def __str__(self) -> str:
        return printer.body_text(self.body, is_entry=self.name == self.module.entry_name)

    def __repr__(self) -> str:
        return printer.abridged(str(self))


@dataclass(frozen=True, eq=False, repr=False)
class Instruction(Displayable):
    """An instruction of a module."""

    module: Module
    body: Body
    node: Node

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def path(self) -> str:
        """`computation/name`, which is unique in the module."""
        return f"{self.body.name}/{self.node.name}"

    @property
    def opcode(self) -> str:
        return self.node.opcode

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def attributes(self) -> Mapping[str, Any]:
        """Known attributes as values, and the others as text."""
        return {**dict(self.node.extras), **self.node.attrs}

    @property
    def computation(self) -> Computation:
        return Computation(self.module, self.body)

    @property
    def operands(self) -> tuple[Instruction, ...]:
        return tuple(Instruction(self.module, self.body, self.body[name]) for name in self.node.operands)

    @property
    def users(self) -> tuple[Instruction, ...]:
        return tuple(Instruction(self.module, self.body, self.body[name]) for name in self.body.users[self.name])

    @property
    def called_computations(self) -> tuple[Computation, ...]:
        return tuple(Computation(self.module, self.module.bodies[name]) for name in self.node.callees)

    @property
    def source(self) -> Source | None:
        """The line of Python that it came from, where that is known."""
        return self.node.source or self.module.frames.source(self.node.extra("metadata") or "")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Instruction) and self.body is other.body and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.path)

    def __str__(self) -> str:
        return printer.node_text(self.node)

    def __repr__(self) -> str:
        return printer.abridged(printer.node_text(self.node._replace(extras=())))


def callers(module: Module, callee: Body) -> list[Instruction]:
    bodies = (body for body in module.bodies.values() if callee.name in body.callees)
    return [Instruction(module, body, node) for body in bodies for node in body.nodes if callee.name in node.callees]


def fusion_around(instruction: Instruction) -> Instruction | None:
    return next((each for each in callers(instruction.module, instruction.body) if each.opcode == "fusion"), None)
