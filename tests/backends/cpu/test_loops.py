"""The loop generator against the evaluator, with guard bytes around every buffer."""

import numpy as np
import pytest

import xlabench as xb
from tests.backends.cpu.generators import check as check_kernel
from tests.backends.cpu.generators import whole_numbers
from tests.guarded import AVX2, SSE2, run_guarded
from tests.random_modules import assert_close, assert_identical, random_arguments, random_module
from xlabench import hlo
from xlabench.backends.cpu import loops
from xlabench.backends.cpu.host import this_host

HOSTS = [host for host in (this_host(), SSE2, AVX2) if host.features <= this_host().features]
LARGE = {
    "sizes": (1, 2, 3, 17, 31, 64, 70, 129, 600, 1030),
    "max_elements": 100_000,
    "without": ["sort", "convolution"],
}


def check(module, *arguments, passes=None, host=None, compare=assert_close):
    arguments = arguments or random_arguments(module)
    got = run_guarded(xb.optimize(module, passes), *arguments, host=host, threads=3)
    compare(got, xb.evaluate(module, *arguments))


@pytest.mark.parametrize("seed", range(36))
def test_random_modules(seed):
    module = random_module(seed, size=10, **LARGE) if seed % 2 else random_module(seed)
    check(module, passes=["fusion"] if seed % 4 < 2 else None, host=HOSTS[seed % len(HOSTS)])


@pytest.mark.parametrize(
    "shape", ["f32[70,131]{1,0}", "f32[70,131]{0,1}", "bf16[9,1000]", "f32[3,40000]", "f64[500,3]"]
)
def test_rows_with_several_reductions(shape):
    @xb.computation(shape)
    def module(x):
        e = hlo.exponential(x - x.max(axis=1, keepdims=True))
        total = e.sum(axis=1, keepdims=True)
        return e / total, hlo.log(total)

    check(module)


@pytest.mark.parametrize("host", HOSTS, ids=lambda host: host.cpu)
@pytest.mark.parametrize("shape", ["f32[128,192]", "f32[67,131]", "u8[100,33]", "f64[9,70]", "pred[65,65]"])
def test_transposes(shape, host):
    check(xb.computation(shape)(lambda x: x.T), passes=[], host=host, compare=assert_identical)


@pytest.mark.parametrize(("shape", "axis"), [("f32[4000000]", 0), ("f32[100003,20]", 0), ("f32[2,1000003]", 1)])
def test_long_sums_keep_their_accuracy(shape, axis):
    module = xb.computation(shape)(lambda x: x.sum(axis=axis))
    x = np.full(module.signature.parameters[0].dimensions, 0.1, np.float32)
    np.testing.assert_allclose(np.asarray(xb.compile(module)(x)), x.sum(axis, np.float64), rtol=1e-5)


def test_a_sum_of_bf16_does_not_stick():
    module = xb.computation("bf16[4096]")(lambda x: x.sum())
    assert np.asarray(xb.compile(module)(np.ones(4096))) == 4096


def test_a_reducer_that_does_not_commute_sees_its_elements_in_order():
    x = np.random.default_rng(0).standard_normal((5, 333)).astype(np.float32)
    x[:, [77, 130, 320]] = np.nan
    assert list(np.asarray(xb.compile(xb.computation(x)(lambda x: x.argmax(axis=1)))(x))) == [77] * 5


def test_a_product_that_is_used_twice_is_rounded_for_both():
    @xb.computation("f32[100]", "f32[100]")
    def module(x, y):
        product = x * y
        return product - product.max(), product

    x, y = np.random.default_rng(0).uniform(1e5, 2e5, (2, 100)).astype(np.float32)
    check(module, x, y, compare=assert_identical)


@pytest.mark.parametrize(("type_", "padding"), [("f32", "0_0x299_0"), ("bf16", "0_0x0_299"), ("s32", "0_0x299_0")])
def test_running_sums(type_, padding):
    text = f"""
    add {{ a = {type_}[] parameter(0)\n b = {type_}[] parameter(1)\n ROOT c = {type_}[] add(a, b) }}
    ENTRY e {{
      x = {type_}[37,300] parameter(0)
      init = {type_}[] constant(2)
      ROOT y = {type_}[37,300] reduce-window(x, init), window={{size=1x300 pad={padding}}}, to_apply=add
    }}"""
    check(xb.parse(text))


