"""The CuPy device: on a stand-in whose signatures are the real package's, and on a real GPU where there is one."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import xlabench as xb
from tests.backends.gpu import fake_cupy
from tests.backends.gpu.support import check, module_of, small_workload
from tests.random_modules import assert_close, random_arguments
from xlabench.backends.gpu import roofline
from xlabench.backends.gpu.cupy_device import CupyDevice, current_gpu, why_no_gpu
from xlabench.backends.gpu.device import CudaLaunch, DeviceMemory, Span
from xlabench.backends.gpu.emulator.toolchain import compiler

TRANSPOSED = module_of("x = T[3,4]{0,1} parameter(0)  ROOT r = T[3,4]{0,1} negate(x)")
X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(params=["fake", pytest.param("gpu", marks=pytest.mark.gpu)])
def cupy(request):
    request.getfixturevalue(request.param)
    return sys.modules["cupy"]


def real_parameters(function):
    """Cython keeps a signature in the docstring, with C types."""
    for doc in () if inspect.isfunction(function) else (function.__doc__, getattr(function, "__init__", None).__doc__):
        if found := re.match(r"\s*[\w.]+\((.*?)\)(?: ->.*)?$", doc or "", re.MULTILINE):
            return parameters_in(found[1])
    return [(p.name, p.default is not p.empty) for p in inspect.signature(function).parameters.values()]


def parameters_in(text):
    pairs = [part.partition("=") for part in text.split(",") if part.strip() not in ("", "*")]
    return [(name.partition(":")[0].split()[-1], bool(default)) for name, default, _ in pairs]


def assert_takes_the_same(fake, real, where):
    """The stand-in may leave out optional parameters at the end."""
    names = [name for name in inspect.signature(fake).parameters if name != "self"]
    real = [each for each in real if each[0] != "self"]
    assert names == [name for name, _ in real[: len(names)]], where
    assert all(optional for _, optional in real[len(names) :]), where


def test_the_stand_in_has_cupys_names_constants_and_signatures():
    pending, compared = [("cupy", fake_cupy.cupy, pytest.importorskip("cupy"))], 0
    pending.append(("cupyx", fake_cupy.EXTRAS["cupyx"], pytest.importorskip("cupyx")))
    # The device calls neither of the first two, and Cython keeps no signature for the third.
    skipped = ("cupy.asarray", "cupy.cuda.Graph", "cupy.cuda.Function.__call__")
    while pending:
        where, fake, real = pending.pop()
        if isinstance(fake, int):
            assert fake == real, where
        elif isinstance(fake, SimpleNamespace | type):
            names = [name for name in vars(fake) if not name.startswith("_") or name in ("__enter__", "__call__")]
            pending += [(f"{where}.{name}", getattr(fake, name), getattr(real, name)) for name in names]
        is_built = isinstance(fake, type) and {"__init__", "__new__"} & set(vars(fake))
        if (is_built or inspect.isfunction(fake)) and where not in skipped:
            assert_takes_the_same(fake, real_parameters(real), where)
            compared += 1
    assert compared > 25


def test_the_stand_in_has_the_signatures_of_cupys_scipy():
    # It cannot be imported without cuBLAS.
    folder = Path(pytest.importorskip("cupyx").__file__).parent / "scipy" / "linalg"
    source = "".join(file.read_text() for file in folder.glob("*.py"))
    for name, fake in vars(fake_cupy.EXTRAS["cupyx.scipy.linalg"]).items():
        assert_takes_the_same(fake, parameters_in(re.search(rf"def {name}\((.*?)\):", source, re.DOTALL)[1]), name)


def test_the_stand_in_has_the_signatures_of_cupys_cublas():
    # The extension cannot be imported without the cuBLAS library, but its docstrings are in the file.
    (extension,) = Path(pytest.importorskip("cupy_backends.cuda.libs").__file__).parent.glob("cublas.*.so")
    contents = extension.read_bytes()
    for name, fake in vars(fake_cupy.cublas).items():
        assert name.encode() in contents
        if inspect.isfunction(fake):
            signature = re.search(rb"\0%s\((.*?)\)" % name.encode(), contents)[1].decode()
            assert_takes_the_same(fake, parameters_in(signature), name)


@pytest.mark.parametrize("name", ["lstm_scan", "attention"])
def test_a_program_with_loops_and_products(name, cupy):
    check(xb.optimize(small_workload(name), target="gpu"), [current_gpu()])


@pytest.mark.parametrize("type_", ["f16", "bf16", "f64"])
def test_each_type_of_product(type_, cupy):
    entry = (
        "a = T[5,8]{0,1} parameter(0)  ROOT r = T[5,5] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={1}"
    )
    check(module_of(entry, type_), [current_gpu()])


def test_arguments_on_the_device_in_any_order_type_or_alignment(cupy):
    negate = xb.compile(TRANSPOSED, "gpu")
    misaligned = cupy.asarray(np.concatenate([X[0, :1], X.T.ravel()]))[1:].reshape(4, 3).T
    for argument in (X, cupy.asarray(X), cupy.asarray(X.T.copy()).T, misaligned, cupy.asarray(X.astype(np.float64))):
        np.testing.assert_array_equal(negate(argument), -X)
    with pytest.raises(xb.Error, match=r"argument 0 \(x\): expected f32\[3,4\]"):
        negate(cupy.asarray(X[1:]))


def test_nothing_crosses_to_the_host_until_it_is_read(fake):
    negate, array = xb.compile(TRANSPOSED, "gpu"), fake.asarray(X.T.copy()).T
    foreign = SimpleNamespace(on_device=array, __dlpack_device__=lambda: (2, 0))
    result = negate(negate(negate(foreign)))
    shared = np.from_dlpack(result)
    assert fake.log == ["launch"] * 3
    np.testing.assert_array_equal(shared, -X)
    np.testing.assert_array_equal(result, -X)
    assert fake.log[3:] == ["download"]


@pytest.mark.gpu
def test_cupy_takes_a_result_by_dlpack(gpu):
    import cupy

    np.testing.assert_array_equal(cupy.from_dlpack(xb.compile(TRANSPOSED, "gpu")(X)).get(), -X)


def test_the_callers_stream_is_ordered_with_ours(fake):
    negate, theirs = xb.compile(TRANSPOSED, "gpu"), fake.Stream()
    with theirs:
        negate(X)
    (ours, _, first), *_, (waiter, _, last) = fake.log
    assert (first, waiter, last) == (theirs, theirs, ours)


def test_a_call_leaves_the_stream_that_the_caller_uses(cupy):
    negate, before, theirs = xb.compile(TRANSPOSED, "gpu"), cupy.cuda.get_current_stream(), cupy.cuda.Stream().use()
    negate(X)
    with pytest.raises(xb.Error):
        negate(X[1:])
    assert cupy.cuda.get_current_stream() is theirs
    before.use()


def test_the_default_stream_may_be_used_during_a_capture(cupy):
    device, default = current_gpu(), cupy.cuda.Stream(null=True)
    with device.session():
        source, target = device.allocate(4), device.allocate(4)
        replay = device.record(lambda: (default.synchronize(), device.copy(target.span, source.span)))
        device.upload(source.span, np.arange(4, dtype=np.uint8))
        replay()
        assert list(device.download(target.span)) == [0, 1, 2, 3]


def test_a_pinned_argument_may_be_overwritten_after_the_call(fake):
    argument = np.asfortranarray(X)
    fake.pinned.append(argument)
    result = xb.compile(TRANSPOSED, "gpu")(argument)
    argument[...] = 0
    np.testing.assert_array_equal(result, -X)


class Foreign:
    """Like a JAX array on GPUs."""

    def __init__(self, values, devices):
        self.on_device, self.devices = values, devices

    def __array__(self, dtype=None, copy=None):
        return self.on_device

    def __dlpack_device__(self):
        if self.devices > 1:
            raise BufferError("__dlpack__ only supported for unsharded arrays.")
        return 2, 0


@pytest.mark.parametrize(
    ("type_", "dtype", "devices"), [("f32", "f4", 2), ("s4", ml_dtypes.int4, 1), ("f8e5m2", ml_dtypes.float8_e5m2, 1)]
)
def test_what_dlpack_cannot_carry_goes_through_the_host(type_, dtype, devices, fake):
    negate = xb.compile(module_of("x = T[3] parameter(0)  ROOT r = T[3] negate(x)", type_), "gpu")
    result = negate(Foreign(np.array([1, 2, 3], dtype), devices))
    if devices == 1:
        with pytest.raises(xb.Error, match="cannot be shared by DLPack"):
            result.__dlpack__()
    assert np.asarray(result).tolist() == [-1, -2, -3]


def test_missing_headers_are_named(fake, monkeypatch):
    def fail(*_, **__):
        raise fake.CompileException('catastrophic error: cannot open source file "cuda_fp16.h"')

    monkeypatch.setattr(fake.ndarray, "copy", fail)
    with pytest.raises(xb.Error, match="headers; pip install 'nvidia-cuda-runtime==13"):
        xb.compile(TRANSPOSED, "gpu")(fake.asarray(X))


def test_only_the_kernels_that_changed_are_compiled(fake, monkeypatch):
    device, loaded = current_gpu(), []
    load = device.load
    monkeypatch.setattr(device, "load", lambda source, launches: loaded.append(len(launches)) or load(source, launches))
    for last in ("sine", "cosine", "sine"):
        check(module_of(f"x = T[137] parameter(0)  y = T[137] negate(x)  ROOT r = T[137] {last}(y)"), [device])
    assert loaded == [2, 1]


_WITH_ANOTHER_CUBLAS = """
import ctypes, sys, cupy
from xlabench.backends.gpu.cupy_device import CupyDevice
for path in sys.argv[1:]:
    ctypes.CDLL(path)
