"""Math functions. The common ones on f32 are inline vector code within 4 ulp; the rest call the C library.

The coefficients are minimax fits, lowest power first, each good to a quarter of an ulp on the range named.
"""

import functools
import math
from collections.abc import Callable, Sequence

from xlabench.backends.cpu.llvm import F32, F64, I1, I16, I32, I64, Val
from xlabench.kernels.scalar import C_FUNCTIONS

# (expm1(r) - r) / r^2 for |r| <= ln(2) / 2
_EXP = (0.49999997, 0.16666543, 0.0416672, 0.00836658, 0.0013882507)
# (log1p(f) - f + f^2 / 2) / f^3 for 1 + f within a factor sqrt(2) of 1
_LOG = (0.3333333, -0.25000823, 0.20001227, -0.16623357, 0.14201762, -0.13160194, 0.1276155, -0.0763443)
# erf(x) / x - 1 in x^2 for |x| <= 0.9, and log(erfc(x)) for 0.9 <= x <= 4
_ERF_NEAR = (0.12837915, -0.37612534, 0.1128223, -0.026781958, 0.005016228, -0.00061112916)
_ERF_FAR = (1.01732774e-4, -1.1291686, -0.63403195, -0.10754986, 0.024667395, -4.0089176e-3, 4.033265e-4, -1.8631355e-5)
# (sin(r) / r - 1) / r^2 and (cos(r) - 1) / r^2 in r^2, for |r| <= pi / 4
_SIN = (-0.16666655, 0.008332173, -0.00019516655)
_COS = (-0.5, 0.041666623, -0.0013886755, 2.4389634e-05)

_TWICE_BIASED = 1.5 * 2**23 + 2 * 127
"""Adding it rounds to an integer, and leaves in the low bits the sum of two exponent fields that make it up."""
# Each constant in two parts, the first with so few bits that its multiples are exact.
_LN2_HIGH = round(math.log(2) * 512) / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_HALF_PI_HIGH = math.floor(math.pi * 2**31) / 2**32
_HALF_PI_LOW = math.pi / 2 - _HALF_PI_HIGH + math.cos(math.pi / 2)


def emit_function(opcode: str, x: Val, *rest: Val) -> Val:
    if opcode == "rsqrt":
        return 1 / x.f.intrinsic("sqrt", x)
    if x.element == F32 and opcode in _INLINE:
        return _INLINE[opcode](x, *rest)
    return _from_library(opcode, x, *rest)


def _from_library(opcode: str, *operands: Val) -> Val:
    x = operands[0]
    f = x.f

    def call(scalars: Sequence[Val]) -> Val:
        wide = [f.cast("fpext", scalar, F64) for scalar in scalars]
        return f.cast("fptrunc", f.call(F64, C_FUNCTIONS[opcode], *wide), x.element)

    if not x.lanes:
        return call(operands)
    slots = [f.stack(8 * x.lanes) for _ in operands]
    for operand, slot in zip(operands, slots):
        f.store(operand, slot)
    with f.loop(0, x.lanes) as lane:
        pointers = [f.address(x.element, slot, lane.index) for slot in slots]
        f.store(call([f.load(x.element, pointer) for pointer in pointers]), pointers[0])
    return f.load(x.type, slots[0])


def _fma(a: Val, b: Val | float, c: Val | float) -> Val:
    return a.f.intrinsic("fmuladd", a, b, c)


def _polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = _fma(total, x, coefficient)
    return total


def _at_most(x: Val, limit: float) -> Val:
    """NaN stays."""
    return x.f.select(x.f.compare("ogt", x, limit), limit, x)


def _at_least(x: Val, limit: float) -> Val:
    return x.f.select(x.f.compare("olt", x, limit), limit, x)


def _reduced(x: Val) -> tuple[Val, Val, Val]:
    """(n, the integer n in the low bits, expm1(x - n ln 2)) for the nearest n."""
    shifted = _fma(x, math.log2(math.e), 1.5 * 2**23)
    n = shifted - 1.5 * 2**23
    r = _fma(n, -_LN2_LOW, _fma(n, -_LN2_HIGH, x))
    return n, shifted.view(I32), _fma(r * r, _polynomial(r, _EXP), r)


