"""Factorizations, solves and Fourier transforms, each over the last dimensions of a batch."""

import math

import numpy as np

from xlabench.core import Array, ElementType, Shape, ShapeError
from xlabench.ops.attributes import BOOL, INTS, Attribute, choice
from xlabench.ops.checks import arrays, common_type, listed, resized
from xlabench.ops.numeric import convert, widen, widen_together
from xlabench.ops.record import Site, op

_LOWER = Attribute(BOOL, "Whether the lower triangle holds the matrix, rather than the upper.", False)


def _square(shape: Shape) -> Shape:
    element_type = shape.element_type
    if shape.rank < 2 or shape.dimensions[-1] != shape.dimensions[-2]:
        raise ShapeError(f"needs square matrices, got {listed([shape])}")
    if not (element_type.is_float or element_type.is_complex):
        raise ShapeError(f"is not defined for {listed([shape])}")
    return shape


def adjoint(a: Array) -> Array:
    return a.swapaxes(-1, -2).conj()


@op(
    "cholesky",
    lambda site: _square(arrays(site)[0]),
    attributes={"lower": _LOWER},
    flops=lambda site: site.shape.size * site.shape.dimensions[-1] // 3,
    examples=["f32[2,2] cholesky(f32[2,2]={{4, 2}, {2, 3}}), lower=true"],
)
def _cholesky(site: Site, a: Array) -> Array:
    """The triangular factor of each positive definite matrix, with zeros in the other triangle; otherwise NaNs."""
    a = widen(a) if site["lower"] else adjoint(widen(a))
    factor = np.zeros(a.shape, a.dtype)
    for j in range(a.shape[-1]):
        column = a[..., j:, j] - (factor[..., j:, :j] @ factor[..., j, :j, None].conj())[..., 0]
        pivot = np.sqrt(column[..., :1].real)
        factor[..., j:, j] = column / pivot
        factor[..., j, j] = pivot[..., 0]
    failed = ~(np.diagonal(factor, 0, -2, -1).real > 0).all(-1)
    factor = np.where(np.expand_dims(failed, (-2, -1)), np.nan, factor)
    return convert(factor if site["lower"] else adjoint(factor), site.shape.element_type)


def _triangular_solve_shape(site: Site) -> Shape:
    a, b = arrays(site)
    size = _square(a).dimensions[-1]
    if a.rank != b.rank or a.dimensions[:-2] != b.dimensions[:-2] or b.dimensions[-1 - site["left_side"]] != size:
        raise ShapeError(f"cannot solve on the {'left' if site['left_side'] else 'right'} with {listed([a, b])}")
    return b.with_type(common_type([a, b]))


def solve_triangular(a: Array, b: Array, *, left: bool, lower: bool, unit: bool, transpose: str | None) -> Array:
    a, b = widen_together(a, b)
    a = a.conj() if transpose == "ADJOINT" else a
    if (transpose in ("TRANSPOSE", "ADJOINT")) == left:
        a, lower = a.swapaxes(-1, -2), not lower
    x = (b if left else b.swapaxes(-1, -2)).copy()
    for i in range(a.shape[-1]) if lower else reversed(range(a.shape[-1])):
        known = slice(i) if lower else slice(i + 1, None)
        x[..., i, :] -= (a[..., i, None, known] @ x[..., known, :])[..., 0, :]
        if not unit:
            x[..., i, :] /= a[..., i, i, None]
    return x if left else x.swapaxes(-1, -2)


@op(
    "triangular-solve",
    _triangular_solve_shape,
    attributes={
        "left_side": Attribute(BOOL, "Whether to solve a x = b, rather than x a = b.", False),
        "lower": _LOWER,
        "unit_diagonal": Attribute(BOOL, "Whether to take the diagonal as ones.", False),
        "transpose_a": Attribute(choice("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"), "What to do to a first.", None),
    },
    flops=lambda site: site.shape.size * site.operands[0].dimensions[-1],
    examples=["f32[3,2] triangular-solve(f32[3,3], f32[3,2]), left_side=true, lower=true, transpose_a=NO_TRANSPOSE"],
)
def _triangular_solve(site: Site, a: Array, b: Array) -> Array:
    """The x for which a x = b or x a = b, where a is triangular."""
    x = solve_triangular(
        a, b, left=site["left_side"], lower=site["lower"], unit=site["unit_diagonal"], transpose=site["transpose_a"]
    )
    return convert(x, site.shape.element_type)


_TRANSFORMS = {"FFT": "fftn", "IFFT": "ifftn", "RFFT": "rfftn", "IRFFT": "irfftn"}


def _fft_shape(site: Site) -> Shape:
    (operand,), kind, lengths = arrays(site), site["fft_type"], site["fft_length"]
    element_type = operand.element_type
    if element_type not in (("f32", "f64") if kind == "RFFT" else ("c64", "c128")):
        raise ShapeError(f"of type {kind} is not defined for {listed([operand])}")
    if not 1 <= len(lengths) <= min(operand.rank, 3) or min(lengths) < 0:
        raise ShapeError(f"needs one to three lengths for the last dimensions of {listed([operand])}")
    half = lengths[-1] // 2 + 1 if lengths[-1] else 0
    if operand.dimensions[-len(lengths) :] != ((*lengths[:-1], half) if kind == "IRFFT" else lengths):
        raise ShapeError(f"of type {kind} has lengths {list(lengths)} that do not match {listed([operand])}")
    if kind == "RFFT":
        return resized(operand, operand.rank - 1, half).with_type(ElementType.of(f"c{2 * element_type.bits}"))
    return resized(operand, operand.rank - 1, lengths[-1]).with_type(element_type.real) if kind == "IRFFT" else operand


@op(
    "fft",
    _fft_shape,
    attributes={
        "fft_type": Attribute(choice(*_TRANSFORMS), "Forward or inverse, and whether the signal is real."),
        "fft_length": Attribute(INTS, "The signal's size in each of the last dimensions."),
    },
    flops=lambda site: 5 * site.shape.size * int(math.prod(site["fft_length"]) - 1).bit_length(),
    examples=[
        "c64[2,8] fft(c64[2,8]), fft_type=FFT, fft_length={8}",
        "c64[4,4] fft(f32[4,6]), fft_type=RFFT, fft_length={4,6}",
        "f32[6] fft(c64[4]), fft_type=IRFFT, fft_length={6}",
    ],
)
def _fft(site: Site, x: Array) -> Array:
    """The discrete Fourier transform. The inverse divides by the number of points."""
    if site.shape.size == 0:
        return np.zeros(site.shape.dimensions, site.shape.element_type.dtype)
    transform, lengths = getattr(np.fft, _TRANSFORMS[site["fft_type"]]), site["fft_length"]
    return convert(transform(x, lengths, range(-len(lengths), 0)), site.shape.element_type)
