"""The LAPACK targets that JAX emits on a CPU, through SciPy. Each works on one matrix of a batch at a time."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from xlabench.core import Array, EvaluationError, Shape, ShapeError, Value
from xlabench.ops.checks import listed, parts_of
from xlabench.ops.custom.call import backend_config, check_operand_count, target
from xlabench.ops.linear_algebra import solve_triangular
from xlabench.ops.numeric import zeros
from xlabench.ops.record import Site

Routine = Callable[..., Sequence[Any]]
"""Takes SciPy's function, the settings as letters and one matrix of each operand. None stands for an unused result."""

_TYPES = {"s": "f32", "d": "f64", "c": "c64", "z": "c128"}
_ROUTINES: dict[str, tuple[Routine, int]] = {}
"""For a name such as `sgetrf`, its routine and the number of arrays that it takes."""


class _OlderForm(NamedTuple):
    """How JAX called a routine until 2024: settings and sizes came as scalar operands, and workspaces as results."""

    scalars: int
    results: int
    settings: Callable[..., dict[str, str]] = lambda *sizes: {}


_BEFORE_FFI = {
    "potrf": _OlderForm(3, 2, lambda lower, *sizes: {"uplo": "L" if lower else "U"}),
    "getrf": _OlderForm(3, 3),
    "geqrf": _OlderForm(4, 2),
    "orgqr": _OlderForm(5, 1),
    "syevd": _OlderForm(3, 3, lambda lower, *sizes: {"uplo": "L" if lower else "U", "mode": "V"}),
    "gesdd": _OlderForm(6, 5, lambda full, vectors, *sizes: {"mode": "N" if not vectors else "A" if full else "S"}),
    "trsm": _OlderForm(
        8,
        1,
        lambda left, lower, transpose, unit, *sizes: {
            "side": "L" if left else "R",
            "uplo": "L" if lower else "U",
            "trans_x": {1: "T", 2: "C"}.get(transpose, "N"),
            "diag": "U" if unit else "N",
        },
    ),
}


def _letters(site: Site) -> dict[str, str]:
    """Each setting as the letter whose code it is. A flag that is set is T, and one that is not is left out."""
    codes = {key: ord("T") if code is True else code for key, code in backend_config(site).items()}
    return {key: chr(code) for key, code in codes.items() if isinstance(code, int) and 0 < code < 128}


def _check(operand_count: int, element_type: str, site: Site) -> None:
    check_operand_count(site, operand_count)
    matrix = max(site.operands, key=lambda shape: shape.rank)
    batch = matrix.dimensions[:-2]
    if matrix.rank < 2 or matrix.element_type != element_type:
        raise ShapeError(f"needs {element_type} matrices, got {listed(site.operands)}")
    if not all(s.is_array and s.dimensions[: len(batch)] == batch for s in (*site.operands, *parts_of(site.shape))):
        raise ShapeError(f"needs the same batch dimensions in {listed([*site.operands, site.shape])}")


def _run(name: str, site: Site, settings: Mapping[str, str], operands: Sequence[Array]) -> list[Array]:
    import scipy.linalg.lapack  # Slow to load, and seldom needed.

    routine, operand_count = _ROUTINES[name]
    _check(operand_count, _TYPES[name[0]], site)
    function = getattr(scipy.linalg.lapack, name, None)
    results, matrix = [zeros(shape) for shape in parts_of(site.shape)], max(operands, key=np.ndim)
    for index in np.ndindex(matrix.shape[:-2]) if matrix.size else ():
        try:
            for result, value in zip(results, routine(function, settings, *(x[index] for x in operands)), strict=True):
                if value is not None:
                    result[index] = value
        except Exception as error:  # SciPy's wrappers raise a class of their own for arguments that do not fit.
            raise EvaluationError(f"{name} cannot give {listed([site.shape])} from these operands: {error}") from None
    return results


def _run_ffi(name: str, site: Site, *operands: Array) -> Value:
    results = _run(name, site, _letters(site), operands)
    return tuple(results) if site.shape.is_tuple else results[0]


def _run_before_ffi(name: str, form: _OlderForm, site: Site, *operands: Array) -> Value:
    count, parts = _ROUTINES[name][1], parts_of(site.shape)
    scalars = operands[:-count]
    if len(scalars) not in (0, form.scalars) or any(x.ndim for x in scalars):
        raise ShapeError(f"{name} needs {form.scalars} scalars before its matrices, got {listed(site.operands)}")
    settings = form.settings(*(x.item() for x in scalars)) if scalars else _letters(site)
    matrices = site.with_shapes(site.operands[-count:], Shape.tuple_of(parts[: form.results]))
    results = _run(name, matrices, settings, operands[-count:])
    if name[1:] == "trsm" and scalars:
        results[0] *= scalars[-1]
    return (*results, *map(zeros, parts[form.results :])) if site.shape.is_tuple else results[0]


def _lapack(real: str, complex_: str = "", operands: int = 1) -> Callable[[Routine], Routine]:
    def register(routine: Routine) -> Routine:
        for prefix in _TYPES:
            name = prefix + (complex_ if complex_ and prefix in "cz" else real)
            _ROUTINES[name] = routine, operands
            target(f"lapack_{name}_ffi")(functools.partial(_run_ffi, name))
            if form := _BEFORE_FFI.get(real):
                library = "blas" if real == "trsm" else "lapack"
                target(f"{library}_{name}")(functools.partial(_run_before_ffi, name, form))
        return routine

    return register


