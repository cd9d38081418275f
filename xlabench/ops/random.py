"""Random numbers."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from xlabench.core import Array, EvaluationError, Shape, ShapeError, Value
from xlabench.core.integers import ceil_div
from xlabench.ops.attributes import INT, Attribute, choice
from xlabench.ops.checks import arrays, common_type, listed, parts_of, stated_array
from xlabench.ops.elementwise import one_per_element
from xlabench.ops.numeric import convert, widen
from xlabench.ops.record import Site, op
from xlabench.ops.traits import Trait

Word: TypeAlias = Any
"""An array of u32, or a kernel's expression of one."""


def _rng_shape(site: Site) -> Shape:
    element_type = common_type([*arrays(site), stated_array(site)])
    if any(shape.rank for shape in site.operands):
        raise ShapeError(f"needs two scalars, got {listed(site.operands)}")
    if element_type.is_complex or (site["distribution"] == "rng_normal" and not element_type.is_float):
        raise ShapeError(f"cannot draw {element_type} from {site['distribution']}")
    return site.shape


@op(
    "rng",
    _rng_shape,
    attributes={"distribution": Attribute(choice("rng_uniform", "rng_normal"), "What the two operands mean.")},
    traits=Trait.SIDE_EFFECT,
    flops=one_per_element,
    examples=["f32[2,3] rng(f32[], f32[]), distribution=rng_normal"],
)
def _rng(site: Site, a: Array, b: Array) -> Array:
    """Uniform in [a, b), or normal with mean a and deviation b. The run's seed fixes the values."""
    random, sizes, result_type = site.runtime.random, site.shape.dimensions, site.shape.element_type
    low, high = widen(a).item(), widen(b).item()
    if site["distribution"] == "rng_normal":
        return convert(low + high * random.standard_normal(sizes), result_type)
    if not low <= high:
        raise EvaluationError(f"the range [{low}, {high}) is empty")
    if not result_type.is_float:
        return convert(random.integers(int(low), max(int(high), low + 1), sizes, widen(a).dtype), result_type)
    share = random.random(sizes)
    drawn = convert(low * (1 - share) + high * share, result_type)
    bottom, top = convert(a, result_type), convert(b, result_type)
    return np.asarray(np.clip(widen(drawn), widen(bottom), widen(np.asarray(np.nextafter(top, bottom)))))


def _halves(x: Array) -> list[Array]:
    return [x.astype(np.uint32), (x >> 32).astype(np.uint32)]


def threefry(key0: Word, key1: Word, x: Word, y: Word) -> list[Word]:
    """Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3")."""
    keys = [key0, key1, key0 ^ key1 ^ 0x1BD11BDA]
    x, y = x + key0, y + key1
    for block in range(1, 6):
        for turn in (13, 15, 26, 6) if block % 2 else (17, 29, 16, 24):
            x = x + y
            y = (y << turn | y >> (32 - turn)) ^ x
        x, y = x + keys[block % 3], y + (keys[(block + 1) % 3] + block)
    return [x, y]


def philox(keys: list[Word], words: list[Word], multiply: Callable[[Word, int], list[Word]]) -> list[Word]:
    """Philox-4x32 with 10 rounds, from the same paper. `multiply` gives a product's low and high words."""
    for _ in range(10):
        (low0, high0), (low1, high1) = multiply(words[0], 0xD2511F53), multiply(words[2], 0xCD9E8D57)
        words = [high1 ^ words[1] ^ keys[0], low1, high0 ^ words[3] ^ keys[1], low0]
        keys = [keys[0] + 0x9E3779B9, keys[1] + 0xBB67AE85]
    return words


def block_axis(sizes: tuple[int, ...]) -> int:
    """XLA gives the words of a Threefry block to neighbours along the first even dimension, or else the longest."""
    return next((d for d, n in enumerate(sizes) if n % 2 == 0), sizes.index(max(sizes)))


