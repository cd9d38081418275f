"""Ops that run whole computations."""

import itertools

from xlabench.core import EvaluationError, Shape, Value
from xlabench.ops.attributes import CALLEE, Attribute, choice
from xlabench.ops.checks import check_call
from xlabench.ops.record import Site, op


@op(
    "call",
    None,
    lambda site: check_call(site.callee("to_apply"), site.operands),
    attributes={"to_apply": Attribute(CALLEE, "The computation to run.")},
    examples=["f32[] call(f32[], f32[]), to_apply=add_f32"],
)
def _call(site: Site, *arguments: Value) -> Value:
    """A computation's result on the operands."""
    return site.runtime.call(site["to_apply"], *arguments)


@op(
    "fusion",
    None,
    lambda site: check_call(site.callee("calls"), site.operands),
    attributes={
        "kind": Attribute(choice("kLoop", "kInput", "kOutput", "kCustom"), "What the kernel is built around."),
        "calls": Attribute(CALLEE, "The fused instructions."),
    },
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
    1,
    _while_shape,
    attributes={
        "condition": Attribute(CALLEE, "Says whether to run the body again."),
        "body": Attribute(CALLEE, "Gives the next state."),
    },
)
def _while(site: Site, state: Value) -> Value:
    """The state after the body has run for as long as the condition holds."""
    runtime = site.runtime
    for iteration in itertools.count():
        if not runtime.call(site["condition"], state, iteration=iteration):
            break
        if iteration == runtime.max_loop_iterations:
            raise EvaluationError(f"the loop ran past max_loop_iterations={iteration}")
        state = runtime.call(site["body"], state, iteration=iteration)
    return state
