"""Pictures of modules, values, layouts and results, as HTML and SVG that need no script or network."""

from xlabench.views import cost, diff, estimates, generated_code, investigations, sharding, trace, why  # noqa: F401  Each registers its types' views.
from xlabench.views.document import report
from xlabench.views.element_bits import bits
from xlabench.views.errors import side_by_side
from xlabench.views.figures import plot
from xlabench.views.graphs import graph
from xlabench.views.page import html as html
from xlabench.views.shapes import layout
from xlabench.views.timings import chrome_trace

__all__ = ["bits", "chrome_trace", "graph", "layout", "plot", "report", "side_by_side"]
