"""Evaluating less than a computation: one instruction, or one op on literals."""

from collections.abc import Mapping
from typing import Any

from xlabench.builder import Builder
from xlabench.core import Error, EvaluationError, Literal, Shape, ShapeError, Value, did_you_mean
from xlabench.core.literal import conform
from xlabench.evaluator.api import evaluate
from xlabench.evaluator.interpreter import Interpreter, describe
from xlabench.evaluator.preflight import check_fits, check_stated
from xlabench.ir import Instruction, verify
from xlabench.ir.graph import post_order
from xlabench.ops import RunOptions
from xlabench.ops.numeric import owned, row_major


def evaluate_instruction(
    instruction: Instruction, substitutions: Mapping[str | Instruction, Any] | None = None, **options: Any
) -> Literal:
    """One instruction's value. Each operand must be a constant, or have a value in `substitutions`.

    It takes the keywords of `evaluate`.
    """
    if not isinstance(instruction, Instruction):
        raise EvaluationError(f'expected an instruction such as module["add.1"], got {type(instruction).__name__}')
    module = instruction.module
    verify(module)
    check_stated(instruction.node, instruction.body.name)
    for name in post_order(instruction.node.callees, lambda name: module.bodies[name].callees):
        for inner in module.bodies[name].nodes:
            check_stated(inner, name)
    given = {
        key.name if isinstance(key, Instruction) else str(key).lstrip("%"): v
        for key, v in (substitutions or {}).items()
    }
    node, operands = instruction.node, instruction.operands
    for name in given.keys() - node.operands:
        raise EvaluationError(f"%{name} is not an operand of {describe(node)}{did_you_mean(name, node.operands)}")
    check_fits(node.shape.byte_size, describe(node))
    interpreter = Interpreter(module, RunOptions.of(**options))

    def value_of(operand: Instruction) -> Value:
        if operand.name in given:
            try:
                return row_major(conform(given[operand.name], operand.shape))
            except ShapeError as error:
                raise EvaluationError(f"the value for %{operand.name}: {error}") from None
        if operand.opcode != "constant":
            raise EvaluationError(
                f"cannot run {describe(node)} alone: %{operand.name} is not a constant, and has no substitute"
            )
        return interpreter.run_node(operand.node, (), ())

    values = list(map(value_of, operands))
    return Literal(node.shape, owned(interpreter.run_node(node, [operand.shape for operand in operands], values)))


def try_evaluate_instruction(
    instruction: Instruction, substitutions: Mapping[str | Instruction, Any] | None = None, **options: Any
) -> Literal | None:
    """As `evaluate_instruction`, but None where the instruction cannot be evaluated."""
    try:
        return evaluate_instruction(instruction, substitutions, **options)
    except Error:
        return None


def evaluate_op(opcode: str, *operands: Any, shape: Shape | str | None = None, **attributes: Any) -> Literal:
    """One op on literals or arrays, such as `evaluate_op("dot", a, b, lhs_contracting_dims=[1], ...)`.

    Attributes are spelt as in HLO text. `shape` states the result, for an op such as `convert` that needs it.
    """
    builder = Builder(opcode)
    return evaluate(builder.build(builder.add(opcode, *map(builder.constant, operands), shape=shape, **attributes)))
