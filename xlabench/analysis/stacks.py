"""The arrays in which a `lax.scan` stacks a value of each iteration, such as what it keeps for the backward pass."""

from xlabench.core.shape import ShapeIndex
from xlabench.ir import Body, Computation, Instruction, Node
from xlabench.ops import Trait

_PACKING = ("broadcast", "concatenate")


def writes_row(node: Node, body: Body) -> bool:
    """Whether it is `stack[i] = value`."""
    if node.opcode != "dynamic-update-slice" or not node.shape.rank:
        return False
    return body[node.operands[1]].shape.dimensions == (1, *node.shape.dimensions[1:])


def stacked_value(instruction: Instruction, index: ShapeIndex = ()) -> Instruction:
    """What computes the rows of an array in an instruction's result, if that is a stack, and else the instruction."""
    at, is_stack, callers, seen = instruction, False, list[Instruction](), set()
    while (at, index) not in seen:
        seen.add((at, index))
        if at.opcode == "while":
            at = Computation(at.module, at.module.bodies[at.node.attrs["body"]]).root
        elif at.node.has(Trait.CONTINUES):
            at, index = _operand(at, 0), (1, *index)
        elif at.node.has(Trait.CALLS | Trait.ASYNCHRONOUS) and at.node.callees:
            index = index[1:] if at.node.has(Trait.ASYNCHRONOUS) else index  # A start gives (operands, result, ...).
            callers.append(at)
            at = at.called_computations[0].root
        elif at.opcode == "parameter" and callers:
            at = _operand(callers.pop(), at.node.attrs["number"])
        elif at.opcode == "parameter" and _in_loop(at):  # The carry is what the iteration before gave.
            at = at.computation.root
        elif at.opcode == "get-tuple-element":
            at, index = _operand(at, 0), (at.node.attrs["index"], *index)
        elif at.opcode == "tuple" and index:
            at, index = _operand(at, index[0]), index[1:]
        elif not is_stack and writes_row(at.node, at.body) and _in_loop((*callers, at)[0]):
            at, is_stack = _operand(at, 1), True
        elif at.opcode in ("reshape", "bitcast", "copy", "convert") or (is_stack and at.opcode in _PACKING):
            at = _operand(at, 0)
        else:
            break
    return at if is_stack else instruction


def _operand(instruction: Instruction, number: int) -> Instruction:
    return Instruction(instruction.module, instruction.body, instruction.body[instruction.node.operands[number]])


def _in_loop(instruction: Instruction) -> bool:
    name = instruction.body.name
    return any(caller.node.attrs.get("body") == name for caller in instruction.module.callers[name])
