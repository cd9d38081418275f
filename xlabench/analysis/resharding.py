"""Why devices must communicate, read from a module of whole arrays in which each instruction has its sharding."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cache
from pathlib import PureWindowsPath
from typing import Literal, NamedTuple

from xlabench.analysis.copies import nearest
from xlabench.analysis.forwarding import Position, forwarded_from
from xlabench.analysis.walks import reached
from xlabench.core import Shape
from xlabench.ir import Instruction, Module
from xlabench.ops import Site, Trait

Kind = Literal["written", "sum", "disagreement", "whole"]
_HANDS_ON = Trait.STRUCTURAL | Trait.CONTROL_FLOW


class Cause(NamedTuple):
    """A place where a value is not split as its user needs."""

    kind: Kind
    axis: str
    value: Instruction
    user: Instruction
    rival: Instruction | None = None
    """In a disagreement, another operand, or the user itself."""


def described(instruction: Instruction) -> str:
    """In the user's words: an argument's path, or JAX's name of the op with its line."""
    if instruction.argument:
        return instruction.argument
    primitive = instruction.metadata.op_name.rpartition("/")[2].removesuffix("_invariant")
    kind = instruction.node.attrs.get("custom_call_target") or instruction.opcode
    if kind == "xla.sdy.FuncResultSharding":
        return "the function's result"
    if not (source := instruction.source):
        return f"the {kind} %{instruction.name}"
    place = source if source.is_in_cell else f"{PureWindowsPath(source.file).name}:{source.line}"
    if instruction.opcode in ("get-tuple-element", "parameter"):
        return f"a value of the {primitive or 'call'} at {place}"
    return f"the {primitive if primitive.isidentifier() else kind} at {place}"


def causes_at(user: Instruction) -> Iterator[Cause]:
    """One for each axis over which an operand is not split as it needs."""
    if user.node.has(Trait.FORWARDS | Trait.CONTROL_FLOW | Trait.COLLECTIVE):
        return
    splits = [_splits(each) for each in user.operands]
    labels = [{axis: _labels(user, n)[d] for axis, d in each.items()} for n, each in enumerate(splits)]
    for value, own in zip(user.operands, labels):
        for axis, label in own.items():
            partners = [(other, theirs[axis]) for other, theirs in zip(user.operands, labels) if axis in theirs]
            result = _splits(user).get(axis)
            if rival := next((other for other, theirs in partners if theirs != label), None):
                yield Cause("disagreement", axis, value, user, rival)
            elif label == "needed":
                yield Cause("whole", axis, value, user)
            elif isinstance(label, str):
                yield Cause("sum", axis, value, user)
                if len(partners) == 1:  # XLA may gather this operand rather than cut up the other.
                    kind: Kind = "whole" if result is None else "disagreement"
                    yield Cause(kind, axis, value, user, None if result is None else user)
            elif label != result:
                yield Cause("disagreement", axis, value, user, user)


def _splits(value: Instruction) -> dict[str, int]:
    """The dimension that each axis splits. Of a tuple, its first array's."""
    sharding = value.sharding
    axes = sharding.leaves[0].axes if sharding and sharding.leaves else None
    return {axis.name: dimension for dimension, each in enumerate(axes or ()) for axis in each}


