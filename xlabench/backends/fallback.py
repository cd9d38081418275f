"""Runs a launch that has no kernel by the evaluator's rule."""

from collections.abc import Sequence

from xlabench.core import Array, Literal
from xlabench.core.nesting import nest
from xlabench.evaluator import Interpreter
from xlabench.kernels.plan import Launch


def run_fallback(interpreter: Interpreter, launch: Launch, inputs: Sequence[Array]) -> list[Array]:
    """The launch's outputs, as logical arrays that may be views of its inputs."""
    leaves = iter(inputs)
    operands = [nest(shape, leaves) for shape in launch.operand_shapes]
    return Literal(launch.node.shape, interpreter.run_node(launch.node, launch.operand_shapes, operands)).leaves()
