"""The widgets in real JupyterLab. Every test also demands no console error and no request off the machine."""

import itertools
import json
import os
import re

import IPython
import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser.lab import ROOT, find_browser, illegible, jupyter_lab, settle

WORKLOADS = ROOT / "benchmarks/workloads"
SMALL = """
import xlabench as xb
from xlabench import hlo

module = xb.computation("f32[64,64]", "f32[64,64]")(lambda a, b: hlo.tanh(a * 1 + b) * b)
bench = xb.Workbench(module)
bench
"""

OPENED = "ENTRY opened { x = f32[8] parameter(0)  ROOT y = f32[8] tanh(x) }"


@pytest.fixture(scope="module")
def running_lab(tmp_path_factory):
    if find_browser() is None:
        reason = "no chromium on PATH; on Debian, apt install chromium"
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(reason)
    folder = tmp_path_factory.mktemp("lab")
    (folder / "opened.hlo").write_text(OPENED)
    with jupyter_lab(folder, launcher=("xlabench", "lab", "opened.hlo", "--")) as lab:
        lab.page.wait_for_selector(".lm-mod-current:has-text('opened.ipynb')")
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


def test_lab_opens_a_file_with_its_workbench_drawn(lab):
    lab.command("docmanager:open", path="opened.ipynb")
    expect(lab.panel().locator(".xb-view")).to_contain_text("tanh(")


def test_the_tour_runs_and_its_copied_code_does_too(lab):
    tour = nbformat.read(ROOT / "notebooks/01_tour.ipynb", as_version=4)
    for cell in tour.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    lab.open("tour.ipynb", tour)
    lab.command("notebook:run-all-cells")
    panel = lab.page.locator(".xb-panel.live:visible:has(.xb-strip)").first
    fusions = panel.locator(".xb-view .xb-line:not(.removed) > b", has_text="fusion")
    expect(fusions).not_to_have_count(0)
    panel.get_by_label("fusion", exact=True).uncheck()
    expect(fusions).to_have_count(0)
    expect(figure(panel, "kernels")).to_contain_text("▲")
    expect(figure(panel, "peak_bytes")).to_contain_text("▲")
    settle(panel)
    expect(figure(panel, "time")).to_contain_text("±")
    kernels = figure(panel, "kernels").text_content()
    panel.get_by_text("Copy as code").click()
    lab.add_cell(lab.page.evaluate("navigator.clipboard.readText()"))
    expect(figure(lab.page.locator(".xb-panel.live:visible:has(.xb-strip)").nth(1), "kernels")).to_have_text(kernels)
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
    cell = "In[1]" if IPython.version_info >= (8,) else "a cell"
    expect(inspector).to_contain_text(f"{cell}, line 4. Used by multiply")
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


def saved_text(lab, name, words):
    """Presses Ctrl+S until the file has some words."""
    for _ in range(60):
        lab.page.keyboard.press("Control+s")
        lab.page.wait_for_timeout(500)
        if words in (text := (lab.folder / name).read_text()):
            return text
    pytest.fail(f"{name} was never saved with {words}")


def test_saving_works_from_a_control_and_what_has_no_kernel_says_so(lab):
    lab.run("saved.ipynb", SMALL, 'xb.LayoutExplorer("f32[2,3]")')
    explorer, panel = lab.panel(1), lab.panel()
    pictures, remarks = lab.page.locator(".xb-panel.still:visible"), lab.page.locator(".xb-inert:visible")
    explorer.get_by_title("Swap these two").click()
    visit(panel, "Graph")
    panel.get_by_label("fusion", exact=True).uncheck()
    text = saved_text(lab, "saved.ipynb", "from the baseline")
    expect(panel.get_by_label("fusion", exact=True)).to_be_focused()
    lab.page.keyboard.type("dd")  # The notebook's keys for deleting a cell must not reach it.
    expect(pictures).to_have_count(0)
    expect(remarks).to_have_count(0)

    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(remarks).to_have_text([re.compile("kernel that ran this is gone")] * 2)

    lab.open("reopened.ipynb", nbformat.reads(text, as_version=4))
    expect(remarks).to_have_text([re.compile("This is a picture")] * 2)
    expect(pictures.first.get_by_label("fusion", exact=True)).not_to_be_checked()
    expect(figure(pictures.first, "kernels")).to_contain_text("▲")
    expect(pictures.last).to_contain_text("f32[2,3]{0,1}")
    expect(lab.page.get_by_text("model not found")).to_have_count(2)
    lab.errors[:] = [error for error in lab.errors if "widget model not found" not in error]


def test_reset_undoes_a_preset_and_the_scheduler_has_a_diff(lab):
    lab.run("reset.ipynb", f"import xlabench as xb\nxb.Workbench(xb.load({str(WORKLOADS / 'resnet_train.hlo')!r}))")
    panel = lab.panel()
    panel.get_by_label("Target", exact=True).select_option("gpu")
    expect(panel.get_by_label("Card")).to_be_visible()
    panel.get_by_role("button", name="Pin as baseline").click()
    expect(panel.locator(".xb-pin")).to_contain_text("this is the baseline")
    copies = figure(panel, "copies").locator(".xb-value")
    before = copies.text_content()
    panel.get_by_role("button", name="NHWC").click()
    expect(copies).not_to_have_text(before)
    panel.get_by_role("button", name="Reset").click()
    expect(copies).to_have_text(before)
    panel.get_by_role("button", name="hlo-memory-scheduler").click()
    expect(panel.locator(".xb-view .xb-line.changed").first).to_contain_text("was line")
    panel.get_by_label("Find an instruction").fill("copy")
    lab.page.keyboard.press("Enter")
    expect(panel.locator(".xb-at-inspector")).to_contain_text("is passed in")
    expect(panel.locator(".xb-at-inspector")).not_to_contain_text("pinned")


def test_nothing_is_clipped_crowded_or_faint_on_a_laptop(lab):
    cell = f"import xlabench as xb\nxb.Workbench(xb.load({str(WORKLOADS / 'gpt_train.hlo')!r}))"
    lab.run("laptop.ipynb", cell, 'xb.LayoutExplorer("f32[3,5]{1,0:T(2,2)}")')
    lab.page.evaluate("jupyterapp.shell.expandLeft()")
    explorer, panel = lab.panel(1), lab.panel()
    choice = panel.locator(".xb-array select").nth(1)
    choice.select_option("{0,1}")
    expect(panel.locator(".xb-array.pinned")).to_have_count(1)
    settle(panel)
    clipped = "(all) => all.filter((each) => each.scrollWidth > each.clientWidth + 1).map((each) => each.textContent)"
    assert panel.locator(".xb-array > *, .xb-tabs, .xb-at-tabs, .xb-strip td").evaluate_all(clipped) == []
    ticks = visit(panel, "Timings").locator(".xb-chart").first.locator("text[text-anchor=middle]")
    *boxes, _ = [tick.bounding_box() for tick in ticks.all()]
    assert all(left["x"] + left["width"] + 8 < right["x"] for left, right in itertools.pairwise(boxes))
    for theme in ("Dark", "Light"):
        lab.theme(theme)
        assert illegible(explorer) == []
        for tab in ("HLO", "Graph", "Layout", "Memory", "Timings", "Code"):
            visit(panel, tab)
            settle(panel)
            assert illegible(panel) == []
    lab.page.evaluate("jupyterapp.shell.collapseLeft()")
