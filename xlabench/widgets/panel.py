"""A widget whose regions are HTML that Python draws, and whose clicks come back as actions."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

import anywidget
from IPython.display import publish_display_data

from xlabench.views.markup import Content, Html, tag
from xlabench.views.page import standalone, style_sheet

Region = Callable[[str], Html]
"""Gives the element that holds a named region."""


class Panel(anywidget.AnyWidget):
    """One widget holds it all, so however much is redrawn, the number of widgets stays the same."""

    _esm = resources.files("xlabench.widgets").joinpath("panel.js").read_text(encoding="utf-8")

    def __init__(self) -> None:
        self._sending = threading.RLock()
        self._sent: dict[str, str] = {}
        self._is_flush_due = False
        try:
            self._loop: asyncio.AbstractEventLoop | None = asyncio.get_running_loop()
        except RuntimeError:
            self._loop = None
        super().__init__()
        self.on_msg(self._receive)

    def _arrange(self, region: Region) -> Content:
        raise NotImplementedError

    def _regions(self) -> Mapping[str, str]:
        raise NotImplementedError

    def _picture(self) -> Mapping[str, str]:
        """The regions of the static picture, which a saved notebook shows where no kernel runs."""
        return self._regions()

    def _act(self, action: str, key: str, value: Any) -> None:
        raise NotImplementedError

    def _page(self, regions: Mapping[str, str], kind: str) -> str:
        content = self._arrange(lambda name: tag(f"div.xb-at-{name}", Html(regions.get(name, "")), data_region=name))
        return standalone(tag(f"div.xb-panel.{kind}", content), self, style=style_sheet("xlabench.widgets"))

    def _receive(self, widget: object, message: Mapping[str, Any], buffers: object) -> None:
        if message["action"] == "hello":
            with self._sending:
                self._sent = dict(self._regions())
                self.send({"page": self._page({}, "live"), "regions": self._sent})
        else:
            self._act(message["action"], message.get("key") or "", message.get("value"))

    def _flush(self) -> None:
        """Send the regions that changed."""
        with self._sending:
            self._is_flush_due = False
            changed = {name: html for name, html in self._regions().items() if self._sent.get(name) != html}
            self._sent |= changed
            if changed:
                self.send({"regions": changed})

    def _flush_soon(self) -> None:
        """From any thread. What is sent is read when the kernel's loop gets to it, so it is always the newest."""
        if self._loop and not self._is_flush_due:
            self._is_flush_due = True
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._flush)

    def _repr_mimebundle_(self, **keywords: Any) -> Any:
        picture = self._page(self._picture(), "still")
        data, metadata = super()._repr_mimebundle_(**keywords) or ({}, {})
        return data | {"text/html": picture}, metadata

    def _ipython_display_(self) -> None:
        """The picture as an output of its own, which the live widget hides.

        In one output with the widget, JupyterLab would show only "model not found" once the kernel is gone.
        """
        data, _ = self._repr_mimebundle_()
        picture = {kind: data.pop(kind) for kind in ("text/plain", "text/html")}
        for output in (picture, data):
            publish_display_data(output)
