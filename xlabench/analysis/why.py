"""Where an instruction came from, and why."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from xlabench.analysis.copies import layout_chains, why_not_in_place
from xlabench.core import Displayable, Error
from xlabench.ir import Instruction, Module, Source, Step
from xlabench.ir.module import check_module

CONFLICT = "conflict"
"""The rule of a step that made a copy where two chains of layout constraints met."""
LINK, MEETS = ", so ", "; "
"""What joins the links of a chain in such a step's note, and what joins the two chains."""


class Lineage(NamedTuple):
    """An instruction's way through the passes of another compiler."""

    steps: tuple[Step, ...]
    forms: tuple[Instruction, ...]
    """What it was on the way, the latest first."""
    is_original: bool
    """Whether the earliest form is in the compiler's input."""


LINEAGES: weakref.WeakKeyDictionary[Module, Callable[[Instruction], Lineage]] = weakref.WeakKeyDictionary()
"""How to follow an instruction back, for each module that is a step of XLA's."""


@dataclass(frozen=True, repr=False)
class Why(Displayable):
    """The history of one instruction."""

    instruction: Instruction
    steps: tuple[Step, ...]
    """The latest things that passes did to it, oldest first. Empty if it is as it was loaded or built."""
    originals: tuple[str, ...]
    """The instructions of the loaded or built module that it stands for, each as `computation/name`."""
    source: Source | None
    chains: tuple[tuple[str, ...], ...] = ()
    """For a copy that changes a layout: why its operand has the one, and why its user needs the other."""
    reason: str | None = None
    """For any other copy of XLA's: what forbids using its operand's own buffer."""

    @property
    def summary(self) -> str:
        """One sentence."""
        instruction = self.instruction
        if self.chains:
            return MEETS.join(chain[0] for chain in self.chains)
        if self.reason:
            return self.reason
        if self.steps:
            return f"{instruction.name} was last rewritten by {_describe(self.steps[-1])}"
        text = f"{instruction.name} is as it was loaded or built"
        if instruction.opcode == "copy" and (before := instruction.operands[0].shape) != instruction.shape:
            return f"{text}; it turns {before} into {instruction.shape}"
        return text

    def __repr__(self) -> str:
        lines = [repr(self.instruction)]
        for step in self.steps:
            is_explained = step.rule == CONFLICT and self.chains
            text = f"{step.pass_name}: two chains of constraints met" if is_explained else _describe(step)
            lines.append(f"  {text}")
        for label, chain in zip(("it has", "it needs"), self.chains):
            lines += [f"    {label}: {chain[0]}", *(f"      so {link}" for link in chain[1:])]
        if self.reason:
            lines.append(f"    because {self.reason}")
        if self.steps and self.originals:
            lines.append(f"  from {', '.join(self.originals)}")
        elif not (self.steps or self.chains or self.reason):
            lines.append(f"  {self.summary}")
        if self.source:
            lines.append(f"  at {self.source}" + (f" in {self.source.function}" if self.source.function else ""))
        return "\n".join(lines)


def why(module: Module, name: str | Instruction) -> Why:
    """Explain which passes made an instruction, from which original instructions and which line of Python.

    Args:
        module: A module after xlabench's passes, one that XLA has compiled, or a step of a dump.
        name: An instruction of it, inside a fusion or not, or one of the module as it was before the passes.

    Returns:
        Its history. For a copy it says who wanted each layout, or which later read forbids an update in place.

    Example:
        >>> module = xb.optimize(xb.computation("f32[4]")(lambda x: x * x + x))
        >>> xb.why(module, module.entry.root).steps[0].pass_name
        'fusion'
    """
    check_module(module)
    is_of_input = isinstance(name, Instruction) and module in LINEAGES and name.module not in LINEAGES
    instruction = module[name] if name in module and not is_of_input else _heir(module, name)
    if module in LINEAGES or (module.header.is_scheduled and not instruction.node.origin):
        return _why_in_xla(instruction)
    steps, originals = instruction.node.origin or ((), (instruction.path,))
    conflicts = [step for step in steps if step.rule == CONFLICT and instruction.opcode == "copy"]
    return Why(instruction, steps, originals, instruction.source, _chains(conflicts[-1]) if conflicts else ())


def _why_in_xla(instruction: Instruction) -> Why:
    follow = LINEAGES.get(instruction.module)
    steps, forms, is_original = follow(instruction) if follow else Lineage((), (instruction,), True)
    originals = (forms[-1].path,) if is_original else ()
    source = next((each.source for each in (*forms, *forms[-1].operands) if each.source), None)
    # A layout's reasons are plainest where the copy was made, and a buffer's where it is in the end.
    copies = [each for each in forms if each.opcode == "copy"]
    if copies and (chains := layout_chains(copies[-1]) or layout_chains(copies[0])):
        return Why(instruction, steps, originals, source, chains)
    is_by_xla = instruction.module.header.is_scheduled or not is_original
    return Why(instruction, steps, originals, source, (), why_not_in_place(copies[0]) if copies and is_by_xla else None)


def _heir(module: Module, name: str | Instruction) -> Instruction:
    """What an instruction of the loaded or built module became."""
    path = name.path if isinstance(name, Instruction) else str(name).replace("%", "")
    if isinstance(name, Instruction) and module in LINEAGES:  # Of XLA's, only the metadata tells.
        heirs = [each for each in module.instructions if _traced(each) == _traced(name) and each.opcode != "fusion"]
        heirs = [each for each in heirs if each.opcode == name.opcode] or heirs
    else:
        made = ((each, each.node.origin.originals) for each in module.instructions if each.node.origin)
        heirs = [each for each, originals in made if any(path in (old, old.rpartition("/")[2]) for old in originals)]
    # Fusion moves an instruction into another computation under its own name.
    heirs = [each for each in heirs if each.name == path.rpartition("/")[2]] or heirs
    if len(heirs) > 1:
        raise Error(f"passes have replaced {path}; ask about one of {', '.join(each.path for each in heirs[:5])}")
    return heirs[0] if heirs else module[name]


def _traced(instruction: Instruction) -> tuple[str, tuple[Source, ...]]:
    return instruction.metadata.op_name or instruction.name, instruction.stack[:1]


def _chains(step: Step) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(chain.split(LINK)) for chain in step.note.split(MEETS))


def _describe(step: Step) -> str:
    return step.pass_name + (f" ({step.rule})" if step.rule else "") + (f": {step.note}" if step.note else "")
