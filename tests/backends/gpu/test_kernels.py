"""Each way of mapping work to threads, at sizes that leave blocks, tiles and vectors partly empty."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import xlabench as xb
from tests.backends.gpu.support import check, executable, kinds, module_of
from tests.random_modules import assert_identical, random_arguments, random_module
from xlabench.backends.gpu import nvrtc
from xlabench.backends.gpu.cuda import function, generate
from xlabench.backends.gpu.emulator import shared_emulator, toolchain


def dims(sizes):
    return ",".join(map(str, sizes))


def reduce(sizes, axes, reducer="add"):
    kept = dims(n for d, n in enumerate(sizes) if d not in axes)
    return f"""x = T[{dims(sizes)}] parameter(0)  init = T[] parameter(1)
    ROOT r = T[{kept}] reduce(x, init), dimensions={{{dims(axes)}}}, to_apply={reducer}"""


def argmax(rows, columns, axis):
    shape, kept = f"[{rows},{columns}]", (columns, rows)[axis]
    return f"""x = T{shape} parameter(0)  i = s32{shape} iota(), iota_dimension={axis}
    low = T[] constant(-128)  none = s32[] constant(-1)
    ROOT r = (T[{kept}], s32[{kept}]) reduce(x, i, low, none), dimensions={{{axis}}}, to_apply=first_max"""


def centred(rows, columns, axis):
    """Two reductions, the second of which needs the first, and a result of full size."""
    full, kept = f"T[{rows},{columns}]", f"T[{(columns, rows)[axis]}]"
    return f"""x = {full} parameter(0)  zero = T[] constant(0)
    top = {kept} reduce(x, zero), dimensions={{{axis}}}, to_apply=max
    tops = {full} broadcast(top), dimensions={{{1 - axis}}}  d = {full} subtract(x, tops)  e = {full} exponential(d)
    sum = {kept} reduce(e, zero), dimensions={{{axis}}}, to_apply=add
    sums = {full} broadcast(sum), dimensions={{{1 - axis}}}  y = {full} multiply(e, sums)
    ROOT r = ({full}, {kept}) tuple(y, sum)"""


def scatter(updates, reducer):
    return f"""x = T[9,6] parameter(0)  i = s32[{updates}] parameter(1)  u = T[{updates},6] parameter(2)
    ROOT r = T[9,6] scatter(x, i, u), update_window_dims={{1}}, inserted_window_dims={{0}},
      scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply={reducer}"""


def running(rows, n, padding, reducer="add"):
    return f"""x = T[{rows},{n}] parameter(0)  init = T[] parameter(1)
    ROOT r = T[{rows},{n}] reduce-window(x, init), window={{size=1x{n} pad=0_0x{padding}}}, to_apply={reducer}"""


def argsort(rows, columns, axis):
    shape = f"[{rows},{columns}]"
    return f"""x = T{shape} parameter(0)  i = s32{shape} iota(), iota_dimension={axis}
    ROOT r = (T{shape}, s32{shape}) sort(x, i), dimensions={{{axis}}}, is_stable=true, to_apply=by_key"""


def top_k(n, k, largest):
    return f"x = T[3,{n}] parameter(0)  ROOT r = (T[3,{k}], s32[3,{k}]) topk(x), k={k}, largest={largest}"


def transpose_add(sizes, layout):
    shape = f"T[{dims(sizes)}]"
    return f"x = {shape}{layout} parameter(0)  y = {shape} parameter(1)  ROOT r = {shape} add(x, y)"


def fused(module):
    """The whole entry as one fusion, whatever the pass would choose."""
    signature, body = module.signature, str(module).replace("ENTRY %main", "%fused").partition("\n")[2]
    parameters = [f"p{n} = {shape} parameter({n})" for n, shape in enumerate(signature.parameters)]
    operands = ", ".join(f"p{n}" for n in range(len(parameters)))
    root = f"ROOT f = {signature.result} fusion({operands}), kind=kLoop, calls=fused"
    return xb.parse(f"HloModule fused\n{body}\nENTRY main {{\n" + "\n".join([*parameters, root]) + "\n}")


SPLIT_SORT = "sort_tiles + sort_across_tiles"
CASES = {
    "vectors": (transpose_add([37, 24], ""), "bf16", "loop"),
    "padded vectors": (
        "x = T[5,16] parameter(0)  f = T[] parameter(1)  ROOT r = T[8,28] pad(x, f), padding=1_2x4_8",
        "f32",
        "loop",
    ),
    "table": (
        "x = T[9,3] parameter(0)  c = T[3] constant({1, -2, inf})  b = T[9,3] broadcast(c), dimensions={1}"
        "  ROOT r = T[9,3] minimum(x, b)",
        "bf16",
        "loop",
    ),
    "transpose": (transpose_add([44, 72], "{0,1}"), "f32", "transpose"),
    "odd transpose": (transpose_add([3, 33, 45], "{1,2,0}"), "f16", "transpose"),
    "short rows": (reduce([301, 6], [1]), "f32", "row_reduce"),
    "rows of several warps": (reduce([5, 1000], [1]), "bf16", "row_reduce"),
    "odd rows": (reduce([3, 7, 45], [0, 2], "max"), "s64", "row_reduce"),
    "everything": (reduce([140_001], [0]), "f64", "row_reduce"),
    "columns": (reduce([300, 21], [0]), "f32", "column_reduce"),
    "few columns": (reduce([20_011, 3], [0]), "s8", "column_reduce"),
    "middle": (reduce([3, 50, 37], [1], "max"), "f16", "column_reduce"),
    "argmax of rows": (argmax(5, 700, 1), "s8", "row_reduce"),
    "argmax of vectors": (argmax(3, 4400, 1), "s8", "row_reduce"),
    "argmax of columns": (argmax(131, 19, 0), "s8", "column_reduce"),
    "last of a row": (reduce([4, 97], [1], "second"), "f32", "row_reduce"),
    "fused rows": (centred(7, 520, 1), "f32", "rows"),
    "fused odd rows": (centred(9, 19, 1), "f32", "rows"),
    "fused rows beyond the registers": (centred(2, 17_001, 1), "f32", "rows"),
    "fused columns": (centred(90, 20, 0), "f32", "column_reduce + loop"),
    "short scatter": (scatter(20, "add"), "f32", "in_turn"),
    "atomic add": (scatter(150, "add"), "f32", "scatter"),
    "atomic max": (scatter(150, "max"), "bf16", "scatter"),
    "atomic s64": (scatter(150, "add"), "s64", "scatter"),
    "last write wins": (scatter(150, "second"), "f32", "loop + scatter"),
    "cumulative sum": (running(3, 700, "699_0"), "f32", "in_turn + loop"),
    "reversed cumulative max": (running(5, 70, "0_69", "max"), "s32", "in_turn + loop"),
    "short sorts": (argsort(5, 301, 0), "s8", "loop + sort_tiles"),
    "long sorts": (argsort(2, 4500, 1), "s8", f"loop + {SPLIT_SORT}"),
    "top k": (top_k(300, 7, "true"), "bf16", "top_k"),
    "bottom k": (top_k(2100, 1, "false"), "u16", "top_k"),
    "top k with ties, in rounds": (top_k(8195, 600, "true"), "s8", "top_k"),
    "top k of a ragged last tile": (top_k(4150, 40, "true"), "f32", "top_k"),
    "runs of a tile": (top_k(10_300, 1100, "true"), "s8", f"{SPLIT_SORT} + top_k"),
    "runs of two tiles": (top_k(12_400, 2100, "false"), "f32", f"{SPLIT_SORT} + top_k"),
    "nearly all": (top_k(2100, 2050, "true"), "f32", SPLIT_SORT),
}


def case(name):
    entry, type_, _ = CASES[name]
    module = module_of(entry, type_)
    return module if re.search("sort|top_k", CASES[name][2]) else fused(module)


@pytest.mark.parametrize("name", CASES)
def test_kernel(name, devices):
    module = case(name)
    assert kinds(module) == CASES[name][2]
    check(module, devices)


@pytest.mark.parametrize(
    "name",
    ["padded vectors", "odd transpose", "fused rows", "argmax of columns", "atomic max", "short sorts", "bottom k"],
)
def test_kernel_under_the_sanitizers(name):
    check(case(name), [shared_emulator("sanitize")])


@pytest.mark.skipif(not nvrtc.is_installed(), reason="NVRTC is not installed")
@pytest.mark.parametrize("architecture", nvrtc.ARCHITECTURES)
def test_nvrtc_builds_every_kind_with_the_shared_memory_that_was_planned(architecture):
    reports = [xb.estimate(case(name)) for name in CASES]
    sources = dict.fromkeys(kernel.source for each in reports[1:] for kernel in each.kernels)
    used = nvrtc.compile_cuda("\n".join([reports[0].source, *sources]), architecture).resources
    for launch in (launch for each in reports for kernel in each.kernels for launch in kernel.launches):
        assert used[launch.symbol].shared_bytes <= launch.shared_bytes
        assert used[launch.symbol].registers > 0
        if architecture != "sm_100":  # There the assembler chooses to spill a few bytes to stay within 32 registers.
            assert used[launch.symbol].spill_bytes == 0


@pytest.mark.parametrize(("name", "reads"), [("vectors", 2), ("fused rows", 1), ("transpose", 2)])
def test_each_operand_is_read_once_and_in_vectors(name, reads):
    source = xb.estimate(case(name)).kernels[0].source
    assert source.count(" = load<") == reads
    assert source.count("store(&") == 1


@pytest.mark.parametrize("name", ["transpose", "rows of several warps", "short sorts"])
def test_a_planted_missing_barrier_is_caught(name, monkeypatch):
    plant(monkeypatch, "__syncthreads();", "")
    with pytest.raises(AssertionError, match="Mismatched elements"):
        check(case(name), [shared_emulator(""), shared_emulator("reverse")])


@pytest.mark.parametrize("settings", ["", "sanitize"])
def test_a_planted_overrun_is_caught(settings, monkeypatch):
    plant(monkeypatch, ">= 888) return;", "> 888) return;")
    with pytest.raises(xb.Error, match="faulted"):
        check(case("vectors"), [shared_emulator(settings)])


def plant(monkeypatch, right, wrong):
    emulator = type(shared_emulator(""))
    load = emulator.load

    def faulty(self, source, launches):
        assert right in source
        return load(self, source.replace(right, wrong), launches)

    monkeypatch.setattr(emulator, "load", faulty)
    monkeypatch.setattr("xlabench.backends.gpu.executable._LOADED", {})


def test_a_scaled_softmax_subtracts_the_product_that_it_took_the_maximum_of(devices):
    """With the multiply fused into the subtraction, the product's rounding error overflows the exponential."""

    @xb.computation("f32[2,5000]")
    def softmax(x):
        e = xb.hlo.exponential(x * 0.3 - (x * 0.3).max(axis=1, keepdims=True))
        return e / e.sum(axis=1, keepdims=True)

    module = xb.optimize(softmax, target="gpu")
    check(module, devices, [np.full((2, 5000), -1e30, np.float32)])


