"""The passes at the workbench's side: xlabench's own, then the backend's, with its flags."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping

from xlabench.backends import find_backend
from xlabench.backends.units import seconds_text
from xlabench.core import plural
from xlabench.passes import Pass
from xlabench.passes.stages import INPUT, Stage
from xlabench.views.hlo import unfused_count
from xlabench.views.markup import Content, Html, clip, code, join, left_out, measured, note, tag
from xlabench.widgets.inputs import button, checkbox, select, text_box
from xlabench.widgets.options import option_html, options_of
from xlabench.widgets.scene import Scene
from xlabench.widgets.stages import Progress
from xlabench.widgets.state import State, available_passes

_MAX_STAGES = 400
_MAX_IDLE = 1000


def passes_html(scene: Scene) -> Html:
    state, stages = scene.state, scene.stages
    progress = stages.progress(state)
    if progress.following:
        scene.wanted.append(progress.following)
    names = stages.names(state)
    position = names.index(state.stage) if state.stage in names else len(names) - 1
    places = dict.fromkeys(names[position:], ".ahead") | {names[position]: ".current"}
    if scene.is_static:
        finished = {name: stage for name, stage in progress.finished.items() if places.get(name) != ".ahead"}
        progress = progress._replace(finished=finished)
    if stages.given is not None:
        title: Content = tag("b", "Stages")
    elif stages.has_more(state):
        title = tag("b", f"Passes of {state.backend}")
    else:
        absent = {each.name: each.name for each in available_passes() if each.name not in state.rows}
        add = select("add", "", {"": "add a pass…"} | absent, "", "Add a pass")
        title = tag("b", "Passes"), " ", add if absent and not scene.is_picture else None
    rows = _our_rows(scene, progress, places, position), _backend_rows(scene, places)
    return join(
        tag("div.xb-section", title),
        _stepper(position, len(names) - 1),
        tag("div.xb-stages", rows),
        _flags(state) if "flags" in find_backend(state.backend).keywords else None,
    )


def _stepper(position: int, last: int) -> Html:
    slider = {"type": "range", "min": 0, "max": last, "value": position, "aria_label": "Stage"}
    return tag(
        "div.xb-stepper",
        button("‹", "step", value="-1", hint="The stage before", disabled=position == 0),
        tag("input", **slider, data_do="stage"),
        button("›", "step", value="1", hint="The stage after", disabled=position == last),
        tag("span.muted", f" {position}/{last}"),
    )


def _row(name: str, classes: str, box: Content, hint: str, effect: Content, details: Content = None) -> Html:
    title = button(clip(name, 60), "stage", name, hint=hint, disabled=classes == "off")
    return tag(f"div.xb-stage.{classes}", tag("span.box", box), " ", title, " ", tag("span.effect", effect), details)


def _our_rows(scene: Scene, progress: Progress, places: Mapping[str, str], position: int) -> Content:
    state, given = scene.state, scene.stages.given
    first = {name: step for name, step in state.pipeline.items() if name not in state.rows}
    rows: Mapping[str, Pass | None] = first | state.rows if given is None else dict.fromkeys(given)

    def row(name: str, step: Pass | None) -> Html:
        is_off = step is not None and name in state.off
        kind, short, long = ("off", "off", None) if is_off else _effect(name, progress)
        classes = kind + places.get(name, "")
        if step is None:
            return _row(name, classes, None, f"Show {name}", short)
        box = checkbox("toggle", name, name, checked=not is_off) if name in state.rows else None
        about = tag("div.xb-about", _about(name, step, state), long)
        more = tag("details", tag("summary", "i", title="Explanation and options"), about, data_key=name)
        hint = f"{step.explanation}\n\nClick to show the module after it."
        return _row(name, classes, box, hint, short, more)

    shown = list(rows.items())[max(min(position, len(rows)) - _MAX_STAGES // 2, 0) :][:_MAX_STAGES]
    return row(INPUT, None), [row(*each) for each in shown], left_out(len(rows) - len(shown), "stage")


def _effect(name: str, progress: Progress) -> tuple[str, str, Content]:
    """A row's class, its short remark and its long one."""
    if name in progress.failures:
        return "failed", "failed", tag("div.bad", clip(progress.failures[name], 400))
    stage = progress.finished.get(name)
    if stage is None or stage.previous is None or stage.previous.name not in progress.finished:
        return "", "", None
    if stage.is_idle:
        return "idle", "idle", note("It changed nothing here.")
    old, new = unfused_count(stage.previous.module), unfused_count(stage.module)
    rules = [tag("div", code(rule), f" × {count:,}") for rule, count in Counter(stage.rules).most_common(8)]
    short = f"{new - old:+,}".replace("-", "−") if new != old else "edits"
    return "", short, note(f"{old:,} → {plural(new, 'instruction')}", rules)


