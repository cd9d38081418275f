"""Arithmetic that reads and gives subnormal numbers as zero."""

import numpy as np

from xlabench.core import Array, ElementType
from xlabench.core.nesting import map_leaves
from xlabench.ir import Node
from xlabench.ops import Trait
from xlabench.ops.arithmetic import make_complex
from xlabench.ops.numeric import rounded
from xlabench.ops.record import NumpyRule

_SMALLEST_NORMAL = {ElementType.F32: 2.0**-126, ElementType.BF16: 2.0**-126, ElementType.F64: 2.0**-1022}
_ARITHMETIC = Trait.ELEMENTWISE | Trait.REDUCTION | Trait.CONTRACTION | Trait.SCATTERS


def flushing(node: Node, rule: NumpyRule) -> NumpyRule:
    """An instruction that only moves bits keeps its rule."""
    if not node.has(_ARITHMETIC) or node.has(Trait.READS_BITS | Trait.MOVES_DATA) or node.opcode == "select":
        return rule
    return lambda site, *operands: map_leaves(_flushed, rounded(rule(site, *map(_flushed, operands)), site.shape))


def _flushed(array: Array) -> Array:
    if array.dtype.kind == "c":
        return make_complex(_flushed(array.real), _flushed(array.imag))
    if (smallest := _SMALLEST_NORMAL.get(ElementType.of(array.dtype))) is None:
        return array
    is_tiny = (np.abs(array) < smallest) & (array != 0)
    return np.where(is_tiny, array * array.dtype.type(0), array) if is_tiny.any() else array
