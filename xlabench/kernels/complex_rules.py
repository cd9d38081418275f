"""The element rules of complex numbers, in terms of their parts. At infinities and on branch cuts they follow C99."""

import math

from xlabench.kernels.expr import COMPLEX_RULES, F64, Expr
from xlabench.kernels.scalar import SCALAR_RULES, copy_sign, make_complex


def _is_infinite(x: Expr) -> Expr:
    return abs(x).equals(math.inf)


def _times(size: Expr, factor: Expr) -> Expr:
    """A zero factor stays, even beside an infinite size."""
    return (size * factor).unless(factor.equals(0), factor)


def _turned(z: Expr, quarters: int) -> Expr:
    """Times i or -i, exactly."""
    return make_complex(-z.imag, z.real) if quarters > 0 else make_complex(z.imag, -z.real)


COMPLEX_RULES |= {
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "negate": lambda z: make_complex(-z.real, -z.imag),
    "add": lambda z, w: make_complex(z.real + w.real, z.imag + w.imag),
    "subtract": lambda z, w: make_complex(z.real - w.real, z.imag - w.imag),
    "multiply": lambda z, w: make_complex(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real),
    "maximum": lambda z, w: z.where(_has_nan(z) | ~_has_nan(w) & (z >= w), w),
    "minimum": lambda z, w: z.where(_has_nan(z) | ~_has_nan(w) & (z <= w), w),
    "clamp": SCALAR_RULES["clamp"],
    "rsqrt": lambda z: (1 / z.apply("sqrt")).unless(_is_infinite(z.real) | _is_infinite(z.imag), 0),
    "sine": lambda z: _turned(_turned(z, 1).apply("sinh"), -1),
    "cosine": lambda z: _turned(z, 1).apply("cosh"),
    "tan": lambda z: _turned(_turned(z, 1).apply("tanh"), -1),
}


def _has_nan(z: Expr) -> Expr:
    return z.real.is_nan | z.imag.is_nan


@COMPLEX_RULES.on("compare")
def _compare(z: Expr, w: Expr, direction: str) -> Expr:
    """By the real parts, and then the imaginary ones."""
    if direction in ("EQ", "NE"):
        equal = z.real.equals(w.real) & z.imag.equals(w.imag)
        return equal if direction == "EQ" else ~equal
    decided = z.real.compare(direction[0] + "T", w.real) & ~z.imag.is_nan & ~w.imag.is_nan
    return decided | z.real.equals(w.real) & z.imag.compare(direction, w.imag)


@COMPLEX_RULES.on("divide")
def _divide(z: Expr, w: Expr) -> Expr:
    """Smith's method, which squares neither part."""
    is_flat = abs(w.real) >= abs(w.imag)
    large, small = w.real.where(is_flat, w.imag), w.imag.where(is_flat, w.real)
    ratio = small / large
    scale = 1 / (large + small * ratio)
    real = (z.real + z.imag * ratio).where(is_flat, z.real * ratio + z.imag) * scale
    imag = (z.imag - z.real * ratio).where(is_flat, z.imag * ratio - z.real) * scale
    return make_complex(real, imag).unless(is_flat & large.equals(0), make_complex(z.real / 0, z.imag / 0))


