"""Ops that start in one instruction and finish in another. The evaluator does all the work at the start."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from xlabench.core import EvaluationError, Shape, ShapeError, Value
from xlabench.ops.attributes import CALLEE, Attribute
from xlabench.ops.checks import listed, one_or_tuple
from xlabench.ops.numeric import pack, zeros
from xlabench.ops.record import ALL_FORMS, OPS, Op, Site, register
from xlabench.ops.traits import Trait

# A start must keep its one done, so no pass may merge or drop either.
_PAIRED = Trait.SIDE_EFFECT | Trait.ASYNCHRONOUS
_UNBOUND = Shape.tuple_of([])
"""What a state holds in the place of a result whose shape only the done op gives."""


def _state(shape: Shape) -> tuple[Shape, ...]:
    if len(shape.elements) < 2:
        raise ShapeError(f"needs a tuple of the operands, the result and any context, got {listed([shape])}")
    return shape.elements


def _starter(opcode: str, inner: Op, *, always_tuple: bool, context: tuple[Shape, ...]) -> Op:
    """The op that gives (operands, the inner op's result, context).

    A collective that has a start of its own once left a lone operand bare, where it now has a tuple like any other.
    """

    def inner_site(site: Site) -> Site:
        return site.with_shapes(site.operands, None if site.declared is None else _state(site.declared)[1])

    def in_tuple(site: Site) -> bool:
        return always_tuple or (site.declared is not None and _holds_operands(site.declared, site.operands))

    def infer(site: Site) -> Shape:
        operands = Shape.tuple_of(site.operands) if in_tuple(site) else one_or_tuple(site.operands)
        if not in_tuple(site) and site.attrs.get("slice_sizes"):  # The in-place permute keeps only its input.
            operands = one_or_tuple(site.operands[:1])
        rest = context if site.declared is None else _state(site.declared)[2:]
        result = inner.result_shape(inner_site(site))
        return Shape.tuple_of([operands, _UNBOUND if inner_site(site).declared == _UNBOUND else result, *rest])

    def rule(site: Site, *operands: Value) -> Value:
        result = inner.evaluate(inner_site(site), *operands)
        return operands if in_tuple(site) else pack(operands), result, *map(zeros, site.shape.elements[2:])

    summary = f"Starts an asynchronous {inner.opcode}."
    traits = _PAIRED | inner.traits & Trait.COLLECTIVE
    return Op(opcode, summary, None, infer, rule, inner.attributes, traits, lambda s: inner.flops(inner_site(s)))


def _holds_operands(state: Shape, operands: Sequence[Shape]) -> bool:
    return bool(state.elements) and state.elements[0].compatible(Shape.tuple_of(operands), ignore_precision=True)


def _finisher(opcode: str, summary: str, index: int = 1) -> Op:
    def infer(site: Site) -> Shape:
        result = _state(site.operands[0])[index]
        return site.declared or result if result == _UNBOUND else result

    def rule(site: Site, state: Value) -> Value:
        if site.operands[0].elements[index] == _UNBOUND != site.shape:
            raise EvaluationError(f"its start has () in the place of the result; write {listed([site.shape])} there")
        return state[index]

    return Op(opcode, summary, 1, infer, rule, {}, _PAIRED | Trait.CONTINUES)


def _either(usual: Op, other: Op, is_other: Callable[[Site], bool]) -> Op:
    """An op that also reads another form of its state."""

    def chosen(site: Site) -> Op:
        return other if site.declared is not None and site.operands and is_other(site) else usual

    return replace(
        usual,
        infer=lambda site: chosen(site).infer(site),
        evaluate=lambda site, *operands: chosen(site).evaluate(site, *operands),
        flops=lambda site: chosen(site).flops(site),
    )


def _forwarder(opcode: str, summary: str, check: Callable[[Shape], object] = _state) -> Op:
    def infer(site: Site) -> Shape:
        check(site.operands[0])
        return site.operands[0]

    return Op(opcode, summary, 1, infer, lambda site, state: state, {}, _PAIRED | Trait.CONTINUES)


def _register(record: Op, example: str) -> None:
    register(replace(record, examples=[example]))


_U32, _S32 = Shape.array("u32"), Shape.array("s32")
_STATE = "((f32[], f32[]), f32[], s32[])"

_WRAPPED = replace(OPS["fusion"], opcode="computation", attributes={"calls": Attribute(CALLEE, "The computation.")})
_START = _starter("async-start", _WRAPPED, always_tuple=True, context=(_S32,))
_register(_START, f"{_STATE} async-start(f32[], f32[]), calls=add_f32")
_register(_forwarder("async-update", "The state of an asynchronous op, passed on."), f"{_STATE} async-update({_STATE})")
_register(_finisher("async-done", "The result of an asynchronous op."), f"f32[] async-done({_STATE})")

# An all-gather's state is (operands, result), and an all-reduce's only its result. XLA also writes each the other way.
_GATHER = _starter("all-gather-start", OPS["all-gather"], always_tuple=False, context=())
_REDUCE = _starter("all-reduce-start", OPS["all-reduce"], always_tuple=False, context=())
_BARE_REDUCE = replace(OPS["all-reduce"], opcode=_REDUCE.opcode, summary=_REDUCE.summary, traits=_REDUCE.traits)
_GATHERED = _finisher("all-gather-done", "The result of an all-gather-start.")
_REDUCED = _forwarder("all-reduce-done", "The result of an all-reduce-start.", lambda shape: None)


def _gives_state(site: Site) -> bool:
    return _holds_operands(site.shape, site.operands) or (len(site.operands) == 1 and site.shape.is_tuple)


def _takes_state(site: Site) -> bool:
    return site.operands[0].is_tuple and not site.shape.compatible(site.operands[0], ignore_precision=True)


_register(
    _either(_GATHER, OPS["all-gather"], lambda site: site.shape.is_array),
    "(f32[2], f32[2]) all-gather-start(f32[2]), dimensions={0}",
)
_register(
    _either(_GATHERED, _REDUCED, lambda site: site.operands[0].is_array), "f32[2] all-gather-done((f32[2], f32[2]))"
)
_register(_either(_BARE_REDUCE, _REDUCE, _gives_state), "f32[2] all-reduce-start(f32[2]), to_apply=add_f32")
_register(_either(_REDUCED, _GATHERED, _takes_state), "f32[2] all-reduce-done(f32[2])")
_register(
    _starter("collective-permute-start", OPS["collective-permute"], always_tuple=False, context=(_U32, _U32)),
    "(f32[2], f32[2], u32[], u32[]) collective-permute-start(f32[2]), source_target_pairs={{0,0}}",
)
_register(
    _finisher("collective-permute-done", "The result of a collective-permute-start."),
    "f32[2] collective-permute-done((f32[2], f32[2], u32[], u32[]))",
)

# A copy's state has the result first, unless it is written as that of any other op.
_COPY = Op(
    "copy-start",
    "Starts an asynchronous copy, and gives (copy, operand, context).",
    1,
    lambda site: Shape.tuple_of([*site.operands * 2, _U32]),
    lambda site, x: (x, x, zeros(_U32)),
    traits=_PAIRED,
)
_COPY_AS_ANY = _starter("copy-start", OPS["copy"], always_tuple=True, context=())
_COPIED = _finisher("copy-done", "The result of a copy-start.", 0)
_register(
    _either(_COPY, _COPY_AS_ANY, lambda site: _holds_operands(site.shape, site.operands)),
    "(f32[2], f32[2], u32[]) copy-start(f32[2])",
)
_register(
    _either(_COPIED, _GATHERED, lambda site: _holds_operands(site.operands[0], [site.shape])),
    "f32[2] copy-done((f32[2], f32[2], u32[]))",
)

for _name, _inner in OPS.items():
    if _inner.arity != 0 and f"{_name}-done" not in OPS and not _inner.has(Trait.ASYNCHRONOUS | Trait.CONTINUES):
        ALL_FORMS[f"{_name}-start"] = _starter(f"{_name}-start", _inner, always_tuple=True, context=(_S32,))
        ALL_FORMS[f"{_name}-update"] = replace(OPS["async-update"], opcode=f"{_name}-update")
        ALL_FORMS[f"{_name}-done"] = replace(OPS["async-done"], opcode=f"{_name}-done")
