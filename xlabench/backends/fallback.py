"""Runs a launch that has no kernel by the evaluator's rule."""

from collections.abc import Iterator, Sequence

from xlabench.core import Array, Literal, Shape, Value
from xlabench.evaluator import Interpreter
from xlabench.kernels.plan import Launch


def nest(shape: Shape, leaves: Iterator[Array]) -> Value:
    """Arrays from left to right as a value of this shape."""
    return tuple([nest(element, leaves) for element in shape.elements]) if shape.is_tuple else next(leaves)


def run_fallback(interpreter: Interpreter, launch: Launch, inputs: Sequence[Array]) -> list[Array]:
    """The launch's outputs, as logical arrays that may be views of its inputs."""
    leaves = iter(inputs)
    operands = [nest(shape, leaves) for shape in launch.operand_shapes]
    return Literal(launch.node.shape, interpreter.run_node(launch.node, launch.operand_shapes, operands)).leaves()