def _hypot(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """The magnitude in f64, divided by a power of four that keeps it in range, and that power."""
    a, b = x.to(F64), y.to(F64)
    scale = a.like(1)
    if x.type is F64:
        larger = abs(a).apply("maximum", abs(b))
        scale = scale.unless(larger > 2.0**500, 2.0**600).unless(larger < 2.0**-500, 2.0**-600)
        a, b = a / scale, b / scale
    return (a * a + b * b).apply("sqrt").unless(_is_infinite(x) | _is_infinite(y), math.inf), scale


@COMPLEX_RULES.on("abs")
def _abs(z: Expr) -> Expr:
    size, scale = _hypot(z.real, z.imag)
    return (size * scale).to(z.real.type)


@COMPLEX_RULES.on("sign")
def _sign(z: Expr) -> Expr:
    return make_complex(z.real / abs(z), z.imag / abs(z)).unless(abs(z).equals(0), 0)


@COMPLEX_RULES.on("sqrt")
def _sqrt(z: Expr) -> Expr:
    x, y = z.real, z.imag
    size, scale = _hypot(x, y)
    large = (((abs(x).to(F64) / scale + size) * 0.5).apply("sqrt") * scale.apply("sqrt")).to(x.type)
    small = (abs(y) / (large + large)).unless(large.equals(0), 0)
    root = make_complex(small.where(x < 0, large), copy_sign(abs(large.where(x < 0, small)), y))
    return root.unless(_is_infinite(y), make_complex(abs(y), y))


@COMPLEX_RULES.on("exponential")
def _exponential(z: Expr) -> Expr:
    """Where e^x overflows its products may not, so there it is applied in two halves."""
    x, y = z.real, z.imag
    is_large = x > 80
    size = x.unless(is_large, x * 0.5).apply("exponential")
    rest = size.where(is_large, 1)
    value = make_complex(size * y.apply("cosine") * rest, _times(rest, _times(size, y.apply("sine"))))
    is_lost = _is_infinite(x) & ~(abs(y) < math.inf)
    return value.unless(is_lost, make_complex(size, (y - y).where(x > 0, 0)))


@COMPLEX_RULES.on("exponential-minus-one")
def _exponential_minus_one(z: Expr) -> Expr:
    x, y = z.real, z.imag
    half = (y * 0.5).apply("sine")
    real = x.apply("exponential-minus-one") * y.apply("cosine") - 2 * half * half
    return make_complex(real, _times(x.apply("exponential"), y.apply("sine")))


@COMPLEX_RULES.on("log")
def _log(z: Expr) -> Expr:
    size, scale = _hypot(z.real, z.imag)
    real = size.apply("log") + scale.apply("log") if scale.op != "constant" else size.apply("log")
    if z.real.type is F64:  # Near the unit circle the magnitude's own rounding would be all of the logarithm.
        large, small = abs(z.real).apply("maximum", abs(z.imag)), abs(z.real).apply("minimum", abs(z.imag))
        near = ((large - 1) * (large + 1) + small * small).apply("log-plus-one") * 0.5
        real = real.unless(abs(real) < 0.5, near)
    return make_complex(real.to(z.real.type), z.imag.apply("atan2", z.real))


@COMPLEX_RULES.on("log-plus-one")
def _log_plus_one(z: Expr) -> Expr:
    x, y = z.real, z.imag
    far = make_complex(x + 1, y).apply("log")
    return make_complex(far.real.unless(abs(z) < 0.5, (x * (x + 2) + y * y).apply("log-plus-one") * 0.5), far.imag)


@COMPLEX_RULES.on("power")
def _power(z: Expr, w: Expr) -> Expr:
    """In c128, since the logarithm's error is multiplied by the exponent."""
    z, w = (make_complex(each.real.to(F64), each.imag.to(F64)) for each in (z, w))
    value = (w * z.apply("log")).apply("exponential")
    value = value.unless(z.equals(0), z.like(0).where(w.real > 0, complex(math.nan, math.nan)))
    return value.unless(w.equals(0), 1)


@COMPLEX_RULES.on("sinh")
def _sinh(z: Expr) -> Expr:
    x, y = z.real, z.imag
    return make_complex(x.apply("sinh") * y.apply("cosine"), _times(x.apply("cosh"), y.apply("sine")))


@COMPLEX_RULES.on("cosh")
def _cosh(z: Expr) -> Expr:
    x, y = z.real, z.imag
    return make_complex(x.apply("cosh") * y.apply("cosine"), _times(x.apply("sinh"), y.apply("sine")))


@COMPLEX_RULES.on("tanh")
def _tanh(z: Expr) -> Expr:
    """Kahan's formula, which subtracts nothing."""
    x, tangent = z.real, z.imag.apply("tan")
    sinh, secant_squared = x.apply("sinh"), 1 + tangent * tangent
    below = 1 + secant_squared * sinh * sinh
    near = make_complex(secant_squared * x.apply("cosh") * sinh / below, tangent / below)
    vanishing = 4 * tangent / secant_squared * (-2 * abs(x)).apply("exponential")
    far = make_complex(copy_sign(x.like(1), x), vanishing.unless(_is_infinite(x), 0))
    return near.unless(abs(x) > (20 if x.type is F64 else 10), far)


@COMPLEX_RULES.on("logistic")
def _logistic(z: Expr) -> Expr:
    small = z.where(z.real < 0, -z).apply("exponential")
    return small.where(z.real < 0, 1) / (small + 1)
