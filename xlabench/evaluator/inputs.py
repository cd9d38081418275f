"""Seeded arguments for a module whose user passed none."""

from collections.abc import Sequence

import numpy as np

from xlabench.core import EvaluationError, Shape, Value
from xlabench.evaluator.preflight import check_fits, logical_bytes
from xlabench.ir import Module
from xlabench.ops import Trait


def random_arguments(module: Module, seed: int = 0) -> list[Value]:
    return random_values(module.signature.parameters, seed, module.name)


def random_values(parameters: Sequence[Shape], seed: int, purpose: str) -> list[Value]:
    """Standard-normal floats, small non-negative integers and fair booleans."""
    generator = np.random.default_rng(seed)
    if unknown := [shape for shape in parameters if shape.is_unbounded]:
        raise EvaluationError(f"cannot make an argument of {unknown[0]}, which has a dimension of unknown size")
    drawn = max((leaf.size for shape in parameters for leaf in shape.arrays), default=0)
    check_fits(sum(map(logical_bytes, parameters)) + 8 * drawn, f"making random arguments for {purpose}")
    return [_random_value(shape, generator) for shape in parameters]


def variances(module: Module) -> set[int]:
    """The parameters that reach a square root through only sums and scaling, as Adam's second moment does."""
    found: dict[str, set[int]] = {}
    for body in module.bodies.values():
        under_root: set[str] = set()
        for node in reversed(body.nodes):
            if node.opcode in ("sqrt", "rsqrt"):
                under_root.update(node.operands)
            elif node.has(Trait.CALLS):
                under_root.update(node.operands[number] for number in found[node.callees[0]])
            elif node.name in under_root:
                arrays = [name for name in node.operands if not body[name].has(Trait.GENERATED)]
                is_scaling = node.opcode in ("multiply", "divide", "convert") and len(arrays) == 1
                if is_scaling or node.opcode == "add" or node.has(Trait.MOVES_DATA):
                    under_root.update(node.operands)
        floats = {node.name for node in body.parameters if node.shape.element_type.is_float}
        found[body.name] = {body[name].attrs["number"] for name in under_root & floats}
    return found[module.entry_name]


def _random_value(shape: Shape, generator: np.random.Generator) -> Value:
    element_type, sizes = shape.element_type, shape.dimensions
    if shape.is_tuple:
        return tuple(_random_value(element, generator) for element in shape.elements)
    if element_type.is_complex:
        values = generator.standard_normal(sizes) + 1j * generator.standard_normal(sizes)
    elif element_type.is_float:
        values = generator.standard_normal(sizes, np.float64 if element_type == "f64" else np.float32)
    else:
        values = generator.integers(0, 10 if element_type.is_integer and element_type.bits >= 8 else 2, sizes)
    return np.asarray(values).astype(element_type.dtype, copy=False)
