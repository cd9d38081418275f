"""The workbench's tabs, and the selected instruction below them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from xlabench import views
from xlabench.analysis.diff import Diff
from xlabench.analysis.why import why
from xlabench.backends import find_backend
from xlabench.backends.gpu.estimates import Report
from xlabench.backends.timing import Profile
from xlabench.core import Error, Literal, Shape, plural
from xlabench.ir import Instruction
from xlabench.views.cost import cost_html
from xlabench.views.diff import diff_html
from xlabench.views.errors import side_by_side_view
from xlabench.views.estimates import cuda_html, estimate_html
from xlabench.views.generated_code import fallbacks_html, sources_html
from xlabench.views.hlo import bodies_html, entry_first, shape_html
from xlabench.views.investigations.communication import communication_html
from xlabench.views.links import link, links, origin_html
from xlabench.views.literal import leaves, values_html
from xlabench.views.markup import BUDGET, Content, Html, clip, fold, heading, join, left_out, measured, note, tag
from xlabench.views.memory import memory_html
from xlabench.views.shapes import layout_html, reinterpreted, relayout_html
from xlabench.views.timings import profile_html
from xlabench.views.why import why_html
from xlabench.widgets.experiments import Program
from xlabench.widgets.graph_tab import graph_tab
from xlabench.widgets.inputs import button, labelled, segments, text_box, toolbar
from xlabench.widgets.jobs import CachedJob, JobKind
from xlabench.widgets.scene import Missing, Scene, attempt, why_missing
from xlabench.widgets.selection import kernel_of, search

_MAX_ARRAYS = 6
_PICTURE, _LISTING = JobKind(8), JobKind(12)


def _hlo(scene: Scene) -> Content:
    shown, module = scene.shown, scene.module
    others = {"stage": shown.previous, "baseline": scene.baseline.module, "original": scene.experiments.original}
    # Two compilers' modules have too little in common for a diff to be the first thing to see.
    is_comparable = scene.stages.has_more(shown.state) == scene.stages.has_more(scene.baseline.state)
    mode = scene.state.diff or ("stage" if shown.state.stage else "baseline" if is_comparable else "none")
    other, budget = others.get(mode) or module, BUDGET // 10 if scene.is_picture else BUDGET

    def listing(changes: Diff | None = None) -> Html:
        """Remembered, since it is most of what a state already seen would cost."""
        path = scene.selected_path

        def draw() -> Html:
            if changes is None:
                return bodies_html(module, entry_first(module), path, budget)
            return diff_html(changes, path, budget)

        key = module, None if changes is None else other, path, budget
        return scene.cache.get(CachedJob(_LISTING, key, "Drawing the HLO", draw))

    labels = {"none": "Text", "stage": "Diff of this stage", "baseline": "from baseline", "original": "from original"}
    try:
        job = scene.experiments.diff(other, module, shown.stage if mode == "stage" else None)
        changes = scene.analysis(job) if other is not module else None
    except Missing as missing:
        return toolbar(segments("diff", labels, mode), tag("span.muted", clip(missing.message, 200))), listing()
    mode = mode if scene.state.diff or changes or (changes is not None and shown.state.stage) else "none"
    remark = "" if mode == "none" else "no change" if changes is None else changes.summary
    is_reordered = changes is not None and any(part.reordered for part in changes.computations)
    has_lines = bool(changes) or (mode == "stage" and is_reordered)
    body = listing(changes if has_lines else None)
    return toolbar(segments("diff", labels, mode), " ", tag("span.muted", remark)), body


def _bits(scene: Scene, literal: Literal) -> Content:
    """The index runs through tuples first, then through the array."""

    def draw() -> Content:
        index = tuple(map(int, re.findall(r"-?\d+", scene.state.element)))
        path, leaf = next(((path, leaf) for path, leaf in leaves(literal) if index[: len(path)] == path), ((), literal))
        return views.bits(leaf, index[len(path) :]).content

    length = next((len(path) + leaf.rank for path, leaf in literal.shape.leaves()), 0)
    example = ", ".join(["0"] * length)
    box = text_box("set", "element", scene.state.element, "Index of an element", example or "[]")
    return toolbar(labelled("Bits of the element at", box)), attempt(draw) if scene.state.element else None


def _values(scene: Scene) -> Content:
    """Statistics of large arrays are slow, so the background draws them."""
    experiments, module, selected = scene.experiments, scene.module, scene.selected
    job = experiments.value(scene.module, selected) if selected else experiments.result(scene.runnable(scene.shown))
    value = scene.run(job)

    def picture(kind: str, draw: Callable[[], Html]) -> Html:
        return attempt(lambda: scene.later(CachedJob(_PICTURE, (kind, job.key), "Drawing the values", draw)))

    def against() -> Html:
        reference = scene.cache.get(experiments.reference())
        return side_by_side_view(value, reference, ("this program", "the original")).content

    values = picture("values", lambda: values_html(value)), _bits(scene, value)
    if selected:
        in_loop = "" if selected.body is module.entry_body else "; in a loop, the first with a NaN or else the last"
        return heading(link(selected), shape_html(selected.shape), "in the evaluator" + in_loop), values
    where = "evaluator" if scene.runs_in_evaluator(scene.shown) else scene.shown.state.backend
    title = heading("Result", shape_html(value.shape), f"on the {where}")
    return measured(title, values, heading("Against the original, in the evaluator"), picture("error", against))


def _with_values(scene: Scene, shape: Shape, job: CachedJob[Any], index: int | None = None) -> Shape | Literal:
    """The shape alone until a job gives its values."""
    if scene.has_devices:
        return shape
    try:
        value = scene.run(job)
        return Literal.of(value if index is None else value[index], shape)
    except (Missing, Error):
        return shape


def _selected_layout(scene: Scene, selected: Instruction) -> Content:
    source, shape = (selected.operands or [selected])[0], selected.shape
    if selected.opcode in ("copy", "bitcast") and all(each.is_dense and each.size for each in (shape, source.shape)):
        subject = _with_values(scene, source.shape, scene.experiments.value(scene.module, source))
        if selected.opcode == "bitcast":
            return relayout_html(subject, bitcast=shape)
        return relayout_html(subject, copy=shape, bitcast=reinterpreted(source.shape, shape))
    subject = _with_values(scene, shape, scene.experiments.value(scene.module, selected))
    return heading(link(selected), shape_html(shape)), layout_html(subject)


def _layout(scene: Scene) -> Content:
    """Without a selection: the signature, with the arrays first that are not in the default layout."""
    if scene.selected:
        return _selected_layout(scene, scene.selected)
    experiments, module = scene.experiments, scene.module
    program = Program(module) if find_backend(scene.shown.state.backend).cards else scene.shown.program
    arguments, result = experiments.arguments(), experiments.result(program)
    parameters = enumerate(zip(module.entry.parameters, module.signature.parameters))
    arrays: list[tuple[str, Shape, CachedJob[Any], int | None]]
    arrays = [(each.label, shape, arguments, number) for number, (each, shape) in parameters]
    arrays.append(("result", module.signature.result, result, None))
    arrays.sort(key=lambda array: (array[1] == array[1].with_default_layout(), array[1].rank < 2))
    folds = [
        fold((tag("b", name), " ", shape_html(shape)), layout_html(_with_values(scene, shape, job, at)), is_open=True)
        for name, shape, job, at in arrays[:_MAX_ARRAYS]
    ]
    return folds, left_out(len(arrays) - _MAX_ARRAYS, "array", "Select an instruction to see its layout.")


def _memory(scene: Scene) -> Content:
    return memory_html(scene.plan(scene.shown), kernel_of(scene.selected))


def _timings(scene: Scene) -> Content:
    kernel = kernel_of(scene.selected)
    try:
        times = scene.times(scene.shown)
    except Missing as missing:
        counted = attempt(lambda: cost_html(scene.analysis(scene.experiments.cost(scene.module)), kernel))
        return why_missing(missing), heading("Counted, not run"), counted
    if isinstance(times, Profile):
        save = button("Save a trace for Perfetto", "trace", hint="Chrome's trace format")
        return tag("div.xb-corner", save), profile_html(times, kernel)
    return estimate_html(times, kernel), note(scene.why_not_timed(scene.shown))


def _collectives(scene: Scene) -> Content:
    if not scene.has_devices:
        return note("This program runs on one device. Give it a mesh to see what several would send.")
    return communication_html(scene.traffic(scene.shown), scene.selected_path)


def _code(scene: Scene) -> Content:
    experiments, program, kernel = scene.experiments, scene.shown.program, kernel_of(scene.selected)
    backend = find_backend(program.backend)
    if backend.has_own_passes:
        return measured(sources_html(scene.later(experiments.sources(program)), kernel))
    if not backend.cards or not isinstance(report := scene.later(experiments.estimate(program)), Report):
        executable = scene.run(experiments.executable(program))
        return fallbacks_html(executable), measured(sources_html(executable.sources, kernel))
    try:
        resources = scene.later(experiments.resources(report))
    except Missing as missing:
        return why_missing(missing), cuda_html(report, None, kernel)
    advice = note("To see registers and shared memory: pip install nvidia-cuda-nvrtc cuda-pathfinder")
    return advice if resources is None else None, cuda_html(report, resources, kernel)


_TABS: Mapping[str, Callable[[Scene], Content]] = {
    "hlo": _hlo,
    "graph": graph_tab,
    "values": _values,
    "layout": _layout,
    "memory": _memory,
    "timings": _timings,
    "code": _code,
    "collectives": _collectives,
}


def tabs_html(scene: Scene) -> Html:
    titles = {name: name.title() for name in _TABS if name != "collectives" or scene.has_devices} | {"hlo": "HLO"}
    box = text_box("search", "", scene.state.search, "Find an instruction", "Find…")
    return join(segments("tab", titles, scene.state.tab, "xb-tabs"), box)


def view_html(scene: Scene) -> Html:
    return tag("div.xb-view", attempt(lambda: _TABS[scene.state.tab](scene)), data_key=scene.state.tab)


def inspector_html(scene: Scene) -> Html:
    state, selected = scene.state, scene.selected
    if not state.selected and not state.search:
        return Html()
    found, kernel = search(scene.module, state.search), kernel_of(selected)
    matches = note(plural(len(found), "match", "matches"), ": " if found else "", links(found, 12))
    absent = note(f"This stage has no {state.selected}, and nothing made from it.") if state.selected else None
    return join(
        tag("div.xb-corner", button("×", "select", hint="Clear the selection")),
        matches if state.search and len(found) != 1 else None,
        attempt(lambda: why_html(why(scene.module, selected))) if selected else absent,
        origin_html(selected) if selected else None,
        note("It runs inside ", link(kernel), ".") if kernel and kernel != scene.selected_path else None,
    )
