"""The one hook through which lower layers display themselves without importing `views`.

It stands outside `core` so that `import xlabench` can fill it without loading ml_dtypes, which is slow to import.
"""

from collections.abc import Callable

Renderer = Callable[[object], str | None]

_renderer: Renderer | None = None


def set_renderer(renderer: Renderer) -> None:
    global _renderer
    _renderer = renderer


class Displayable:
    """An object with a view: HTML in a notebook, and its `repr` in a terminal."""

    __slots__ = ()

    def _repr_html_(self) -> str | None:
        return _renderer(self) if _renderer else None