@_lapack("potrf")
def _potrf(function: Any, settings: Mapping[str, str], a: Array) -> Sequence[Any]:
    factor, info = function(a, lower=settings.get("uplo") == "L", clean=False)
    return factor, info


@_lapack("getrf")
def _getrf(function: Any, settings: Mapping[str, str], a: Array) -> Sequence[Any]:
    factors, pivots, info = function(a)
    return factors, pivots + 1, info  # SciPy counts from 0, and LAPACK from 1.


@_lapack("trsm", operands=2)
def _trsm(function: Any, settings: Mapping[str, str], a: Array, b: Array) -> Sequence[Any]:
    left, lower, unit = settings.get("side") == "L", settings.get("uplo") == "L", settings.get("diag") == "U"
    transpose = {"T": "TRANSPOSE", "C": "ADJOINT"}.get(settings.get("trans_x", "N"))
    return [solve_triangular(a, b, left=left, lower=lower, unit=unit, transpose=transpose)]


@_lapack("geqrf")
def _geqrf(function: Any, settings: Mapping[str, str], a: Array) -> Sequence[Any]:
    return list(function(a)[:2])


@_lapack("orgqr", "ungqr", operands=2)
def _orgqr(function: Any, settings: Mapping[str, str], a: Array, tau: Array) -> Sequence[Any]:
    return list(function(a, tau)[:1])


@_lapack("ormqr", "unmqr", operands=3)
def _ormqr(function: Any, settings: Mapping[str, str], a: Array, tau: Array, c: Array) -> Sequence[Any]:
    transpose = "N" if "transpose" not in settings else "C" if a.dtype.kind == "c" else "T"
    return list(function("L" if "left" in settings else "R", transpose, a[:, : len(tau)], tau, c, max(c.shape))[:1])


@_lapack("geqp3", operands=2)
def _geqp3(function: Any, settings: Mapping[str, str], a: Array, fixed_columns: Array) -> Sequence[Any]:
    if fixed_columns.any():
        raise ValueError("SciPy cannot hold columns in place")
    return list(function(a)[:3])


@_lapack("gtsv", operands=4)
def _gtsv(
    function: Any, settings: Mapping[str, str], lower: Array, main: Array, upper: Array, b: Array
) -> Sequence[Any]:
    if len(main) == 1:  # SciPy refuses empty diagonals.
        return None, None, None, b / main, 0
    return None, None, None, *function(lower[1:], main, upper[:-1], b)[3:]


@_lapack("gehrd")
def _gehrd(function: Any, settings: Mapping[str, str], a: Array) -> Sequence[Any]:
    return list(function(a))


@_lapack("sytrd", "hetrd")
def _sytrd(function: Any, settings: Mapping[str, str], a: Array) -> Sequence[Any]:
    return list(function(a, lower=settings.get("uplo") == "L"))


@_lapack("gees")
def _gees(function: Any, settings: Mapping[str, str], a: Array) -> Sequence[Any]:
    wanted = settings.get("mode") == "V"
    form, count, *values, vectors, _, info = function(lambda *eigenvalue: False, a, compute_v=wanted)
    return form, vectors if wanted else None, *values, count, info


@_lapack("gesdd")
@_lapack("gesvd")
def _svd(function: Any, settings: Mapping[str, str], a: Array) -> Sequence[Any]:
    vectors = settings.get("mode") != "N"
    if not np.isfinite(a).all():  # LAPACK may never return from these. JAX turns the failure into NaNs.
        return a, None, None, None, -4
    u, values, vt, info = function(a, compute_uv=vectors, full_matrices=settings.get("mode") == "A")
    return a, values, u if vectors else None, vt if vectors else None, info


@_lapack("syevd", "heevd")
def _syevd(function: Any, settings: Mapping[str, str], a: Array) -> Sequence[Any]:
    values, vectors, info = function(a, compute_v=settings.get("mode") == "V", lower=settings.get("uplo") == "L")
    return vectors, values, info


@_lapack("geev")
def _geev(function: Any, settings: Mapping[str, str], a: Array) -> Sequence[Any]:
    if not np.isfinite(a).all():
        return *[None] * (3 if a.dtype.kind == "c" else 4), -4
    wanted = [settings.get(f"compute_{side}") == "V" for side in ("left", "right")]
    *values, left, right, info = function(a, compute_vl=wanted[0], compute_vr=wanted[1])
    vectors = [v if is_wanted else None for v, is_wanted in zip((left, right), wanted)]
    if a.dtype.kind != "c":
        vectors = [v if v is None else _complex_vectors(v, values[1]) for v in vectors]
    return *values, *vectors, info


def _complex_vectors(packed: Array, imaginary: Array) -> Array:
    """LAPACK stores a conjugate pair of eigenvectors as one column of real parts and one of imaginary parts."""
    vectors, first = packed + 0j, np.flatnonzero(imaginary > 0)
    vectors[:, first] += 1j * packed[:, first + 1]
    vectors[:, first + 1] = vectors[:, first].conj()
    return vectors