def _threefry_bits(state: Array, sizes: tuple[int, ...], wide: bool) -> tuple[Array, Array]:
    sizes = sizes or (1,)
    axis = block_axis(sizes)
    blocks = sizes if wide else (*sizes[:axis], (sizes[axis] + 1) // 2, *sizes[axis + 1 :])
    count = math.prod(blocks)
    counters = _halves(state[1] + np.arange(count, dtype=np.uint64))
    words = [w.reshape(blocks) for w in threefry(*_halves(state[:1]), *counters)]
    if wide:
        bits = np.stack(words, -1).view(np.uint64)
    else:
        paired = np.stack(words, axis + 1).reshape(*blocks[:axis], 2 * blocks[axis], *blocks[axis + 1 :])
        bits = paired.take(range(sizes[axis]), axis)
    return np.array([state[0], state[1] + np.uint64(count), *state[2:]], np.uint64), bits


def _philox_bits(state: Array, sizes: tuple[int, ...], wide: bool) -> tuple[Array, Array]:
    size = math.prod(sizes)
    count = ceil_div(size, 2 if wide else 4)
    # With two words of state, XLA uses the key as the counter's high half too.
    low = state[1] + np.arange(count + 1, dtype=np.uint64)
    high = state[2 % len(state)] + (low < state[1]).astype(np.uint64)
    counters = _halves(low[:-1]) + _halves(high[:-1])
    words = np.stack(philox(_halves(state[:1]), counters, lambda x, n: _halves(x.astype(np.uint64) * n)), -1).ravel()
    return np.array([state[0], low[-1], high[-1]][: len(state)]), (words.view(np.uint64) if wide else words)[:size]


def _bit_generator_shape(site: Site) -> Shape:
    (state,), bits = arrays(site), parts_of(site.shape)[-1:]
    if state.element_type != "u64" or state.dimensions not in ((2,), (3,)):
        raise ShapeError(f"needs a state of u64[2] or u64[3], got {listed([state])}")
    if not bits or not (bits[0].element_type.is_integer or bits[0].element_type.is_float):
        raise ShapeError(f"gives a state and an array of bits, not {listed([site.shape])}")
    return Shape.tuple_of([state, *bits]) if site.shape.is_tuple else site.shape


@op(
    "rng-bit-generator",
    _bit_generator_shape,
    attributes={"algorithm": Attribute(choice("rng_default", "rng_three_fry", "rng_philox"), "The default is Philox.")},
    flops=lambda site: parts_of(site.shape)[-1].size,
    examples=[
        "(u64[2], u32[3,5]) rng-bit-generator(u64[2]), algorithm=rng_three_fry",
        "(u64[3], u64[5]) rng-bit-generator(u64[3]), algorithm=rng_philox",
    ],
)
def _bit_generator(site: Site, state: Array) -> Value:
    """The next state and random bits, which depend only on the state given: a key, then a counter."""
    shape = parts_of(site.shape)[-1]
    element_type = shape.element_type
    generate = _threefry_bits if site["algorithm"] == "rng_three_fry" else _philox_bits
    state, words = generate(state, shape.dimensions, element_type.bits == 64)
    kept = words & ((1 << element_type.bits) - 1)
    bits = kept.astype(f"u{element_type.byte_size}").view(element_type.dtype).reshape(shape.dimensions)
    return (state, bits) if site.shape.is_tuple else bits


@op(
    "rng-get-and-update-state",
    lambda site: Shape.array("u64", [2]),
    attributes={"delta": Attribute(INT, "How far to advance the state.")},
    traits=Trait.SIDE_EFFECT,
    examples=["u64[2] rng-get-and-update-state(), delta=4"],
)
def _get_and_update_state(site: Site) -> Array:
    """The run's 128-bit counter, low half first, which then advances. It starts from the seed."""
    runtime = site.runtime
    high, low = divmod(runtime.rng_counter % (1 << 128), 1 << 64)
    runtime.rng_counter += site["delta"]
    return np.array([low, high], np.uint64)
