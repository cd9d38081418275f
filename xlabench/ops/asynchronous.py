"""Ops that start in one instruction and finish in another. The evaluator does all the work at the start."""

from collections.abc import Callable
from dataclasses import replace

from xlabench.core import Shape, ShapeError, Value
from xlabench.ops.attributes import CALLEE, Attribute
from xlabench.ops.checks import check_call, listed, one_or_tuple
from xlabench.ops.numeric import pack, zeros
from xlabench.ops.record import ASYNC_FORMS, OPS, Op, Site, Trait, op

# A start must keep its one done, so no pass may merge or drop either.
_PAIRED = Trait.SIDE_EFFECT


def _state(shape: Shape) -> tuple[Shape, ...]:
    if len(shape.elements) < 2:
        raise ShapeError(f"needs a tuple of the operands, the result and any context, got {listed([shape])}")
    return shape.elements


def _starter(opcode: str, inner: Op, *, always_tuple: bool, context: tuple[Shape, ...]) -> Op:
    """The op that gives (operands, the inner op's result, context)."""

    def inner_site(site: Site) -> Site:
        return site.with_shapes(site.operands, None if site.declared is None else _state(site.declared)[1])

    def infer(site: Site) -> Shape:
        operands = Shape.tuple_of(site.operands) if always_tuple else one_or_tuple(site.operands)
        if site.attrs.get("source_target_pairs") and site["slice_sizes"]:  # The in-place form keeps only its input.
            operands = one_or_tuple(site.operands[:1])
        rest = context if site.declared is None else _state(site.declared)[2:]
        return Shape.tuple_of([operands, inner.result_shape(inner_site(site)), *rest])

    def rule(site: Site, *operands: Value) -> Value:
        result = inner.evaluate(inner_site(site), *operands)
        return operands if always_tuple else pack(operands), result, *map(zeros, site.shape.elements[2:])

    summary = f"Starts an asynchronous {inner.opcode}."
    return Op(opcode, summary, None, infer, rule, inner.attributes, _PAIRED, lambda s: inner.flops(inner_site(s)))


def _finisher(opcode: str, summary: str, index: int = 1) -> Op:
    return Op(opcode, summary, 1, lambda s: _state(s.operands[0])[index], lambda s, state: state[index], {}, _PAIRED)


def _forwarder(opcode: str, summary: str, check: Callable[[Shape], object] = _state) -> Op:
    def infer(site: Site) -> Shape:
        check(site.operands[0])
        return site.operands[0]

    return Op(opcode, summary, 1, infer, lambda site, state: state, {}, _PAIRED)


def _register(record: Op, example: str) -> None:
    OPS[record.opcode] = replace(record, examples=(example.format(record.opcode),))


_U32, _S32 = Shape.array("u32"), Shape.array("s32")
_STATE = "((f32[], f32[]), f32[], s32[])"

_WRAPPED = Op(
    "computation",
    "",
    None,
    lambda site: check_call(site.callee("calls"), site.operands),
    lambda site, *operands: site.runtime.call(site["calls"], *operands),
    {"calls": Attribute(CALLEE, "The computation to run.")},
)
_register(
    _starter("async-start", _WRAPPED, always_tuple=True, context=(_S32,)), _STATE + " {}(f32[], f32[]), calls=add_f32"
)
_register(_forwarder("async-update", "The state of an asynchronous op, passed on."), f"{_STATE} {{}}({_STATE})")
_register(_finisher("async-done", "The result of an asynchronous op."), f"f32[] {{}}({_STATE})")

_register(
    _starter("all-gather-start", OPS["all-gather"], always_tuple=False, context=()),
    "(f32[2], f32[2]) {}(f32[2]), dimensions={{0}}",
)
_register(_finisher("all-gather-done", "The result of an all-gather-start."), "f32[2] {}((f32[2], f32[2]))")
_register(
    replace(OPS["all-reduce"], opcode="all-reduce-start", summary="Starts an asynchronous all-reduce."),
    "f32[2] {}(f32[2]), to_apply=add_f32",
)
_register(_forwarder("all-reduce-done", "The result of an all-reduce-start.", lambda shape: None), "f32[2] {}(f32[2])")
_register(
    _starter("collective-permute-start", OPS["collective-permute"], always_tuple=False, context=(_U32, _U32)),
    "(f32[2], f32[2], u32[], u32[]) {}(f32[2]), source_target_pairs={{{{0,0}}}}",
)
_register(
    _finisher("collective-permute-done", "The result of a collective-permute-start."),
    "f32[2] {}((f32[2], f32[2], u32[], u32[]))",
)
_register(_finisher("copy-done", "The result of a copy-start.", 0), "f32[2] {}((f32[2], f32[2], u32[]))")


@op(
    "copy-start",
    1,
    lambda site: Shape.tuple_of([*site.operands * 2, _U32]),
    traits=_PAIRED,
    examples=["(f32[2], f32[2], u32[]) copy-start(f32[2])"],
)
def _copy_start(site: Site, x: Value) -> Value:
    """Starts an asynchronous copy, and gives (copy, operand, context)."""
    return x, x, zeros(_U32)


for _inner in OPS.values():
    _name = _inner.opcode
    if _inner.arity != 0 and f"{_name}-done" not in OPS and not _name.endswith(("-start", "-update", "-done")):
        ASYNC_FORMS[f"{_name}-start"] = _starter(f"{_name}-start", _inner, always_tuple=True, context=(_S32,))
        ASYNC_FORMS[f"{_name}-update"] = replace(OPS["async-update"], opcode=f"{_name}-update")
        ASYNC_FORMS[f"{_name}-done"] = replace(OPS["async-done"], opcode=f"{_name}-done")
