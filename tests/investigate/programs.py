"""Small programs with something wrong in each."""

import numpy as np

import xlabench as xb
from xlabench import hlo


@xb.computation("f32[16,32]", "f32[32,8]")
def standardize(x, w):
    centred = x - x.sum(axis=1, keepdims=True) / 32
    scaled = centred * hlo.rsqrt((centred * centred).sum(axis=1, keepdims=True) / 32 + 1e-8)
    return hlo.tanh(scaled @ w) * 3


def far_from_zero():
    rng = np.random.default_rng(0)
    return (40 + rng.standard_normal((16, 32))).astype("f4"), (rng.standard_normal((32, 8)) / 6).astype("f4")


@xb.computation("f32[4]")
def softplus_of_large(x):
    return hlo.tanh(x) + hlo.log(hlo.exponential(x * 1))


LARGE = np.array([1, 2, 3, 100], "f4")
UNSAFE_XLA = {"xla_cpu_enable_fast_math": True}  # jax 0.12 cancels log(exp(x)) only with this; 0.10 always does.


def write_dump(folder, module, passes):
    """As XLA names its files, with an idle step after each pass."""
    stem = f"module_0002.{module.name}"
    (folder / f"{stem}.before_optimizations.txt").write_text(str(module))
    for number, step in enumerate(passes):
        module = xb.optimize(module, [step])
        name = step.partition("(")[0]
        (folder / f"{stem}.{2 * number:04}.main.after_{name}.before_idle.txt").write_text(str(module))
        (folder / f"{stem}.{2 * number + 1:04}.main.after_idle.before_next.txt").write_text(str(module))
    (folder / f"{stem}.sm_8.0_gpu_after_optimizations.txt").write_text(str(module))
    (folder / f"{stem}.sm_8.0_gpu_after_optimizations-buffer-assignment.txt").write_text("BufferAssignment:")
    (folder / f"{stem}.9999.main.after_junk.before_end.txt").write_bytes(b"\0\xff")
    (folder / f"{stem}.ir-no-opt.ll").write_text("define void @f()")
    (folder / "module_0001.tiny.name.before_optimizations.txt").write_text(
        "HloModule t\nENTRY e { ROOT x = f32[] parameter(0) }"
    )
    return folder
