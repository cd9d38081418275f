"""Takes docs/images/workbench.png: `python -m tests.browser.screenshot`, on an idle machine, since it shows times."""

import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.browser.lab import ROOT, jupyter_lab, settle

CELL = """
import xlabench as xb
from xlabench import hlo

@xb.computation("f32[2048,1024]", "f32[2048,1024]")
def biased_softmax(x, bias):
    z = hlo.tanh(x + bias)
    e = hlo.exponential(z - z.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)

xb.Workbench(biased_softmax)
"""


def main():
    with tempfile.TemporaryDirectory() as folder, jupyter_lab(Path(folder), scale=1.5) as lab:
        lab.run("workbench.ipynb", CELL.strip())
        panel = lab.panel()
        settle(panel)
        panel.get_by_label("Layout of bias", exact=True).select_option("{0,1}")
        panel.locator(".xb-line > b", has_text="copy").first.click()
        expect(panel.locator(".xb-at-inspector")).to_contain_text("The layout that is needed")
        settle(panel)
        lab.page.mouse.move(0, 0)
        panel.screenshot(path=ROOT / "docs/images/workbench.png")


if __name__ == "__main__":
    main()
