"""The element rule of rng-bit-generator: each element computes the block of random words that it is in."""

import math
from collections.abc import Sequence

from xlabench.core import ElementType
from xlabench.core.integers import ceil_div
from xlabench.kernels.elements import At, Elements, Needs, rule
from xlabench.kernels.expr import Expr
from xlabench.kernels.index import Index, combination, strides_of
from xlabench.kernels.scalar import unsigned
from xlabench.kernels.values import Tensor, Unsupported
from xlabench.ops.random import block_axis, philox, threefry

U32, U64 = ElementType.U32, ElementType.U64


def _halves(x: Expr) -> list[Expr]:
    return [x.to(U32), (x >> 32).to(U32)]


def _picked(values: Sequence[Expr], number: Index) -> Expr:
    value = values[0]
    for n, other in enumerate(values[1:], 1):
        value = other.where(value.graph.all_hold([number - n]), value)
    return value


@rule("rng-bit-generator")
def _bit_generator(elements: Elements, tensor: Tensor, at: At) -> Needs[Expr]:
    bits, is_philox = tensor.results[-1], tensor["algorithm"] != "rng_three_fry"
    type_, sizes = bits.shape.element_type, bits.sizes or (1,)
    if type_.bits == 6:
        raise Unsupported(type_)
    state = []
    for n in range(tensor.operands[0].shape.size):
        state.append((yield tensor.operands[0], (Index(n),)))
    # Philox gives a block to neighbours in the flat array. Threefry gives it to neighbours along one dimension.
    per_block = (4 if is_philox else 2) // (2 if type_.bits == 64 else 1)
    place = list(at or [Index()]) if tensor is bits else [Index()] * len(sizes)
    if is_philox:
        place, sizes = [combination(place, strides_of(sizes))], (math.prod(sizes),)
    axis = block_axis(sizes)
    blocks = [ceil_div(n, per_block) if d == axis else n for d, n in enumerate(sizes)]
    number, place[axis] = place[axis] % per_block, place[axis] // per_block
    block = combination(place, strides_of(blocks)) if tensor is bits else Index(math.prod(blocks))
    low = state[1] + elements.graph.index(block).to(U64)
    high = state[2 % len(state)] + (low < state[1]).to(U64) if is_philox else state[-1]
    if tensor is not bits:
        return _picked([state[0], low, high], at[0])
    if is_philox:
        words = philox(_halves(state[0]), _halves(low) + _halves(high), lambda x, n: _halves(x.to(U64) * n))
    else:
        words = threefry(*_halves(state[0]), *_halves(low))
    if type_.bits == 64:
        words = [first.to(U64) | second.to(U64) << 32 for first, second in zip(words[::2], words[1::2])]
    return _picked(words, number).to(unsigned(type_.bits)).view(type_)
