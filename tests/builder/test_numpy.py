"""Each function that has a NumPy namesake, against it on seeded random shapes."""

import re

import numpy as np
import pytest

import xlabench as xb
from xlabench import hlo
from xlabench.builder.tracer import NUMPY

# x, y and the integers i and j are [a,b,c], v is [c], and k and m index them. `n` is some axis, and `s` a small number.
EXPRESSIONS = """
np.reshape(x, shape=(c, -1)); np.ravel(x); np.squeeze(x); np.transpose(x, axes=(1, 2, 0)); np.swapaxes(x, n, 0)
np.matrix_transpose(x); np.expand_dims(x, (n % 3, -1)); np.moveaxis(x, (0, 1), (-1, 0))
np.broadcast_to(x[:, :1], (2, a, b, c)); np.concatenate([x, y, np.ones((a, b, c))], n)
np.concatenate([x, v], axis=None); np.stack([x, y], axis=n); np.hstack([x, y]); np.hstack([v, 1.0])
np.vstack([v, x[0]]); np.split(x, [1, 2], n); np.split(x, a); np.array_split(x, 3, n); np.unstack(x, axis=n)
np.pad(x, 1); np.pad(x, ((0, 1), (2, 0), (1, 1)), constant_values=2); np.pad(x, (1, 2), "edge"); np.pad(x, 3, "reflect")
np.pad(v, 4, mode="wrap"); np.tril(x, s); np.triu(x, s); np.triu(v); np.tril(x > 0); np.zeros_like(x)
np.ones_like(x, np.int32); np.full_like(i, 2.5); np.full_like(x, v[0], shape=3); np.flip(x, n); np.flip(x)
np.roll(x, s, n); np.roll(x, 3); np.roll(x, (1, -2), (0, 2)); np.tile(x, (2, 1)); np.tile(v, (2, 3)); np.repeat(x, 2, n)
np.repeat(v, list(range(c))); np.take(x, k, axis=1); np.take(x, 0); np.take_along_axis(x, np.argsort(y, n), n)
np.take_along_axis(x[:1], np.argsort(y) - c, 2); np.sort(np.log(x), n); np.argsort(i, n, stable=True); np.sort(x, None)
np.diff(x, axis=n); np.diff(v, 2); np.cumsum(x, n); np.cumprod(x, n); x * np.ndim(x) * np.shape(x)[1]; np.sum(x, n)
np.prod(x, axis=n, keepdims=True); np.max(x, n); np.min(x); np.amax(x); np.amin(x, n); np.mean(x, (0, 2)); np.var(x, n)
np.std(x, ddof=0); np.any(x > 1, n); np.all(x > -1, n); np.argmax(x, n); np.argmin(x); np.where(x > y, v, 0)
np.clip(x, -1, y); np.round(x * 3); np.real(x); np.imag(x); np.astype(x, np.int32); np.matmul(x, y.mT); np.conjugate(x)
np.dot(x, v); np.dot(x, y.mT); np.dot(2.0, x); np.outer(v, x); np.tensordot(x, y.T, 1)
np.tensordot(x, y, ((0, 2), (0, -1))); np.einsum("abc,adc->abd", x, y); np.einsum("abc,adc->adb", x, y)
np.einsum("...c,c", x, v); np.einsum("abc->ca", x); np.einsum("abc,ab,c->b", x, y[..., 0], v)
np.einsum("ii", np.outer(v, v)); np.einsum("aii->ia", x.mT @ y); np.einsum("cba", x)
np.einsum("...b c, ...d c -> ...bd", x[:, None], y[None]); np.einsum("ab,ab->a", x[0, :1], y[0]); np.einsum("i,j", v, v)
x[k % a, k]; x[:, k, m]; x[k % a, :, m]; x[0, :, m]; x[None, :, k[0, 0], m[0, 0]]; x[::-1, None, k]; x[..., 0, m]
"""
UPDATES = "0; -1, 1:; ::2; ..., ::-2; :, None, 0; 5:; ...; :, k[0, 0]; :, np.arange(b)[::-1]; 0, ::-1, np.arange(c) - c"
UFUNCS = [name for name in NUMPY if isinstance(getattr(np, name, None), np.ufunc) and name != "matmul"]


