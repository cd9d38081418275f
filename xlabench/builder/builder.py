"""Collects instructions into a module, checking each as it is added."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import re
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from xlabench.builder import trees
from xlabench.builder.composition import ModuleParts, bind
from xlabench.builder.inference import result_shape
from xlabench.builder.location import BuildError, caller, mistake, reports_mistakes
from xlabench.builder.tracer import Tracer
from xlabench.core import ElementType, Error, Literal, Shape
from xlabench.core.literal import as_array
from xlabench.core.pytree import PyTree
from xlabench.ir import Body, Metadata, Module, Node
from xlabench.ir.function import PythonFunction
from xlabench.ops import Site, Trait
from xlabench.ops.checks import listed
from xlabench.ops.numeric import owned
from xlabench.ops.record import known_op

Operand: TypeAlias = "Tracer | Literal | np.ndarray[Any, Any] | np.generic | complex | Sequence[Any]"
"""A value of the computation, or anything that can become a constant. A tuple of them becomes a tuple."""
ShapeLike: TypeAlias = Shape | str
TypeLike: TypeAlias = ElementType | DTypeLike

_active: contextvars.ContextVar[Builder | None] = contextvars.ContextVar("active builder", default=None)
SCOPES: contextvars.ContextVar[tuple[str, ...]] = contextvars.ContextVar("named scopes", default=())
"""Those that are open in the function being traced. The scopes around its call are on the calling instruction."""


class Builder:
    """Builds one computation, instruction by instruction.

    Args:
        name: The name of the computation, and of the module that `build` gives.
        parent: The builder of the computation that will call this one, if any.

    Example:
        >>> builder = xb.Builder("double")
        >>> x = builder.parameter("f32[4]", "x")
        >>> builder.build(x + x).entry.root
        %add.1 = f32[4]{0} add(%x, %x)
    """

    def __init__(self, name: str = "main", *, parent: Builder | None = None) -> None:
        self._parent = parent
        self.parts: ModuleParts = parent.parts if parent else ModuleParts(identifier(name))
        self._namer = self.parts.namer
        self._nodes: list[Node] = []
        self._parameters: list[Tracer] = []
        self._captures: dict[str, tuple[Tracer, Tracer]] = {}
        self._arguments: dict[str, PyTree] = {}
        self.name = self._namer.fresh(identifier(name))

    @reports_mistakes
    def parameter(self, shape: ShapeLike | Any, name: str | None = None) -> Tracer:
        """The next parameter, from a shape, its text or an example array."""
        self._parameters.append(self.add("parameter", shape=as_shape(shape), name=name, number=len(self._parameters)))
        return self._parameters[-1]

    @reports_mistakes
    def constant(self, value: Any, shape: ShapeLike | None = None) -> Tracer:
        """A copy of a value. Without a shape, Python floats are f32 and Python integers s32."""
        literal = _literal(value, shape)
        return self.add("constant", shape=literal.shape, value=Literal(literal.shape, owned(literal.value)))

    @reports_mistakes
    def add(
        self,
        opcode: str,
        *operands: Operand,
        shape: ShapeLike | None = None,
        result_type: TypeLike | None = None,
        name: str | None = None,
        **attributes: Any,
    ) -> Tracer:
        """Any instruction, with attributes named as in HLO text. The functions in `xlabench.hlo` are the usual way."""
        inputs, stated = [self.lift(x) for x in operands], None if shape is None else as_shape(shape)
        op = known_op(opcode)
        site = Site(tuple([x.shape for x in inputs]), op.checked(attributes), stated, self.parts.bodies)
        result = result_shape(op, site, result_type)
        unique = self._namer.fresh(identifier(name or opcode), numbered=name is None)
        scopes = SCOPES.get() if opcode != "parameter" else ()
        metadata = Metadata.of("/".join([f"jit({self.name})", *scopes, opcode]) if scopes else "", [caller()])
        self._nodes.append(Node(unique, opcode, result, tuple([x.name for x in inputs]), site.attrs, metadata=metadata))
        return Tracer(self, self._nodes[-1])

    @reports_mistakes
    def build(self, root: Operand) -> Module:
        """The module whose result is a value, or a dict, list or tuple of values."""
        name = self.lift(root).name
        body, parts = Body(self.name, tuple(self._nodes), name), self.parts
        result = trees.structure(root, of_tuples=True)
        arguments = self._arguments
        if sum(len(tree.paths) for tree in arguments.values()) != len(self._parameters):
            arguments = {x.name: PyTree() for x in self._parameters}
        has_trees = any(tree.kind for tree in arguments.values()) or trees.has_keys(root) or result.kind is list
        needs_function = has_trees or parts.callbacks
        function = PythonFunction(arguments, result, callbacks=parts.callbacks) if needs_function else None
        bodies, header = {**parts.bodies, self.name: body}, tuple(parts.header.items())
        return Module(self.name, bodies, self.name, body.program_shape, header, function=function)

    def change(self, value: Tracer, *, name: str | None = None, **fields: Any) -> None:
        """Change an instruction that has been added, and rename it in the users that it has so far."""
        old, new = value.name, value.name if name in (None, value.name) else self._namer.fresh(identifier(str(name)))
        for place in reversed(range(len(self._nodes))):
            node = self._nodes[place]
            if node.name == old:
                value.node = self._nodes[place] = node._replace(name=new, **fields)
                value.name, value.shape = new, value.node.shape
                return
            if old in node.operands:
                if "shape" in fields and node.has(Trait.FORWARDS):
                    raise mistake(f"give {value} its layout before %{node.name} takes it")
                self._nodes[place] = node.with_inputs({old: new})

    def lift(self, value: Any, like: Shape | None = None) -> Tracer:
        """A value as one of this computation. A constant takes the element types of `like`."""
        if isinstance(value, Tracer):
            return value if value.owner is self else self._captured(value)
        if value is None:
            raise mistake(f"{self.name} got None instead of a value; is a return missing?")
        if (parts := trees.children(value)) is not None:
            likes = like.elements if like and len(like.elements) == len(parts) else [None] * len(parts)
            return self.add("tuple", *map(self.lift, parts, likes))
        if like is None or not like.is_array or isinstance(value, Literal):
            return self.constant(value)
        return self.constant(_literal(value, type_=like.element_type))

    def typed(self, *values: Any) -> list[Tracer]:
        """Values as this computation's. Python numbers and NumPy arrays take the type of the first that has one."""
        like = next((x.shape for x in values if isinstance(x, Tracer | Literal)), None)
        return [self.lift(x, like) for x in values]

    @property
    def current(self) -> Builder:
        """Where an op on one of this builder's values goes: into a nested function, while that is being traced."""
        active = _active.get()
        return active if active is not None and active.parts is self.parts else self

    @property
    def captured(self) -> list[Tracer]:
        """The values of enclosing computations that this one uses."""
        return [outer for outer, _ in self._captures.values()]

    def _captured(self, value: Tracer) -> Tracer:
        """A value of an enclosing computation, as a copy of a constant or as one more parameter."""
        ancestor = self._parent
        while ancestor is not None and ancestor is not value.owner:
            ancestor = ancestor._parent
        if ancestor is None:
            raise mistake(f"{self.name} cannot use {value}, which belongs to the computation {value.owner.name}")
        if value.node.opcode == "constant":
            return self.add("constant", shape=value.shape, **value.node.attrs)
        if value.name not in self._captures:
            self._captures[value.name] = value, self.add("parameter", shape=value.shape, name=value.name, number=0)
        return self._captures[value.name][1]

    def nested(self, function: Callable[..., Any] | Module) -> Builder:
        if not callable(function):
            raise mistake(f"expected a Python function or a module for a nested computation, got {function!r}")
        name = function.name if isinstance(function, Module) else getattr(function, "__name__", "callee")
        return Builder(name, parent=self)

    def trace(self, function: Callable[..., Any] | Module, shapes: Sequence[Any], *, may_pack: bool = False) -> Any:
        """Call a function on new parameters, in the structure of the shapes. A module's instructions are copied in.

        With `may_pack`, a function of one argument gets them as a tuple.
        """
        if isinstance(function, Module):
            parameters = [self._parameter_tree(shape, None) for shape in shapes]
            is_one = may_pack and accepts(function, 1)
            is_one = is_one and (len(shapes) > 1 or function.signature.parameters[0].is_tuple)
            with self._activated():
                return self._inline(function, bind(function, [tuple(parameters)] if is_one else parameters, {}))
        signature = inspect.signature(function)
        packed = may_pack and not accepts(function, len(shapes))
        if not accepts(function, 1 if packed else len(shapes)):
            raise mistake(f"{self.name}{signature} cannot take the {len(shapes)} values that it is given")
        names = [p.name for p in signature.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD and not packed]
        parameters = [self._parameter_tree(each, names[i] if i < len(names) else None) for i, each in enumerate(shapes)]
        with self._activated():
            return function(tuple(parameters)) if packed else function(*parameters)

    def _parameter_tree(self, shapes: Any, name: str | None) -> Any:
        """A parameter for each leaf. One of several is known by its path, as those from JAX are."""
        label = name or f"args[{len(self._arguments)}]"
        tree = self._arguments[label] = trees.structure(shapes)
        if tree.kind is None:
            return self.parameter(shapes, name)
        made = []
        for path, shape in zip(tree.paths, tree.flatten(shapes, label)):
            if isinstance(shape, int) and isinstance(shapes, tuple | dict):
                raise mistake(f'a shape needs an element type: write "f32[2,3]" rather than numbers, in {label}')
            made.append(self.parameter(shape, "_".join(re.findall(r"\w+", label + path))))
            if self._parent is None:
                self.change(made[-1], metadata=Metadata.of(label + path, [caller()]))
        return tree.unflatten(iter(made))

    def arguments_for(self, module: Module, values: Sequence[Any]) -> list[Tracer]:
        """Values as a module's parameters, whose shapes they must have."""
        inputs = [self.lift(value, shape) for value, shape in zip(values, module.signature.parameters)]
        for x, parameter in zip(inputs, module.entry.parameters):
            if not x.shape.compatible(parameter.shape):
                wanted, got = listed([parameter.shape]), listed([x.shape])
                raise mistake(f"{module.name} needs {wanted} for {parameter.label}, got {got}")
        return inputs

    def _inline(self, module: Module, values: Sequence[Any]) -> Any:
        inputs, body = self.arguments_for(module, values), self.parts.take_in(module, self.name)
        # A bitcast inside may rely on the layout.
        names = {
            parameter.name: (x if x.shape == parameter.shape else self.add("copy", x, shape=parameter.shape)).name
            for x, parameter in zip(inputs, body.parameters)
        }
        self._nodes += [node.with_inputs(names) for node in body.nodes if node.name not in names]
        root = names.get(body.root, body.root)
        return Tracer(self, next(node for node in reversed(self._nodes) if node.name == root))

    @contextlib.contextmanager
    def _activated(self) -> Iterator[None]:
        token, scopes = _active.set(self), SCOPES.set(())
        try:
            yield
        finally:
            _active.reset(token)
            SCOPES.reset(scopes)

    def finish(self, root: Tracer, captured: Sequence[Tracer] = (), *, as_tuple: bool = False) -> str:
        """End a nested computation that takes its parameters and then these captured values, perhaps as one tuple."""
        inputs = [*self._parameters, *map(self._captured, captured)]
        head = [x.node._replace(attrs={"number": number}) for number, x in enumerate(inputs)]
        if as_tuple:
            name, shape = self._namer.fresh("state", numbered=True), Shape.tuple_of(x.shape for x in inputs)
            state = Node(name, "parameter", shape, attrs={"number": 0}, metadata=Metadata.of(stack=[caller()]))
            element: dict[str, Any] = {"opcode": "get-tuple-element", "operands": (name,)}
            head = [state, *(node._replace(attrs={"index": i}, **element) for i, node in enumerate(head))]
        rest = [node for node in self._nodes if node.opcode != "parameter"]
        self.parts.bodies[self.name] = Body(self.name, (*head, *rest), root.name)
        return self.name

    def callee(self, function: Callable[..., Any], shapes: Sequence[Shape]) -> str:
        """Trace a function that may use only its arguments and constants, and give its computation's name."""
        nested = self.nested(function)
        root = nested.lift(nested.trace(function, shapes))
        if nested.captured:
            raise mistake(f"{nested.name} can use only its arguments and constants, not {nested.captured[0]}")
        return nested.finish(root)

    def __repr__(self) -> str:
        return f"Builder({self.name!r}) with {len(self._nodes)} instructions"


