"""Follows each NaN and infinity of a run, or each zero, element by element, from the instruction that made it.

An array that holds one has a shadow of marks. A mark is the number of the event that made the element and its place
in that event's result. An integer that came of a NaN keeps its mark.
"""

from __future__ import annotations

import functools
import typing
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xlabench.backends.taps import runs_instructions
from xlabench.core import Array, ElementType, Value
from xlabench.core.nesting import leaves
from xlabench.evaluator import Frame, Interpreter, Run
from xlabench.investigate.nan.marks import CLEAN, MarkRules, earliest, earliest_if_all
from xlabench.ir import Node
from xlabench.ops import Trait
from xlabench.ops.numeric import widen

Special = typing.Literal["nan", "inf", "zero"]

_WRITTEN = 1 << 62
"""Set in the marks of a constant, which come after all that were computed."""
_PLACE_BITS = 36
_MOST_PROBES = 4
_KEPT_BYTES = 1 << 28


@dataclass
class Event:
    """One execution of an instruction that made special values of one kind in one array of its result."""

    stack: tuple[Frame, ...]
    node: Node
    kind: Special
    dimensions: tuple[int, ...]
    first: int
    """The mark of the first element that it made."""
    values: tuple[Array, Sequence[Value], Sequence[Array]] | None
    """The result, the operands and their marks. They are let go once nothing that is live comes of them."""
    behind: Array | None
    """For each NaN, the mark of the infinity that it came of."""


