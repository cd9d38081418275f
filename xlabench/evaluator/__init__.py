"""The reference semantics."""

from xlabench.evaluator.api import bind_arguments, evaluate
from xlabench.evaluator.interpreter import Frame, Interpreter, Observer

__all__ = ["Frame", "Interpreter", "Observer", "bind_arguments", "evaluate"]
