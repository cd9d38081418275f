"""cuDNN's fused attention, softmax(scale * Q K^T + bias) V, and its gradient.

Operands are [batch, head, position, feature] or [batch, position, head, feature], as the dot dimension numbers say.
Results always have the first order. Several query heads may share each head of the keys and values.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xlabench.core import Array, EvaluationError, Shape, ShapeError
from xlabench.ops.checks import arrays, listed
from xlabench.ops.custom.call import ApplyOp, backend_config, check_results, formula, number_in
from xlabench.ops.numeric import widen
from xlabench.ops.record import Site

_FORMS = [f"__cudnn$fmha{bias}Softmax{dropout}" for bias in ("", "ScaleBias") for dropout in ("", "Dropout")]


class _Attention(NamedTuple):
    config: dict[str, Any]
    order: tuple[int, ...]
    """The transpose that puts an operand's heads before its positions."""
    sizes: list[tuple[int, ...]]
    """Of the queries, the keys and the values, in that order of dimensions."""
    has_bias: bool
    has_lengths: bool

    @property
    def scores(self) -> tuple[int, ...]:
        return *self.sizes[0][:3], self.sizes[1][2]

    @property
    def output(self) -> tuple[int, ...]:
        return *self.sizes[0][:3], self.sizes[2][3]

    def by_head(self, x: Array) -> Array:
        """With a head for each query head."""
        x = widen(x).transpose(self.order)
        return np.repeat(x, self.scores[1] // x.shape[1], 1)


def _attention(site: Site) -> _Attention:
    config = backend_config(site, "cudnn_fmha_backend_config")
    numbers = config.get("bmm1_dot_dimension_numbers") or config.get("bmm2_grad_gemm2_dot_dimension_numbers")
    batch = numbers.get("lhs_batch_dimensions") if isinstance(numbers, dict) else None
    order = (0, 2, 1, 3) if batch in ([0, 2], ["0", "2"]) else (0, 1, 2, 3)
    operands = arrays(site, 3)[:3]
    if any(shape.rank != 4 or not shape.size for shape in operands):
        raise ShapeError(f"needs queries, keys and values of four dimensions, got {listed(operands)}")
    q, k, v = sizes = [tuple(shape.dimensions[d] for d in order) for shape in operands]
    if q[1] % k[1] or q[3] != k[3] or k[:3] != v[:3] or (q[0] != k[0] and not config.get("is_paged_attention")):
        raise ShapeError(f"needs queries, keys and values that pair up, got {listed(operands)}")
    return _Attention(
        config, order, sizes, "Bias" in site["custom_call_target"], "PADDING" in str(config.get("mask_type"))
    )


def _check_operands(site: Site, attention: _Attention, start: int, expected: Sequence[Sequence[int] | None]) -> None:
    """The operands from some place on, where None is a bias, and then each sequence's lengths."""
    wanted = [*expected, *[attention.scores[:1]] * (2 if attention.has_lengths else 0)]

    def fits(shape: Shape, sizes: Sequence[int] | None) -> bool:
        if sizes is None:
            return shape.rank == 4 and all(n in (1, size) for n, size in zip(shape.dimensions, attention.scores))
        return shape.size == math.prod(sizes)

    if len(site.operands) < start + len(wanted) or not all(map(fits, site.operands[start:], wanted)):
        raise ShapeError(f"cannot take {listed(site.operands[start:])} with {listed(site.operands[:3])}")


def _scores(site: Site, attention: _Attention, q: Array, k: Array, extras: Sequence[Array]) -> Array:
    """What the softmax takes, with -inf where it is masked. `extras` are the bias and the lengths, if any."""
    config, mask_type = attention.config, str(attention.config.get("mask_type", "NO_MASK"))
    unsupported = {
        "dropout, which draws from cuDNN's own generator,": number_in(config, "dropout_rate", 0),
        "packed sequences": number_in(config, "max_seg_per_batch", 1) > 1,
        "page tables": config.get("is_paged_attention"),
        "a score_mod": site["called_computations"],
        "an ALIBI mask": mask_type == "ALIBI",
    }
    if feature := next(filter(unsupported.get, unsupported), None):
        raise EvaluationError(f"attention with {feature} is not built in")
    scores = q @ k.mT * number_in(config, "fmha_scale", 1)
    if attention.has_bias:
        scores = scores + widen(extras[0])
    seen = np.ones_like(scores, bool, shape=attention.scores[2:])
    if "CAUSAL" in mask_type:
        seen = np.tril(seen)
    if window := number_in(config, "sliding_window_length", 0):
        seen = np.triu(seen, 1 - int(min(window, len(seen))))
    if attention.has_lengths:
        rows, columns = np.indices(attention.scores[2:], np.int32, sparse=True)
        q_lengths, kv_lengths = (x.reshape(-1, 1, 1, 1) for x in extras[attention.has_bias :][:2])
        seen = seen & (rows < q_lengths) & (columns < kv_lengths)
    return np.where(seen, scores, -np.inf)


def _weights(scores: Array, logsumexp: Array) -> Array:
    """The softmax. A row that is masked whole gets zeros."""
    return np.where(scores == -np.inf, 0, np.exp(scores - logsumexp))


def _softmax(scores: Array) -> tuple[Array, Array]:
    """The weights, and the logsumexp of each row, which training keeps for the gradient."""
    top = scores.max(-1, keepdims=True)
    top = np.where(top == -np.inf, 0, top)
    logsumexp = top + np.log(np.exp(scores - top).sum(-1, keepdims=True))
    return _weights(scores, logsumexp), logsumexp[..., 0]


def _flops(site: Site) -> int:
    """Two products forward. Backward, the first of those again and two for each. Masks are not counted."""
    attention, is_backward = _attention(site), "Backward" in site["custom_call_target"]
    keys, values = attention.sizes[1][3], attention.sizes[2][3]
    return 2 * math.prod(attention.scores) * (3 * keys + 2 * values if is_backward else keys + values)


def _check_forward(site: Site) -> None:
    attention = _attention(site)
    _check_operands(site, attention, 3, [None] if attention.has_bias else [])
    check_results(site, attention.output)


@formula(*_FORMS, check=_check_forward, flops=_flops)
def _forward(site: Site, apply: ApplyOp, *operands: Array) -> list[Array]:
    attention = _attention(site)
    q, k, v = map(attention.by_head, operands[:3])
    weights, logsumexp = _softmax(_scores(site, attention, q, k, operands[3:]))
    return _with_statistics(site, logsumexp, weights @ v)


def _with_statistics(site: Site, logsumexp: Array, *results: Array) -> list[Array]:
    """In training the call has one more result before its scratch."""
    return [*results] if len(site.shape.elements) < len(results) + 2 else [*results, logsumexp]


def _gradients(attention: _Attention, weights: Array, *tensors: Array) -> list[Array]:
    """From Q, K, V, the output and its gradient: the gradients of Q, K, V and the scores."""
    q, k, v, output, grad = tensors
    grad_scores = weights * (grad @ v.mT - (grad * output).sum(-1, keepdims=True))
    scaled = grad_scores * number_in(attention.config, "fmha_scale", 1)
    shared = [x.reshape(*attention.sizes[1][:2], -1, *x.shape[2:]).sum(2) for x in (scaled.mT @ q, weights.mT @ grad)]
    return [scaled @ k, *shared, grad_scores]


def _check_backward(site: Site) -> None:
    attention = _attention(site)
    bias = [None] if attention.has_bias else []
    if number_in(attention.config, "max_seg_per_batch", 1) <= 1:
        _check_operands(site, attention, 3, [attention.scores[:3], attention.output, *bias, attention.output])
    check_results(site, *attention.sizes)


@formula(*(f"{name}Backward" for name in _FORMS), check=_check_backward, flops=_flops)
def _backward(site: Site, apply: ApplyOp, *operands: Array) -> list[Array]:
    """(Q, K, V, logsumexp, dO, bias, O, lengths) give (dQ, dK, dV, dBias)."""
    attention = _attention(site)
    logsumexp, grad, *extras = operands[3:]
    q, k, v, output, grad = map(attention.by_head, (*operands[:3], extras.pop(attention.has_bias), grad))
    scores = _scores(site, attention, q, k, extras)
    *results, grad_scores = _gradients(
        attention, _weights(scores, logsumexp.reshape(*q.shape[:3], 1)), q, k, v, output, grad
    )
    if attention.has_bias and len(site.shape.elements) > 4:
        results.append(grad_scores.sum(tuple(d for d, n in enumerate(extras[0].shape) if n == 1), keepdims=True))
    return results


# In f8, operands come with the factors that undo their scaling, and results with their largest magnitudes. The weights
# stay in f32 here, where cuDNN rounds them to f8 a block at a time.

_SCALAR = (1, 1, 1, 1)


def _amax(x: Array) -> Array:
    return abs(x).max(keepdims=True)  # type: ignore[no-any-return]


def _check_forward_f8(site: Site) -> None:
    attention = _attention(site)
    _check_operands(site, attention, 3, [_SCALAR] * 6)
    check_results(site, attention.output, _SCALAR, _SCALAR)


@formula("__cudnn$fmhaSoftmaxF8", check=_check_forward_f8, flops=_flops)
def _forward_f8(site: Site, apply: ApplyOp, *operands: Array) -> list[Array]:
    attention, (*descales, descale_s, scale_s, scale_o) = _attention(site), operands[3:9]
    q, k, v = (attention.by_head(x) * descale for x, descale in zip(operands, descales))
    weights, logsumexp = _softmax(_scores(site, attention, q, k, operands[9:]))
    output = weights * scale_s * descale_s @ v
    return _with_statistics(site, logsumexp, output * scale_o, _amax(weights), _amax(output))


def _check_backward_f8(site: Site) -> None:
    attention = _attention(site)
    _check_operands(site, attention, 3, [attention.output, attention.output, attention.scores[:3], *[_SCALAR] * 12])
    check_results(site, *attention.sizes, *[_SCALAR] * 4)


@formula("__cudnn$fmhaSoftmaxBackwardF8", check=_check_backward_f8, flops=_flops)
def _backward_f8(site: Site, apply: ApplyOp, *operands: Array) -> list[Array]:
    """(Q, K, V, O, dO, logsumexp), their five descales, three factors of the weights, then the scales of dQ, dK, dV."""
    attention = _attention(site)
    q, k, *rest = (attention.by_head(x) * descale for x, descale in zip(operands[:5], operands[6:]))
    weights = _weights(_scores(site, attention, q, k, operands[18:]), operands[5].reshape(*q.shape[:3], 1))
    gradients = _gradients(attention, weights, q, k, *rest)
    return [*(x * scale for x, scale in zip(gradients, operands[14:17])), *map(_amax, gradients)]
