"""How often the parts of a module run."""

from collections import Counter

from xlabench.analysis.schedule import sequential_bodies
from xlabench.analysis.trip_count import expected_trip_count
from xlabench.ir import Instruction, Module
from xlabench.ops import Trait


def trips_of(loop: Instruction) -> int | None:
    return expected_trip_count(loop.node, loop.body, loop.module.bodies)


def run_counts(module: Module) -> Counter[str]:
    """The runs of each computation in one of the module. Every branch counts, and a loop of unknown length once."""
    counts = Counter({module.entry_name: 1})
    for name in reversed(module.reachable):
        for caller in module.callers[name]:
            if caller.opcode == "while":
                trips = trips_of(caller)
                counts[name] += counts[caller.body.name] * (1 if trips is None else trips)
            elif not caller.node.has(Trait.APPLIES_SCALARS | Trait.CONTINUES):
                counts[name] += counts[caller.body.name]
    return counts


def kernels_in(module: Module) -> list[Instruction]:
    """Of a module that XLA has compiled, the instructions that do work when it runs."""
    idle = Trait.CONTROL_FLOW | Trait.GIVEN | Trait.FORWARDS | Trait.CONTINUES
    bodies = sequential_bodies(module)
    return [Instruction(module, body, node) for body in bodies for node in body.nodes if not node.has(idle)]
