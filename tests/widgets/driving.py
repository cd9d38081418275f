"""Using a widget as its page does, without a browser."""

import xlabench as xb
from tests.views.checks import Page
from xlabench import hlo

PATIENCE = 120


@xb.computation("f32[32,32]", "f32[32,32]")
def activation(a, b):
    x = a + b
    return hlo.tanh(x) * hlo.exponential(x * 1)


def click(widget, action, key=None, value=None):
    widget._handle_custom_msg({"action": action, "key": key, "value": value}, [])


def region(widget, name, *, wait=True):
    """A region as last sent to the page."""
    if wait and isinstance(widget, xb.Workbench):
        widget.wait(PATIENCE)
    widget._flush()
    return Page(widget._sent[name])
