"""Ops that run whole computations."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from xlabench.core import Array, ElementType, EvaluationError, Shape, ShapeError, Value
from xlabench.ops.attributes import BOOL, CALLEE, CALLEES, INT, INTS, Attribute, choice
from xlabench.ops.checks import (
    arrays,
    check_call,
    check_same_dimensions,
    check_scalar,
    listed,
    one_or_tuple,
    parts_of,
    scalars_of,
    single_dimension,
)
from xlabench.ops.numeric import convert, pack, unpack
from xlabench.ops.record import Site, op, same_index
from xlabench.ops.traits import Trait


@op(
    "call",
    lambda site: check_call(site.callee("to_apply"), site.operands),
    attributes={"to_apply": Attribute(CALLEE, "The computation to run.")},
    traits=Trait.ANY_SIZE | Trait.CONTROL_FLOW | Trait.CALLS,
    examples=["f32[] call(f32[], f32[]), to_apply=add_f32"],
)
def _call(site: Site, *arguments: Value) -> Value:
    """A computation's result on the operands."""
    return site.runtime.call(site["to_apply"], *arguments)


@op(
    "fusion",
    lambda site: check_call(site.callee("calls"), site.operands),
    attributes={
        "kind": Attribute(choice("kLoop", "kInput", "kOutput", "kCustom"), "What the kernel is built around."),
        "calls": Attribute(CALLEE, "The fused instructions."),
    },
    traits=Trait.ANY_SIZE | Trait.CALLS,
    examples=["f32[] fusion(f32[], f32[]), kind=kLoop, calls=add_f32"],
)
def _fusion(site: Site, *arguments: Value) -> Value:
    """A computation that runs as one kernel, without buffers for the values inside."""
    return site.runtime.call(site["calls"], *arguments)


def _while_shape(site: Site) -> Shape:
    check_call(site.callee("condition"), site.operands, Shape.array("pred"))
    check_call(site.callee("body"), site.operands, site.operands[0])
    return site.operands[0]


@op(
    "while",
    _while_shape,
    attributes={
        "condition": Attribute(CALLEE, "Says whether to run the body again."),
        "body": Attribute(CALLEE, "Gives the next state."),
    },
    traits=Trait.ANY_SIZE | Trait.CONTROL_FLOW,
    examples=["s32[] while(s32[]), condition=below_ten_s32, body=increment_s32"],
)
def _while(site: Site, state: Value) -> Value:
    """The state after the body has run for as long as the condition holds."""
    runtime = site.runtime
    for iteration in itertools.count():
        if not runtime.call(site["condition"], state, iteration=iteration):
            break
        if iteration == runtime.options.max_loop_iterations:
            raise EvaluationError(f"the loop ran past max_loop_iterations={iteration}")
        state = runtime.call(site["body"], state, iteration=iteration)
    return state


def branches(attrs: Mapping[str, Any]) -> tuple[str, ...]:
    """A conditional's computations in the order of its operands, however they are spelt. True comes first."""
    pair = (attrs["true_computation"], attrs["false_computation"])
    return tuple(attrs["branch_computations"] or filter(None, pair))


def _conditional_shape(site: Site) -> Shape:
    names, pair = branches(site.attrs), [site["true_computation"], site["false_computation"]]
    if not (all(pair) and not site["branch_computations"]) and not (names and not any(pair)):
        raise ShapeError("needs either true_computation and false_computation, or branch_computations")
    if len(site.operands) != len(names) + 1:
        raise ShapeError(
            f"needs a selector and an operand for each of {len(names)} branches, got {listed(site.operands)}"
        )
    selector, *arguments = site.operands
    by_pred = len(names) == 2 and selector.element_type is ElementType.PRED
    check_scalar(selector, "pred" if by_pred or any(pair) else "s32", "selector")
    result = site.callees[names[0]].program_shape.result
    for name, argument in zip(names, arguments):
        check_call(site.callees[name], [argument], result)
    return result


@op(
    "conditional",
    _conditional_shape,
    attributes={
        "true_computation": Attribute(CALLEE, "Runs on the second operand where a pred selector is true.", None),
        "false_computation": Attribute(CALLEE, "Runs on the third operand where it is false.", None),
        "branch_computations": Attribute(CALLEES, "One computation for each value of an s32 selector.", ()),
    },
    traits=Trait.ANY_SIZE | Trait.CONTROL_FLOW,
    examples=[
        "s32[] conditional(pred[], s32[], s32[]), true_computation=negate_s32, false_computation=increment_s32",
        "s32[] conditional(s32[], s32[], s32[]), branch_computations={negate_s32, increment_s32}",
    ],
)
def _conditional(site: Site, selector: Array, *arguments: Value) -> Value:
    """One branch's result on its own operand. An index out of range takes the last branch."""
    index = int(not selector) if selector.dtype == bool else int(selector)
    index = index if 0 <= index < len(arguments) else -1
    return site.runtime.call(branches(site.attrs)[index], arguments[index])


