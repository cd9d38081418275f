"""A Tracer's operators and methods against NumPy's."""

import numpy as np
import pytest

import xlabench as xb
from xlabench import hlo

GENERATOR = np.random.default_rng(0)
X, Y = GENERATOR.standard_normal((2, 3, 4), np.float32), GENERATOR.standard_normal((3, 1), np.float32)
I, J = GENERATOR.integers(-9, 9, (2, 3, 4), np.int32), np.int32([[2], [-3], [1]])  # noqa: E741

ON_FLOATS = """
x + y; 2 - x; x * y; 1 / y; x // y; x % y; abs(x) ** y; 2**x; -x; +x; x < y; x >= 0; x == x; x != y; Y + x; x * X
x @ x[0].T; x @ x.mT; x[0, 0] @ x.mT; x @ x[0, 0]; x[0] @ x.mT; x[0, 0] @ x[0, 1]; Y.T @ x
x.T; x.transpose(1, 0, 2); x.transpose((0, -1, 1)); x.swapaxes(0, 1); x.reshape(-1, 4); x.reshape((4, 6)); x.ravel()
y.squeeze(); x.sum(); x.sum(1); x.sum((0, -1), keepdims=True); x.prod(2); x.max(0); x.min(axis=-1); x.mean(1)
x.var(); x.std(2, ddof=1); (x > 0).any(1); (x > -2).all(); (x > 0).sum(0); x.argmax(); x.argmin(1, keepdims=True)
x.cumsum(); x.cumsum(1); x.clip(-0.5, y); x.round(); x.astype(np.int32); x.real; x.conj()
x[1]; x[-1, 1:]; x[..., ::-2]; x[:, None, 2]; x[:, 5:]; x[:, [2, 0, -1]]; x[0, :, np.int32([1, 3])]; x[1, 2, 3]
x[y.argmax() % 2]; x[..., (y > 0).astype(np.int32)]; x[:, 1, [0, 1]]; sum(x); len(x) * y
np.exp(x); np.maximum(x, y); np.arctan2(x, y); np.where(x > 0, x, 0); np.sum(x, axis=1); np.isnan(x); np.square(y)
"""
ON_INTEGERS = "x // y; x % y; x / y; 7 // y; x & y; x | 1; x ^ y; ~x; x << 2; x >> 1; x.mean(); x.max(); x.argmax(2)"


def split(text):
    return [part.strip() for part in text.replace("\n", ";").split(";") if part.strip()]


@pytest.mark.parametrize(
    ("expression", "x", "y"),
    [pytest.param(e, *xy, id=e) for text, xy in ((ON_FLOATS, (X, Y)), (ON_INTEGERS, (I, J))) for e in split(text)],
)
def test_agrees_with_numpy(expression, x, y):
    function = eval(f"lambda x, y: {expression}")
    module = xb.parse(str(xb.computation(x, y)(function)))
    got, expected = np.asarray(xb.evaluate(module, x, y)), np.asarray(function(x, y))
    assert (got.shape, got.dtype.kind) == (expected.shape, expected.dtype.kind)
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)


def test_argmax_takes_the_first_nan_and_the_first_tie():
    x = np.float32([[1, np.nan, 5, np.nan], [-np.inf] * 4, [2, 7, 7, 0]])
    assert np.asarray(xb.evaluate(xb.computation(x)(lambda x: x.argmax(1)), x)).tolist() == [1, 0, 1]


def test_mean_of_a_narrow_type_does_not_overflow():
    module = xb.computation("f16[70000]")(lambda x: x.mean())
    assert np.asarray(xb.evaluate(module, np.full(70000, 3, np.float16))) == 3


def test_the_spread_of_a_narrow_type_does_not_overflow():
    module = xb.computation("f16[8]")(lambda x: (x.var(), (4 * x).std(), x.var(ddof=9)))
    results = xb.evaluate(module, np.float16([400, -400, 0, 0, 0, 0, 0, 0])).leaves()
    assert [(each.dtype, each) for each in results] == [(np.float16, 40000), (np.float16, 800), (np.float16, np.inf)]


def test_round_rounds_both_parts_of_a_complex_number():
    x = np.complex64([0.5 + 1.5j, -2.7 + 0.2j])
    assert np.asarray(xb.evaluate(xb.computation(x)(lambda x: x.round()), x)).tolist() == [2j, -3]


