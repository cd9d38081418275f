"""Builds modules of one kernel, and checks a generator's code for them against the evaluator."""

import pytest

import xlabench as xb
from tests.guarded import AVX2, SSE2, run_guarded
from tests.random_modules import assert_identical
from xlabench.backends.cpu.host import this_host
from xlabench.kernels.task import Task
from xlabench.kernels.values import Unsupported

HERE = this_host()
_NARROWER = [host for host in (AVX2, SSE2) if host.features <= HERE.features and host.vector_bytes < HERE.vector_bytes]
each_width = pytest.mark.parametrize("host", [HERE, *_NARROWER], ids=lambda host: f"{host.vector_bytes * 8}bit")


def shape_text(type_, sizes, rng=None):
    """With a random layout, if there is a generator."""
    order = rng.permutation(len(sizes)) if rng else range(len(sizes))[::-1]
    return f"{type_}[{','.join(map(str, sizes))}]{braced(order)}"


def braced(values):
    return "{" + ",".join(map(str, values)) + "}"


def module_of(parameters, *lines, before=""):
    """The parameters are p0, p1 and so on, and the last line is the root. Several lines make a fusion."""
    heads = [f"p{n} = {shape} parameter({n})" for n, shape in enumerate(parameters)]
    if len(lines) > 1:
        before = "\n".join([before, "fused {", *heads, *lines[:-1], f"ROOT {lines[-1]}", "}"])
        result = xb.parse(f"HloModule m\n{before}").entry.root.shape
        lines = [f"f = {result} fusion({', '.join(f'p{n}' for n in range(len(heads)))}), kind=kOutput, calls=fused"]
    return xb.parse("\n".join(["HloModule m", before, "ENTRY e {", *heads, f"ROOT {lines[0]}", "}"]))


def plan_of(generator, module, host=HERE, threads=3):
    body = module.entry_body
    try:
        return generator.plan(Task.of(body[body.root], body, module.bodies), host, threads)
    except Unsupported:
        return None


def whole_numbers(module, rng):
    """Arguments whose products and sums are exact in any order."""
    return [rng.integers(-4, 5, s.dimensions).astype(s.element_type.dtype) for s in module.signature.parameters]


def check(generator, module, arguments, host=HERE, threads=3):
    """Asserts that the generator takes the module and gives just what the evaluator does. Gives its plan."""
    plan = plan_of(generator, module, host, threads)
    assert plan is not None, module
    got = run_guarded(module, *arguments, host=host, threads=threads, fence=True)
    assert_identical(got, xb.evaluate(module, *arguments))
    return plan
