"""NumPy's sums of products, as dots."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlabench.builder.builder import emit, typed
from xlabench.builder.location import mistake
from xlabench.builder.operators import elementwise, select
from xlabench.builder.shapes import axis_of, positions
from xlabench.builder.tracer import Tracer, implements
from xlabench.ops.checks import listed

Labels = list[str]
"""One for each dimension. Those that `...` stands for are numbered from its end."""

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _labels(term: str, rank: int) -> Labels:
    found = _TERM.fullmatch(term)
    extra = rank - len(term.replace("...", ""))
    if not found or extra < 0 or (extra and not found[2]):
        raise ValueError(term)
    return [*found[1], *map(str, reversed(range(extra))), *found[3]]


def _parse(subscripts: str, operands: Sequence[Tracer]) -> tuple[list[Labels], Labels, dict[str, int]]:
    """The operands' labels, the result's, and each label's size."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    inputs = [_labels(term, x.ndim) for term, x in zip(left.split(","), operands, strict=True)]
    sizes: dict[str, int] = {}
    for labels, x in zip(inputs, operands):
        for label, size in zip(labels, x.shape):
            (sizes[label],) = np.broadcast_shapes(sizes.get(label, 1), size)
    if not arrow:
        right = "..." + "".join(sorted(label for label in sizes if label.isalpha() and left.count(label) == 1))
    output = _labels(right, len(right.replace("...", "")) + sum(map(str.isdecimal, sizes)))
    if len(set(output) & sizes.keys()) != len(output):
        raise ValueError(right)
    return inputs, output, sizes


def _reduced(x: Tracer, labels: Labels, needed: set[str]) -> tuple[Tracer, Labels]:
    """Each label once, on the diagonal, and summed over if nothing else has it."""
    summed = [d for d, label in enumerate(labels) if label not in needed or labels.index(label) < d]
    for d in summed:
        if (first := labels.index(labels[d])) < d:
            x = select(positions(x, d) == positions(x, first), x, np.zeros((), x.dtype))
    return x.sum(summed) if summed else x, [label for d, label in enumerate(labels) if d not in summed]


@implements("einsum")
def einsum(subscripts: str, *arrays: Any, optimize: Any = False) -> Tracer:
    """The operands are contracted from left to right."""
    operands = typed(*arrays)
    try:
        inputs, output, sizes = _parse(subscripts, operands)
    except (AttributeError, ValueError):
        raise mistake(f"einsum cannot apply {subscripts!r} to {listed([x.shape for x in operands])}") from None
    for i, (x, labels) in enumerate(zip(operands, inputs)):  # A dimension that is broadcast says nothing.
        inputs[i] = [label for label, size in zip(labels, x.shape) if size == sizes[label]]
        operands[i] = x.reshape([sizes[label] for label in inputs[i]])
    result, own = _reduced(operands[0], inputs[0], set(output).union(*inputs[1:]))
    for i in range(1, len(operands)):
        later = set(output).union(*inputs[i + 1 :])
        other, its = _reduced(operands[i], inputs[i], later.union(own))
        batch = [label for label in own if label in its and label in later]
        contracted = [label for label in own if label in its and label not in later]
        free = [[label for label in side if label not in batch + contracted] for side in (own, its)]
        if output == batch + free[1] + free[0] != batch + free[0] + free[1]:  # The other order needs no transpose.
            result, own, other, its, free = other, its, result, own, free[::-1]
        numbers: dict[str, Any] = {
            f"{side}_{role}_dims": [labels.index(label) for label in group]
            for side, labels in (("lhs", own), ("rhs", its))
            for role, group in (("batch", batch), ("contracting", contracted))
        }
        result, own = emit("dot", result, other, **numbers), batch + free[0] + free[1]
    return result if own == output else result.transpose([own.index(label) for label in output])


@implements("tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tracer:
    a, b = typed(a, b)
    pairs = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = ([axis_of(x, axis) for axis in np.atleast_1d(each)] for x, each in zip((a, b), pairs))
    return emit("dot", a, b, lhs_contracting_dims=left, rhs_contracting_dims=right)


@implements("dot")
def dot(a: Any, b: Any) -> Tracer:
    a, b = typed(a, b)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b


@implements("outer")
def outer(a: Any, b: Any) -> Tracer:
    a, b = typed(a, b)
    return elementwise("multiply", a.ravel()[:, None], b.ravel())