def test_colliding_scatter_updates_all_arrive():
    text = """
    add { a = s32[] parameter(0)\n b = s32[] parameter(1)\n ROOT c = s32[] add(a, b) }
    ENTRY e {
      x = s32[9,100] parameter(0)
      at = s32[5000,1] parameter(1)
      updates = s32[5000,100] parameter(2)
      ROOT y = s32[9,100] scatter(x, at, updates), update_window_dims={1}, inserted_window_dims={0},
        scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add
    }"""
    check(xb.parse(text), compare=assert_identical)


@pytest.mark.parametrize("host", HOSTS, ids=lambda host: host.cpu)
@pytest.mark.parametrize("width", [1, 3, 40])
@pytest.mark.parametrize("rows", [[16], [-1], [15], [0, 16, 2**31 - 1, -1, 15, -(2**31), 0]], ids=str)
def test_a_scatter_touches_nothing_outside_its_target(rows, width, host):
    @xb.computation(f"s32[16,{width}]", f"s32[{len(rows)}]", f"s32[{len(rows)},{width}]")
    def module(x, at, updates):
        dimensions = {"update_window_dims": [1], "inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0]}
        return hlo.scatter(x, at, updates, lambda a, b: a + b, index_vector_dim=1, **dimensions)

    x, _, updates = random_arguments(module)
    arguments = x, np.int32(rows), updates
    assert_identical(run_guarded(module, *arguments, host=host, fence=True), xb.evaluate(module, *arguments))


def test_a_fusion_deeper_than_the_python_stack():
    chain = "\n".join(f"x{n + 1} = s32[5] add(x{n}, x0)" for n in range(1500))
    module = xb.parse(f"""
    chain {{ x0 = s32[5] parameter(0)\n {chain} }}
    ENTRY e {{ x = s32[5] parameter(0)\n ROOT y = s32[5] fusion(x), kind=kLoop, calls=chain }}""")
    executable = xb.compile(module, passes=[])
    assert not executable.fallbacks
    assert list(np.asarray(executable(np.arange(5)))) == [1501 * n for n in range(5)]


def test_a_long_chain_of_shuffles_does_not_grow_its_indices_without_bound():
    @xb.computation("s32[3,5,7]")
    def module(x):
        for _ in range(40):
            x = x.T.reshape(3, 5, 7)[::-1] + 1
        return x

    check(module, compare=assert_identical)


@pytest.mark.parametrize("host", HOSTS, ids=lambda host: host.cpu)
@pytest.mark.parametrize(("rows", "columns"), [(60000, 3), (35, 2), (37, 5), (4, 7), (9000, 40)])
def test_rows_shorter_than_a_vector(rows, columns, host):
    module = xb.computation(f"s32[{rows},{columns}]", f"s32[{columns}]")(lambda x, y: x * y + y)
    check(module, host=host, compare=assert_identical)


def test_the_tolerance_tells_a_running_sum_from_a_tree():
    x = np.full(3000, 0.1, np.float32)
    module = xb.computation(x)(lambda x: x.cumsum(0))
    check(module, x)
    with pytest.raises(AssertionError):
        assert_close(xb.Literal.of(np.cumsum(x)), xb.evaluate(module, x))


@pytest.mark.parametrize(
    ("type_", "combine"), [("s32", lambda a, b: a + b), ("f32", hlo.maximum), ("f32", lambda a, b: a + b)]
)
@pytest.mark.parametrize("width", [1, 5])
def test_threads_share_a_histogram(type_, combine, width):
    @xb.computation(f"{type_}[11,{width}]", "s32[50021]", f"{type_}[50021,{width}]")
    def module(x, at, updates):
        dimensions = {"update_window_dims": [1], "inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0]}
        return hlo.scatter(x, at, updates, combine, index_vector_dim=1, **dimensions)

    plan = check_kernel(loops, module, whole_numbers(module, np.random.default_rng(0)))
    assert any(schedule.parallel and schedule.stage.ordered for schedule in plan.before)


@pytest.mark.parametrize("host", HOSTS, ids=lambda host: host.cpu)
@pytest.mark.parametrize("shape", [(130, 256), (67, 523), (1, 70001)])
def test_a_stencil_is_right_at_its_borders(shape, host):
    @xb.computation(f"s32[{shape[0]},{shape[1]}]")
    def module(x):
        around = hlo.pad(x, 7, [(1, 1), (9, 2)])
        return around[2:, 11:] - around[:-2, :-11] + around[1:-1, 10:-1] * x

    x = random_arguments(module)
    assert_identical(run_guarded(xb.optimize(module), *x, host=host, threads=3, fence=True), xb.evaluate(module, *x))
