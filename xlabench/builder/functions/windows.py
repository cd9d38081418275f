"""A window from the sizes, strides and padding that a user gives."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from xlabench.builder.location import mistake
from xlabench.ops.attributes import WindowDim
from xlabench.ops.movement import padded_size
from xlabench.ops.windows import window_padding, window_span

PerDimension: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | int | Sequence[Sequence[int]]
"""Either "valid", "same", one amount for every edge, or (low, high) for each dimension."""


def make_window(
    extents: Sequence[int],
    sizes: PerDimension,
    strides: PerDimension,
    padding: Padding,
    base_dilation: PerDimension = 1,
    window_dilation: PerDimension = 1,
    reversal: bool | Sequence[bool] = False,
) -> list[WindowDim]:
    """A window over dimensions of these extents."""

    def each(name: str, value: Any, *inner: int) -> Any:
        try:
            if not extents:
                return []
            return np.broadcast_to(value, (len(extents), *inner)).astype(int, casting="same_kind").tolist()
        except (ValueError, TypeError):
            raise mistake(f"a window over {list(extents)} needs {name} for each dimension, got {value!r}") from None

    mode = padding.lower() if isinstance(padding, str) else None
    edges = each('"valid", "same" or (low, high) padding', 0 if mode in ("valid", "same") else padding, 2)
    columns = each("a size", sizes), each("a stride", strides), edges
    dilations = each("a dilation", base_dilation), each("a dilation", window_dilation), each("a reversal", reversal)
    window = [
        WindowDim(size, stride, low, high, *rest) for size, stride, (low, high), *rest in zip(*columns, *dilations)
    ]
    return list(map(_with_same_padding, window, extents)) if mode == "same" else window


def _with_same_padding(dim: WindowDim, extent: int) -> WindowDim:
    """Just enough padding for one place at each stride, with any odd element at the high end."""
    dilated = padded_size(extent, window_padding(dim))
    total = max(window_span(dim) - 1 - (dilated - 1) % max(dim.stride, 1), 0)
    return dim._replace(pad_low=total // 2, pad_high=total - total // 2)
