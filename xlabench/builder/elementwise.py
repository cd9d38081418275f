"""Builder functions for elementwise ops."""

from xlabench.builder.tracer import Tracer


def exponential(x: Tracer) -> Tracer:
    """e to the power of x."""
    return x.builder.add("exponential", x)


def tanh(x: Tracer) -> Tracer:
    """The hyperbolic tangent."""
    return x.builder.add("tanh", x)
