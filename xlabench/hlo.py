"""One function for each HLO opcode, for use inside `@xb.computation` or with an `xb.Builder`."""

from xlabench.builder.elementwise import exponential, tanh

__all__ = ["exponential", "tanh"]