def split(text):
    return [part.strip() for part in re.split("[;\n]", text) if part.strip()]


def agree(function, seed, reference=None):
    generator = np.random.default_rng(seed)
    a, b, c = map(int, generator.integers(1, 5, 3))
    x, y = generator.standard_normal((2, a, b, c), np.float32)
    i, j = generator.integers(1, 9, (2, a, b, c), np.int32)
    k, m = generator.integers(-b, b, (a, 2), np.int32), generator.integers(-c, c, (a, 2), np.int32)
    arrays = {"x": x, "y": y, "v": y[0, 0], "i": i - 5, "j": j, "k": k, "m": m}
    names = {"np": np, "hlo": hlo, "a": a, "b": b, "c": c, "n": seed % 3 - seed % 2 * 3, "s": seed - 2}
    module = xb.computation(*arrays.values())(lambda *xs: function({**names, **dict(zip(arrays, xs))}))
    with np.errstate(all="ignore"):
        expected = (reference or function)({**names, **arrays})
    expected = expected if isinstance(expected, list | tuple) else [expected]
    for got, wanted in zip(xb.evaluate(module, *arrays.values()).leaves(), expected, strict=True):
        assert (got.shape, got.dtype.kind) == (wanted.shape, wanted.dtype.kind)
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def test_every_function_is_tried():
    tried = {*re.findall(r"np\.(\w+)", EXPRESSIONS), *UFUNCS}
    assert {name for name in NUMPY if hasattr(np, name)} <= tried


@pytest.mark.parametrize("expression", split(EXPRESSIONS))
def test_function(expression):
    for seed in range(6):
        agree(lambda names: eval(expression, names), seed)


@pytest.mark.parametrize("name", UFUNCS)
def test_ufunc(name):
    ufunc = getattr(np, name)
    operands = "xv" if any(types.startswith("f") for types in ufunc.types) else "ij"
    functions = [ufunc, *([getattr(hlo, name)] if name in hlo.__all__ and name != "remainder" else [])]
    for seed, function in enumerate(functions * 2):

        def applied(function):
            return lambda names: function(*(names[each] for each in operands[: ufunc.nin]))

        agree(applied(function), seed, applied(ufunc))


@pytest.mark.parametrize("key", split(UPDATES))
@pytest.mark.parametrize(("method", "ufunc"), [("set", lambda old, new: new), ("add", np.add), ("max", np.maximum)])
def test_update(key, method, ufunc):
    def in_place(names):
        x, y, index = names["x"].copy(), names["y"], eval(f"np.s_[{key}]", names)
        x[index] = ufunc(x[index], y[index])
        return x

    for seed in range(4):
        agree(lambda names: eval(f"x.at[{key}].{method}(y[{key}])", names), seed, in_place)


def test_updates_add_up_at_a_repeated_index_and_are_dropped_outside():
    module = xb.computation("f32[2,3]", "s32[4]")(lambda x, i: x.at[i, i].add(1).at[:, 2].subtract(5))
    assert xb.evaluate(module, np.zeros((2, 3)), [1, 1, 0, 7]).value.tolist() == [[1, 0, -5], [0, 2, -5]]


@pytest.mark.parametrize(
    ("type_", "number"), [("u32", 0xFFFFFFFF), ("s64", -(2**40)), ("u64", 2**63 + 1), ("f64", 1e300)]
)
def test_a_python_number_need_only_fit_the_other_operands_type(type_, number):
    assert np.asarray(xb.evaluate(xb.computation(f"{type_}[]")(lambda x: x + number), 0)).item() == number


def test_floor_division_of_floats_at_zeros_and_infinities():
    x = np.array([1, -1, 0, 4.5, np.inf, -np.inf, np.nan], np.float32)
    with np.errstate(all="ignore"):
        expected = x[:, None] // x
    np.testing.assert_array_equal(xb.evaluate(xb.computation(x)(lambda x: x[:, None] // x), x), expected)
