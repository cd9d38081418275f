"""The vectorised rules against the plain loops that define them, on seeded random attributes."""

import functools
import itertools

import numpy as np
import pytest

import xlabench as xb
from xlabench import hlo
from xlabench.ops import contraction, indexing

pytestmark = pytest.mark.parametrize("seed", range(25))


def run(function, *arguments, **options):
    return xb.evaluate(xb.computation(*arguments)(function), *arguments, **options).leaves()


def random_window(generator, rank, largest):
    sizes, (strides, base, dilation) = generator.integers(1, largest, rank), generator.integers(1, 3, (3, rank))
    return sizes.tolist(), strides, generator.integers(-1, 4, (rank, 2)), base, dilation


def elements_of(place, extents, window):
    """Each tap of the window at a place that falls on an element, with that element's index."""
    sizes, strides, padding, base, dilation = window
    for tap in np.ndindex(*sizes):
        index, hole = np.divmod(np.array(place) * strides + np.array(tap) * dilation - padding[:, 0], base)
        if not hole.any() and (index >= 0).all() and (index < extents).all():
            yield tap, tuple(index)


def compose(scale, shift, next_scale, next_shift):
    """Affine maps: associative, but it does not commute."""
    return scale * next_scale, shift * next_scale + next_shift


def test_reduce_keeps_elements_in_order(seed):
    generator = np.random.default_rng(seed)
    a, b = generator.choice([-1, 1, 2], (2, 3, generator.integers(0, 7), 3))
    got = run(lambda a, b: hlo.reduce([a, b], [3, 5], compose, [2, 1]), a, b)
    for i in range(3):
        expected = functools.reduce(lambda p, q: compose(*p, *q), zip(a[i].flat, b[i].flat), (3, 5))
        assert (got[0][i], got[1][i]) == expected


def test_reduce_window(seed):
    generator = np.random.default_rng(seed)
    a, b = generator.choice([-1, 1], (2, 5, 14))
    window = sizes, strides, padding, base, dilation = random_window(generator, 2, [4, 12])
    options = {"strides": strides, "padding": padding, "base_dilation": base, "window_dilation": dilation}
    scale, shift, total = run(
        lambda a, b: (
            hlo.reduce_window([a, b], [3, 5], compose, sizes, **options),
            hlo.reduce_window(a, 7, hlo.add, sizes, **options),
        ),
        a,
        b,
    )
    for place in np.ndindex(total.shape):
        pairs = [(a[index], b[index]) for _, index in elements_of(place, a.shape, window)]
        assert (scale[place], shift[place]) == functools.reduce(lambda p, q: compose(*p, *q), pairs, (3, 5))
        assert total[place] == 7 + sum(value for value, _ in pairs)


