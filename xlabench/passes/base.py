"""What a pass is."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any, ClassVar

from xlabench.ir import Module, ModuleEditor

REGISTRY: dict[str, type[Pass]] = {}
"""Every pass class by name, users' own included."""


@dataclass(frozen=True)
class Pass:
    """A rewrite of a module. Subclass it as a frozen dataclass whose fields are its options.

    The docstring is the explanation that the workbench shows, and `run` makes the edits.
    """

    name: ClassVar[str]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "name" in cls.__dict__:
            REGISTRY[cls.name] = cls

    @property
    def explanation(self) -> str:
        return " ".join((inspect.getdoc(self) or "").split("\n\n")[0].split())

    def run(self, edit: ModuleEditor) -> None:
        raise NotImplementedError

    def __call__(self, module: Module) -> Module:
        """The rewritten module, or the same object if nothing changed."""
        edit = ModuleEditor(module, self.name)
        self.run(edit)
        return edit.finish()
