"""Ops that change the type or the precision of each element."""

import numpy as np

from xlabench.core import Array, ElementType, Shape, ShapeError
from xlabench.ops.attributes import INT, Attribute
from xlabench.ops.checks import arrays, check_same_dimensions, listed, stated_array
from xlabench.ops.elementwise import FLOAT, one_per_element, same_shape
from xlabench.ops.numeric import bits_of, convert, widen
from xlabench.ops.record import Site, op
from xlabench.ops.traits import Trait


def _convert_shape(site: Site) -> Shape:
    return arrays(site)[0].with_type(stated_array(site).element_type)


@op(
    "convert",
    _convert_shape,
    traits=Trait.ELEMENTWISE | Trait.CHANGES_TYPE | Trait.FIXED_TYPES,
    flops=one_per_element,
    examples=["bf16[5] convert(f32[5])", "s8[5] convert(f32[5])"],
)
def _convert(site: Site, x: Array) -> Array:
    """The same values in another type. Floats round to nearest even, and saturate on the way to integers."""
    return convert(x, site.shape.element_type)


def bitcast_convert_shape(operand: Shape, to: ElementType) -> Shape:
    """A narrower type adds a last dimension for the pieces of each element, and a wider one takes it away."""
    old, new = operand.element_type.bits, to.bits
    if old == new:
        return operand.with_type(to)
    if old > new:
        return Shape.array(to, (*operand.dimensions, old // new))
    if operand.dimensions[-1:] != (new // old,):
        raise ShapeError(f"to {to} needs a last dimension of {new // old}, got {listed([operand])}")
    return Shape.array(to, operand.dimensions[:-1])


@op(
    "bitcast-convert",
    lambda site: bitcast_convert_shape(arrays(site)[0], stated_array(site).element_type),
    traits=Trait.ELEMENTWISE | Trait.CHANGES_TYPE | Trait.FIXED_TYPES | Trait.READS_BITS,
    examples=[
        "u32[5] bitcast-convert(f32[5])",
        "u8[5,4] bitcast-convert(f32[5])",
        "s32[5] bitcast-convert(s16[5,2])",
        "u4[5,2] bitcast-convert(u8[5])",
    ],
)
def _bitcast_convert(site: Site, x: Array) -> Array:
    """The same bits read as another type. Between widths, a last dimension holds the pieces, low bits first."""
    old, new = site.operands[0].element_type, site.shape.element_type
    if old.bits == new.bits:
        return x.view(new.dtype)
    if min(old.bits, new.bits) >= 8:
        return np.ascontiguousarray(x).reshape(-1).view(new.dtype).reshape(site.shape.dimensions)
    octets = np.ascontiguousarray(x).reshape(-1, 1).view(np.uint8)
    bits = np.unpackbits(octets, 1, count=old.bits, bitorder="little").reshape(-1, new.bits)
    return np.packbits(bits, 1, bitorder="little").view(new.dtype).reshape(site.shape.dimensions)


def _reduce_precision_shape(site: Site) -> Shape:
    if site["exponent_bits"] < 1 or site["mantissa_bits"] < 0:
        raise ShapeError("needs at least 1 exponent bit and 0 mantissa bits")
    return same_shape(site, FLOAT)


@op(
    "reduce-precision",
    _reduce_precision_shape,
    attributes={
        "exponent_bits": Attribute(INT, "The width of the exponent to imitate."),
        "mantissa_bits": Attribute(INT, "The width of the mantissa to imitate."),
    },
    traits=Trait.ELEMENTWISE,
    flops=one_per_element,
    examples=["f32[5] reduce-precision(f32[5]), exponent_bits=5, mantissa_bits=10"],
)
def _reduce_precision(site: Site, x: Array) -> Array:
    """Each value as a narrower float without subnormals would hold it, in the same type."""
    x = x if x.dtype == np.float16 else widen(x)
    info, bits = np.finfo(x.dtype), bits_of(x)
    if (dropped := info.nmant - site["mantissa_bits"]) > 0:
        bits = (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped << dropped
    rounded = np.asarray(bits).view(x.dtype)
    if site["exponent_bits"] < info.nexp:
        bias, size = (1 << (site["exponent_bits"] - 1)) - 1, np.abs(rounded)
        kept = np.where(size >= 2.0 ** (bias + 1), np.inf, np.where(size < 2.0 ** (1 - bias), 0, size))
        rounded = np.copysign(kept, x)
    return convert(np.where(np.isnan(x), x, rounded), site.shape.element_type)


def _stochastic_convert_shape(site: Site) -> Shape:
    operand, random = arrays(site)
    check_same_dimensions(site.operands)
    source = operand.element_type
    if not source.is_float or random.element_type != f"u{source.bits}":
        raise ShapeError(f"needs floats and unsigned random bits of the same width, got {listed(site.operands)}")
    if not stated_array(site).element_type.is_integer:
        raise ShapeError(f"gives integers, not {listed([site.shape])}")
    return _convert_shape(site)


@op(
    "stochastic-convert",
    _stochastic_convert_shape,
    traits=Trait.ELEMENTWISE,
    flops=one_per_element,
    examples=["s8[5] stochastic-convert(f32[5], u32[5])"],
)
def _stochastic_convert(site: Site, x: Array, random: Array) -> Array:
    """Floats as integers, rounded away from zero where the fraction exceeds the random bits read as one."""
    x = convert(x, ElementType.F64)
    fraction, whole = np.modf(np.abs(x))
    away = widen(random) < np.floor(np.ldexp(fraction, site.operands[1].element_type.bits))
    return convert(np.copysign(whole + away, x), site.shape.element_type)
