"""The time of XLA's kernels on a card that is not there."""

from __future__ import annotations

from dataclasses import dataclass

from xlabench.analysis.cost import Cost, cost
from xlabench.analysis.executions import kernels_in, run_counts
from xlabench.analysis.rollup import RolledUp
from xlabench.backends.gpu.cards import LAUNCH_SECONDS, Card
from xlabench.backends.timing import KernelProfile, Profile, Timing
from xlabench.backends.units import seconds_text, text_table
from xlabench.backends.xla.profiles import roofline_of
from xlabench.core import Displayable
from xlabench.ir import Instruction, Module
from xlabench.ops import Trait

_ROWS_SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False)
class XlaEstimate(RolledUp[float], Displayable):
    """A roofline model of each of XLA's kernels on a card. Nothing in it was measured."""

    module: Module
    card: Card
    kernels: tuple[KernelProfile, ...]
    notes: tuple[str, ...]
    """What it leaves out."""

    @property
    def seconds(self) -> float:
        return sum(kernel.time.median for kernel in self.kernels)

    def figures(self) -> list[tuple[Instruction, float]]:
        return self.as_profile().figures()

    def as_profile(self) -> Profile:
        return Profile(self.module, "xla-gpu", Timing((self.seconds,)), self.kernels, roofline_of(self.card))

    def __repr__(self) -> str:
        title = f"{self.module.name} on the {self.card.name}: an estimate of {seconds_text(self.seconds)}, not measured"
        rows = [(seconds_text(k.time.median), k.name, k.instruction.scope) for k in self.as_profile().slowest]
        return "\n".join([title, text_table((">", "", ""), rows, _ROWS_SHOWN), *self.notes])


def estimate_on(module: Module, card: Card) -> XlaEstimate:
    """Each kernel takes the slower of its arithmetic and its memory traffic at their peaks, and a launch."""
    counted, counts, kernels = cost(module), run_counts(module), []
    for each in kernels_in(module):
        if (runs := counts[each.body.name]) and not _communicates(each):
            flops, moved = counted.by_path[each.path]
            seconds = LAUNCH_SECONDS + max(flops / _peak_flops(each, card), moved / card.bytes_per_second)
            kernels.append(KernelProfile(each, Timing((runs * seconds,)), runs, runs * flops, runs * moved))
    notes = notes_on_loops(counted)
    if any(map(_communicates, module.instructions)):
        notes.append("Collectives are not counted; xb.communication estimates them.")
    return XlaEstimate(module, card, tuple(kernels), tuple(notes))


def notes_on_loops(counted: Cost) -> list[str]:
    return ["A loop whose trip count depends on data counts as one iteration."] if counted.uncounted_loops else []


def _communicates(instruction: Instruction) -> bool:
    inside = (node for part in instruction.called_computations for node in part.body.nodes)
    is_async = instruction.node.has(Trait.ASYNCHRONOUS)
    return any(node.has(Trait.COLLECTIVE) for node in (instruction.node, *(inside if is_async else ())))


def _peak_flops(kernel: Instruction, card: Card) -> float:
    inside = [kernel]
    for each in inside:
        if each.node.has(Trait.CONTRACTION) or (each.opcode == "custom-call" and len(each.operands) > 1):
            is_exact = "highest" in str(each).lower()
            return card.product_flops(each.operands[0].shape.element_type, tf32=not is_exact)
        inside += each.fused_instructions
    return card.f64_flops if any(each.shape.element_type == "f64" for each in inside) else card.f32_flops