@pytest.mark.skipif(not nvrtc.is_installed(), reason="NVRTC is not installed")
def test_nvrtc_fuses_only_an_explicit_fma():
    def code(expression):
        return nvrtc.compile_cuda(f'extern "C" __global__ void f(float* p) {{ *p = {expression}; }}', "sm_80").cubin

    plain = code("p[1] * p[2] + p[3]")
    assert plain == code("__fadd_rn(__fmul_rn(p[1], p[2]), p[3])") != code("fmaf(p[1], p[2], p[3])")


def test_the_emulator_fuses_nothing_where_the_host_could(monkeypatch):
    if "fma" not in (Path("/proc/cpuinfo").read_text().split() if sys.platform == "linux" else ()):
        pytest.skip("this is no x86 processor with fused multiply-adds")
    compile_ = toolchain._compile
    monkeypatch.setattr(toolchain, "_compile", lambda *flags, **source: compile_(*flags, "-O2", "-mfma", **source))
    module = fused(module_of("x = T[77] parameter(0)  p = T[77] multiply(x, x)  ROOT r = T[77] subtract(p, x)"))
    check(module, [shared_emulator("")], compare=assert_identical)


def test_a_sort_with_nans_loses_no_element(devices):
    module = module_of("x = T[777] parameter(0)  ROOT r = T[777] sort(x), dimensions={0}, to_apply=less")
    (x,) = random_arguments(module, special=True)
    for device in devices:
        np.testing.assert_array_equal(np.sort(executable(module, device)(x)), np.sort(x))