device = object.__new__(CupyDevice)
device._cuda_version = cupy.cuda.driver.get_build_version() // 1000
print(device._blas[1])
import cupyx.scipy.linalg
"""


def stub_library(file, source):
    file.parent.mkdir(parents=True, exist_ok=True)
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{file.name},--default-symver", "-x", "c++", "-"]
    subprocess.run([*compiler(), *flags, "-o", file], input=f'extern "C" {{ {source} }}', text=True, check=True)
    return file


def test_the_real_cupy_finds_its_cublas_when_the_process_has_another(driverless, tmp_path):
    """Each stub's handle is its version. CuPy 14.3 links to none: it asks for a driver, then calls the newest."""
    (extension,) = Path(pytest.importorskip("cupy_backends.cuda.libs").__file__).parent.glob("cublas.*.so")
    linked = {name.decode() for name in re.findall(rb"\0(cublas[A-Z]\w+)@+libcublas", extension.read_bytes())}
    functions = "".join(
        f"int {name}() {{ return 0; }}" for name in {"cublasSetMathMode", *linked} - {"cublasCreate_v2"}
    )
    own = driverless._cupy.cuda.driver.get_build_version() // 1000
    loaded = [stub_library(tmp_path / "libcuda.so.1", "int cuDriverGetVersion(int* v) { *v = 13000; return 0; }")]
    for version, folder in (12, "nvidia/cublas/lib"), (13, "nvidia/cu13/lib"):
        source = f"{functions} int cublasCreate_v2(long* handle) {{ *handle = {version}; return 0; }}"
        files = [stub_library(tmp_path / folder / f"lib{name}.so.{version}", source) for name in ("cublas", "cublasLt")]
        loaded += [] if version == own else files
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    called = int(subprocess.check_output([sys.executable, "-c", _WITH_ANOTHER_CUBLAS, *loaded], env=environment))
    assert called == (own if linked else 13)


