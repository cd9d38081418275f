"""The kernel of a dot or a convolution."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from xlabench.backends.cpu.host import Host
from xlabench.backends.cpu.kernel import CompiledStage, Linker, StageFunction
from xlabench.backends.cpu.llvm import I8, VOID
from xlabench.backends.cpu.loops import KernelPlan
from xlabench.backends.cpu.matmul import packing
from xlabench.backends.cpu.matmul.contraction import Contraction
from xlabench.backends.cpu.matmul.epilogue import GemmOperand, ProductLowering, has_loops, write_finish
from xlabench.backends.cpu.matmul.macrokernel import call_macrokernel
from xlabench.backends.cpu.matmul.operands import in_words, make_real
from xlabench.backends.cpu.matmul.schedule import COPY_CYCLES, GemmSchedule
from xlabench.backends.cpu.matmul.tiling import OperandSource
from xlabench.backends.cpu.matmul.vectors import DotInstruction, Vectors
from xlabench.core import ElementType, Shape
from xlabench.core.integers import ceil_div
from xlabench.kernels.expr import MemRef
from xlabench.kernels.scalar import working_type
from xlabench.kernels.small_types import is_small
from xlabench.kernels.task import Task
from xlabench.kernels.values import Tensor, Unsupported
from xlabench.ops import Site

_STAGE_CYCLES = 6000
_MOST_PARTIAL_SUMS = 1 << 18
_CHECKED_AT_ONCE = 1 << 16


class Form(NamedTuple):
    """One way to compute a product: contractions that together write each element of the result once."""

    pieces: Sequence[Contraction]
    operands: Sequence[GemmOperand]
    detour: Shape | None = None
    """The layout of the array in scratch that they write, if they do not write the result itself."""
    skips_zeros: bool = False
    """Whether it leaves out products of padding, which are NaN where the second operand is not finite."""


def plan_product(
    task: Task, opcode: str, forms: Callable[[Site], Iterable[Form]], host: Host, threads: int
) -> ProductPlan | None:
    """For a task that is a product, with or without a prologue and an epilogue."""
    if all(node.opcode != opcode for node in task.body.nodes):
        return None
    lowering = ProductLowering(task, opcode)
    if lowering.product.shape.element_type.is_complex:
        make_real(lowering)
    product = lowering.product
    types = [tensor.shape.element_type for tensor in (product, *product.operands)]
    if has_loops(product.operands) or "pred" in types or product.shape.size < 2 or not product.operands[0].shape.size:
        return None
    # Integers wrap, so a narrow sum is the low bits of a wide one.
    wide = working_type(types) if types[0].is_float else ElementType.S64 if types[0].bits > 32 else ElementType.S32
    instruction = DotInstruction.of(set(types[1:]), wide, host)
    words = instruction and in_words(product, instruction, wide)
    operands = words or product.operands
    in_memory = product.shape.with_layout(lowering.outputs[0].shape.minor_to_major)
    options = list(forms(replace(product.site, operands=tuple(x.shape for x in operands), declared=in_memory)))
    vectors = Vectors(wide, host, instruction if words else None)
    return ProductPlan(f"product_{task.key}", lowering, operands, options, vectors, threads) if options else None


class _Option(NamedTuple):
    form: Form
    schedule: GemmSchedule

    def cycles(self, threads: int) -> float:
        copies = [operand.shape.size for operand in self.form.operands if operand.padding is not None]
        if self.form.detour:
            copies.append(2 * self.form.detour.size * self.schedule.parts)
        return self.schedule.cycles + sum(size * COPY_CYCLES / threads + _STAGE_CYCLES for size in copies)


def _options(
    form: Form, sources: Sequence[OperandSource], result: Shape, longest_run: int, vectors: Vectors, threads: int
) -> Iterator[_Option]:
    sources = [
        source if x.padding is None else OperandSource(vectors.wide) for source, x in zip(sources, form.operands)
    ]
    schedule = GemmSchedule.choose(form.pieces, sources, result.size if form.detour else longest_run, vectors, threads)
    # Packing widens b, but a is read as it lies.
    operands, a = list(form.operands), int(schedule.swapped)
    if sources[a].type is not vectors.wide:
        operands[a] = operands[a]._replace(padding=())
    yield _Option(form := form._replace(operands=operands), schedule)
    if result.size * threads <= _MOST_PARTIAL_SUMS and schedule.can_share_terms:
        yield _Option(form._replace(detour=form.detour or result), schedule.with_shared_terms(result.size))


class ProductPlan(KernelPlan):
    """Stages that copy operands where that is needed, then the macrokernel's, then any that finish a detour."""

    def __init__(
        self,
        name: str,
        lowering: ProductLowering,
        operands: Sequence[Tensor],
        forms: Sequence[Form],
        vectors: Vectors,
        threads: int,
    ) -> None:
        self.vectors = vectors
        program, result, wide = lowering.program, lowering.outputs[0].shape, vectors.wide
        self.epilogue = None if lowering.is_bare else lowering.epilogue(wide)
        longest_run = self.epilogue.inner.size if self.epilogue else result.size
        is_stored = [x.buffer is not None and not is_small(x.buffer.type) for x in operands]
        if lowering.product.opcode == "dot":
            prologues = [None if stored else lowering.prologue(x, wide) for x, stored in zip(operands, is_stored)]
        else:  # A window's runs start anywhere, which a prologue does not allow.
            prologues, forms = [None, None], [_copying(form, [not stored for stored in is_stored]) for form in forms]
        if any(x.opcode == "multiplications" for x in operands):
            forms = [_copying(form, [False, True]) for form in forms]
        sources = [
            OperandSource(None, p.inner.size) if p else OperandSource(x.shape.element_type)
            for x, p in zip(operands, prologues)
        ]
        options = (each for form in forms for each in _options(form, sources, result, longest_run, vectors, threads))
        form, self.schedule = min(options, key=lambda option: option.cycles(threads))

        weights = lowering.product.operands[1]
        self.checked = None
        if form.skips_zeros and weights.shape.element_type.is_float:
            program.temporary(ElementType.PRED, 1)  # The check's verdict comes first.
            self.checked = weights.buffer
            if self.checked is None or is_small(self.checked.type):
                raise Unsupported("weights that cannot be checked where they lie")
        a, b = (1, 0) if self.schedule.swapped else (0, 1)
        self.prologue = prologues[b] if form.operands[b].padding is None else None
        self.a = lowering.provide(operands[a], form.operands[a], wide)
        self.b = None if self.prologue else lowering.provide(operands[b], form.operands[b], wide)
        super().__init__(name, program, vectors.host, threads)
        self.result = lowering.result
        if form.detour:
            self.result, self.epilogue = lowering.finish_later(form.detour.with_type(wide), self.schedule.parts), None
        self.after = self.take_loops()
        workspaces = threads if self.schedule.items > 1 else 1
        self.workspace = program.temporary(ElementType.U8, self.schedule.thread_bytes * workspaces)

    def _write_checks(self, unit: Linker, weights: MemRef) -> None:
        clear, check = StageFunction(unit, f"{self.name}_clear"), StageFunction(unit, f"{self.name}_check")
        clear.store(clear.const(I8, 0), clear.buffer(self.workspace.slot))
        first, last = (item * _CHECKED_AT_ONCE for item in (check.begin, check.end))
        arrays = check.buffer(weights.slot), check.buffer(self.workspace.slot)
        routine = unit.link(packing.find_non_finite(weights.type, self.vectors))
        check.call(VOID, routine, *arrays, first, check.intrinsic("smin", last, weights.size))
        unit.checks += CompiledStage(clear.name, 1), CompiledStage(check.name, ceil_div(weights.size, _CHECKED_AT_ONCE))

    def write(self, unit: Linker) -> list[CompiledStage]:
        f, schedule, vectors = StageFunction(unit, self.name), self.schedule, self.vectors
        if self.epilogue:
            finish = write_finish(unit, self.epilogue, vectors)
        else:
            finish = unit.link(packing.store(self.result.type, vectors))
        jobs = schedule.jobs(unit, finish, self.prologue and self.prologue.load)
        workspace = f.workspace(self.workspace, schedule.thread_bytes, is_shared=schedule.items > 1)
        # A prologue's source is all the kernel's buffers.
        arrays = f.start(self.a), f.start(self.b) if self.b else f.parameters[0], f.start(self.result), workspace
        call_macrokernel(f, unit, vectors, jobs, arrays, f.begin, f.end)
        if self.checked:
            self._write_checks(unit, self.checked)
        return [CompiledStage(f.name, schedule.items)]


def _copying(form: Form, copied: Sequence[bool]) -> Form:
    pairs = zip(form.operands, copied)
    return form._replace(operands=[x._replace(padding=x.padding or ()) if is_copied else x for x, is_copied in pairs])