def computation(*shapes: ShapeLike | Any) -> Callable[[Callable[..., Any]], Module]:
    """Turn the decorated function into a module, by calling it once on tracers.

    Args:
        shapes: A shape or an example array for each parameter, or a dict, list or tuple of them.

    Returns:
        A decorator that gives a `Module`.

    Example:
        >>> xb.computation("f32[4]")(lambda x: x + x).entry.root
        %add.1 = f32[4]{0} add(%x, %x)
    """
    if any(map(inspect.isfunction, shapes)):
        raise mistake('computation needs the parameters\' shapes, as in @xb.computation("f32[4]")')

    def trace(function: Callable[..., Any]) -> Module:
        builder = Builder(getattr(function, "__name__", "main"))
        try:
            return builder.build(reports_mistakes(builder.trace)(function, shapes))
        except BuildError as error:
            error.hide_own_frames()
            raise

    return trace


def builder_of(*operands: Any, given: Builder | None = None) -> Builder:
    """The builder that an op on these operands belongs to."""
    pending = list(operands)
    for operand in pending:
        if isinstance(operand, Tracer):
            owner: Builder = operand.owner
            return owner.current
        pending += operand if isinstance(operand, tuple | list) else trees.children(operand) or ()
    if (builder := given.current if given else _active.get()) is None:
        raise mistake(
            "this op has no value of a computation among its operands; use it in @xb.computation, or with a Builder"
        )
    return builder