class CauseWriter:
    """Puts causes into words, with the arguments and constraints of the user's module that set the shardings."""

    def __init__(self, stated: Module) -> None:
        self._arguments = {each.label for each in stated.entry.parameters if each.sharding}
        calls = (each for each in stated.instructions if each.opcode == "custom-call" and each.operands)
        self._constraints = {
            _identity(x): each for each in calls if each.sharding for x in (each.operands[0], each) if not x.argument
        }
        self._setter, self._same_later = cache(self._find_setter), cache(_same_later)

    def __call__(self, cause: Cause, *, is_shift: bool = False) -> str:
        kind, axis, value, user, rival = cause
        split = f"{described(value)} is split over {axis!r} along dimension {_splits(value)[axis]}"
        split += self._origin(value, axis)
        if kind == "sum":
            is_sum = all(each.body.binary_op == "add" for each in user.called_computations)
            return f"{described(user)} {'sums' if is_sum else 'reduces'} over a sharded dimension: {split}"
        if rival is None:
            needs = "parts that other devices hold" if is_shift else "the whole of a dimension"
            return f"{described(user)} needs {needs}, but {split}"
        one, other = (f"is {each.sharding or 'replicated'}{self._origin(each, axis)}" for each in (value, rival))
        if rival != user:
            if user.node.has(Trait.CONTRACTION):
                other += f", so that {axis!r} would split two dimensions of one product"
            return (
                f"two shardings disagree at {described(user)}: {described(value)} {one}, but {described(rival)} {other}"
            )
        result = described(user) if user.opcode == "copy" else f"the result of {described(user)}"
        return f"two shardings disagree: {described(value)} {one}, but {result} {other}"

    def _origin(self, value: Instruction, axis: str) -> str:
        setter = self._setter(value, axis)
        return f" (set by {described(setter)})" if setter and described(setter) != described(value) else ""

    def _find_setter(self, value: Instruction, axis: str) -> Instruction | None:
        """The nearest argument or constraint from which an axis can have spread to a value, upstream if any."""

        def carries(user: Instruction, operand: Instruction) -> bool:
            if user.node.has(_HANDS_ON):
                return False
            dimension = _splits(operand).get(axis)
            labels = _labels(user, user.operands.index(operand))
            return dimension is not None and labels[dimension] == _splits(user).get(axis)

        def upstream(each: Instruction) -> list[Instruction]:
            return [x for x in each.operands if carries(each, x)] + _same_earlier(each)

        def around(each: Instruction) -> list[Instruction]:
            users = [user for user in each.users if not user.node.has(_HANDS_ON)]
            siblings = (x for user in users for x in user.operands if axis in _splits(x) and not carries(user, x))
            later = self._same_later(each.module).get(each, ())
            return [*(user for user in users if carries(user, each)), *later, *upstream(each), *siblings]

        if axis not in _splits(value):
            return self._stated_by(value)
        nearby = (each for step in (upstream, around) for each in nearest([value], step) if axis in _splits(each))
        return next(filter(None, map(self._stated_by, nearby)), None)

    def _stated_by(self, value: Instruction) -> Instruction | None:
        if value.argument:
            return value if value.argument in self._arguments else None
        constraint = self._constraints.get(_identity(value))
        stated, own = constraint and constraint.sharding, value.sharding
        return constraint if stated and stated.tiles == (own.tiles if own else (1,) * value.shape.rank) else None


def _same_earlier(value: Instruction) -> list[Instruction]:
    """What a tuple's element, a parameter or a call's result was before it was handed on."""

    def through_tuples(position: Position) -> list[Position]:
        return forwarded_from(position) if position[1] else []

    earlier = reached(forwarded_from((value, ())), through_tuples)
    return [each for each, index in earlier if not through_tuples((each, index))]


def _same_later(module: Module) -> dict[Instruction, list[Instruction]]:
    later = defaultdict(list)
    for value in module.instructions:
        for each in _same_earlier(value) if value.shape.is_array else ():
            later[each].append(value)
    return later


def _identity(instruction: Instruction) -> Hashable:
    """What XLA's propagation leaves as it is. An instruction without metadata gets its name as its `op_name`."""
    return instruction.metadata.op_name or instruction.name, instruction.stack[:1], instruction.shape.dimensions


def _first_array(value: Instruction) -> Shape:
    return next(iter(value.shape.arrays), value.shape)


def _labels(user: Instruction, number: int) -> list[int | str]:
    """For each dimension of an operand: the result's that it becomes, or that it is summed, or needed whole."""
    node, operands = user.node, tuple(map(_first_array, user.operands))
    shape, result, dimensions = operands[number], _first_array(user), range(operands[number].rank)
    if node.op and node.op.indexing:
        loops = node.op.indexing(Site(operands, node.attrs, result, {})).operands[number]
        return [loop if loop < result.rank else f"summed {loop}" for loop in loops]
    match user.opcode:
        case "sort":
            return ["needed" if d in node.attrs["dimensions"] else d for d in dimensions]
        case "reduce-window":
            return ["needed" if each.size > 1 else d for d, each in zip(dimensions, node.attrs["window"])]
        case "reshape":
            starts = {math.prod(result.dimensions[:d]): d for d in range(result.rank)}
            found = [starts.get(math.prod(shape.dimensions[:d])) for d in dimensions]
            parts = user.operands[0].sharding.tiles if user.operands[0].sharding else (1,) * shape.rank
            return ["needed" if d is None or result.dimensions[d] % n else d for d, n in zip(found, parts)]
    # Of any other op, only the sizes tell. What has gone is summed if the op sums at all.
    lost = "summed" if node.has(Trait.CONTRACTION | Trait.SCATTERS) or user.opcode == "gather" else "needed"
    is_opaque = not (node.has(Trait.MOVES_DATA | Trait.REDUCTION) or lost == "summed")
    same = [[e for e in range(result.rank) if result.dimensions[e] == size] for size in shape.dimensions]
    return [lost if is_opaque or not each else d if d in each else each[0] for d, each in zip(dimensions, same)]
