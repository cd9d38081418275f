"""Evaluating less than a computation: one instruction, or one op on literals."""

from collections.abc import Mapping
from typing import Any, Unpack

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
from xlabench.ops.options import RunKeywords


def evaluate_instruction(
    instruction: Instruction,
    substitutions: Mapping[str | Instruction, Any] | None = None,
    **options: Unpack[RunKeywords],
) -> Literal:
    """Evaluate one instruction on its own.

    Args:
        instruction: Such as `module["add.1"]`.
        substitutions: A value for each operand that is not a constant, by its name or handle.
        **options: The keywords of `evaluate`.

    Returns:
        The instruction's value.

    Example:
        >>> module = xb.parse("x = f32[] parameter(0)  ROOT y = f32[] negate(x)")
        >>> xb.evaluate_instruction(module["y"], {"x": 2})
        f32[] -2.
    """
    if not isinstance(instruction, Instruction):
        raise EvaluationError(f'expected an instruction such as module["add.1"], got {type(instruction).__name__}')
    module = instruction.module
    verify(module)
    check_stated(instruction.node, instruction.body.name)
    for name in post_order(instruction.node.callees, lambda name: module.bodies[name].callees):
        for inner in module.bodies[name].nodes:
            check_stated(inner, name)
    if not isinstance(substitutions := {} if substitutions is None else substitutions, Mapping):
        raise EvaluationError(f"substitutions is a dict such as {{'x': 2}}, not a {type(substitutions).__name__}")
    given = {key.name if isinstance(key, Instruction) else str(key).lstrip("%"): v for key, v in substitutions.items()}
    node, operands = instruction.node, instruction.operands
    for name in given.keys() - node.operands:
        raise EvaluationError(f"%{name} is not an operand of {describe(node)}{did_you_mean(name, node.operands)}")
    check_fits(node.shape.byte_size, describe(node))
    interpreter = Interpreter(module, RunOptions().updated(options))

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
    instruction: Instruction,
    substitutions: Mapping[str | Instruction, Any] | None = None,
    **options: Unpack[RunKeywords],
) -> Literal | None:
    """Evaluate one instruction on its own, if that can be done.

    Args:
        instruction, substitutions, **options: As for `evaluate_instruction`.

    Returns:
        The instruction's value, or None where `evaluate_instruction` would raise an `xb.Error`.

    Example:
        >>> module = xb.parse("x = f32[] parameter(0)  ROOT y = f32[] negate(x)")
        >>> xb.try_evaluate_instruction(module["y"]) is None
        True
    """
    try:
        return evaluate_instruction(instruction, substitutions, **options)
    except Error:
        return None


def evaluate_op(opcode: str, *operands: Any, shape: Shape | str | None = None, **attributes: Any) -> Literal:
    """Evaluate one op on literals or arrays.

    Args:
        opcode: As in HLO text, such as "dot".
        *operands: Literals, arrays or numbers.
        shape: The result's, for an op such as `convert` that needs it stated.
        **attributes: Spelt as in HLO text.

    Returns:
        The op's value.

    Example:
        >>> xb.evaluate_op("dot", [1.0, 2.0], [3.0, 4.0], lhs_contracting_dims=[0], rhs_contracting_dims=[0])
        f32[] 11.
    """
    builder = Builder(opcode)
    return evaluate(builder.build(builder.add(opcode, *map(builder.constant, operands), shape=shape, **attributes)))