def _two_to(n: Val, plus: int = 0) -> Val:
    return ((n << 23) + (127 + plus << 23)).view(F32)


def _scaled(x: Val, n: Val) -> Val:
    return x.f.call(x.type, "llvm.x86.avx512.mask.scalef.ps.512", x, n, x, x.f.const(I16, -1), x.f.const(I32, 4))


def _exp(x: Val) -> Val:
    f = x.f
    # Some processors are very slow to underflow, which masked logits would do all the time.
    vanishes = f.compare("olt", x, -104)
    x = f.select(vanishes, 0, _at_most(x, 89))
    shifted = _fma(x, math.log2(math.e), _TWICE_BIASED)
    n = shifted - _TWICE_BIASED
    return _rebuilt(n, shifted, _fma(n, -_LN2_LOW, _fma(n, -_LN2_HIGH, x)), vanishes)


def _exp2(x: Val) -> Val:
    f = x.f
    vanishes = f.compare("olt", x, -151)
    x = f.select(vanishes, 0, _at_most(x, 129))
    shifted = x + _TWICE_BIASED
    n = shifted - _TWICE_BIASED
    return _rebuilt(n, shifted, (x - n) * math.log(2), vanishes)


def _rebuilt(n: Val, shifted: Val, r: Val, vanishes: Val) -> Val:
    """exp(r) * 2^n."""
    f, result = r.f, _polynomial(r, (1, 1, *_EXP))
    if n.lanes >= 16 and n.lanes.bit_count() == 1 and "avx512bw" in f.host.features:
        result = f.by_parts(16, _scaled, result, n)
    else:  # In two steps, since 2^n alone may be out of range.
        both = shifted.view(I32)
        half = both >> 1
        for exponent in (half, both - half):
            result = result * (exponent << 23).view(F32)
    return f.select(vanishes, 0, result)


def _expm1(x: Val) -> Val:
    f = x.f
    n, bits, small = _reduced(_at_least(_at_most(x, 89), -20))
    scale = _two_to(bits, -1)
    large = _fma(scale, small, scale - 0.5) * 2
    return f.intrinsic("copysign", f.select(f.compare("oeq", n, 0), small, large), x)


def _tanh(x: Val) -> Val:
    """expm1(2x) / (expm1(2x) + 2). The quotient flattens out, so a coarser reduction than exp's will do."""
    magic = 1.5 * 2**23 + 127
    x = _at_least(_at_most(x, 10), -10)
    shifted = _fma(x, 2 * math.log2(math.e), magic)
    r = _fma(shifted - magic, -math.log(2) / 2, x)
    small = r * _polynomial(r, [c * 2 ** (k + 1) for k, c in enumerate((1, *_EXP))])
    scale = (shifted.view(I32) << 23).view(F32)
    # Subtracting 1 - scale, unlike adding scale - 1, keeps the sign of a zero.
    grown = _fma(scale, small, -(1 - scale))
    return grown / (grown + 2)


def _log(x: Val, binary: bool = False) -> Val:
    f, root_half = x.f, 0x3F3504F3
    subnormal = f.compare("olt", x, 2.0**-126)
    bits = f.select(subnormal, x * 2**23, x).view(I32) - root_half
    n = f.cast("sitofp", f.binary("ashr", bits, 23), F32)
    n = f.select(subnormal, n - 23, n)
    r = ((bits & (2**23 - 1)) + root_half).view(F32) - 1
    tail = r * r * _polynomial(r, (-0.5, *_LOG))
    if binary:  # noqa: SIM108
        result = _fma(tail + r, math.log2(math.e), n)
    else:
        result = _fma(n, _LN2_HIGH, _fma(n, _LN2_LOW, tail) + r)
    result = f.select(f.compare("oeq", x, math.inf), x, result)
    result = f.select(f.compare("oeq", x, 0), -math.inf, result)
    return f.select(f.compare("oge", x, 0), result, math.nan)


