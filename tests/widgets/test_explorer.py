import numpy as np
import pytest

import xlabench as xb
from tests.views.checks import Page
from tests.widgets.driving import click, region


def test_order_padding_and_tiles_change_the_shape_and_the_picture():
    explorer = xb.LayoutExplorer(np.arange(6, dtype=np.int32).reshape(2, 3))
    click(explorer, "swap", "1")
    click(explorer, "padding", "", "3 x 5")
    assert str(explorer.shape) == "s32[2,3]{0,1:PAD(3,5)}"
    assert "line 0 0 0,0 3 1,0 0 1 0,1" in region(explorer, "picture").text
    click(explorer, "padding", "", "")
    click(explorer, "tiles", "", "(2,2)(2,1)")
    assert explorer.shape.layout.tiles == ((2, 2), (2, 1))
    assert "tiles 2×2 then 2×1" in Page(explorer._repr_mimebundle_()[0]["text/html"]).text


@pytest.mark.parametrize(
    ("action", "text", "message"),
    [("padding", "1,1", "smaller than its size"), ("tiles", "two", "not a layout"), ("shape", "(f32[])", "one dense")],
)
def test_a_wrong_entry_is_shown_and_keeps_the_picture(action, text, message):
    explorer = xb.LayoutExplorer("f32[2,3]", "{0,1}")
    click(explorer, action, "", text)
    assert message in region(explorer, "problem").text and str(explorer.shape) == "f32[2,3]{0,1}"
    explorer.shape = "bf16[4]"
    assert region(explorer, "problem").text == "" and "bf16[4]" in region(explorer, "picture").text
