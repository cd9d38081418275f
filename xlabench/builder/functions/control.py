"""Ops that run a Python function, or a module, as a nested computation.

The function may use values of the computations around it, which become extra operands.
"""

from collections.abc import Sequence
from typing import Any

from xlabench.builder import trees
from xlabench.builder.builder import Builder, Operand, accepts, builder_of, identifier
from xlabench.builder.composition import bind
from xlabench.builder.functions.reductions import Function, several
from xlabench.builder.location import BuildError, mistake, reports_mistakes
from xlabench.builder.shapes import array_like, axis_of
from xlabench.builder.tracer import Tracer
from xlabench.core import Shape
from xlabench.ir import Module
from xlabench.ops.checks import listed


def _inputs(builder: Builder, operands: Sequence[Any], function: Function) -> list[Any]:
    """Operands as values. Each that has keys, or is for a module that takes a pytree, keeps its structure."""
    takes_trees = isinstance(function, Module) and function.function is not None
    return [
        trees.map_leaves(builder.lift, x) if takes_trees or trees.has_keys(x) else builder.lift(x) for x in operands
    ]


def _result(value: Tracer, function: Function | Module, returned: Any) -> Any:
    """A value in the structure in which the function gave it."""
    if isinstance(function, Module) and function.function is not None:
        return function.function.result.unflatten(iter(trees.arrays_in(value)))
    return trees.restructured(value, returned)


def _module_callee(builder: Builder, module: Module) -> str:
    """One computation, however often the module is called."""
    parts = builder.parts
    if module not in parts.callees:
        body = parts.take_in(module, parts.namer.fresh(identifier(module.name)))
        parts.bodies[body.name], parts.callees[module] = body, body.name
    return parts.callees[module]


def _calling(opcode: str, key: str, function: Function, operands: Sequence[Operand], **attributes: Any) -> Any:
    builder = builder_of(*operands)
    inputs, nested = _inputs(builder, operands, function), builder.nested(function)
    returned = nested.trace(function, inputs)
    callee = nested.finish(nested.lift(returned), nested.captured)
    value = builder.add(opcode, *trees.leaves(tuple(inputs)), *nested.captured, **{key: callee}, **attributes)
    return value if opcode == "async-start" else _result(value, function, returned)


@reports_mistakes
def call_module(module: Module, /, *arguments: Any, **keywords: Any) -> Any:
    """Call a module on tracers, inside `xb.computation`. `xb.evaluate` runs it on arrays.

    Args:
        arguments, keywords: As for the function that it came from, or one value for each of its parameters.

    Returns:
        The result of a `call` instruction, in the structure in which that function gave it.

    Example:
        >>> square = xb.computation("f32[4]")(lambda x: x * x)
        >>> xb.computation("f32[4]")(lambda x: square(square(x))).entry.root.opcode
        'call'
    """
    try:
        builder = builder_of(arguments, keywords)
    except BuildError:
        raise mistake(f"{module.name} can be called only on tracers; xb.evaluate runs it on arrays") from None
    inputs = builder.arguments_for(module, bind(module, arguments, keywords))
    return _result(builder.add("call", *inputs, to_apply=_module_callee(builder, module)), module, None)


Module.__call__ = call_module  # type: ignore[method-assign]


def call(function: Function, *operands: Operand) -> Any:
    """`function(*operands)` as a computation of its own."""
    if isinstance(function, Module):
        return call_module(function, *operands)
    return _calling("call", "to_apply", function, operands)


def fusion(function: Function, *operands: Operand, kind: str = "kLoop") -> Any:
    """`function(*operands)` as one kernel, without buffers for the values inside."""
    return _calling("fusion", "calls", function, operands, kind=kind)


def async_start(function: Function, *operands: Operand) -> Any:
    """Starts `function(*operands)`, whose result `async_done` gives."""
    return _calling("async-start", "calls", function, operands)


def _parts(builder: Builder, value: Any) -> tuple[list[Tracer], bool]:
    """A value's elements if it is a tuple, or else the value itself; and which it was."""
    if isinstance(value, Tracer) and value.shape.is_tuple:
        return [builder.add("get-tuple-element", value, index=i) for i in range(len(value))], True
    is_tuple = isinstance(value, tuple | list)
    return [builder.lift(part) for part in (value if is_tuple else [value])], is_tuple