def test_shape_mistake_points_at_the_users_line():
    with pytest.raises(xb.Error) as caught:

        @xb.computation("f32[4,8]", "f32[8,4]")
        def wrong(a, b):
            return a + b

    line = next(entry.lineno + 1 for entry in caught.traceback if entry.name == "wrong")
    assert (
        str(caught.value) == f"{__file__}:{line}: add cannot broadcast f32[4,8] and f32[8,4] together\n  return a + b"
    )


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("x @ x", r"dot needs .* f32\[2,3,4\] and f32\[2,3,4\]"),
        ("x + i", r"add needs operands of one element type, got f32\[2,3,4\] and s32\[2,3,4\]"),
        ("i + 0.5", "s32"),
        ("x.reshape(5, -1)", "reshape cannot"),
        ("x.reshape(5, 5)", r"f32\[2,3,4\] and f32\[5,5\]"),
        ("x.sum(3)", "no axis 3"),
        ("x[2]", "cannot take 2"),
        ("x[0, 0, 0, 0]", "too many indices"),
        ("x[x > 0]", "an index can hold"),
        ("x[i[0, 0, 0] :]", "dynamic_slice"),
        ("x if x.sum() > 0 else -x", "no value while it is being built"),
        ("np.asarray(x)", "no value"),
        ("np.linalg.norm(x)", "cannot be traced"),
        ("np.select([x > 0], [x])", "use hlo.select"),
        ("np.sum(x, 0, np.float16)", "cannot be traced"),
        ("x.sum(0, np.float16)", "call astype first"),
        ("hlo.dot(x, x, lhs_contracting_dims=0, rhs_contracting_dims=0)", "for lhs_contracting_dims, got 0"),
        ("hlo.broadcast(x, 3)", "<string>:1: broadcast cannot take these arguments"),
        ("hlo.send_done(None)", "send_done cannot take"),
        ("np.repeat(x, [1, 2, 3], 0)", "repeat cannot take"),
        ("x.round(2)", "round cannot take"),
        ("np.einsum('ij,jk', x, x)", "einsum cannot apply"),
        ("np.split(x, 2, 1)", "2 equal parts"),
        ("np.broadcast_to(x, (3, 3, 4))", "cannot broadcast"),
        ("x.at[0].set(i[0])", "call astype"),
        ("x.at[0].set(x)", "cannot broadcast"),
        ("x.astype('f23')", "not an HLO element type"),
        ("x + 'one'", "test_tracer|<string>"),
        ("None", "is a return missing"),
    ],
)
def test_mistake(expression, cause):
    with pytest.raises(xb.Error, match=cause):
        xb.computation(X, I)(eval(f"lambda x, i: {expression}"))


def test_a_shape_indexes_and_unpacks_as_numpys_does():
    @xb.computation("f32[2,3,4]")
    def flatten(x):
        batch, *rest = x.shape
        assert (batch, rest, x.shape[-1], x.shape[:2]) == (2, [3, 4], 4, (2, 3))
        return x.reshape(x.shape[0], -1), x.reshape(x.shape)

    assert flatten.signature.result[0].dimensions == (2, 12)


def test_numpys_logical_functions():
    def function(x):
        return np.logical_xor(np.logical_and(x, x < 2), np.logical_or(np.logical_not(x), False))

    x = np.float32([0, 1, 2])
    assert np.asarray(xb.evaluate(xb.computation(x)(function), x)).tolist() == function(x).tolist()


def test_an_error_in_the_users_own_nested_function_stays_as_it_is():
    with pytest.raises(TypeError, match="has no len"):
        xb.computation("f32[2]")(lambda x: hlo.call(lambda y: len(3), x))


def test_dimension_numbers_and_groups_may_be_arrays():
    first, groups = np.array([0]), np.array([[0, 1]])
    x = xb.Builder().parameter("f32[2,3]")
    assert hlo.dot(x, x, lhs_contracting_dims=first, rhs_contracting_dims=first).shape.dimensions == (3, 3)
    assert hlo.dot(x, x, lhs_batch_dims=first, rhs_batch_dims=first).shape.dimensions == (2, 3, 3)
    assert hlo.all_gather(x, 0, groups, channel_id=1).shape.dimensions == (4, 3)
