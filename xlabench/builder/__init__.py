"""The DSL that constructs computations."""

from xlabench.builder.builder import Builder, computation
from xlabench.builder.tracer import Tracer

__all__ = ["Builder", "Tracer", "computation"]
