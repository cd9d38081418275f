"""The widgets in real JupyterLab. Every test also demands no console error and no request off the machine."""

import json
import os

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser.lab import ROOT, find_browser, jupyter_lab, settle

SMALL = """
import xlabench as xb
from xlabench import hlo

module = xb.computation("f32[64,64]", "f32[64,64]")(lambda a, b: hlo.tanh(a * 1 + b) * b)
bench = xb.Workbench(module)
bench
"""


@pytest.fixture(scope="module")
def running_lab(tmp_path_factory):
    if find_browser() is None:
        reason = "no chromium on PATH; on Debian, apt install chromium"
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(reason)
    with jupyter_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def lab(running_lab):
    yield running_lab
    errors, running_lab.errors = running_lab.errors, []
    assert errors == [] and running_lab.outside_requests == []


def figure(panel, name):
    return panel.locator(f"[data-figure={name}]")


def visit(panel, tab):
    panel.get_by_role("button", name=tab, exact=True).first.click()
    view = panel.locator(f".xb-view[data-key={tab.lower()}]")
    expect(view).to_be_visible()
    return view


def test_the_tour_runs_and_a_pass_changes_its_hlo(lab):
    tour = nbformat.read(ROOT / "notebooks/01_tour.ipynb", as_version=4)
    for cell in tour.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    lab.open("tour.ipynb", tour)
    lab.command("notebook:run-all-cells")
    panel = lab.page.locator(".xb-panel.live:has(.xb-strip)").first
    fusions = panel.locator(".xb-view .xb-line:not(.removed) > b", has_text="fusion")
    expect(fusions).not_to_have_count(0)
    panel.get_by_label("fusion", exact=True).uncheck()
    expect(fusions).to_have_count(0)
    expect(figure(panel, "kernels")).to_contain_text("▲")
    expect(figure(panel, "peak_bytes")).to_contain_text("▲")
    settle(panel)
    expect(figure(panel, "time")).to_contain_text("±")
    expect(lab.page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)


def test_the_controls_and_each_tab(lab):
    lab.run("controls.ipynb", SMALL, 'xb.LayoutExplorer("f32[2,3]")')
    panel = lab.panel()
    view, inspector = panel.locator(".xb-view"), panel.locator(".xb-at-inspector")

    panel.get_by_label("Layout of b", exact=True).select_option("{0,1}")
    expect(view.locator("mark").first).to_have_text("{0,1}")
    expect(visit(panel, "Layout")).to_contain_text("dim 0 → dim 1")
    panel.get_by_label("Layout of a", exact=True).select_option(label="other…")
    panel.get_by_label("Other layout of a").fill("{1,1}")
    lab.page.keyboard.press("Enter")
    expect(panel.get_by_role("alert")).to_contain_text("repeats dimension 1")
    panel.get_by_role("button", name="Reset").click()
    expect(panel.get_by_role("alert")).to_have_count(0)
    expect(panel.get_by_label("Layout of b", exact=True)).to_have_value("")

    visit(panel, "HLO")
    panel.get_by_role("button", name="algsimp").click()
    expect(view.locator(".xb-line.removed")).to_have_count(3)
    panel.get_by_title("The stage before").click()
    expect(view.locator(".xb-line.removed")).to_have_count(0)
    panel.get_by_label("Stage", exact=True).press("End")
    expect(figure(panel, "kernels").locator(".xb-value")).to_have_text("1")

    view.locator(".xb-line > b", has_text="tanh").click()
    expect(inspector).to_contain_text("at cell:4. Used by multiply")
    for tab in ("Graph", "Memory", "Timings"):
        expect(visit(panel, tab).locator("svg .on").first).to_be_visible()
    with lab.page.expect_download() as download:
        panel.get_by_role("button", name="Save a trace").click()
    assert json.loads(download.value.path().read_text())["traceEvents"][1]["dur"] > 0
    expect(visit(panel, "Values")).to_contain_text("deviation")
    expect(visit(panel, "Code")).to_contain_text("define ")
    visit(panel, "Graph").get_by_text("parameter a").click(force=True)
    expect(inspector).to_contain_text("parameter(0)")
    view.locator("[data-open]").click()
    expect(view.locator("[data-open]")).to_contain_text("+")
    panel.get_by_label("Find an instruction").fill("add")
    lab.page.keyboard.press("Enter")
    expect(inspector.locator(".xb-line > b")).to_have_text("add")

    panel.get_by_label("Precision").select_option("bf16")
    expect(figure(panel, "error")).to_contain_text("▲")
    panel.get_by_text("Copy as code").click()
    assert "precision='bf16'" in lab.page.evaluate("navigator.clipboard.readText()")

    explorer = lab.panel(1)
    explorer.get_by_title("Swap these two").click()
    expect(explorer.get_by_label("Shape")).to_have_value("f32[2,3]{0,1}")
    explorer.get_by_label("Tiles").fill("2,2")
    lab.page.keyboard.press("Enter")
    expect(explorer).to_contain_text("wasted on padding")


def test_python_and_the_page_drive_each_other(lab):
    later = """
@xb.passes.rule("tanh")
def to_sine(term):
    return term.new("sine", term.operand)

bench.update(tab="memory");
"""
    lab.run("python.ipynb", SMALL, later)
    panel = lab.panel()
    expect(panel.locator(".xb-view")).to_contain_text("Live at the peak")
    panel.get_by_label("to-sine", exact=True).check()
    expect(visit(panel, "HLO")).to_contain_text("sine(")


def test_a_saved_notebook_has_a_picture_where_no_kernel_runs(lab):
    lab.run("saved.ipynb", SMALL, 'xb.LayoutExplorer("f32[2,3]")')
    lab.panel(1)
    pictures = lab.page.locator(".xb-panel.still:visible")
    expect(pictures).to_have_count(0)
    lab.command("docmanager:save")
    lab.open("reopened.ipynb", nbformat.read(lab.folder / "saved.ipynb", as_version=4))
    expect(pictures).to_have_count(2)
    for words in ("Peak memory", "algsimp", "tanh("):
        expect(pictures.first).to_contain_text(words)
    expect(pictures.last).to_contain_text("Logical array")
    lab.errors[:] = [error for error in lab.errors if "widget model not found" not in error]