def _about(name: str, step: Pass, state: State) -> Content:
    explanation = tag("div", [code(part) if i % 2 else part for i, part in enumerate(step.explanation.split("`"))])
    if name not in state.rows:
        return explanation
    position = list(state.rows).index(name)
    earlier = button("↑ earlier", "move", name, "-1", disabled=position == 0)
    later = button("↓ later", "move", name, "1", disabled=position == len(state.passes) - 1)
    options = [option_html(name, step, option) for option in options_of(step)]
    return explanation, options, tag("div", earlier, " ", later)


def _with_those_off(scene: Scene) -> list[tuple[str, Stage]]:
    """The backend's stages, with each pass that is off where it was seen to run."""
    listing, off = scene.stages.listing(scene.state), scene.state.backend_off
    following: dict[str | None, list[tuple[str, Stage]]] = {}
    anchor = None
    for name, stage in scene.stages.fullest_listing(scene.state).items():
        if name in listing:
            anchor = name
        elif stage.pass_name in off:
            following.setdefault(anchor, []).append((name, stage))
    ran = (each for name, stage in listing.items() for each in [(name, stage), *following.get(name, ())])
    return [*following.get(None, ()), *ran]


def _backend_rows(scene: Scene, places: Mapping[str, str]) -> Content:
    """By pipeline. One whose passes were all idle joins the fold of the one before."""
    off, stages = scene.state.backend_off, _with_those_off(scene)
    room = 0 if scene.is_picture else _MAX_IDLE

    def row(name: str, stage: Stage) -> Html:
        is_off = stage.pass_name in off
        box = checkbox("toggle", stage.pass_name, name, checked=not is_off) if stage.pipeline else None
        if is_off:
            return _row(name, "off", box, name, "off")
        took = "" if stage.seconds is None else measured(seconds_text(stage.seconds))
        hint = f"{name}, in {stage.pipeline}" if stage.pipeline else name
        return _row(name, ("idle" if stage.is_idle else "") + places.get(name, ""), box, hint, took)

    groups: list[tuple[str, list[Html], list[tuple[str, Stage]]]] = []
    for pipeline, members in itertools.groupby(stages, lambda pair: pair[1].pipeline):
        rows, idle = [], []
        for name, stage in members:
            if stage.is_idle and stage.pass_name not in off and places.get(name) != ".current":
                idle.append((name, stage))
            else:
                rows.append(row(name, stage))
        if groups and not rows:
            groups[-1][2].extend(idle)
        else:
            groups.append((pipeline if rows else "", rows, idle))
    unplaced = sorted(off - {stage.pass_name for _, stage in stages})
    parts: list[Content] = [_row(n, "off", checkbox("toggle", n, n, checked=False), n, "off") for n in unplaced]
    for pipeline, rows, idle in groups:
        listed, room = idle[:room], max(room - len(idle), 0)
        folded = tag("summary", f"{len(idle):,} idle"), [row(*each) for each in listed]
        title = tag("div.xb-pipeline", pipeline, title=pipeline) if pipeline else None
        parts.append(tag("div", title, rows, tag("details.xb-idle", folded) if idle else None))
    return parts


def _flags(state: State) -> Html:
    rows = [
        tag("div", code(clip(f"{name}={value}", 200)), " ", button("×", "unflag", name, hint=f"Unset {name}"))
        for name, value in state.flags.items()
    ]
    box = text_box("flag", str(len(rows)), "", "Set a flag", "xla_flag=value, then Enter")
    return tag("div.xb-flags", rows, box)
