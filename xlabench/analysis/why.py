"""Where an instruction came from, and why."""

from dataclasses import dataclass

from xlabench.core import Displayable, Error
from xlabench.ir import Instruction, Module, Source, Step
from xlabench.ir.module import check_module

CONFLICT = "conflict"
"""The rule of a step that made a copy where two chains of layout constraints met."""
LINK, MEETS = ", so ", "; "
"""What joins the links of a chain in such a step's note, and what joins the two chains."""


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
    """For a copy that layout assignment made: why its operand has one layout, and why its user needs another."""

    @property
    def summary(self) -> str:
        """One sentence."""
        instruction = self.instruction
        if self.chains:
            return MEETS.join(chain[0] for chain in self.chains)
        if self.steps:
            return f"{instruction.name} was last rewritten by {_describe(self.steps[-1])}"
        text = f"{instruction.name} is as it was loaded or built"
        if instruction.opcode == "copy" and (before := instruction.operands[0].shape) != instruction.shape:
            return f"{text}; it turns {before} into {instruction.shape}"
        return text

    def __repr__(self) -> str:
        lines = [repr(self.instruction)]
        for step in self.steps:
            if step.rule == CONFLICT and self.chains:
                lines.append(f"  {step.pass_name}: two chains of constraints met")
                for label, chain in zip(("it has", "it needs"), _chains(step)):
                    lines += [f"    {label}: {chain[0]}", *(f"      so {link}" for link in chain[1:])]
            else:
                lines.append(f"  {_describe(step)}")
        lines.append(f"  from {', '.join(self.originals)}" if self.steps and self.originals else f"  {self.summary}")
        if self.source:
            lines.append(f"  at {self.source}" + (f" in {self.source.function}" if self.source.function else ""))
        return "\n".join(lines)


def why(module: Module, name: str | Instruction) -> Why:
    """Which passes and rules made an instruction, from which original instructions and which line of Python."""
    check_module(module)
    instruction = module[name] if name in module else _heir(module, name)
    steps, originals = instruction.node.origin or ((), (instruction.path,))
    conflicts = [step for step in steps if step.rule == CONFLICT and instruction.opcode == "copy"]
    return Why(instruction, steps, originals, instruction.source, _chains(conflicts[-1]) if conflicts else ())


def _heir(module: Module, name: str | Instruction) -> Instruction:
    """What an instruction of the loaded or built module became."""
    path = name.path if isinstance(name, Instruction) else str(name).replace("%", "")
    heirs = [
        each
        for computation in module.computations
        for each in computation.instructions
        if each.node.origin and any(path in (old, old.rpartition("/")[2]) for old in each.node.origin.originals)
    ]
    # Fusion moves an instruction into another computation under its own name.
    heirs = [each for each in heirs if each.name == path.rpartition("/")[2]] or heirs
    if len(heirs) > 1:
        raise Error(f"passes have replaced {path}; ask about one of {', '.join(each.path for each in heirs[:5])}")
    return heirs[0] if heirs else module[name]


def _chains(step: Step) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(chain.split(LINK)) for chain in step.note.split(MEETS))


def _describe(step: Step) -> str:
    return step.pass_name + (f" ({step.rule})" if step.rule else "") + (f": {step.note}" if step.note else "")
