"""Evaluating a whole module."""

from collections.abc import Sequence
from typing import Any

from xlabench.core import EvaluationError, Literal, ShapeError, Value
from xlabench.core.literal import conform
from xlabench.evaluator.interpreter import Interpreter
from xlabench.ir import Module


def bind_arguments(module: Module, arguments: Sequence[Any]) -> list[Value]:
    """A user's arguments as values of the parameters' shapes."""
    parameters = module.entry_body.parameters
    if len(arguments) != len(parameters):
        names = ", ".join(p.name for p in parameters[:8]) + ", ..." * (len(parameters) > 8)
        raise EvaluationError(f"{module.name}({names}) takes {len(parameters)} arguments, got {len(arguments)}")
    values = []
    for number, (argument, parameter) in enumerate(zip(arguments, parameters)):
        try:
            values.append(conform(argument, parameter.shape))
        except ShapeError as error:
            raise EvaluationError(f"argument {number} ({parameter.name}): {error}") from None
    return values


def evaluate(module: Module, *arguments: Any, max_loop_iterations: int | None = None) -> Literal:
    """Run a module by the reference semantics: each instruction rounds to its own type."""
    interpreter = Interpreter(module, max_loop_iterations=max_loop_iterations)
    return Literal(module.signature.result, _owned(interpreter.run(bind_arguments(module, arguments))))


def _owned(value: Value) -> Value:
    """Rules give views of arguments and constants; the caller gets arrays of its own."""
    return tuple(map(_owned, value)) if isinstance(value, tuple) else value.copy()