def test_select_and_scatter(seed):
    generator = np.random.default_rng(seed)
    x, (sizes, strides, padding, *_) = generator.integers(0, 4, (6, 7)), random_window(generator, 2, 4)
    source = generator.integers(1, 9, (x.shape + padding.sum(1) - sizes) // strides + 1)
    options = {"strides": strides, "padding": padding}
    (got,) = run(
        lambda x, s: hlo.select_and_scatter(x, s, 1, lambda a, b: a >= b, lambda a, b: 2 * a - b, sizes, **options),
        x,
        source,
    )
    expected = np.ones_like(x)
    for place in np.ndindex(source.shape):
        if indices := [index for _, index in elements_of(place, x.shape, (sizes, strides, padding, 1, 1))]:
            chosen = max(indices, key=x.__getitem__)
            expected[chosen] = 2 * expected[chosen] - source[place]
    np.testing.assert_array_equal(got, expected)


def test_convolution(seed, monkeypatch):
    generator = np.random.default_rng(seed)
    monkeypatch.setattr(contraction, "_SCRATCH_ELEMENTS", [30, 1 << 20][seed % 2])
    window = sizes, strides, padding, base, dilation = random_window(generator, 2, 4)
    groups, batch_groups = [(1, 1), (2, 1), (1, 2)][seed % 3]
    x, kernel = generator.integers(-3, 4, (2, 2 * groups, 5, 6)), generator.integers(-3, 4, (4, 2, *sizes))
    options = {"strides": strides, "padding": padding, "lhs_dilation": base, "rhs_dilation": dilation}
    options |= {"feature_group_count": groups, "batch_group_count": batch_groups, "rhs_reversal": [False, True]}
    (got,) = run(lambda x, k: hlo.convolution(x, k, **options), x, kernel, fast_path=seed % 5 > 0)
    for batch, feature, *place in np.ndindex(got.shape):
        image = x[batch + feature // 2 * (batch_groups - 1), feature // 2 * (groups - 1) * 2 :][:2]
        taps = elements_of(place, x.shape[2:], window)
        assert got[batch, feature, *place] == sum(image[:, *at] @ kernel[feature, :, i, -1 - j] for (i, j), at in taps)


def test_sort_is_stable_under_any_comparator(seed):
    keys = np.random.default_rng(seed).integers(0, 30, (3, 3 * seed))
    positions = np.broadcast_to(np.arange(3 * seed), keys.shape)
    _, order = run(lambda k, p: hlo.sort([k, p], lambda a, b, *_: a % 7 < b % 7), keys, positions)
    np.testing.assert_array_equal(order, np.argsort(keys % 7, stable=True))
    (shuffled,) = run(lambda k: hlo.sort(k, lambda a, b: (a * 5 + b) % 3 == 0), keys)
    np.testing.assert_array_equal(np.sort(shuffled), np.sort(keys))


def test_scatter_applies_updates_in_order(seed, monkeypatch):
    generator = np.random.default_rng(seed)
    monkeypatch.setattr(indexing, "_LARGE_WINDOW", [1, 99][seed % 2])
    x, indices, updates = np.arange(6), generator.integers(-1, 7, 9), generator.integers(0, 9, (9, 2))
    numbers = {"update_window_dims": [1], "inserted_window_dims": [], "scatter_dims_to_operand_dims": [0]}
    (got,) = run(
        lambda *xs: hlo.scatter(*xs, lambda a, b: 2 * a - b, index_vector_dim=1, **numbers), x, indices, updates
    )
    for start, update in zip(indices, updates):
        if 0 <= start <= 4:
            x[start : start + 2] = 2 * x[start : start + 2] - update
    np.testing.assert_array_equal(got, x)


def test_triangular_solve_undoes_the_product(seed):
    generator = np.random.default_rng(seed)
    flags = list(
        itertools.product([True, False], [True, False], [True, False], ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
    )
    left, lower, unit, transpose = flags[seed % len(flags)]
    a, b = generator.standard_normal((2, 2, 3, 3, 2)) @ [1, 1j]
    options = {"left_side": left, "lower": lower, "unit_diagonal": unit, "transpose_a": transpose}
    (x,) = run(lambda a, b: hlo.triangular_solve(a, b, **options), a, b)
    a = np.where(np.eye(3) * unit, 1, np.tril(a) if lower else np.triu(a))
    a = {"NO_TRANSPOSE": a, "TRANSPOSE": a.mT, "ADJOINT": a.mT.conj()}[transpose]
    np.testing.assert_allclose(a @ x if left else x @ a, b, atol=1e-9)


def test_cudnn_backward_calls_are_the_forward_one_transposed(seed):
    generator = np.random.default_rng(seed)
    (sizes, strides, padding, base, dilation), groups = random_window(generator, 2, 3), 1 + seed % 2
    x, kernel = generator.standard_normal((2, 6, 7, 2 * groups)), generator.standard_normal((*sizes, 2, 6))
    options = {"strides": strides, "padding": padding, "lhs_dilation": base, "rhs_dilation": dilation}
    options |= {"feature_group_count": groups, "rhs_reversal": [seed % 3 == 0, False]}

    def function(x, kernel):
        y = hlo.convolution(x, kernel, "b01f_01io->b01f", **options)

        def call(name, result, *operands):
            return hlo.custom_call(f"__cudnn$conv{name}", *operands, shape=(result.shape, "u8[0]"), **y.node.attrs)[0]

        grad = hlo.sine(y)
        pairs = [(y, grad), (call("Forward", y, x, kernel), grad)]
        pairs += [(call("BackwardInput", x, grad, kernel), x), (call("BackwardFilter", kernel, x, grad), kernel)]
        return tuple((a * b).sum() for a, b in pairs)

    expected, *others = run(function, x, kernel)
    np.testing.assert_allclose(others, [expected] * 3, rtol=1e-9)
