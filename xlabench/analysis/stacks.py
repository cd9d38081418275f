"""The arrays in which a `lax.scan` stacks a value of each iteration, such as what it keeps for the backward pass."""

from xlabench.analysis.forwarding import forwarded_from, operand
from xlabench.analysis.walks import reached
from xlabench.core.shape import ShapeIndex
from xlabench.ir import Body, Instruction, Node

_SAME_VALUES = ("reshape", "bitcast", "copy", "convert")
_PACKING = ("broadcast", "concatenate")


def writes_row(node: Node, body: Body) -> bool:
    """Whether it is `stack[i] = value`."""
    if node.opcode != "dynamic-update-slice" or not node.shape.rank:
        return False
    return body[node.operands[1]].shape.dimensions == (1, *node.shape.dimensions[1:])


def stacked_value(instruction: Instruction, index: ShapeIndex = ()) -> Instruction:
    """What computes the rows of an array in an instruction's result, if that is a stack, and else the instruction."""
    at, is_stack, seen = instruction, False, set()
    while (at, index) not in seen:
        seen.add((at, index))
        if earlier := forwarded_from((at, index)):
            at, index = earlier[0]
        elif not is_stack and writes_row(at.node, at.body) and _in_loop(at):
            at, is_stack = operand(at, 1), True
        elif at.opcode in _SAME_VALUES or (is_stack and at.opcode in _PACKING):
            at = operand(at, 0)
        else:
            break
    return at if is_stack else instruction


def _in_loop(instruction: Instruction) -> bool:
    callers = instruction.module.callers
    around = reached(callers[instruction.body.name], lambda caller: callers[caller.body.name])
    return any(caller.opcode == "while" for caller in around)
