"""How each element type is held in registers and in memory, and how one becomes another."""

from xlabench.backends.cpu.llvm import F32, F64, I1, I8, I16, I32, Function, Val
from xlabench.core import ElementType
from xlabench.core.physical import integer_range


def register_type(type_: ElementType) -> str:
    """bf16 and f16 are held as bits: LLVM would call helpers for them that the process may not have."""
    return {"pred": I1, "f32": F32, "f64": F64}.get(type_) or f"i{type_.bits}"


def memory_type(type_: ElementType) -> str:
    return I8 if type_ == "pred" else register_type(type_)


def convert(f: Function, x: Val, source: ElementType, target: ElementType, plain_nans: bool = False) -> Val:
    """`plain_nans` promises that any NaN has nothing in the bits that bf16 drops."""
    if source in ("bf16", "f16"):
        x, source = _from_bf16(f, x) if source == "bf16" else _from_f16(f, x), ElementType.F32
    element = register_type(target)
    if target == "pred":
        return f.compare("une" if source.is_float else "ne", x, 0)
    if target in ("bf16", "f16"):
        x = _to_odd_f32(f, x) if source == "f64" else convert(f, x, source, ElementType.F32)
        return _to_bf16(f, x, plain_nans) if target == "bf16" else _to_f16(f, x)
    if source.is_float and target.is_float:
        return f.cast("fpext" if target == "f64" else "fptrunc", x, element)
    if source.is_float:
        return _saturate(f, x, target)
    if target.is_float:
        return f.cast("sitofp" if source.is_signed else "uitofp", x, element)
    return f.cast("trunc" if target.bits < source.bits else "sext" if source.is_signed else "zext", x, element)


def _saturate(f: Function, x: Val, target: ElementType) -> Val:
    low, high = integer_range(target)
    too_large = f.compare("oge", x, float(high + 1))
    inside = f.compare("oge", x, float(low)) & f.compare("olt", x, float(high + 1))
    result = f.cast("fptosi" if target.is_signed else "fptoui", f.select(inside, x, 0), register_type(target))
    result = f.select(f.compare("olt", x, float(low)), low, result)
    return f.select(too_large, high, result)


def _rounded_bits(bits: Val, dropped: int) -> Val:
    """A float's bits, ready to lose their lowest ones by rounding to nearest even."""
    biased = bits + ((1 << dropped - 1) - 1)
    return biased + ((bits >> dropped) & 1)


def _from_bf16(f: Function, x: Val) -> Val:
    return (f.cast("zext", x, I32) << 16).view(F32)


def _rounded_to_bf16(f: Function, x: Val, plain_nans: bool) -> Val:
    bits = x.view(I32)
    rounded = _rounded_bits(bits, 16)
    return rounded if plain_nans else f.select(f.compare("ord", x, 0), rounded, bits | (1 << 22))


def _to_bf16(f: Function, x: Val, plain_nans: bool) -> Val:
    return f.cast("trunc", _rounded_to_bf16(f, x, plain_nans) >> 16, I16)


def round_to_bf16(f: Function, x: Val, plain_nans: bool) -> Val:
    """To bf16 and back, without leaving the f32 register."""
    return (_rounded_to_bf16(f, x, plain_nans) & 0xFFFF0000).view(F32)


def _from_f16(f: Function, x: Val) -> Val:
    if f.host.converts_f16:
        return f.cast("fpext", x.view("half"), F32)
    bits = f.cast("zext", x, I32)
    size = (bits & 0x7FFF) << 13
    finite = (size.view(F32) * 2.0**112).view(I32)
    result = f.select(f.compare("ult", size, 0x7C00 << 13), finite, size | 0x7F800000)
    return (result | ((bits & 0x8000) << 16)).view(F32)


def _to_f16(f: Function, x: Val) -> Val:
    if f.host.converts_f16:
        return f.cast("fptrunc", x, "half").view(I16)
    size = abs(x)
    # Adding a half moves the step of f16's subnormals to the last bit.
    subnormal = (size + 0.5).view(I32) - 0x3F000000
    normal = (_rounded_bits(size.view(I32), 13) - (112 << 23)) >> 13
    result = f.select(f.compare("olt", size, 2.0**-14), subnormal, f.intrinsic("umin", normal, 0x7C00))
    result = f.select(f.compare("ord", x, 0), result, 0x7E00)
    sign = (x.view(I32) >> 16) & 0x8000
    return f.cast("trunc", result | sign, I16)


def _to_odd_f32(f: Function, x: Val) -> Val:
    """Rounding to odd first makes a second rounding come out as a single one would."""
    nearest = f.cast("fptrunc", x, F32)
    back = f.cast("fpext", nearest, F64)
    overshot = f.compare("ogt", abs(back), abs(x))
    truncated = nearest.view(I32) - f.cast("zext", overshot, I32)
    return (truncated | f.cast("zext", f.compare("one", back, x), I32)).view(F32)