def _log1p(x: Val) -> Val:
    f = x.f
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    result = _log(rounded) + f.select(f.compare("ord", lost, 0), lost, 0)
    return f.select(f.compare("oeq", x, 0), x, result)


def _erf(x: Val) -> Val:
    f = x.f
    size = _at_most(abs(x), 4)
    near = _fma(size, _polynomial(size * size, _ERF_NEAR), size)
    _, bits, small = _reduced(_polynomial(size, _ERF_FAR))
    far = 1 - (small + 1) * _two_to(bits)
    return f.intrinsic("copysign", f.select(f.compare("ogt", size, 0.9), far, near), x)


def _trigonometric(opcode: str, x: Val) -> Val:
    f, wide = x.f, x.f.cast("fpext", x, F64)
    shifted = _fma(wide, 2 / math.pi, 1.5 * 2**52)
    n = shifted - 1.5 * 2**52
    r = f.cast("fptrunc", _fma(n, -_HALF_PI_LOW, _fma(n, -_HALF_PI_HIGH, wide)), F32)
    quadrant = f.cast("trunc", shifted.view(I64), I32) + int(opcode == "cosine")
    square, odd = r * r, f.cast("trunc", quadrant, I1)
    sine = f.intrinsic("copysign", _fma(r * square, _polynomial(square, _SIN), r), r)
    cosine = _polynomial(square, (1, *_COS))
    if opcode == "tan":
        result = f.select(odd, cosine, sine) / f.select(odd, -sine, cosine)
    else:
        sign = (quadrant >> 1) << 31
        result = (f.select(odd, cosine, sine).view(I32) ^ sign).view(F32)
    return _library_where(f.compare("ugt", abs(x), 2**20), result, opcode, x)


def _power(x: Val, y: Val) -> Val:
    """exp(y log x) in f64, by Taylor series, so that it is nearly always the nearest f32."""
    f, root_half = x.f, 0x3FE6A09E667F3BCD
    bits = f.cast("fpext", x, F64).view(I64) - root_half
    n = f.cast("sitofp", f.cast("trunc", f.binary("ashr", bits, 52), I32), F64)
    m = ((bits & (2**52 - 1)) + root_half).view(F64)
    s = (m - 1) / (m + 1)
    series = _polynomial(s * s, [2 / k for k in range(1, 15, 2)])
    log = f.select(f.compare("one", x, 0), _fma(n, math.log(2), s * series), -1e200)
    t = _at_least(_at_most(log * f.cast("fpext", y, F64), 110), -110)
    shifted = _fma(t, math.log2(math.e), 1.5 * 2**52)
    r = _fma(shifted - 1.5 * 2**52, -math.log(2), t)
    scale = ((shifted.view(I64) + 1023) << 52).view(F64)
    result = _polynomial(r, [1 / math.factorial(k) for k in range(10)]) * scale
    negative_or_not_finite = f.compare("uge", x.view(I32), 0x7F800000)
    unusual = negative_or_not_finite | f.compare("ueq", abs(y), math.inf)
    return _library_where(unusual, f.cast("fptrunc", result, F32), "power", x, y)


def _library_where(unusual: Val, result: Val, opcode: str, *operands: Val) -> Val:
    """A result, with the lanes that inline code does not cover computed again by the C library."""
    f = result.f
    slot = f.stack(4 * max(result.lanes, 1))
    f.store(result, slot)
    with f.when(f.any_lane(unusual)):
        f.store(f.select(unusual, _from_library(opcode, *operands), result), slot)
    return f.load(result.type, slot)


_INLINE: dict[str, Callable[..., Val]] = {
    "exponential": _exp,
    "exponential-minus-one": _expm1,
    "exp2": _exp2,
    "log": _log,
    "log2": functools.partial(_log, binary=True),
    "log-plus-one": _log1p,
    "tanh": _tanh,
    "erf": _erf,
    "power": _power,
    **{opcode: functools.partial(_trigonometric, opcode) for opcode in ("sine", "cosine", "tan")},
}
