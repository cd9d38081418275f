"""Form controls. Each names an action and a key, which panel.js sends to Python with the control's value."""

from __future__ import annotations

from collections.abc import Mapping

from xlabench.views.markup import Content, Html, tag


def button(
    label: Content,
    action: str,
    key: str | None = None,
    value: str | None = None,
    *,
    hint: str | None = None,
    disabled: bool = False,
    pressed: bool | None = None,
) -> Html:
    is_pressed = None if pressed is None else str(pressed).lower()
    target = {"data_do": action, "data_key": key, "value": value}
    return tag("button", label, **target, title=hint, disabled=disabled, aria_pressed=is_pressed)


def segments(key: str, choices: Mapping[str, str], current: str | None, kind: str = "xb-segments") -> Html:
    """A button for each value of a setting."""
    buttons = [(button(label, "set", key, value, pressed=value == current), " ") for value, label in choices.items()]
    return tag(f"span.{kind}", buttons)


def select(action: str, key: str, choices: Mapping[str, str], current: str, label: str, *more: Content) -> Html:
    options = [tag("option", text, value=value, selected=value == current) for value, text in choices.items()]
    return tag("select", options, *more, data_do=action, data_key=key, aria_label=label)


def checkbox(action: str, key: str, label: str, *, checked: bool) -> Html:
    return tag("input", type="checkbox", checked=checked, data_do=action, data_key=key, aria_label=label)


def text_box(action: str, key: str, value: str, label: str, example: str = "") -> Html:
    described = {"aria_label": label, "placeholder": example or label, "spellcheck": "false"}
    return tag("input", type="text", value=value, data_do=action, data_key=key, **described)


def labelled(label: str, *controls: Content) -> Html:
    return tag("label.xb-field", tag("span.muted", label), " ", *controls, " ")


def toolbar(*content: Content) -> Html:
    return tag("div.xb-toolbar", *content)
