"""Notebook widgets, each a thin shell over a plain state object."""

from xlabench.widgets.explorer import LayoutExplorer
from xlabench.widgets.workbench import Workbench

__all__ = ["LayoutExplorer", "Workbench"]
