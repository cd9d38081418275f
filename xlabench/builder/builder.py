"""Collects instructions into a module, checking each as it is added."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from xlabench.builder.tracer import Tracer
from xlabench.core import Error, Literal, Shape, ShapeError
from xlabench.ir import Body, Module, Node, Source
from xlabench.ir.graph import Namer
from xlabench.ops import OPS, Site

_PACKAGE = str(Path(__file__).parent.parent)


class Builder:
    """Builds one computation, instruction by instruction."""

    def __init__(self, name: str = "main", *, parent: Builder | None = None) -> None:
        self._bodies: dict[str, Body] = parent._bodies if parent else {}
        self._namer: Namer = parent._namer if parent else Namer()
        self._nodes: list[Node] = []
        self._parameter_count = 0
        self.name = self._namer.fresh(_identifier(name))

    def parameter(self, shape: Shape | str | Any, name: str | None = None) -> Tracer:
        """The next parameter, from a shape, its text or an example array."""
        shape = as_shape(shape)
        self._parameter_count += 1
        return self.add("parameter", shape=shape, name=name, number=self._parameter_count - 1)

    def constant(self, value: Any, shape: Shape | str | None = None) -> Tracer:
        literal = Literal.of(value, shape)
        return self.add("constant", shape=literal.shape, value=literal)

    def add(
        self, opcode: str, *operands: Tracer, shape: Shape | None = None, name: str | None = None, **attributes: Any
    ) -> Tracer:
        """Any instruction. The functions in `xlabench.hlo` are the usual way to add one."""
        if foreign := [operand for operand in operands if operand.builder is not self]:
            raise Error(f"{opcode} in {self.name} cannot use {foreign[0]}, which belongs to another computation")
        op = OPS[opcode]
        attrs = op.complete(attributes)
        inferred = op.result_shape(Site(tuple(operand.shape for operand in operands), attrs, shape, self._bodies))
        if shape and not shape.compatible(inferred, ignore_precision=True):
            raise ShapeError(f"{opcode} gives {inferred}, not {shape}")
        unique = self._namer.fresh(_identifier(name or opcode), numbered=name is None)
        names = tuple(operand.name for operand in operands)
        self._nodes.append(
            Node(unique, opcode, shape or inferred.with_default_layout(), names, attrs, source=_caller())
        )
        return Tracer(self, self._nodes[-1])

    def callee(self, function: Callable[..., Any], shapes: Sequence[Shape]) -> str:
        """Trace a Python function into a nested computation, and give that computation's name."""
        nested = Builder(getattr(function, "__name__", "callee"), parent=self)
        self._bodies[nested.name] = nested._body(nested._trace(function, shapes))
        return nested.name

    def build(self, root: Any) -> Module:
        """The module whose result is a value, or a tuple of values."""
        body = self._body(root)
        return Module(self.name, {**self._bodies, self.name: body}, self.name, body.program_shape)

    def lift(self, value: Any) -> Tracer:
        """A Python value as one of this computation."""
        if isinstance(value, tuple | list) and any(isinstance(part, Tracer | tuple) for part in value):
            return self.add("tuple", *map(self.lift, value))
        return value if isinstance(value, Tracer) else self.constant(value)

    def _trace(self, function: Callable[..., Any], shapes: Sequence[Any]) -> Any:
        signature = inspect.signature(function)
        try:
            signature.bind(*shapes)
        except TypeError:
            raise Error(f"{self.name}{signature} cannot take {len(shapes)} parameters") from None
        names = [p.name for p in signature.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
        return function(*(self.parameter(shape, (names[i:] or [None])[0]) for i, shape in enumerate(shapes)))

    def _body(self, root: Any) -> Body:
        name = self.lift(root).name
        return Body(self.name, tuple(self._nodes), name)


def computation(*shapes: Shape | str | Any) -> Callable[[Callable[..., Any]], Module]:
    """Turn the decorated function into a module, given a shape or an example array for each parameter."""

    def trace(function: Callable[..., Any]) -> Module:
        builder = Builder(function.__name__)
        return builder.build(builder._trace(function, shapes))

    return trace


def as_shape(spec: Shape | str | Any) -> Shape:
    if isinstance(spec, Shape):
        return spec
    return Shape.parse(spec) if isinstance(spec, str) else Literal.of(spec).shape


def _identifier(name: str) -> str:
    return re.sub(r"[^\w.\-]|^(?=[^A-Za-z_])", "_", name.strip("<>"), flags=re.ASCII) or "_"


def _caller() -> Source:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return Source(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