def while_(condition: Function, body: Function, init: Operand) -> Any:
    """The state after `state = body(state)` has run for as long as `condition(state)` holds.

    Where the state is a tuple, each function may instead take its elements as separate arguments. It may be a dict.
    """
    if trees.has_keys(init):
        return _while_on_tree(condition, body, init)
    builder = builder_of(init)
    state, is_tuple = _parts(builder, init)
    shapes, test, step = [x.shape for x in state], builder.nested(condition), builder.nested(body)
    goes_on = test.lift(test.trace(condition, shapes, may_pack=is_tuple))
    expected = Shape.tuple_of(shapes) if is_tuple else shapes[0]
    returned = step.trace(body, shapes, may_pack=is_tuple)
    if is_tuple and isinstance(returned, Tracer):
        returned = _parts(step, returned)[0]
    if is_tuple and isinstance(returned, tuple | list) and len(returned) == len(state):
        results = [step.lift(value, shape) for value, shape in zip(returned, shapes)]
    else:
        results = [step.lift(returned, expected)]
    if not Shape.tuple_of(x.shape for x in results).compatible(Shape.tuple_of(shapes)):
        given = Shape.tuple_of(x.shape for x in results) if len(results) > 1 else results[0].shape
        raise mistake(f"while needs a body that gives its state, {listed([expected])}, got {listed([given])}")

    captured = list({x.name: x for x in test.captured + step.captured}.values())
    as_tuple = is_tuple or bool(captured)
    loop = builder.add(
        "while",
        (*state, *captured) if as_tuple else state[0],
        condition=test.finish(goes_on, captured, as_tuple=as_tuple),
        body=step.finish(step.lift((*results, *captured)) if as_tuple else results[0], captured, as_tuple=as_tuple),
    )
    if not captured:
        return loop
    return builder.lift(tuple(loop[i] for i in range(len(state)))) if is_tuple else loop[0]


def _while_on_tree(condition: Function, body: Function, init: Any) -> Any:
    tree = trees.structure(init)

    def on_tree(function: Function, state: Sequence[Tracer]) -> Any:
        value = tree.unflatten(iter(state))
        takes_whole = not isinstance(value, tuple) or accepts(function, 1)
        return function(value) if takes_whole else function(*value)

    def test(*state: Tracer) -> Any:
        return on_tree(condition, state)

    def step(*state: Tracer) -> Any:
        return tuple(tree.flatten(on_tree(body, state), "the body's result"))

    return tree.unflatten(iter(while_(test, step, tuple(trees.leaves(init)))))


def conditional(selector: Operand, branches: Sequence[Function], *operands: Operand) -> Any:
    """`branches[selector](*operands)`. A pred selector takes [on_true, on_false]; out of range takes the last."""
    builder = builder_of(selector, *operands)
    if not isinstance(branches, Sequence):
        raise mistake("conditional takes its branches as one list, as in hlo.conditional(p, [on_true, on_false], x)")
    selector, inputs = builder.lift(selector), _inputs(builder, operands, branches[0]) if branches else []
    names, arguments, result, first = [], [], None, None
    for branch in branches:
        nested = builder.nested(branch)
        returned = nested.trace(branch, inputs)
        if result is None:
            first = returned
        elif trees.has_keys(first) and trees.structure(returned) != trees.structure(first):
            raise mistake("conditional needs branches that give the same keys")
        root = nested.lift(returned, result)
        needed, result = (*trees.leaves(tuple(inputs)), *nested.captured), root.shape
        names.append(nested.finish(root, nested.captured, as_tuple=len(needed) != 1))
        arguments.append(needed[0] if len(needed) == 1 else needed)
    if selector.shape.element_type == "pred" and len(names) == 2:
        value = builder.add("conditional", selector, *arguments, true_computation=names[0], false_computation=names[1])
    else:
        value = builder.add("conditional", selector, *arguments, branch_computations=names)
    return _result(value, branches[0], first)


def scan(function: Function, x: Operand, init: Operand, dimension: int = 0, *, is_reverse: bool = False) -> Tracer:
    """A loop over slices of `x`, or of a list of arrays, that carries `init` or a list of them from step to step.

    `function(*slices, *carries)` gives (*outputs, *carries), and the result is (*stacked outputs, *last carries).
    """
    builder = builder_of(x, init)
    inputs, carries = ([builder.lift(value) for value in several(group)] for group in (x, init))
    axis = min((axis_of(value, dimension) for value in inputs), default=0)
    slices = [array_like(v, v.shape.dimensions[:axis] + v.shape.dimensions[axis + 1 :]) for v in inputs]
    nested = builder.nested(function)
    results, _ = _parts(nested, nested.trace(function, [*slices, *(carry.shape for carry in carries)]))
    captured = nested.captured
    root = nested.lift((*results, *captured)) if len(results) + len(captured) != 1 else results[0]
    loop = builder.add(
        "scan",
        *inputs,
        *carries,
        *captured,
        dimensions=[axis],
        num_carries=len(carries) + len(captured),
        is_reverse=is_reverse,
        to_apply=nested.finish(root, captured),
    )
    if not captured:
        return loop
    return builder.lift(tuple(loop[i] for i in range(len(results)))) if len(results) != 1 else loop[0]
