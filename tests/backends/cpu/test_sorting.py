import numpy as np
import pytest

from tests.backends.cpu.generators import check, each_width, module_of, shape_text
from tests.guarded import run_guarded
from xlabench.backends.cpu import sorting
from xlabench.core import ElementType

TYPES = ["f32", "f32", "f64", "bf16", "f16", "s8", "s32", "s64", "u16", "u32", "u64", "pred"]
LENGTHS = [1, 2, 7, 16, 33, 64, 129, 1000]


pytestmark = pytest.mark.filterwarnings("ignore:invalid value")  # Signalling NaNs.


def values(module, rng, nans=True):
    """With many ties, and every kind of bit pattern."""
    arrays = []
    for shape in module.signature.parameters:
        type_ = shape.element_type
        pool = rng.integers(0, 2 if type_ == "pred" else 256, 200 * type_.byte_size, np.uint8).view(type_.dtype)
        if type_.is_float:
            pool[:6] = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan]
            pool = pool if nans else pool[~np.isnan(pool)]
        arrays.append(rng.choice(pool[: rng.choice([8, 200])], shape.dimensions))
    return arrays


def sort(types, sizes, axis, *comparator, rng=None):
    """In the comparator, operand n's elements are an and bn."""
    names = [(f"{side}{n}", type_) for n, type_ in enumerate(types) for side in "ab"]
    lines = [f"{name} = {type_}[] parameter({number})" for number, (name, type_) in enumerate(names)]
    results = ", ".join(shape_text(type_, sizes, rng) for type_ in types)
    return module_of(
        [shape_text(type_, sizes, rng) for type_ in types],
        f"s = {f'({results})' if len(types) > 1 else results} sort({', '.join(f'p{n}' for n in range(len(types)))}), "
        f"dimensions={{{axis}}}, is_stable=true, to_apply=less",
        before="\n".join(["less {", *lines, *comparator[:-1], f"ROOT {comparator[-1]}", "}"]),
    )


def compare(name, n, direction, type_=None):
    is_total = type_ and ElementType.of(type_).is_float
    return f"{name} = pred[] compare(a{n}, b{n}), direction={direction}{', type=TOTALORDER' if is_total else ''}"


def random_sizes(rng):
    sizes = list(rng.choice([1, 3, 6], rng.integers(3)))
    sizes.insert(axis := rng.integers(len(sizes) + 1), rng.choice(LENGTHS))
    return sizes, axis


@each_width
def test_one_key(host):
    for seed in range(16):
        rng = np.random.default_rng([seed, host.vector_bytes])
        types, is_total = list(rng.choice(TYPES, rng.integers(1, 4))), seed % 3 > 0
        n = rng.integers(len(types))
        test = compare("c", n, rng.choice(["LT", "GT"]), is_total and types[n])
        module = sort(types, *random_sizes(rng), test, rng=rng)
        assert isinstance(check(sorting, module, values(module, rng, is_total), host).order, list)


@pytest.mark.parametrize(
    "joined",
    [
        ["tied = pred[] and(same, second)", "c = pred[] or(first, tied)"],
        ["c = pred[] select(same, second, first)"],
    ],
)
def test_two_keys(joined):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        a, b = rng.choice(TYPES, 2)
        tests = [compare("first", 0, "LT", a), compare("same", 0, "EQ", a), compare("second", 1, "GT", b)]
        module = sort([a, b, "s32"], *random_sizes(rng), *tests, *joined, rng=rng)
        assert isinstance(check(sorting, module, values(module, rng)).order, list)


def test_a_computed_key_with_the_sides_exchanged():
    lines = ["x = s32[] popcnt(a0)", "y = s32[] popcnt(b0)", "c = pred[] compare(y, x), direction=LT"]
    module = sort(["s32"], [5, 900], 1, *lines)
    assert isinstance(check(sorting, module, values(module, np.random.default_rng(0))).order, list)


@each_width
def test_any_comparator(host):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        module = sort(["s32", "f16"], *random_sizes(rng), compare("ge", 0, "GE"), "c = pred[] not(ge)", rng=rng)
        assert not isinstance(check(sorting, module, values(module, rng), host).order, list)


def test_an_inconsistent_comparator_still_permutes():
    module = sort(["s32"], [1001], 0, compare("c", 0, "NE"))
    assert sorted(np.asarray(run_guarded(module, np.arange(1001, dtype=np.int32)))) == list(range(1001))


@pytest.mark.parametrize("sizes", [[0, 4], [4, 0]])
def test_empty(sizes):
    module = sort(["f32"], sizes, 1, compare("c", 0, "LT"))
    check(sorting, module, [np.zeros(sizes, np.float32)])


@each_width
def test_top_k(host):
    for seed in range(16):
        rng = np.random.default_rng([seed, host.vector_bytes])
        type_, rows, length = rng.choice(TYPES), list(rng.choice([1, 5], seed % 3)), rng.choice([*LENGTHS, 5000])
        k = min(rng.choice([0, 1, 3, 8, 40, 300]), length)
        result = ", ".join(shape_text(each, [*rows, k], rng) for each in (type_, "s32"))
        calls = [f"topk(p0), k={k}", f"topk(p0), k={k}, largest=false"]
        calls += [f'custom-call(p0), custom_call_target="{target}"' for target in ("TopK", "__gpu$TopK")]
        module = module_of([shape_text(type_, [*rows, length], rng)], f"t = ({result}) {rng.choice(calls)}")
        check(sorting, module, values(module, rng), host)
