"""Small programs that show whether a backend works on this machine."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xlabench.core import Array, Error, Literal
from xlabench.evaluator import evaluate
from xlabench.evaluator.distance import distance
from xlabench.ir import Module
from xlabench.text import parse

_COMPUTATIONS = """
add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] add(a, b) }
max { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] maximum(a, b) }
less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = pred[] compare(a, b), direction=LT }
"""

SMALL_PROGRAM = """
x = f32[24,16] parameter(0)  t = f32[24,16] tanh(x)
ROOT r = f32[24,24] dot(t, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}"""


def program(entry: str) -> tuple[Module, list[Array]]:
    """A module from its entry's instructions, and arguments. A square matrix is far from singular."""
    module, rng, arguments = parse(f"{_COMPUTATIONS}\nENTRY check {{\n{entry}\n}}"), np.random.default_rng(0), []
    for shape in module.signature.parameters:
        sizes = shape.dimensions
        x = rng.integers(0, 8, sizes) if shape.element_type.is_integer else rng.standard_normal(sizes)
        if shape.rank > 1 and sizes[-1] == sizes[-2]:
            x = x + sizes[-1] * np.eye(sizes[-1])
        arguments.append(np.asarray(x).astype(shape.element_type.dtype))
    return module, arguments


def check(module: Module, arguments: Sequence[Array], run: Callable[..., Any]) -> None:
    """Raise unless a function of the arguments gives what the evaluator does."""
    expected = evaluate(module, *arguments)
    actual = run(*arguments)
    arrays = actual.leaves() if isinstance(actual, Literal) else [np.asarray(actual)]
    for number, (ours, theirs) in enumerate(zip(arrays, expected.leaves(), strict=True)):
        tolerance = 0 if theirs.dtype.kind in "biu" else 1e-2 if theirs.itemsize < 4 else 1e-4
        if (error := distance([ours], [theirs]).error) > tolerance:
            raise Error(f"result {number} differs from the evaluator's, with a relative error of {error:.2g}")