def test_a_long_sum_of_bf16_ones_is_exact(devices):
    arguments = [np.ones((4096, 3), np.float32), 0]
    check(module_of(reduce([4096, 3], [0]), "bf16"), devices, arguments, assert_identical)


@pytest.mark.parametrize(
    "entry",
    [
        transpose_add([65536, 40000], ""),
        transpose_add([65536, 40000], "{0,1}"),
        reduce([65536, 40000], [0]),
        reduce([65536, 40000], [1]),
        reduce([2**33], [0]),
        running(2, 2**31, f"{2**31 - 1}_0"),
        argsort(65536, 40000, 1),
    ],
)
def test_huge_arrays_get_wide_indices_and_launches_within_limits(entry):
    kernel = max(xb.estimate(module_of(entry, "s8")).kernels, key=lambda kernel: len(kernel.source))
    assert "s64(blockIdx.x)" in kernel.source
    for launch in kernel.launches:
        launch.check()


@pytest.mark.parametrize("name", ["odd transpose", "fused rows", "few columns", "long sorts"])
def test_wide_indices_give_the_same_values(name, monkeypatch):
    monkeypatch.setattr(function, "_MAX_NARROW_INDEX", 0)
    monkeypatch.setattr("xlabench.backends.gpu.planning.generate", generate.generate.__wrapped__)
    assert "s64(blockIdx.x)" in xb.estimate(case(name)).source
    check(case(name), [shared_emulator("")])


@pytest.mark.parametrize("seed", range(12))
def test_random_modules(seed, devices):
    module = random_module(seed)
    check(xb.optimize(module, target="gpu") if seed % 3 else module, devices)
