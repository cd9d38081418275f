"""The executors."""

from xlabench.backends.api import compare, compile, memory
from xlabench.backends.executable import Executable

__all__ = ["Executable", "compare", "compile", "memory"]
