"""Runs one generator's kernel on its own, with an inaccessible page on each side of every buffer."""

import ctypes
import functools
import mmap
import sys

import numpy as np

import xlabench as xb
from tests.random_modules import assert_identical
from xlabench.backends.cpu.host import Host, this_host
from xlabench.backends.cpu.runtime import jit
from xlabench.kernels.task import Task

_NARROWER = [
    Host("haswell", frozenset({"sse2", "avx", "avx2", "fma", "f16c"})),
    Host("x86-64", frozenset({"sse2"})),
]
HOSTS = [this_host()] + [
    host for host in _NARROWER if host.features <= this_host().features and host.vector_bytes < this_host().vector_bytes
]
_STAGE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


def shape_text(type_, sizes, rng=None):
    """With a random layout, if there is a generator."""
    order = rng.permutation(len(sizes)) if rng else range(len(sizes))[::-1]
    return f"{type_}[{','.join(map(str, sizes))}]{braced(order)}"


def braced(values):
    return "{" + ",".join(map(str, values)) + "}"


def module_of(parameters, *lines, before=""):
    """The parameters are p0, p1 and so on, and the last line is the root."""
    heads = [f"p{n} = {shape} parameter({n})" for n, shape in enumerate(parameters)]
    return xb.parse("\n".join(["HloModule m", before, "ENTRY e {", *heads, *lines[:-1], f"ROOT {lines[-1]}", "}"]))


def task_of(module):
    """The entry as one kernel: its only instruction, or a fusion of all of them."""
    body = module.entry_body
    names = tuple(p.name for p in body.parameters)
    fusion = body[body.root]._replace(opcode="fusion", operands=names, attrs={"kind": "kOutput", "calls": body.name})
    return Task.of(fusion, body, module.bodies)


def whole_numbers(module, rng):
    """Arguments whose products and sums are exact in any order."""
    return [rng.integers(-4, 5, s.dimensions).astype(s.element_type.dtype) for s in module.signature.parameters]


def check(plan, module, arguments, host=HOSTS[0], threads=3):
    """Asserts that the generator takes the module and gives just what the evaluator does. Gives its plan."""
    planned = plan(task := task_of(module), host, threads)
    assert planned is not None, module
    got = run(planned, task, arguments, host, threads)
    assert_identical(
        xb.Literal(task.root.shape, tuple(got) if task.root.shape.is_tuple else got[0]), xb.evaluate(module, *arguments)
    )
    return planned


def run(planned, task, arguments, host, threads):
    kernel = planned.kernel()
    assert kernel.scratch_bytes == planned.scratch_bytes
    imports = {routine.symbol: _routine(routine, host)[routine.symbol] for routine in kernel.routines}
    library = jit.load(kernel.source, host, [stage.symbol for stage in kernel.stages], imports)
    for at_end in (False, True):
        arrays = [_array(shape, at_end) for shape in (*task.inputs, *task.outputs)]
        for array, argument in zip(arrays, arguments):
            array[...] = argument
        scratch = _fenced(kernel.scratch_bytes, at_end)
        table = np.array([array.ctypes.data for array in (*arrays, scratch)])
        for stage in kernel.stages:
            for item in reversed(range(stage.items)) if at_end else [None]:
                span = (0, stage.items, 0) if item is None else (item, item + 1, item % threads)
                _STAGE(library[stage.symbol])(table.ctypes.data, *span)
        if not at_end:
            whole = arrays
    assert all(a.tobytes() == b.tobytes() for a, b in zip(whole, arrays)), "the result depends on how items are shared"
    return arrays[len(arguments) :]


@functools.cache
def _routine(routine, host):
    return jit.load(routine.source, host, [routine.symbol], {})


def _array(shape, at_end):
    order = shape.minor_to_major[::-1]
    flat = _fenced(shape.byte_size, at_end).view(shape.element_type.dtype)
    return flat.reshape([shape.dimensions[d] for d in order]).transpose(np.argsort(order))


def _fenced(size, at_end):
    """Bytes that read as NaN, and that touch one of the two pages."""
    page = mmap.PAGESIZE
    inner = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    memory[:] = 0xFF
    if sys.platform != "win32":
        for start in (0, page + inner):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), page, 0) == 0
    return memory[page + (inner - size) * at_end :][:size]
