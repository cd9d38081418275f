"""A Jupyter-first workbench for XLA's HLO."""

import importlib
from typing import TYPE_CHECKING, Any

from xlabench.core import display

if TYPE_CHECKING:
    from xlabench import hlo, passes
    from xlabench.analysis.cost import cost
    from xlabench.analysis.diff import diff
    from xlabench.analysis.why import why
    from xlabench.backends import compare, compile, memory
    from xlabench.builder import Builder, computation
    from xlabench.core import Error, Layout, Literal, Shape
    from xlabench.evaluator import evaluate, trace
    from xlabench.investigate import blame_pass, check_against_xla, first_nan, load_dump, precision, shrink, sweep
    from xlabench.ir import Module
    from xlabench.passes.fusion import why_not_fused
    from xlabench.passes.pipeline import optimize
    from xlabench.text import load, parse
    from xlabench.text.jax_import import from_jax
    from xlabench.widgets import LayoutExplorer, Workbench

__all__ = [
    "Builder",
    "Error",
    "Layout",
    "LayoutExplorer",
    "Literal",
    "Module",
    "Shape",
    "Workbench",
    "blame_pass",
    "check_against_xla",
    "compare",
    "compile",
    "computation",
    "cost",
    "diff",
    "evaluate",
    "first_nan",
    "from_jax",
    "hlo",
    "load",
    "load_dump",
    "memory",
    "optimize",
    "parse",
    "passes",
    "precision",
    "shrink",
    "sweep",
    "trace",
    "why",
    "why_not_fused",
]

# Each layer loads when one of its names is first used, which keeps `import xlabench` quick.
_EXPORTS = {
    "core": ("Error", "Layout", "Literal", "Shape"),
    "ir": ("Module",),
    "text": ("load", "parse"),
    "builder": ("Builder", "computation"),
    "evaluator": ("evaluate", "trace"),
    "text.jax_import": ("from_jax",),
    "analysis.cost": ("cost",),
    "analysis.diff": ("diff",),
    "analysis.why": ("why",),
    "passes.pipeline": ("optimize",),
    "passes.fusion": ("why_not_fused",),
    "backends": ("compare", "compile", "memory"),
    "investigate": ("blame_pass", "check_against_xla", "first_nan", "load_dump", "precision", "shrink", "sweep"),
    "widgets": ("LayoutExplorer", "Workbench"),
}


def __getattr__(name: str) -> Any:
    if name in ("hlo", "passes"):
        return importlib.import_module(f"xlabench.{name}")
    for module, names in _EXPORTS.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"xlabench.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'xlabench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


display.set_renderer(lambda value: importlib.import_module("xlabench.views").html(value))