def emit(opcode: str, *operands: Operand, **keywords: Any) -> Tracer:
    """Add an instruction to the computation that its operands belong to."""
    return builder_of(*operands).add(opcode, *operands, **keywords)


def emit_given(opcode: str, arguments: Mapping[str, Any], *operands: Operand, **keywords: Any) -> Tracer:
    """As `emit`, with those of a function's `locals()` that are the op's attributes, or `result_type`."""
    given = {name: arguments[name] for name in (*known_op(opcode).attributes, "result_type") if name in arguments}
    return emit(opcode, *operands, **(given | keywords))


def lifted(*operands: Operand) -> list[Tracer]:
    builder = builder_of(*operands)
    return [builder.lift(operand) for operand in operands]


def typed(*operands: Operand) -> list[Tracer]:
    return builder_of(*operands).typed(*operands)


def as_shape(spec: ShapeLike | Any) -> Shape:
    if isinstance(spec, Shape):
        return spec
    if isinstance(spec, tuple):
        if spec and all(isinstance(part, int) for part in spec):
            raise mistake(f'a shape needs an element type: write "f32{list(spec)}" rather than {spec}')
        return Shape.tuple_of(map(as_shape, spec))
    if isinstance(spec, Tracer | Literal):
        return spec.shape
    if hasattr(spec, "shape") and hasattr(spec, "dtype"):
        return Shape.array(spec.dtype, spec.shape)
    return Shape.parse(spec) if isinstance(spec, str) else Literal.of(spec).shape


def _literal(value: Any, shape: ShapeLike | None = None, type_: ElementType | None = None) -> Literal:
    try:
        return Literal.of(value, Shape.array(type_, as_array(value).shape) if type_ else shape)
    except Error as error:
        raise mistake(f"cannot make a constant of {reprlib.repr(value)}: {error}") from None


def accepts(function: Callable[..., Any] | Module, count: int) -> bool:
    if isinstance(function, Module):
        return count == len(function.function.arguments if function.function else function.signature.parameters)
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def identifier(name: str) -> str:
    return re.sub(r"[^\w.\-]|^(?=[^A-Za-z_])", "_", str(name).strip("<>"), flags=re.ASCII) or "_"
