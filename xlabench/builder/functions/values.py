"""Where values come from, tuples and tokens. A function with no operand needs `builder=` outside `@xb.computation`."""

from typing import Any

from xlabench.builder.builder import Builder, Operand, ShapeLike, as_shape, builder_of, emit, lifted
from xlabench.builder.tracer import Tracer
from xlabench.core import Shape


def parameter(shape: ShapeLike, name: str | None = None, *, builder: Builder | None = None) -> Tracer:
    """The computation's next parameter."""
    return builder_of(given=builder).parameter(shape, name)


def constant(value: Any, shape: ShapeLike | None = None, *, builder: Builder | None = None) -> Tracer:
    """A value that is part of the program. Without a shape, Python floats are f32 and Python integers s32."""
    return builder_of(given=builder).constant(value, shape)


def iota(shape: ShapeLike, iota_dimension: int = 0, *, builder: Builder | None = None) -> Tracer:
    """Each element's index along one dimension."""
    return builder_of(given=builder).add("iota", shape=shape, iota_dimension=iota_dimension)


def tuple_(*elements: Operand, builder: Builder | None = None) -> Tracer:
    """Values as one tuple. A Python tuple does the same wherever a value is expected."""
    return builder_of(*elements, given=builder).add("tuple", *elements)


def get_tuple_element(x: Operand, index: int) -> Tracer:
    """One element of a tuple; the same as `x[index]`."""
    return emit("get-tuple-element", x, index=index)


def tuple_select(condition: Operand, on_true: Operand, on_false: Operand) -> Tracer:
    """One of two whole tuples. Today's XLA no longer reads this op."""
    return emit("tuple-select", condition, on_true, on_false)


def after_all(*tokens: Operand, builder: Builder | None = None) -> Tracer:
    """A token that is ready when all of these are. With none, it starts a chain of side effects."""
    return builder_of(*tokens, given=builder).add("after-all", *tokens)


def add_dependency(x: Operand, token: Operand) -> Tracer:
    """`x`, once the token is ready."""
    return emit("add-dependency", x, token)


def opt_barrier(x: Operand) -> Tracer:
    """`x`, behind a barrier that no pass looks through."""
    return emit("opt-barrier", x)


def domain(x: Operand, domain: str = '{kind="sharding", entry={replicated}, exit={replicated}}') -> Tracer:
    """`x`, at the border between two regions of sharding, which are given as HLO text."""
    return emit("domain", x, domain=domain)


def rng(
    a: Operand, b: Operand, shape: ShapeLike, distribution: str = "rng_uniform", *, builder: Builder | None = None
) -> Tracer:
    """Uniform in [a, b), or with "rng_normal" of mean a and deviation b. The run's `seed=` fixes the values."""
    builder, result = builder_of(a, b, given=builder), as_shape(shape)
    return builder.add("rng", builder.lift(a, result), builder.lift(b, result), shape=result, distribution=distribution)


def rng_bit_generator(state: Operand, shape: ShapeLike, algorithm: str = "rng_three_fry") -> Tracer:
    """(the next state, random bits), from a u64[2] state of a key and a counter. Or "rng_philox"."""
    (state,) = lifted(state)
    return emit("rng-bit-generator", state, shape=Shape.tuple_of([state.shape, as_shape(shape)]), algorithm=algorithm)


def rng_get_and_update_state(delta: int, *, builder: Builder | None = None) -> Tracer:
    """The run's 128-bit counter as u64[2], which then advances by `delta`."""
    return builder_of(given=builder).add("rng-get-and-update-state", delta=delta)


def custom_call(
    custom_call_target: str, *operands: Operand, shape: ShapeLike, builder: Builder | None = None, **attributes: Any
) -> Tracer:
    """A function outside HLO: one that is built in, or one that a run gets as `custom_calls={target: fn}`.

    Other attributes are named as in HLO text, such as `custom_call_has_side_effect=True` and `backend_config="{...}"`.
    """
    builder = builder_of(*operands, given=builder)
    return builder.add("custom-call", *operands, shape=shape, custom_call_target=custom_call_target, **attributes)