class Taint:
    """An observer for one run on one device."""

    def __init__(self, run: Run, kinds: Sequence[Special] = ("nan", "inf")) -> None:
        self.events: list[Event] = []
        self._kinds, self._rules = kinds, MarkRules(run)
        self._interpreter = Interpreter(run.module, run.device_options)
        # Tuples, calls and loops hand arrays on as they are, so a shadow belongs to an array and not to a name.
        self._shadows: dict[int, tuple[weakref.ref[Array], Array]] = {}
        self._kept_bytes = 0
        self._result = CLEAN

    @property
    def reaching_the_result(self) -> int | None:
        """The earliest mark among the NaNs that the module gave."""
        return None if self._result == CLEAN else self._result

    @property
    def first_anywhere(self) -> int | None:
        computed = (event.first for event in self.events if event.kind == "nan" and event.node.opcode != "constant")
        return next(computed, self.reaching_the_result)

    def locate(self, mark: int) -> tuple[Event, tuple[int, ...]]:
        number, place = divmod(mark & ~_WRITTEN, 1 << _PLACE_BITS)
        event = self.events[number]
        return event, tuple(map(int, np.unravel_index(place, event.dimensions)))

    def marks(self, value: Value, kind: Special | None = None) -> Array:
        """Those of an array's elements of one kind, or of all."""
        if id(value) not in self._shadows:
            return np.broadcast_to(CLEAN, getattr(value, "shape", ()))
        marks = self._shadows[id(value)][1]
        return marks if kind is None else np.where(_holds(value, kind), marks, CLEAN)

    def carry(self, before: Value, after: Value) -> None:
        """Over iterations that ran unseen: an element keeps its mark, or takes the earliest in the state."""
        for old, new in zip(leaves(before), leaves(after)):
            marks = np.full(new.shape, CLEAN)
            for kind in self._kinds if id(old) in self._shadows else ():
                own = self.marks(old, kind)
                spread = CLEAN if kind == "zero" else own.min(initial=CLEAN)
                marks = np.where(_holds(new, kind), np.where(own == CLEAN, spread, own), marks)
            self._shade(new, marks)

    def __call__(self, stack: Sequence[Frame], node: Node, operands: Sequence[Value], value: Value) -> Value:
        if not node.has(Trait.STRUCTURAL):
            for number, array in enumerate(leaves(value)):
                if id(array) not in self._shadows and self._is_suspect(node, array, operands):
                    self._shade(array, self._marks_of_result(stack, node, operands, array, number))
        if len(stack) == 1 and node.name == stack[0].body.root:
            self._result = min([int(self.marks(a, "nan").min(initial=CLEAN)) for a in leaves(value)], default=CLEAN)
        return value

    def _is_suspect(self, node: Node, array: Array, operands: Sequence[Value]) -> bool:
        if "zero" in self._kinds:
            return bool(_holds(array, "zero").any())
        if ElementType.of(array.dtype).is_integer:
            return not runs_instructions(node) and any(id(each) in self._shadows for each in operands)
        return not np.isfinite(widen(array)).all()

    def _shade(self, array: Array, marks: Array) -> None:
        if (marks != CLEAN).any():
            key, shadows = id(array), self._shadows
            shadows[key] = weakref.ref(array, lambda _: shadows.pop(key, None)), marks

    def _marks_of_result(
        self, stack: Sequence[Frame], node: Node, operands: Sequence[Value], array: Array, number: int
    ) -> Array:
        marks = np.full(array.shape, CLEAN)
        inherit = functools.partial(self._inherited, stack, node, operands, array, number)
        for kind in self._kinds:
            if not (wanted := _holds(array, kind)).any():
                continue
            marks = np.where(wanted, inherit(kind), marks)
            made = wanted & (marks == CLEAN)
            # It is the choice of a constant, as by a select or a ReLU, that has a source line.
            computes = node.has(Trait.ELEMENTWISE | Trait.REDUCTION)
            if (kind == "nan" and node.opcode == "select") or (kind == "zero" and computes):
                made |= wanted & (marks >= _WRITTEN)
            if made.any() and not ElementType.of(array.dtype).is_integer:
                base = len(self.events) << _PLACE_BITS | (_WRITTEN if node.opcode == "constant" else 0)
                marks = np.where(made, base + np.arange(array.size).reshape(array.shape), marks)
                values = array, operands, [self.marks(each) for each in operands]
                behind = np.broadcast_to(inherit("inf"), array.shape) if kind == "nan" else None
                self._keep(Event(tuple(stack), node, kind, array.shape, base + int(made.argmax()), values, behind))
        return marks

    def _inherited(
        self, stack: Sequence[Frame], node: Node, operands: Sequence[Value], array: Array, number: int, kind: Special
    ) -> Array:
        """For each element of a result, the earliest of the operands' elements of a kind that it reads."""
        body = stack[-1].body
        if runs_instructions(node) or (node.opcode == "parameter" and len(stack) > 1):
            return np.asarray(CLEAN) if kind == "zero" else self._likeliest(node, kind)
        marks = [self.marks(each, kind) for each in operands]
        if not any(id(each) in self._shadows and (mark != CLEAN).any() for each, mark in zip(operands, marks)):
            return np.asarray(CLEAN)
        if node.has(Trait.PICKS_OPERAND) and kind != "nan":
            marks = [np.where(each == array, mark, CLEAN) for each, mark in zip(operands, marks)]
        if node.opcode == "sort":
            return self._rules.sorted(body, node, operands, marks[number])
        propagated = self._rules.propagate(body, node, operands, marks, earliest_if_all if kind == "zero" else earliest)
        is_integer = ElementType.of(array.dtype).is_integer
        if propagated is not None and not (is_integer and node.has(Trait.SORTS)):
            return propagated
        if is_integer or kind == "zero":
            return np.asarray(CLEAN)
        return self._probed(stack[-1], node, operands, marks, array, number)

    def _probed(
        self, frame: Frame, node: Node, operands: Sequence[Value], marks: Sequence[Array], array: Array, number: int
    ) -> Array:
        """Runs the instruction on one event's elements at a time, the others made harmless, to see where they go."""
        present = np.unique(np.concatenate([mark[mark != CLEAN] for mark in marks]))
        firsts = present[np.unique(present >> _PLACE_BITS, return_index=True)[1]]
        is_opaque = node.opcode == "custom-call" or node.has(Trait.COLLECTIVE | Trait.ASYNCHRONOUS)
        if is_opaque or self._interpreter.module.has_side_effect(node):
            return np.asarray(firsts[0])
        shapes = [frame.body[name].shape for name in node.operands]

        def non_finite(event: int) -> Array:
            tamed = [
                np.where(np.isfinite(widen(x)) | (mark >> _PLACE_BITS == event), x, np.ones((), x.dtype))
                if id(x) in self._shadows
                else x
                for x, mark in zip(operands, marks)
            ]
            return ~np.isfinite(widen(leaves(self._interpreter.run_node(node, shapes, tamed))[number]))

        found = np.full(array.shape, firsts[_MOST_PROBES] if len(firsts) > _MOST_PROBES else CLEAN)
        for first in firsts[:_MOST_PROBES][::-1]:
            found[non_finite(first >> _PLACE_BITS)] = first
        return np.where(non_finite(-1), CLEAN, found)

    def _likeliest(self, node: Node, kind: Special) -> Array:
        """For the slices and stacks of a `scan`, and for calls that convert: the likeliest event."""
        alike = [event for event in self.events if event.kind == kind]
        inside = (event for event in alike if any(frame.caller is node for frame in event.stack))
        return np.asarray(next(inside, alike[-1]).first if alike else CLEAN)

    def _keep(self, event: Event) -> None:
        self._kept_bytes += 32 * int(np.prod(event.dimensions)) + 512
        if self._kept_bytes > _KEPT_BYTES:
            live = {self.first_anywhere or 0}
            for _, marks in list(self._shadows.values()):
                live.update((np.unique(marks >> _PLACE_BITS) << _PLACE_BITS).tolist())
            numbers = {mark >> _PLACE_BITS for mark in live}
            for each in self.events:
                if each.first >> _PLACE_BITS not in numbers:
                    each.values = each.behind = None
            self._kept_bytes = 0
        self.events.append(event)


def _holds(array: Array, kind: Special) -> Array:
    if not (ElementType.of(array.dtype).is_float or array.dtype.kind == "c"):
        return np.broadcast_to(kind == "nan" and ElementType.of(array.dtype).is_integer, array.shape)
    wide = widen(array)
    if kind == "inf":
        return np.asarray(np.isinf(wide) & ~np.isnan(wide))  # A complex number can be both.
    return np.asarray(wide == 0 if kind == "zero" else np.isnan(wide))
