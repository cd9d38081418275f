"""The workbench's controls: the bar above, and the mesh, shardings and layouts at the side."""

from __future__ import annotations

from collections.abc import Mapping

from xlabench.backends import find_backend
from xlabench.ir import Instruction
from xlabench.ir.mesh import Mesh
from xlabench.spmd import mesh_of
from xlabench.views.markup import Content, Html, clip, join, left_out, note, preformatted, tag
from xlabench.widgets.inputs import button, labelled, select, text_box
from xlabench.widgets.pass_list import passes_html
from xlabench.widgets.presets import IMAGE_ORDERS, Presets, sharding_choices, with_convolutions
from xlabench.widgets.scene import Scene
from xlabench.widgets.state import CHOICES, State

_MAX_ARRAYS = 80


def head_html(scene: Scene, lines: str) -> Html:
    state = scene.state

    def setting(name: str) -> Html:
        choices = {value or "": value or "as written" for value in CHOICES[name]}
        return labelled(name.title(), select("set", name, choices, getattr(state, name) or "", name.title()))

    copy = tag("div.xb-popup", preformatted(lines), note("Copied to the clipboard, where the browser allows it."))
    return join(
        tag("b.xb-name", clip(scene.experiments.original.name, 60)),
        " ",
        setting("target"),
        setting("backend"),
        setting("card") if find_backend(state.backend).cards or scene.has_devices else None,
        setting("precision") if scene.stages.given is None else None,
        None if scene.is_picture else tag("details.xb-copy", tag("summary", "Copy as code"), copy),
    )


def controls_html(scene: Scene, presets: Presets) -> Html:
    if scene.stages.given is not None:
        return passes_html(scene)
    layouts = _layouts(presets, scene.state) if presets.arrays else None
    if scene.experiments.original.is_partitioned:
        sections = [layouts]
    elif mesh := mesh_of(scene.cache.get(scene.stages.input(scene.state))):
        sections = [_shardings(presets, scene.state, mesh), layouts]
    else:
        box = text_box("mesh", "", "", "Mesh", "data=4, model=2")
        sections = [layouts, None if scene.is_picture else tag("div.xb-section", tag("b", "Mesh"), " ", box)]
    return join(passes_html(scene), tag("div.xb-arrays", sections))


def _array_row(action: str, key: str, hint: str, choices: Mapping[str, str], current: str, example: str) -> Html:
    other = tag("option.other", "other…", data_local=True)
    listed = choices if current in choices else {**choices, current: current}
    return tag(
        "div.xb-array.pinned" if current else "div.xb-array",
        tag("span", clip(key, 120), title=f"{key}: {hint}"),
        " ",
        select(action, key, listed, current, f"{action.title()} of {key}", other),
        text_box(action, key, current, f"Other {action} of {key}", f"{example}, then Enter"),
    )


def _layouts(presets: Presets, state: State) -> Content:
    arrays = sorted(presets.arrays.items(), key=lambda item: item[1].rank < 2)
    has_images = any(presets.image_layout(shape, "NCHW") for _, shape in arrays)
    orders = [button(order, "preset", order, hint="Lay out every image and filter so") for order in IMAGE_ORDERS]
    is_as_written = not state.layouts and repr(with_convolutions(state, None).passes) == repr(state.passes)
    reset = button("Reset", "preset", "", hint="Every layout as written", disabled=is_as_written)
    rows = []
    for key, shape in arrays[:_MAX_ARRAYS]:
        choices = {"": f"{shape.layout or ''} as written"} | presets.choices(shape)
        current = state.layouts.get(key, "")
        rows.append(_array_row("layout", key, shape.text(layout=False), choices, current, "{1,0:T(2,2)}"))
    return (
        tag("div.xb-section", tag("b", "Layouts"), " ", tag("span", orders if has_images else None, reset)),
        rows,
        left_out(len(arrays) - _MAX_ARRAYS, "array", "set_layout() reaches them all."),
    )


def _shardings(presets: Presets, state: State, mesh: Mesh) -> Content:
    parameters = [(key, each) for key, each in presets.parameters.items() if each.shape.is_array and each.shape.rank]
    example = f'P("{next(iter(mesh.shape), "data")}", None)'

    def row(key: str, parameter: Instruction) -> Html:
        choices = {"": f"{parameter.sharding} as written" if parameter.sharding else "XLA's choice"}
        choices |= {text: text for text in sharding_choices(parameter.shape, mesh)}
        current = state.shardings.get(key, "")
        return _array_row("sharding", key, parameter.shape.text(layout=False), choices, current, example)

    sizes = [labelled(clip(a, 20), text_box("axis", a, str(size), f"Size of {a}")) for a, size in mesh.shape.items()]
    is_as_written = not (state.mesh or state.shardings)
    reset = button("Undo", "unshard", hint="The mesh and shardings as written", disabled=is_as_written)
    return (
        tag("div.xb-section", tag("b", "Shardings"), " ", reset),
        tag("div.xb-mesh", sizes, tag("span.muted", f"= {mesh.size:,}", title="Devices")),
        [row(*each) for each in parameters[:_MAX_ARRAYS]],
        left_out(len(parameters) - _MAX_ARRAYS, "parameter", "set_sharding() reaches them all."),
    )
