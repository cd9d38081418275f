"""Elementwise expressions as LLVM instructions, on scalars or vectors. None traps or is undefined for any input."""

from xlabench.backends.cpu.llvm import I1, Function, Val
from xlabench.backends.cpu.loops import conversions
from xlabench.backends.cpu.loops.functions import emit_function
from xlabench.core import ElementType
from xlabench.kernels.expr import Expr

_FLOAT_INSTRUCTIONS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv", "remainder": "frem"}
_FLOAT_INTRINSICS = {
    "abs": "fabs",
    "ceil": "ceil",
    "floor": "floor",
    "fma": "fma",
    "maximum": "maximum",
    "minimum": "minimum",
    "round-nearest-afz": "round",
    "round-nearest-even": "rint",
    "sqrt": "sqrt",
}
_INTEGER_INSTRUCTIONS = {"add": "add", "subtract": "sub", "multiply": "mul", "and": "and", "or": "or", "xor": "xor"}


def emit_elementwise(f: Function, expr: Expr, args: list[Val]) -> Val:
    op, source, x = expr.op, expr.args[0].type, args[0]
    if op == "select":
        return f.select(*args)
    if op == "convert":
        return conversions.convert(f, x, source, expr.type, has_plain_nans(expr.args[0]))
    if op == "bitcast-convert":
        x = f.cast("zext", x, conversions.memory_type(source))
        return f.compare("ne", x, 0) if expr.type == "pred" else x.view(conversions.register_type(expr.type))
    if op == "negate":
        return -x
    if op == "compare":
        name = expr.data.lower()
        if source.is_float:
            return f.compare("une" if name == "ne" else f"o{name}", *args)
        return f.compare(name if name in ("eq", "ne") else "us"[source.is_signed] + name, *args)
    return _float(f, op, *args) if source.is_float else _integer(f, op, source, *args)


def has_plain_nans(expr: Expr) -> bool:
    """Whether one instruction makes it from bf16 values, so that rounding cannot carry out of a NaN's payload."""
    from_bf16 = all(arg.op == "convert" and arg.args[0].type == "bf16" for arg in expr.args)
    return from_bf16 and expr.op in ("add", "subtract", "multiply", "divide", "negate", "abs", "sqrt")


def _float(f: Function, op: str, x: Val, *rest: Val) -> Val:
    if op in _FLOAT_INSTRUCTIONS:
        return f.binary(_FLOAT_INSTRUCTIONS[op], x, *rest)
    if op in _FLOAT_INTRINSICS:
        return f.intrinsic(_FLOAT_INTRINSICS[op], x, *rest)
    return emit_function(op, x, *rest)


def _integer(f: Function, op: str, type_: ElementType, x: Val, y: Val | None = None) -> Val:
    kind = "us"[type_.is_signed]
    if y is None:
        if op == "not":
            return x ^ -1
        if op == "abs":
            return abs(x) if type_.is_signed else x
        return f.intrinsic("ctpop", x) if op == "popcnt" else f.intrinsic("ctlz", x, f.const(I1, 0))
    if op in _INTEGER_INSTRUCTIONS:
        return f.binary(_INTEGER_INSTRUCTIONS[op], x, y)
    if op in ("maximum", "minimum"):
        return f.intrinsic(kind + op[:3], x, y)
    if op == "shift-right-arithmetic":
        return f.binary("ashr", x, f.intrinsic("umin", y, type_.bits - 1))
    if op in ("shift-left", "shift-right-logical"):
        return f.select(f.compare("ult", y, type_.bits), f.binary("shl" if op == "shift-left" else "lshr", x, y), 0)
    if op == "power":
        return _integer_power(f, type_, x, y)
    by_zero = unsafe = f.compare("eq", y, 0)
    if type_.is_signed:
        overflows = f.compare("eq", x, 1 << type_.bits - 1) & f.compare("eq", y, -1)
        unsafe = by_zero | overflows
    result = f.binary(kind + op[:3], x, f.select(unsafe, 1, y))
    return f.select(by_zero, -1 if op == "divide" else x, result)


def _integer_power(f: Function, type_: ElementType, base: Val, exponent: Val) -> Val:
    with f.loop(0, type_.bits, carried=[f.const(base.type, 1), base, exponent]) as loop:
        result, square, bits = loop.values
        result = f.select(f.cast("trunc", bits, I1), result * square, result)
        loop.next = [result, square * square, bits >> 1]
    if not type_.is_signed:
        return loop.values[0]
    is_unit = f.compare("eq", abs(base), 1)
    return f.select(is_unit | f.compare("sge", exponent, 0), loop.values[0], 0)
