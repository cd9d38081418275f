"""Layout assignment: `constraints` states the problem, `solver` solves it, `rewrite` applies the answer."""

from xlabench.passes.layout.assignment import LayoutAssignment

__all__ = ["LayoutAssignment"]
