"""Where an array comes from, through tuples, calls and loops."""

from xlabench.core.shape import ShapeIndex
from xlabench.ir import Computation, Instruction
from xlabench.ops import Trait
from xlabench.ops.control import branches

Position = tuple[Instruction, ShapeIndex]
"""An array in an instruction's result, as XLA's `HloPosition`."""


def forwarded_from(position: Position) -> list[Position]:
    """Where the same array was one step earlier, if it is only handed on. A loop's body comes before its operand."""
    at, index = position
    node = at.node
    if node.opcode == "get-tuple-element":
        return [(operand(at, 0), (node.attrs["index"], *index))]
    if node.opcode == "tuple" and index and index[0] < len(node.operands):
        return [(operand(at, index[0]), index[1:])]
    if node.opcode == "while":
        return [(Computation(at.module, at.module.bodies[node.attrs["body"]]).root, index), (operand(at, 0), index)]
    if node.opcode == "parameter":
        return [(_passed(caller, at), index) for caller in at.module.callers[at.body.name] if _runs_whole(caller)]
    if node.has(Trait.PASSES_THROUGH | Trait.CONTINUES):  # An asynchronous start gives (operands, result, ...).
        return [(operand(at, 0), (1, *index) if node.has(Trait.CONTINUES) else index)]
    if _runs_whole(at):
        return [
            (callee.root, index[1:] if node.has(Trait.ASYNCHRONOUS) else index) for callee in at.called_computations
        ]
    return []


def operand(instruction: Instruction, number: int) -> Instruction:
    """Without the cost of listing a wide tuple's."""
    return Instruction(instruction.module, instruction.body, instruction.body[instruction.node.operands[number]])


def _runs_whole(caller: Instruction) -> bool:
    """Whether its computations take its operands and give its result, unlike a reducer."""
    node = caller.node
    starts = node.has(Trait.ASYNCHRONOUS) and not node.has(Trait.COLLECTIVE | Trait.CONTINUES)
    return starts or node.has(Trait.CONTROL_FLOW | Trait.CALLS)


def _passed(caller: Instruction, parameter: Instruction) -> Instruction:
    if caller.opcode == "while":
        return caller
    if caller.opcode == "conditional":
        return operand(caller, 1 + branches(caller.node.attrs).index(parameter.body.name))
    return operand(caller, parameter.node.attrs["number"])
