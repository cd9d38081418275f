import numpy as np
import pytest

from tests.backends.cpu.planned import HOSTS, braced, check, module_of, run, shape_text, task_of, whole_numbers
from xlabench.backends.cpu import matmul
from xlabench.backends.cpu.matmul.contraction import Lanes

SIZES = [1, 2, 3, 5, 8, 16, 17, 31, 48, 70]
TYPES = [("f32",) * 3] * 5 + [("f64",) * 3, ("bf16",) * 3, ("f16",) * 3, ("bf16", "bf16", "f32"), ("f32", "f16", "f64")]
hosts = pytest.mark.parametrize("host", HOSTS, ids=lambda host: f"{host.vector_bytes * 8}bit")


def random_dot(rng):
    """Up to two dimensions in each role, in any order and layout."""
    while True:
        batch, rows, columns, depth = (list(rng.choice(SIZES, rng.choice([0, 1, 1, 1, 2]))) for _ in range(4))
        if np.prod(batch + rows + columns) > 1 and np.prod(batch + rows + columns + depth) < 2e6:
            break
    types, shapes, attributes = TYPES[rng.integers(len(TYPES))], [], []
    for side, free, type_ in zip(("lhs", "rhs"), (rows, columns), types):
        places = rng.permutation(len(batch + depth + free))
        paired = len(batch + depth)
        places[paired:].sort()
        shapes.append(shape_text(type_, np.array(batch + depth + free)[np.argsort(places)], rng))
        attributes.append(f"{side}_batch_dims={braced(places[: len(batch)])}")
        attributes.append(f"{side}_contracting_dims={braced(places[len(batch) : paired])}")
    return module_of(
        shapes, f"d = {shape_text(types[2], batch + rows + columns, rng)} dot(p0, p1), {', '.join(attributes)}"
    )


def product(m, n, k, layouts=("{1,0}",) * 3, type_="f32"):
    """The parameters and the line of a plain matrix product named d."""
    line = f"d = {type_}[{m},{n}]{layouts[2]} dot(p0, p1), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"
    return [f"{type_}[{m},{k}]{layouts[0]}", f"{type_}[{k},{n}]{layouts[1]}"], line


@hosts
def test_any_arrangement(host):
    for seed in range(70):
        rng = np.random.default_rng([seed, host.vector_bytes])
        module = random_dot(rng)
        check(matmul.plan, module, whole_numbers(module, rng), host, threads=int(rng.integers(1, 5)))


@hosts
@pytest.mark.parametrize("sizes", [(601, 70, 1100), (37, 530, 90), (3, 301, 4500)])
@pytest.mark.parametrize("layouts", [("{1,0}",) * 3, ("{0,1}", "{0,1}", "{1,0}"), ("{1,0}", "{0,1}", "{0,1}")])
def test_several_blocks(host, sizes, layouts):
    module = module_of(*product(*sizes, layouts))
    check(matmul.plan, module, whole_numbers(module, np.random.default_rng(0)), host)


@hosts
def test_threads_share_the_terms_of_a_small_result(host):
    module = module_of(*product(5, 11, 40001, ("{0,1}", "{1,0}", "{1,0}")))
    planned = check(matmul.plan, module, whole_numbers(module, np.random.default_rng(0)), host)
    assert planned.schedule.parts == 3


def test_a_matrix_times_few_vectors_is_summed_along_lanes():
    module = module_of(*product(2, 500, 1001, ("{1,0}", "{0,1}", "{1,0}")))
    planned = check(matmul.plan, module, whole_numbers(module, np.random.default_rng(0)))
    assert planned.schedule.tilings[0].tile.lanes is Lanes.DEPTH


@hosts
@pytest.mark.parametrize("type_", ["f32", "bf16"])
@pytest.mark.parametrize("sizes", [(50, 77, 9), (130, 3, 40), (4, 9, 30000)])
@pytest.mark.parametrize("layout", ["{1,0}", "{0,1}"])
def test_epilogue(host, type_, sizes, layout):
    m, n, _ = sizes
    parameters, line = product(*sizes, ("{1,0}", "{1,0}", layout), type_)
    full, mask = f"{type_}[{m},{n}]{layout}", f"pred[{m},{n}]{layout}"
    module = module_of(
        [*parameters, f"{type_}[{n}]", f"{type_}[{m}]", f"{type_}[{m},{n}]{{1,0}}"],
        line,
        f"bias = {full} broadcast(p2), dimensions={{1}}",
        f"least = {full} broadcast(p3), dimensions={{0}}",
        f"sum = {full} add(d, bias)",
        f"above = {mask} compare(sum, p4), direction=GT",
        f"clipped = {full} maximum(sum, least)",
        f"both = ({full}, {mask}) tuple(clipped, above)",
    )
    check(matmul.plan, module, whole_numbers(module, np.random.default_rng(0)), host)


def test_long_sums_stay_accurate():
    module = module_of(*product(8, 32, 200_000))
    arguments = [np.full(shape.dimensions, 0.1, np.float32) for shape in module.signature.parameters]
    (got,) = run(matmul.plan(task := task_of(module), HOSTS[0], 1), task, arguments, HOSTS[0], 1)
    np.testing.assert_allclose(got, 2000, rtol=2e-5)


def test_a_nan_reaches_only_its_own_row_and_column():
    module = module_of(*product(23, 45, 19))
    a, b = whole_numbers(module, np.random.default_rng(0))
    a[22, 18], b[0, 44] = np.nan, np.inf
    check(matmul.plan, module, [a, b])


@pytest.mark.parametrize("case", [product(4, 4, 4, type_="s32"), product(4, 4, 4, type_="c64"), product(4, 4, 0)])
def test_leaves_what_is_not_a_product_of_floats(case):
    assert matmul.plan(task_of(module_of(*case)), HOSTS[0], 2) is None


def test_leaves_a_product_of_computed_operands():
    parameters, line = product(8, 8, 8)
    module = module_of(parameters, "n = f32[8,8] negate(p0)", line.replace("p0", "n"))
    assert matmul.plan(task_of(module), HOSTS[0], 2) is None


def test_scratch_does_not_grow_with_the_matrices():
    assert matmul.plan(task_of(module_of(*product(8192, 8192, 8192))), HOSTS[0], 2).scratch_bytes < 1 << 20