def _map_shape(site: Site) -> Shape:
    operands = arrays(site)
    check_same_dimensions(operands)
    if site["dimensions"] not in ((), tuple(range(operands[0].rank))):
        raise ShapeError(f"needs every dimension of {listed(operands[:1])} in order, got {list(site['dimensions'])}")
    result = check_call(site.callee("to_apply"), scalars_of(operands))
    if result.rank or not result.is_array:
        raise ShapeError(f"needs a computation that gives a scalar, got {listed([result])}")
    return operands[0].with_type(result.element_type)


@op(
    "map",
    _map_shape,
    attributes={
        "dimensions": Attribute(INTS, "Every dimension, in order.", ()),
        "to_apply": Attribute(CALLEE, "Gives one element of the result from one of each operand."),
    },
    traits=Trait.ZIPS | Trait.APPLIES_SCALARS,
    flops=lambda site: site.shape.size,
    indexing=same_index,
    examples=["f32[2,3] map(f32[2,3], f32[2,3]), dimensions={0,1}, to_apply=add_f32"],
)
def _map(site: Site, *operands: Array) -> Value:
    """A computation of scalars applied at each index."""
    return site.runtime.apply(site["to_apply"], *operands)


def _scan_shape(site: Site) -> Shape:
    count = len(arrays(site)) - site["num_carries"]
    if not 0 < count <= len(site.operands):
        raise ShapeError(
            f"needs at least one input and then {site['num_carries']} carries, got {listed(site.operands)}"
        )
    inputs, carries = site.operands[:count], site.operands[count:]
    axis = single_dimension(site, min(shape.rank for shape in inputs))
    if len({shape.dimensions[axis] for shape in inputs}) > 1:
        raise ShapeError(f"needs inputs of one size in dimension {axis}, got {listed(inputs)}")
    slices = [Shape.array(s.element_type, s.dimensions[:axis] + s.dimensions[axis + 1 :]) for s in inputs]
    results = parts_of(check_call(site.callee("to_apply"), [*slices, *carries]))
    outputs = results[: max(len(results) - len(carries), 0)]
    kept = Shape.tuple_of(results[len(outputs) :]).compatible(Shape.tuple_of(carries), ignore_precision=True)
    if not kept or not all(s.is_array and s.rank >= axis for s in outputs):
        raise ShapeError(f"needs a computation that gives outputs and then {listed(carries)}, got {listed(results)}")
    length = inputs[0].dimensions[axis]
    stacked = [Shape.array(s.element_type, (*s.dimensions[:axis], length, *s.dimensions[axis:])) for s in outputs]
    return one_or_tuple([*stacked, *carries])


@op(
    "scan",
    _scan_shape,
    attributes={
        "dimensions": Attribute(INTS, "The one dimension to step along."),
        "num_carries": Attribute(INT, "How many of the last operands are carried from step to step."),
        "is_reverse": Attribute(BOOL, "Whether to start from the end.", False),
        "to_apply": Attribute(CALLEE, "Takes a slice of each input, then the carries; gives outputs, then carries."),
    },
    flops=lambda site: site.operands[0].size,
    examples=["(f32[4], f32[]) scan(f32[4], f32[]), dimensions={0}, num_carries=1, to_apply=running_sum_f32"],
)
def _scan(site: Site, *operands: Array) -> Value:
    """A loop over slices of the inputs that stacks each step's outputs. It gives those, then the last carries."""
    (axis,), count, shapes = site["dimensions"], len(operands) - site["num_carries"], parts_of(site.shape)
    inputs, carries = [np.moveaxis(x, axis, 0) for x in operands[:count]], operands[count:]
    outputs = [np.empty(s.dimensions, s.element_type.dtype) for s in shapes[: len(shapes) - len(carries)]]
    steps = range(len(inputs[0]))
    for iteration, i in enumerate(steps[::-1] if site["is_reverse"] else steps):
        results = unpack(
            site.runtime.call(site["to_apply"], *(x[i, ...] for x in inputs), *carries, iteration=iteration)
        )
        for output, result, shape in zip(outputs, results, shapes):
            np.moveaxis(output, axis, 0)[i] = convert(result, shape.element_type)
        carries = tuple(results[len(outputs) :])
    return pack([*outputs, *carries])
