"""What can be said about a module's kernels without a GPU."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from xlabench.analysis.cost import Work, cost
from xlabench.backends.executable import Sample
from xlabench.backends.gpu import nvrtc
from xlabench.backends.gpu.cards import DEFAULT_CARD, LAUNCH_SECONDS, Card, find_card
from xlabench.backends.gpu.cuda.generate import Kernel, translation_unit
from xlabench.backends.gpu.device import CudaLaunch, Gemm
from xlabench.backends.gpu.planning import kernels_of, plan_module
from xlabench.backends.timing import KernelProfile, Profile, Roofline, Timing
from xlabench.backends.units import bytes_text, metric_text, seconds_text, text_table
from xlabench.core import Displayable
from xlabench.ir import Instruction, Module, verify
from xlabench.ir.module import check_module
from xlabench.kernels import plan

_ROWS_SHOWN = 12


@dataclass(frozen=True)
class KernelEstimate:
    """One step of the plan. Its FLOPs, bytes and seconds are summed over its `runs`."""

    instruction: Instruction
    kernel: Kernel | None
    """None for a plain copy and for a fallback."""
    runs: int
    flops: int
    bytes_accessed: int
    seconds: float
    """An estimate. A fallback runs on the host, and counts nothing."""
    is_fallback: bool = False

    @property
    def source(self) -> str:
        return self.kernel.source if self.kernel else ""

    @property
    def launches(self) -> list[CudaLaunch]:
        return self.kernel.launches if self.kernel else []

    @property
    def gemms(self) -> list[Gemm]:
        return self.kernel.gemms if self.kernel else []

    @property
    def kind(self) -> str:
        """Such as `row_reduce`, `loop + cuBLAS` or `copy`."""
        if self.kernel is None:
            return "fallback" if self.is_fallback else "copy"
        return " + ".join(dict.fromkeys(call.kind for call in self.kernel.calls))


@dataclass(frozen=True, eq=False, repr=False)
class Report(Displayable):
    """A module's CUDA kernels, and a roofline estimate of their time on a card. Nothing in it was measured."""

    plan: plan.Plan
    card: Card
    kernels: tuple[KernelEstimate, ...]
    """In program order."""

    @property
    def module(self) -> Module:
        return self.plan.module

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    @cached_property
    def source(self) -> str:
        return translation_unit(dict.fromkeys(each.kernel for each in self.kernels if each.kernel))

    @property
    def notes(self) -> list[str]:
        """What the estimate leaves out."""
        steps = list(plan.walk(self.plan.steps))
        notes = {
            "A loop whose trip count depends on data counts as one iteration.": any(
                isinstance(step, plan.Loop) and step.trips is None for step in steps
            ),
            "Every branch of a conditional is counted.": any(isinstance(step, plan.Branch) for step in steps),
            "Fallbacks run on the host, and their time is not counted.": any(k.is_fallback for k in self.kernels),
        }
        return [note for note, applies in notes.items() if applies]

    def as_profile(self) -> Profile:
        """For the drawings that a measured profile has. It must never reach the user as one."""
        card = self.card
        kernels = [
            KernelProfile(k.instruction, Timing((k.seconds,)), k.runs, k.flops, k.bytes_accessed, k.is_fallback)
            for k in self.kernels
        ]
        on_tensor_cores = (card.product_flops(gemm.a.element_type, gemm.tf32) for k in self.kernels for gemm in k.gemms)
        roof = Roofline(max([card.f32_flops, *on_tensor_cores]), card.bytes_per_second)
        return Profile(self.module, card.name, Timing((self.seconds,)), tuple(kernels), roof)

    def resources(self) -> Mapping[str, nvrtc.Resources] | None:
        """Each launch's registers, shared memory and spills by its symbol, or None without NVRTC. It compiles."""
        return nvrtc.compile_cuda(self.source, self.card.architecture).resources if nvrtc.is_installed() else None

    def __repr__(self) -> str:
        rows = [
            (
                k.instruction.name,
                seconds_text(k.seconds),
                k.runs,
                metric_text(k.flops),
                bytes_text(k.bytes_accessed),
                k.kind,
            )
            for k in sorted(self.kernels, key=lambda kernel: -kernel.seconds)
        ]
        title = f"{self.module.name} on the {self.card.name}: an estimate of {seconds_text(self.seconds)}, not measured"
        table = text_table(("kernel", ">estimate", ">runs", ">FLOPs", ">bytes", "kind"), rows, _ROWS_SHOWN)
        return "\n".join([title, table, *self.notes])


def estimate(module: Module, card: str = DEFAULT_CARD, *, tf32: bool = False) -> Report:
    """Estimate the time of xlabench's CUDA kernels for a module. It needs no GPU, and runs no pass.

    Args:
        module: The program, usually after `xb.optimize(module, target="gpu")`.
        card: Such as "A100" or "H100".
        tf32: Whether products may use TF32.

    Returns:
        A roofline estimate, with `.seconds`, `.kernels` and the CUDA `.source`.

    Example:
        >>> xb.estimate(xb.computation("f32[1024]")(lambda x: x * x), "H100").kernels[0].flops
        1024
    """
    check_module(module)
    chosen = find_card(card)
    verify(module)
    planned = plan_module(module)
    kernels, works = kernels_of(planned, tf32), cost(module).by_path
    estimates = []
    for step, runs in _with_runs(planned.steps):
        copied = Sample.of(step, 0, runs).copied_bytes
        work = works[step.instruction.path] if copied is None else Work(0, 2 * copied)
        kernel = kernels.get(step) if isinstance(step, plan.Launch) else None
        is_fallback = isinstance(step, plan.Launch) and kernel is None
        seconds = 0 if is_fallback else _seconds(chosen, step, kernel, work)
        totals = runs * work.flops, runs * work.bytes_accessed, runs * seconds
        estimates.append(KernelEstimate(step.instruction, kernel, runs, *totals, is_fallback))
    return Report(planned, chosen, tuple(estimates))


def _with_runs(steps: Sequence[plan.Step]) -> Iterator[tuple[plan.Launch | plan.Copy, int]]:
    runs = dict.fromkeys(steps, 1)
    for step in plan.walk(steps):
        if isinstance(step, plan.Branch):
            runs |= {inner: runs[step] for branch in step.branches for inner in branch}
        elif isinstance(step, plan.Loop):
            # A counted loop's condition is never launched.
            runs |= dict.fromkeys(step.condition, runs[step] * (step.trips is None))
            runs |= dict.fromkeys(step.body, runs[step] * (1 if step.trips is None else step.trips))
        elif runs[step]:
            yield step, runs[step]


def _seconds(card: Card, step: plan.Launch | plan.Copy, kernel: Kernel | None, work: Work) -> float:
    """The slower of arithmetic and memory at their peaks, plus the launches. Scratch is written once and read once."""
    if kernel is None or isinstance(step, plan.Copy):
        return LAUNCH_SECONDS + work.bytes_accessed / card.bytes_per_second
    types = [view.shape.element_type for view in step.inputs + step.outputs]
    if gemms := kernel.gemms:
        peak = card.product_flops(gemms[0].a.element_type, gemms[0].tf32)
    else:
        peak = card.f64_flops if "f64" in types else card.f32_flops
    moved = work.bytes_accessed + 2 * kernel.scratch_bytes
    return len(kernel.calls) * LAUNCH_SECONDS + max(work.flops / peak, moved / card.bytes_per_second)