def test_a_counted_loop_becomes_one_graph(fake):
    module = small_workload("heat_loop")
    compiled, arguments = xb.compile(module, "gpu"), random_arguments(module)
    for _ in range(6):
        fake.log.clear()
        assert_close(compiled(*arguments), xb.evaluate(module, *arguments))
    assert fake.log == ["upload", "graph", "download"]


def test_a_profile_names_the_card_and_has_a_roofline(cupy, monkeypatch):
    monkeypatch.setattr(roofline.measure_roofline.__wrapped__, "__defaults__", (64,))
    profile = xb.compile(TRANSPOSED, "gpu").profile(X, seconds=0.01)
    assert profile.backend == "gpu"
    assert current_gpu().name in profile.note
    assert profile.kernels[0].roofline_share > 0
    roofline.measure_roofline.cache_clear()


def test_too_little_memory_is_an_error(cupy):
    huge = module_of("x = T[] parameter(0)  ROOT r = T[1000000,1000000] broadcast(x), dimensions={}")
    with pytest.raises(xb.Error, match=r"too little GPU memory.*smaller shapes"):
        xb.compile(huge, "gpu")(1.0)
    np.testing.assert_array_equal(xb.compile(TRANSPOSED, "gpu")(X), -X)


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(xb.Error, match=r"CuPy is not installed; pip install.*gpu-emulator"):
        xb.compile(TRANSPOSED, "gpu")


def test_with_a_cupy_that_does_not_load(monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("raise TypeError('no prefix')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    with pytest.raises(xb.Error, match=r"does not load \(no prefix\)"):
        xb.compile(TRANSPOSED, "gpu")


@pytest.mark.parametrize(
    ("status", "reason"), [("cudaErrorInsufficientDriver", "driver is missing"), ("cudaErrorNoDevice", "no usable GPU")]
)
def test_without_a_driver_or_a_card(status, reason, fake, monkeypatch):
    def fail():
        raise fake.CUDARuntimeError(status)

    monkeypatch.setattr(fake.cupy.cuda.runtime, "getDeviceCount", fail)
    with pytest.raises(xb.Error, match=reason):
        xb.compile(TRANSPOSED, "gpu")


@pytest.fixture
def driverless():
    """A device on the real CuPy, for the calls that come before the driver."""
    cupy = pytest.importorskip("cupy")
    if cupy.cuda.is_available():
        pytest.skip("this machine has a GPU")
    device = object.__new__(CupyDevice)
    device._cupy, device._number, device._stream = cupy, 0, cupy.cuda.Stream.null
    return device


def test_the_real_cupy_says_why_there_is_no_gpu(driverless):
    assert re.search("driver is missing|no usable GPU", why_no_gpu())


@pytest.mark.parametrize("shape", ["f32[]", "bf16[3,4]{0,1}", "pred[2,3,4]{0,2,1}"])
def test_the_real_cupy_views_our_memory_and_gives_it_back(shape, driverless):
    shape = xb.Shape.parse(shape)
    memory = DeviceMemory(1 << 20, shape.byte_size)
    assert driverless.adopt(driverless.share(memory, shape), shape).span == memory.span


def test_the_real_cupy_takes_a_launch_as_far_as_the_driver(driverless):
    cuda = driverless._cupy.cuda
    with pytest.raises((cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError)):
        driverless.launch(cuda.Function.__new__(cuda.Function), CudaLaunch("kernel", 1, 32), [Span(1 << 20, 4)])
