"""For each routine that JAX calls: LAPACK's arguments, from the instruction's arrays and settings."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from xlabench.backends.cpu.linalg.batches import Argument, BatchedCall, MatrixBatch, Slab
from xlabench.core import ElementType
from xlabench.kernels.elements import At
from xlabench.kernels.expr import Expr
from xlabench.kernels.index import Index
from xlabench.kernels.scalar import make_complex
from xlabench.kernels.task import Task
from xlabench.kernels.values import Unsupported
from xlabench.ops.custom.call import backend_config

Settings = Mapping[str, str]
Arguments = tuple[Argument, ...]
Description = Callable[[MatrixBatch, Settings], Arguments]

S32 = ElementType.S32
_TYPES = {"s": ElementType.F32, "d": ElementType.F64, "c": ElementType.C64, "z": ElementType.C128}
_BLOCK = 64
"""Columns of workspace for a blocked algorithm."""
_ROUTINES: dict[str, Description] = {}


def describe(task: Task) -> tuple[MatrixBatch, BatchedCall] | None:
    root, attrs = task.root, task.root.attrs
    letter = next((k for k, type_ in _TYPES.items() if task.inputs and task.inputs[0].element_type is type_), None)
    found = re.fullmatch(rf"lapack_{letter}(\w+)_ffi", attrs.get("custom_call_target", ""))
    if letter is None or not task.outputs:
        return None
    description: Description
    if root.opcode == "cholesky":
        name, description, settings = "potrf", _cholesky, {"uplo": "L" if attrs["lower"] else "U"}
    elif root.opcode == "triangular-solve":
        name, description = "trsm", _trsm
        settings = {
            "side": "L" if attrs["left_side"] else "R",
            "uplo": "L" if attrs["lower"] else "U",
            "diag": "U" if attrs["unit_diagonal"] else "N",
            "trans_x": {"TRANSPOSE": "T", "ADJOINT": "C"}.get(attrs["transpose_a"], "N"),
        }
    elif found and (key := f"{found[1]}/{'complex' if letter in 'cz' else 'real'}") in _ROUTINES:
        name, description = found[1], _ROUTINES[key]
        config = backend_config(task.body.site(root, {}))
        codes = {key: code for key, code in config.items() if isinstance(code, int) and 0 < code < 128}
        settings = {key: "T" if code is True else chr(code) for key, code in codes.items()}
    else:
        return None
    batch = MatrixBatch(task, _TYPES[letter])
    call = BatchedCall(letter + name, description(batch, settings))
    batch.check_complete()
    return batch, call


def _routine(real: str, complex_: str = "") -> Callable[[Description], Description]:
    def register(description: Description) -> Description:
        _ROUTINES[f"{real}/real"] = _ROUTINES[f"{complex_ or real}/complex"] = description
        return description

    return register


def _letter(settings: Settings, name: str, letters: str) -> str:
    """The setting if it is one of some letters, and otherwise the last of them."""
    return settings[name] if settings.get(name, "?") in letters else letters[-1]


def _sized(b: MatrixBatch, size: int, type_: ElementType | None = None) -> Arguments:
    return b.work(size, type_), size


def _real_work(b: MatrixBatch, size: int) -> Arguments:
    return (b.work(size, b.type.real),) if b.type.is_complex else ()


@_routine("potrf")
def _potrf(b: MatrixBatch, settings: Settings) -> Arguments:
    n, _ = b.sizes(0)
    return _letter(settings, "uplo", "LU"), n, b.overwritten(0, 0, n, n), n, b.info(1)


def _cholesky(b: MatrixBatch, settings: Settings) -> Arguments:
    n, _ = b.sizes(0)
    factor, info = b.private(n, n, source=b.operand(0, n, n)), b.private(type_=S32)

    def element(at: At) -> Expr:
        batch, (i, j) = at[:-2], at[-2:]
        last = b.element(factor.tensor, (*batch, Index(n - 1), Index(n - 1)))
        value = b.element(factor.tensor, at).where(b.graph.all_hold([i - j if settings["uplo"] == "L" else j - i]), 0)
        return value.where(b.element(info.tensor, batch).equals(0) & (last.real > 0), math.nan)

    b.computed(0, (n, n), b.type, element)
    return settings["uplo"], n, factor, n, info


@_routine("trsm")
def _trsm(b: MatrixBatch, settings: Settings) -> Arguments:
    (m, n), side = b.sizes(1), _letter(settings, "side", "LR")
    k = m if side == "L" else n
    how = [_letter(settings, *choice) for choice in (("uplo", "LU"), ("trans_x", "TCN"), ("diag", "UN"))]
    if len(b.operands) != 2:
        raise Unsupported("a scale")
    return side, *how, m, n, 1.0, b.operand(0, k, k), k, b.overwritten(1, 0, m, n), m


@_routine("getrf")
def _getrf(b: MatrixBatch, settings: Settings) -> Arguments:
    m, n = b.sizes(0)
    return m, n, b.overwritten(0, 0, m, n), m, b.result(1, min(m, n), type_=S32), b.info(2)


@_routine("geqrf")
def _geqrf(b: MatrixBatch, settings: Settings) -> Arguments:
    m, n = b.sizes(0)
    return m, n, b.overwritten(0, 0, m, n), m, b.result(1, min(m, n)), *_sized(b, _BLOCK * n), b.work(1)


@_routine("geqp3")
def _geqp3(b: MatrixBatch, settings: Settings) -> Arguments:
    m, n = b.sizes(0)
    arrays = b.overwritten(0, 0, m, n), m, b.overwritten(1, 1, n, type_=S32), b.result(2, min(m, n))
    return m, n, *arrays, *_sized(b, (_BLOCK + 2) * (n + 1)), *_real_work(b, 2 * n), b.work(1)


@_routine("orgqr", "ungqr")
def _orgqr(b: MatrixBatch, settings: Settings) -> Arguments:
    (m, n), (k,) = b.sizes(0), b.sizes(1, 1)
    if not m >= n >= k:
        raise Unsupported("more reflectors than columns, or columns than rows")
    return m, n, k, b.overwritten(0, 0, m, n), m, b.operand(1, k), *_sized(b, _BLOCK * n), b.work(1)


@_routine("ormqr", "unmqr")
def _ormqr(b: MatrixBatch, settings: Settings) -> Arguments:
    (rows, columns), (k,), (m, n) = b.sizes(0), b.sizes(1, 1), b.sizes(2)
    if rows != (m if "left" in settings else n) or k > min(rows, columns):
        raise Unsupported("reflectors of another length")
    how = ["L" if "left" in settings else "R", "N" if "transpose" not in settings else "TC"[b.type.is_complex]]
    reflectors = b.private(rows, columns, source=b.operand(0, rows, columns))  # LAPACK writes to them for a while.
    arrays = reflectors, rows, b.operand(1, k), b.overwritten(2, 0, m, n), m
    return *how, m, n, k, *arrays, *_sized(b, _BLOCK * (max(m, n) + _BLOCK + 1)), b.work(1)


@_routine("gtsv")
def _gtsv(b: MatrixBatch, settings: Settings) -> Arguments:
    n, columns = b.sizes(3)
    lower, main, upper = (b.overwritten(number, number, n) for number in range(3))
    return n, columns, replace(lower, skipped=1), main, upper, b.overwritten(3, 3, n, columns), n, b.info(4)


@_routine("gehrd")
def _gehrd(b: MatrixBatch, settings: Settings) -> Arguments:
    n, _ = b.sizes(0)
    return n, 1, n, b.overwritten(0, 0, n, n), n, b.result(1, n - 1), *_sized(b, _BLOCK * (n + _BLOCK + 1)), b.info(2)


@_routine("sytrd", "hetrd")
def _sytrd(b: MatrixBatch, settings: Settings) -> Arguments:
    (n, _), real = b.sizes(0), b.type.real
    diagonals = [b.result(1, n, type_=real), b.result(2, n - 1, type_=real), b.result(3, n - 1)]
    uplo = _letter(settings, "uplo", "LU")
    return uplo, n, b.overwritten(0, 0, n, n), n, *diagonals, *_sized(b, _BLOCK * n), b.info(4)


@_routine("syevd", "heevd")
def _syevd(b: MatrixBatch, settings: Settings) -> Arguments:
    (n, _), real = b.sizes(0), b.type.real
    size = 1 + (6 + _BLOCK) * n + 2 * n * n
    work = *_sized(b, size), *(_sized(b, size, real) if b.type.is_complex else ()), *_sized(b, 3 + 5 * n, S32)
    how = [_letter(settings, "mode", "VN"), _letter(settings, "uplo", "LU")]
    return *how, n, b.overwritten(0, 0, n, n), n, b.result(1, n, type_=real), *work, b.info(2)


def _svd(b: MatrixBatch, settings: Settings, divides: bool) -> Arguments:
    (m, n), mode = b.sizes(0), _letter(settings, "mode", "ANS")
    k = min(m, n)
    a = b.must_be_finite = b.overwritten(0, 0, m, n)
    # Without vectors, JAX may declare those results in either form.
    is_full = mode == "A" or (mode == "N" and [x.sizes[-2:] for x in b.outputs[2:4]] == [(m, m), (n, n)])
    rows, columns = (n, m) if is_full else (k, k)
    arrays = a, m, b.result(1, k, type_=b.type.real), b.result(2, m, columns), m, b.result(3, rows, n), rows
    work = *_sized(b, 5 * k * k + 7 * k + _BLOCK * (m + n)), *_real_work(b, k * (5 * k + 2 * max(m, n) + 7))
    if divides:
        return mode, m, n, *arrays, *work, b.work(8 * k, S32), b.info(4)
    return mode, mode, m, n, *arrays, *work, b.info(4)


_routine("gesdd")(lambda b, settings: _svd(b, settings, divides=True))
_routine("gesvd")(lambda b, settings: _svd(b, settings, divides=False))


@_routine("gees")
def _gees(b: MatrixBatch, settings: Settings) -> Arguments:
    n, _ = b.sizes(0)
    a = b.must_be_finite = b.overwritten(0, 0, n, n)
    values = [b.result(2 + k, n) for k in range(1 if b.type.is_complex else 2)]
    arrays: Arguments = a, n, b.info(2 + len(values)), *values, b.result(1, n, n), n
    work = *_sized(b, _BLOCK * (n + 2 * _BLOCK)), *_real_work(b, n), b.work(n, S32)
    # Nothing is sorted, so the function that selects eigenvalues is never called.
    return _letter(settings, "mode", "VN"), "N", 0, n, *arrays, *work, b.info(3 + len(values))


@_routine("geev")
def _geev(b: MatrixBatch, settings: Settings) -> Arguments:
    (n, _), how = b.sizes(0), [_letter(settings, f"compute_{side}", "VN") for side in ("left", "right")]
    a = b.must_be_finite = b.private(n, n, source=b.operand(0, n, n))
    values = [b.result(k, n) for k in range(1 if b.type.is_complex else 2)]
    left, right = (b.result(1 + k, n, n) if b.type.is_complex else _packed(b, 2 + k, n, values[1]) for k in (0, 1))
    work = *_sized(b, _BLOCK * (3 * n + 2 * _BLOCK)), *_real_work(b, 2 * n)
    return *how, n, a, n, *values, left, n, right, n, *work, b.info(2 + len(values))


def _packed(b: MatrixBatch, result: int, n: int, imaginary: Slab) -> Slab:
    """LAPACK stores a conjugate pair of eigenvectors as one column of real parts and one of imaginary parts."""
    packed = b.private(n, n)

    def element(at: At) -> Expr:
        before, own, after = (b.element(packed.tensor, (*at[:-1], at[-1] + step)) for step in (-1, 0, 1))
        sign = b.element(imaginary.tensor, (*at[:-2], at[-1]))
        return make_complex(before.where(sign < 0, own), after.where(sign > 0, (-own).where(sign < 0, 0)))

    b.computed(result, (n, n), ElementType.of(f"c{2 * b.type.bits}"), element)
    return packed
