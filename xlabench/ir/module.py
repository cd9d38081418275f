"""A module, and the handles through which users look into it."""

from __future__ import annotations

import itertools
import linecache
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar

from xlabench.core import Displayable, Error, ProgramShape, Shape, did_you_mean
from xlabench.core.pytree import PyTree
from xlabench.ir import printer
from xlabench.ir.function import PythonFunction
from xlabench.ir.graph import Body, Extras, Node, post_order
from xlabench.ir.header import Header
from xlabench.ir.mesh import Mesh
from xlabench.ir.metadata import NO_METADATA, FrameTables, Metadata, Phase, Source, users_frame
from xlabench.ir.sharding import Sharding
from xlabench.ops import Trait


@dataclass(frozen=True, eq=False, repr=False)
class Module(Displayable):
    """An immutable HLO program. `str(module)` is text that XLA reads, and `module["name"]` is an instruction.

    Example:
        >>> module = xb.parse("x = f32[2] parameter(0)  ROOT y = f32[2] negate(x)")
        >>> module["y"].operands
        (%x = f32[2]{0} parameter(0),)
    """

    name: str
    bodies: Mapping[str, Body]
    """Every computation, callees before callers."""
    entry_name: str
    stated_signature: ProgramShape | None = None
    """The header's `entry_computation_layout`, where it has one."""
    extras: Extras = ()
    frames: FrameTables = field(default_factory=FrameTables)
    function: PythonFunction | None = None

    @cached_property
    def header(self) -> Header:
        return Header.parse(dict(self.extras))

    @cached_property
    def meshes(self) -> Mapping[str, Mesh]:
        """Those that its header declares, by name."""
        return Mesh.declared_in(dict(self.extras).get("frontend_attributes", ""))

    @cached_property
    def is_partitioned(self) -> bool:
        """Whether it is what each of several partitions runs. Before that, its shapes are those of whole arrays."""
        if self.header.partitions == 1:
            return False
        is_annotated = self.meshes or any(node.sharding for node in self.nodes)
        return "_spmd" in self.entry_name or not is_annotated

    @property
    def result_tree(self) -> PyTree | None:
        return self.function.result if self.function else None

    @cached_property
    def donated(self) -> frozenset[int]:
        """The numbers of the parameters all of whose arrays the header gives up."""
        shapes, given_up = self.signature.parameters, self.header.donated
        numbers = {number for number, _ in given_up if number < len(shapes)}
        return frozenset(n for n in numbers if all((n, index) in given_up for index, _ in shapes[n].leaves()))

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
    def instructions(self) -> tuple[Instruction, ...]:
        """Those of every computation, callees first."""
        return tuple(Instruction(self, body, node) for body in self.bodies.values() for node in body.nodes)

    @property
    def nodes(self) -> Iterator[Node]:
        return itertools.chain.from_iterable(body.nodes for body in self.bodies.values())

    @property
    def signature(self) -> ProgramShape:
        """The shapes and layouts in which the caller passes arguments and gets the result."""
        return self.stated_signature or self.entry_body.program_shape

    @property
    def instruction_count(self) -> int:
        return sum(len(body.nodes) for body in self.bodies.values())

    def __getitem__(self, key: str | Instruction) -> Instruction:
        """The instruction that a handle, `name`, `computation/name` or a path such as `params['w']` stands for."""
        path = key.path if isinstance(key, Instruction) else str(key)
        name, found = self._holders(path)
        if len(found) > 1:
            choices = ", ".join(f"{body.name}/{name}" for body in found[:5])
            raise Error(f"{name!r} is ambiguous in {self.name}; write one of {choices}")
        if not found:
            names = (node.name for node in self.nodes)
            raise Error(f"{self.name} has no instruction {path!r}{did_you_mean(name, names)}")
        return Instruction(self, found[0], found[0][name])

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Inside `xb.computation`, call it on tracers. `xb.evaluate(module, ...)` runs it on arrays."""
        raise Error(f"{self.name} can be called only on tracers, inside xb.computation; xb.evaluate runs it on arrays")

    __iter__ = None  # Or Python would look for instructions named 0, 1 and so on.

    def __contains__(self, name: object) -> bool:
        return bool(self._holders(name.path if isinstance(name, Instruction) else str(name))[1])

    def _holders(self, path: str) -> tuple[str, list[Body]]:
        where, _, name = path.replace("%", "").rpartition("/")
        bodies = [self.bodies[where]] if where in self.bodies else () if where else self._bodies_by_name.get(name, ())
        found = [body for body in bodies if name in body.by_name]
        if not found and path in self._parameters_by_path:
            return self._parameters_by_path[path], [self.entry_body]
        return name, found

    @cached_property
    def _bodies_by_name(self) -> Mapping[str, list[Body]]:
        """The computations that have an instruction of each name."""
        bodies: dict[str, list[Body]] = {}
        for body in self.bodies.values():
            for node in body.nodes:
                bodies.setdefault(node.name, []).append(body)
        return bodies

    @cached_property
    def _parameters_by_path(self) -> dict[str, str]:
        return {each.argument: each.name for each in self.entry.parameters if each.argument}

    @cached_property
    def callers(self) -> Mapping[str, list[Instruction]]:
        """The instructions that call each computation."""
        callers: dict[str, list[Instruction]] = {name: [] for name in self.bodies}
        for body in self.bodies.values():
            for node in body.nodes if body.callees else ():
                for callee in dict.fromkeys(node.callees):
                    callers[callee].append(Instruction(self, body, node))
        return callers

    @cached_property
    def contexts(self) -> Mapping[str, Metadata]:
        """For each computation, the metadata of the calls around it. Of several callers, the scopes that all share."""
        contexts: dict[str, Metadata] = {}
        for name in reversed(list(self.bodies)):
            seen = [each.node.metadata.within(contexts[each.body.name]) for each in self.callers[name]]
            contexts[name] = seen[0] if seen else NO_METADATA
            if any(each.op_name != seen[0].op_name for each in seen):
                levels = zip(*(each.op_name.split("/")[:-1] for each in seen))
                shared = [level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, levels)]
                contexts[name] = replace(seen[0], op_name="/".join([*shared, "jit()"]))
        return contexts

    with_layouts: ClassVar[Callable[[Module, Mapping[Any, Any]], Module]]
    """Set by pinning.py, since it needs the editor, which needs this class."""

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
        return _is_effect(node) or bool(self._effectful and self._effectful.intersection(node.callees))

    def with_bodies(self, bodies: Mapping[str, Body]) -> Module:
        return replace(self, bodies=bodies)

    def __reduce__(self) -> tuple[Any, ...]:
        return Module, tuple(getattr(self, each.name) for each in fields(self))

    def __str__(self) -> str:
        parts = [printer.header_text(self.name, self.stated_signature, self.extras), self.frames.text]
        parts += [printer.body_text(body, is_entry=body.name == self.entry_name) for body in self.bodies.values()]
        return "\n\n".join(filter(None, parts)) + "\n"

    def __repr__(self) -> str:
        """Without the frame tables, which would fill the first screen."""
        return printer.abridged(str(replace(self, frames=FrameTables())))


def check_module(value: object) -> None:
    """For each function that a user hands a module to."""
    if not isinstance(value, Module):
        makers = "make one with xb.parse(text), xb.load(path), xb.from_jax(fn, *args) or @xb.computation"
        advice = "pass its .module" if isinstance(getattr(value, "module", None), Module) else makers
        raise Error(f"expected a Module, got {type(value).__name__}; {advice}")


def numbered_parameter(module: Module, number: int) -> Instruction:
    """The one that a user gave the number of."""
    body = module.entry_body
    if not 0 <= number < len(body.parameters):
        raise Error(f"{module.name} has no parameter {number}; it takes {len(body.parameters)}")
    return Instruction(module, body, body.parameters[number])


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
        return {**dict(printer.common_texts(self.node)), **self.node.attrs}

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
    def fused_instructions(self) -> tuple[Instruction, ...]:
        """Those inside a fusion. Any other instruction has none."""
        return self.called_computations[0].instructions if self.opcode == "fusion" else ()

    def through(self, *opcodes: str) -> Instruction:
        """Itself or, while that has one of some opcodes, its first operand."""
        return Instruction(self.module, self.body, self.body.through(self.name, *opcodes))

    @property
    def metadata(self) -> Metadata:
        """Its own, completed by that of the calls around it."""
        if self.body.name == self.module.entry_name:
            return self.node.metadata
        named_in = (self.node.metadata.op_name and fusion_around(self)) or self  # A fusion adds nothing to a name.
        return self.node.metadata.within(self.module.contexts.get(named_in.body.name, NO_METADATA))

    @property
    def stack(self) -> tuple[Source, ...]:
        """The Python frames that it came from, the innermost first. A shared computation has its first caller's."""
        return self.metadata.stack

    @property
    def source(self) -> Source | None:
        """The innermost of those frames in the user's own code, where that is known."""
        return users_frame(self.stack)

    @property
    def source_text(self) -> str:
        """That line's text. A file is read only for a function that was traced here: text may name any path."""
        if (source := self.source) is None:
            return ""
        return linecache.getline(source.file, source.line).strip() if self.module.function else source.text

    @property
    def scope(self) -> str:
        """The user's scopes around it, such as `layer_3/attention`."""
        return "" if self.argument else self.metadata.scope

    @property
    def phase(self) -> Phase:
        """Whether it is of the "forward" or the "backward" pass, or is "recomputed" for the latter."""
        return self.metadata.phase

    @property
    def is_argument(self) -> bool:
        """Whether it is a parameter of the entry."""
        return self.opcode == "parameter" and self.body.name == self.module.entry_name

    @property
    def argument(self) -> str:
        """Of a parameter of the entry, its path in the function's arguments, such as `params['w']`, if known."""
        op_name = self.node.metadata.op_name
        return op_name if self.is_argument and "/" not in op_name.partition("[")[0] else ""

    @property
    def label(self) -> str:
        """What messages and views call it."""
        return self.argument or self.name

    @property
    def sharding(self) -> Sharding | None:
        """How its value is split over devices, where the module says."""
        module, shardy = self.module, Sharding.among(self.node.extra("frontend_attributes") or "")
        stated = shardy if shardy and not module.is_partitioned else self.node.sharding
        return stated and stated.of(self.shape, module.meshes, is_shard=module.is_partitioned)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Instruction) and self.body is other.body and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.path)

    def __str__(self) -> str:
        return printer.node_text(self.node)

    def __repr__(self) -> str:
        return printer.abridged(printer.node_text(self.node._replace(extras=(), metadata=NO_METADATA, sharding=None)))


def fusion_around(instruction: Instruction) -> Instruction | None:
    callers = instruction.module.callers[instruction.body.name]
    return next((each for each in callers if each.opcode == "fusion"), None)
