"""The op record: all that the parser, verifier, evaluator and cost model know about an opcode."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from xlabench.core import Array, EvaluationError, ProgramShape, Shape, ShapeError, Value, did_you_mean, plural
from xlabench.ops.attributes import CALLEE, CALLEES, INLINE, REQUIRED, STRING, Attribute
from xlabench.ops.misspellings import intended_opcode
from xlabench.ops.options import RunOptions
from xlabench.ops.traits import Trait

T = TypeVar("T")


class Callee(Protocol):
    """What a rule may know about a called computation without running it."""

    @property
    def program_shape(self) -> ProgramShape: ...

    @property
    def nodes(self) -> Sized:
        """Its instructions, to be counted and no more."""

    @property
    def binary_op(self) -> str | None:
        """The opcode, if it is one elementwise op on parameters 0 and 1 once float converts are ignored."""


class Runtime(Protocol):
    """What a NumPy rule may ask of the evaluator."""

    options: RunOptions
    device: int
    """Which simulated device this is: replica * partitions + partition."""
    rng_counter: int
    """The state that `rng-get-and-update-state` reads and advances."""

    @property
    def random(self) -> np.random.Generator:
        """The run's source of random numbers."""

    def call(self, callee: str, *arguments: Value, iteration: int | None = None) -> Value:
        """Run a computation. A loop says which iteration this is."""

    def apply(self, callee: str, *arrays: Array) -> Value:
        """Run a computation of scalars on each element of arrays that broadcast together."""

    def call_registered(self, target: str, operands: Sequence[Value]) -> Value:
        """Run the user's function for the current custom call, and check its result."""

    def exchange(self, value: Value) -> Sequence[Value]:
        """Wait for every device to reach this collective, and give what each one brought."""

    def post(self, channel: Hashable, device: int, value: Value) -> None:
        """Leave a value for a device."""

    def collect(self, channel: Hashable) -> Value:
        """Wait for the next value that was left for this device."""


@dataclass(slots=True)
class Site:
    """One use of an op, as its rules see it. `site["name"]` is an attribute."""

    operands: tuple[Shape, ...]
    attrs: Mapping[str, Any]
    declared: Shape | None
    """The result shape, which is missing only while it is being inferred."""
    callees: Mapping[str, Callee]
    evaluator: Runtime | None = None

    def __getitem__(self, name: str) -> Any:
        return self.attrs[name]

    @property
    def shape(self) -> Shape:
        if self.declared is None:
            raise ShapeError("needs its result shape stated")
        return self.declared

    @property
    def runtime(self) -> Runtime:
        if self.evaluator is None:
            raise EvaluationError("can only run inside a module")
        return self.evaluator

    def with_shapes(self, operands: Sequence[Shape], declared: Shape | None) -> Site:
        return Site(tuple(operands), self.attrs, declared, self.callees, self.evaluator)

    def callee(self, attribute: str) -> Callee:
        return self.callees[self.attrs[attribute]]


ShapeRule = Callable[[Site], Shape]
NumpyRule = Callable[..., Value]
"""Takes the site, then one value for each operand, which it must not change."""


class Indexing(NamedTuple):
    """An op as a nest of loops, as an einsum writes it: one for each dimension of its result, then those it reduces."""

    operands: Sequence[Sequence[int]]
    """The loop that indexes each dimension of each operand."""
    reduced: tuple[int, ...] = ()
    """The sizes of the loops that it reduces."""

    def at(self, operand: int, by_loop: Sequence[T]) -> tuple[T, ...]:
        """From something for each loop, such as its index, the same for each dimension of an operand."""
        return tuple([by_loop[loop] for loop in self.operands[operand]])


def same_index(site: Site) -> Indexing:
    """Only a bitcast-convert to a wider type has an operand with a dimension more."""
    return Indexing([range(shape.rank) for shape in site.operands], site.operands[0].dimensions[site.shape.rank :])


def inverse(order: Sequence[int]) -> list[int]:
    """The place of each dimension in a permutation."""
    return sorted(range(len(order)), key=order.__getitem__)


def no_flops(site: Site) -> int:
    return 0


