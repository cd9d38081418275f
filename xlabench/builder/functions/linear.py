"""Products, linear algebra and batch normalization."""

from collections.abc import Sequence

from xlabench.builder import operators
from xlabench.builder.builder import Operand, TypeLike, emit, emit_given, typed
from xlabench.builder.functions.windows import Padding, PerDimension, make_window
from xlabench.builder.location import mistake
from xlabench.builder.tracer import Tracer
from xlabench.ops.attributes import CONV_DIMS
from xlabench.ops.checks import listed


def dot(
    lhs: Operand,
    rhs: Operand,
    *,
    lhs_contracting_dims: Sequence[int] | None = None,
    rhs_contracting_dims: Sequence[int] | None = None,
    lhs_batch_dims: Sequence[int] = (),
    rhs_batch_dims: Sequence[int] = (),
    result_type: TypeLike | None = None,
) -> Tracer:
    """A sum of products: batch dimensions, then the left's free ones, then the right's.

    With no dimensions given it is `lhs @ rhs`.
    """
    if lhs_contracting_dims is None and rhs_contracting_dims is None and not len(lhs_batch_dims) + len(rhs_batch_dims):
        return operators.matmul(lhs, rhs, result_type=result_type)
    lhs_contracting_dims = () if lhs_contracting_dims is None else lhs_contracting_dims
    rhs_contracting_dims = () if rhs_contracting_dims is None else rhs_contracting_dims
    return emit_given("dot", locals(), *typed(lhs, rhs))


def ragged_dot(
    lhs: Operand,
    rhs: Operand,
    group_sizes: Operand,
    *,
    lhs_contracting_dims: Sequence[int] = (1,),
    rhs_contracting_dims: Sequence[int] = (1,),
    lhs_batch_dims: Sequence[int] = (),
    rhs_batch_dims: Sequence[int] = (),
    lhs_ragged_dims: Sequence[int] = (0,),
    rhs_group_dims: Sequence[int] = (0,),
    result_type: TypeLike | None = None,
) -> Tracer:
    """A dot for each run of a left dimension. By default runs of the rows of [m,k] meet their own [g,k,n] matrix."""
    return emit_given("ragged-dot", locals(), *typed(lhs, rhs), group_sizes)


def scaled_dot(
    lhs: Operand,
    rhs: Operand,
    lhs_scale: Operand,
    rhs_scale: Operand,
    *,
    lhs_contracting_dims: Sequence[int] = (1,),
    rhs_contracting_dims: Sequence[int] = (0,),
    lhs_batch_dims: Sequence[int] = (),
    rhs_batch_dims: Sequence[int] = (),
    result_type: TypeLike = "f32",
) -> Tracer:
    """A dot of operands that are first multiplied by their scales, each of which covers a block of elements."""
    return emit_given("scaled-dot", locals(), lhs, rhs, lhs_scale, rhs_scale)


def convolution(
    x: Operand,
    kernel: Operand,
    dim_labels: str | Sequence[str] | None = None,
    *,
    strides: PerDimension = 1,
    padding: Padding = "valid",
    lhs_dilation: PerDimension = 1,
    rhs_dilation: PerDimension = 1,
    rhs_reversal: bool | Sequence[bool] = False,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    result_type: TypeLike | None = None,
) -> Tracer:
    """A kernel's sum of products at each place of a window.

    `dim_labels` reads input_kernel->output, as in "b01f_01io->b01f", or is ("NHWC", "HWIO", "NHWC") as in JAX.
    The default is "bf01_oi01->bf01", in any number of spatial dimensions.
    """
    x, kernel = typed(x, kernel)
    spatial = "".join(map(str, range(x.ndim - 2)))
    labels = dim_labels or f"bf{spatial}_oi{spatial}->bf{spatial}"
    try:
        dims = CONV_DIMS.parse(labels if isinstance(labels, str) else _hlo_labels(*labels))
        extents = [x.shape.dimensions[d] for d in dims.input_spatial]
        sizes = [kernel.shape.dimensions[d] for d in dims.kernel_spatial]
    except (ValueError, LookupError, TypeError):
        shapes = listed([x.shape, kernel.shape])
        raise mistake(f"convolution needs {CONV_DIMS.expects} that fit {shapes}, got {labels!r}") from None
    window = make_window(extents, sizes, strides, padding, lhs_dilation, rhs_dilation, rhs_reversal)
    return emit_given("convolution", locals(), x, kernel, window=window, dim_labels=dims)


def _hlo_labels(x: str, kernel: str, result: str) -> str:
    """As in JAX, the spatial dimensions count in the kernel's order."""
    spatial = {letter: str(i) for i, letter in enumerate(each for each in kernel if each not in "IO")}
    letters = {**spatial, "N": "b", "C": "f", "I": "i", "O": "o"}
    return "{}_{}->{}".format(*("".join(letters[letter] for letter in each) for each in (x, kernel, result)))


def cholesky(a: Operand, *, lower: bool = True) -> Tracer:
    """The triangular factor of each positive definite matrix; otherwise NaNs."""
    return emit("cholesky", a, lower=lower)


def triangular_solve(
    a: Operand,
    b: Operand,
    *,
    left_side: bool = True,
    lower: bool = True,
    unit_diagonal: bool = False,
    transpose_a: str = "NO_TRANSPOSE",
) -> Tracer:
    """The x for which a x = b, or on the right side x a = b. `transpose_a` may be "TRANSPOSE" or "ADJOINT"."""
    return emit_given("triangular-solve", locals(), *typed(a, b))


def fft(x: Operand, fft_type: str, fft_length: Sequence[int]) -> Tracer:
    """The "FFT", "IFFT", "RFFT" or "IRFFT" over the last dimensions, where the signal has these lengths."""
    return emit("fft", x, fft_type=fft_type, fft_length=fft_length)


def batch_norm_inference(
    x: Operand,
    scale: Operand,
    offset: Operand,
    mean: Operand,
    variance: Operand,
    *,
    feature_index: int,
    epsilon: float = 1e-5,
) -> Tracer:
    """(x - mean) / sqrt(variance + epsilon) * scale + offset, with one entry of each vector for each feature."""
    operands = typed(x, scale, offset, mean, variance)
    return emit("batch-norm-inference", *operands, epsilon=float(epsilon), feature_index=feature_index)


def batch_norm_training(
    x: Operand, scale: Operand, offset: Operand, *, feature_index: int, epsilon: float = 1e-5
) -> Tracer:
    """(`x` normalized by its own statistics, then scaled and offset; its mean; its variance)."""
    return emit("batch-norm-training", *typed(x, scale, offset), epsilon=float(epsilon), feature_index=feature_index)


def batch_norm_grad(
    x: Operand,
    scale: Operand,
    mean: Operand,
    variance: Operand,
    grad_output: Operand,
    *,
    feature_index: int,
    epsilon: float = 1e-5,
) -> Tracer:
    """The gradients of `batch_norm_training`'s (x, scale, offset)."""
    operands = typed(x, scale, mean, variance, grad_output)
    return emit("batch-norm-grad", *operands, epsilon=float(epsilon), feature_index=feature_index)
