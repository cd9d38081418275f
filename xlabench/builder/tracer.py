"""The value that stands for an instruction while a computation is being built."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

import numpy as np

from xlabench.builder.location import mistake, reports_mistakes
from xlabench.core import Error
from xlabench.ir import Node
from xlabench.ops import OPS

F = TypeVar("F", bound=Callable[..., Any])
NUMPY: dict[str, Callable[..., Any]] = {}
"""What each of NumPy's functions does on tracers. Their operators and methods look here too."""


def implements(name: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        NUMPY[name] = function
        return function

    return register


def _method(name: str) -> Callable[..., Tracer]:
    def method(*arguments: Any, **keywords: Any) -> Tracer:
        result: Tracer = NUMPY[name](*arguments, **keywords)
        return result

    method.__name__, method.__doc__ = name, f"As NumPy's `{name}`."
    return reports_mistakes(method)


def _both_ways(name: str) -> tuple[Callable[..., Tracer], Callable[..., Tracer]]:
    method = _method(name)
    return method, lambda self, other: method(other, self)


def _not_traced(name: str) -> Error:
    hint = f"use hlo.{name}" if name in OPS else "see the functions of xlabench.hlo"
    return mistake(f"this use of np.{name} cannot be traced; {hint}")


class Tracer:
    """An instruction under construction, which a function gets for each parameter in `xb.computation`.

    Its operators and methods follow NumPy's, and NumPy's functions take it, but no type changes silently.

    Example:
        >>> x = xb.Builder().parameter("f32[2,3]")
        >>> np.tanh(x @ x.T).sum(axis=0)
        %reduce.1: f32[2]{0}
    """

    def __init__(self, owner: Any, node: Node) -> None:
        self.owner, self.node, self.name, self.shape = owner, node, node.name, node.shape

    @property
    def ndim(self) -> int:
        return self.shape.rank

    @property
    def size(self) -> int:
        return self.shape.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.shape.element_type.dtype

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("power")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("left_shift")
    __rshift__, __rrshift__ = _both_ways("right_shift")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __eq__, __ne__ = _method("equal"), _method("not_equal")  # type: ignore[assignment]
    __neg__, __abs__, __invert__ = _method("negative"), _method("absolute"), _method("invert")
    take, repeat, dot, cumprod = map(_method, ("take", "repeat", "dot", "cumprod"))
    __pos__, __getitem__ = _method("positive"), _method("getitem")
    __hash__ = object.__hash__

    astype, conj, round, clip = map(_method, ("astype", "conjugate", "round", "clip"))
    reshape, ravel, flatten, squeeze = map(_method, ("reshape", "ravel", "ravel", "squeeze"))
    transpose, swapaxes = map(_method, ("transpose", "swapaxes"))
    sum, prod, max, min, any, all = map(_method, ("sum", "prod", "max", "min", "any", "all"))
    mean, var, std, argmax, argmin, cumsum = map(_method, ("mean", "var", "std", "argmax", "argmin", "cumsum"))
    T, mT, real, imag = (property(_method(name)) for name in ("transpose", "matrix_transpose", "real", "imag"))

    @property
    def at(self) -> Any:
        """`x.at[index].set(values)` is a changed copy, as are `add`, `subtract`, `multiply`, `min`, `max`."""
        return NUMPY["at"](self)

    def __len__(self) -> int:
        if not self.shape.is_tuple and not self.ndim:
            raise mistake(f"{self} is a scalar, so it has no length and cannot be unpacked")
        return len(self.shape.elements) if self.shape.is_tuple else self.shape.dimensions[0]

    def __iter__(self) -> Iterator[Tracer]:
        return map(self.__getitem__, range(len(self)))

    def _has_no_value(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise mistake(
            f"{self} has no value while it is being built; use the functions of xlabench.hlo, "
            "such as hlo.select, hlo.conditional and hlo.while_"
        )

    __bool__ = __int__ = __float__ = __array__ = _has_no_value

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        if method != "__call__" or keywords or ufunc.__name__ not in NUMPY:
            raise _not_traced(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}")
        return _method(ufunc.__name__)(*operands)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        name, ours = function.__name__, NUMPY.get(function.__name__)
        if ours is None or function.__module__ != "numpy":
            raise _not_traced(f"{function.__module__}.{name}".removeprefix("numpy."))
        if name in ("reshape", "transpose") and keywords.keys() & {"shape", "axes"}:  # The methods take these bare.
            arguments = (*arguments, keywords.pop("shape" if name == "reshape" else "axes"))
        try:
            inspect.signature(ours).bind(*arguments, **keywords)
        except TypeError:
            raise _not_traced(name) from None
        return _method(name)(*arguments, **keywords)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise mistake(f"{self} cannot be changed; x.at[index].set(values) gives a changed copy")

    def __repr__(self) -> str:
        return f"%{self.name}: {self.shape}"


def copy_signatures() -> None:
    """Give each method the signature of its function, once all are registered."""
    for method in vars(Tracer).values():
        if inspect.isfunction(method) and (function := NUMPY.get(method.__name__)):
            first, *rest = inspect.signature(function).parameters.values()
            vars(method)["__signature__"] = inspect.Signature([first.replace(name="self"), *rest])