@dataclass(frozen=True)
class Op:
    opcode: str
    summary: str
    arity: int | None
    """None where the shape rule checks the count."""
    infer: ShapeRule
    """Raises a ShapeError that reads on from the opcode: "needs operands of one shape, got ..."."""
    evaluate: NumpyRule
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    traits: Trait = Trait.NONE
    flops: Callable[[Site], int] = no_flops
    examples: Sequence[str] = ()
    """Right-hand sides with shapes in place of operands, such as `f32[3] add(f32[3], f32[3])`.

    `s32[]=2` is an operand that must have that value. A callee is named for what it does and its type,
    such as `add_f32`; tests/op_examples.py defines them.
    """
    data_operands: slice = field(default_factory=lambda: slice(1))
    """The operands whose elements an op that `MOVES_DATA` moves. The others say where from or where to."""
    indexing: Callable[[Site], Indexing] | None = None
    """For an op that indexes each dimension of its operands by one loop, as it is. An elementwise op need not say."""
    is_bitcast: Callable[[Site], bool] | None = None
    """For an op that only relabels its operand's elements: whether these layouts let it leave them where they are."""
    callee_attributes: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        names = tuple(name for name, attribute in self.attributes.items() if attribute.codec in (CALLEE, CALLEES))
        object.__setattr__(self, "callee_attributes", names)
        if self.has(Trait.ELEMENTWISE):
            object.__setattr__(self, "indexing", same_index)

    def has(self, trait: Trait) -> bool:
        return self.traits._value_ & trait._value_ != 0

    def updates(self, operands: Sequence[T]) -> list[tuple[T, T]]:
        """Each operand that it gives back with a part changed, with that part. They are its first ones."""
        if not self.has(Trait.UPDATES):
            return []
        parts = operands[len(operands) // 2 + 1 :] if self.has(Trait.SCATTERS) else operands[1:2]
        return list(zip(operands, parts))

    def forwarded(self, attrs: Mapping[str, Any], operands: Sequence[Any]) -> Any:
        """The result of a `STRUCTURAL` op, where anything may stand for an array and Python's tuples for HLO's."""
        return self.evaluate(Site((), attrs, None, {}), *operands)

    def complete(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every attribute's value, with defaults for those not given."""
        for name in given:
            if name not in self.attributes:
                raise ShapeError(f"{self.opcode} has no attribute {name!r}{did_you_mean(name, self.attributes)}")
        attrs = {name: given.get(name, attribute.default) for name, attribute in self.attributes.items()}
        for name, value in attrs.items():
            if value is REQUIRED:
                raise ShapeError(f"{self.opcode} needs the attribute {name}")
        return attrs

    def checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """As `complete`, for a user's values or their text. A trip through the text checks and freezes each."""
        attrs = self.complete(given)
        for key, value in given.items():
            codec = self.attributes[key].codec
            if codec is INLINE or value is self.attributes[key].default:
                continue
            try:
                attrs[key] = codec.parse(value if isinstance(value, str) and codec is not STRING else codec.show(value))
            except (ValueError, TypeError, AttributeError, LookupError):
                raise ShapeError(f"{self.opcode} needs {codec.expects} for {key}, got {value!r}") from None
        return attrs

    def result_shape(self, site: Site) -> Shape:
        try:
            if self.arity is not None and len(site.operands) != self.arity:
                raise ShapeError(f"needs {plural(self.arity, 'operand')}, got {len(site.operands)}")
            return self.infer(site)
        except ShapeError as error:
            raise ShapeError(f"{self.opcode} {error}") from None


OPS: dict[str, Op] = {}
ALL_FORMS: dict[str, Op] = {}
"""`OPS`, and spellings such as `negate-start`, which stand for `async-start` around one op."""
find_op: Callable[[str], Op | None] = ALL_FORMS.get
"""The record of an opcode, or None for one that is only kept as text."""


def register(record: Op) -> None:
    OPS[record.opcode] = ALL_FORMS[record.opcode] = record


def opcodes_with(traits: Trait, *, without: Trait = Trait.NONE) -> tuple[str, ...]:
    return tuple(name for name, op in OPS.items() if op.has(traits) and not op.has(without))


def known_op(opcode: str) -> Op:
    """The record of an opcode that a user named."""
    if found := find_op(opcode):
        return found
    raise ShapeError(f"there is no opcode {opcode!r}{opcode_hint(str(opcode))}")


def opcode_hint(opcode: str) -> str:
    """A suggestion to append to a message, or nothing where no opcode is close."""
    intended = intended_opcode(opcode, ALL_FORMS)
    return f"; did you mean {intended!r}?" if intended else ""


def op(opcode: str, infer: ShapeRule, *, summary: str = "", **fields: Any) -> Callable[[NumpyRule], NumpyRule]:
    """Register the decorated NumPy rule as an opcode, with any further fields of `Op`.

    The rule's docstring is the summary, and its parameters after the site give the arity.
    """

    def decorate(rule: NumpyRule) -> NumpyRule:
        doc = summary or " ".join((rule.__doc__ or "").split())
        parameters = inspect.getfullargspec(rule)
        arity = None if parameters.varargs else len(parameters.args) - 1
        register(Op(opcode, doc, arity, infer, rule, **fields))
        return rule

    return decorate
