"""A Jupyter-first workbench for XLA's HLO."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from xlabench import display

if TYPE_CHECKING:
    from xlabench import hlo as hlo
    from xlabench import passes as passes
    from xlabench import views as views
    from xlabench.analysis.device_cost import cost as cost
    from xlabench.analysis.why import why as why
    from xlabench.backends import compare as compare
    from xlabench.backends import compile as compile
    from xlabench.backends import memory as memory
    from xlabench.backends import trace as trace
    from xlabench.backends.gpu.estimates import estimate as estimate
    from xlabench.backends.xla.jax_export import to_jax as to_jax
    from xlabench.backends.xla.profiles import load_profile as load_profile
    from xlabench.builder import Builder as Builder
    from xlabench.builder import Tracer as Tracer
    from xlabench.builder import computation as computation
    from xlabench.core import Error as Error
    from xlabench.core import Layout as Layout
    from xlabench.core import Literal as Literal
    from xlabench.core import ProgramShape as ProgramShape
    from xlabench.core import Shape as Shape
    from xlabench.evaluator import evaluate as evaluate
    from xlabench.evaluator import evaluate_instruction as evaluate_instruction
    from xlabench.evaluator import evaluate_op as evaluate_op
    from xlabench.evaluator import try_evaluate_instruction as try_evaluate_instruction
    from xlabench.investigate.accuracy import precision as precision
    from xlabench.investigate.against_xla import check_against_xla as check_against_xla
    from xlabench.investigate.blame import blame_pass as blame_pass
    from xlabench.investigate.checkpointing import rematerialize as rematerialize
    from xlabench.investigate.differences import diff as diff
    from xlabench.investigate.dump import load_dump as load_dump
    from xlabench.investigate.nan.api import first_nan as first_nan
    from xlabench.investigate.shrinking import shrink as shrink
    from xlabench.investigate.side_by_side import compare_backends as compare_backends
    from xlabench.investigate.surgery import extract_instruction as extract_instruction
    from xlabench.investigate.surgery import replace_instruction as replace_instruction
    from xlabench.investigate.sweeps import sweep as sweep
    from xlabench.investigate.traffic import communication as communication
    from xlabench.ir import Module as Module
    from xlabench.passes.fusion import why_not_fused as why_not_fused
    from xlabench.passes.pipeline import optimize as optimize
    from xlabench.spmd import with_shardings as with_shardings
    from xlabench.text import load as load
    from xlabench.text import parse as parse
    from xlabench.text.jax_import import from_jax as from_jax
    from xlabench.widgets import LayoutExplorer as LayoutExplorer
    from xlabench.widgets import Workbench as Workbench

# Each layer loads when one of its names is first used, which keeps `import xlabench` quick.
_EXPORTS = {
    "core": ("Error", "Layout", "Literal", "ProgramShape", "Shape"),
    "ir": ("Module",),
    "text": ("load", "parse"),
    "builder": ("Builder", "Tracer", "computation"),
    "evaluator": ("evaluate", "evaluate_instruction", "evaluate_op", "try_evaluate_instruction"),
    "text.jax_import": ("from_jax",),
    "analysis.device_cost": ("cost",),
    "spmd": ("with_shardings",),
    "analysis.why": ("why",),
    "passes.pipeline": ("optimize",),
    "passes.fusion": ("why_not_fused",),
    "backends": ("compare", "compile", "memory", "trace"),
    "backends.gpu.estimates": ("estimate",),
    "backends.xla.profiles": ("load_profile",),
    "backends.xla.jax_export": ("to_jax",),
    "investigate.accuracy": ("precision",),
    "investigate.against_xla": ("check_against_xla",),
    "investigate.blame": ("blame_pass",),
    "investigate.checkpointing": ("rematerialize",),
    "investigate.differences": ("diff",),
    "investigate.dump": ("load_dump",),
    "investigate.nan.api": ("first_nan",),
    "investigate.shrinking": ("shrink",),
    "investigate.side_by_side": ("compare_backends",),
    "investigate.surgery": ("extract_instruction", "replace_instruction"),
    "investigate.sweeps": ("sweep",),
    "investigate.traffic": ("communication",),
    "widgets": ("LayoutExplorer", "Workbench"),
}
_SUBPACKAGES = ("hlo", "passes", "views")

__all__ = sorted([*_SUBPACKAGES, *(name for names in _EXPORTS.values() for name in names)])


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"xlabench.{name}")
    for module, names in _EXPORTS.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"xlabench.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'xlabench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: Any) -> None:
    """Register the `%%hlo` magic. Importing xlabench in IPython does so too."""
    importlib.import_module("xlabench.magics").register(shell)


display.set_renderer(lambda value: importlib.import_module("xlabench.views").html(value))
if (_ipython := sys.modules.get("IPython")) and (_shell := _ipython.get_ipython()):
    load_ipython_extension(_shell)
