import itertools
import random

import pytest

from xlabench.kernels.index import Index, Quotient, Var, combination, strides_of, unravel

VARIABLES = [Var(4, 0), Var(6, 0), Var(3, 0)]


def value(index, point):
    def of(atom):
        if isinstance(atom, Var):
            return point[atom]
        numerator = value(atom.numerator, point)
        assert numerator >= 0
        return numerator // atom.divisor if isinstance(atom, Quotient) else numerator % atom.divisor

    return index.constant + sum(factor * of(atom) for atom, factor in index.terms.items())


def random_index(rng, depth):
    """An index, with the same arithmetic on Python's integers."""
    if depth == 0:
        var = rng.choice(VARIABLES)
        return Index.of(var), lambda point: point[var]
    (a, f), (b, g), n = random_index(rng, depth - 1), random_index(rng, depth - 1), rng.choice([1, 2, 3, 4, 6, 12])
    return rng.choice(
        [
            (a * n + b, lambda p: f(p) * n + g(p)),
            (a - b * n - 1, lambda p: f(p) - g(p) * n - 1),
            (a // n, lambda p: f(p) // n),
            (a % n, lambda p: f(p) % n),
            (a // n * n + a % n + b, lambda p: f(p) + g(p)),
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_simplifying_keeps_the_value_and_the_range_holds(seed):
    rng = random.Random(seed)
    for _ in range(40):
        index, exact = random_index(rng, 4)
        for values in itertools.product(*(range(var.size) for var in VARIABLES)):
            point = dict(zip(VARIABLES, values))
            assert index.low <= value(index, point) == exact(point) <= index.high


def test_a_reshape_and_its_inverse_leave_no_division():
    offset, sizes = Index.of(Var(120, 0)), (4, 5, 6)
    assert combination(unravel(offset, sizes, strides_of(sizes)), strides_of(sizes)) == offset
