"""What a pass is."""

from __future__ import annotations

import inspect
import re
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from xlabench.core import Error
from xlabench.ir import Module, ModuleEditor

REGISTRY: dict[str, type[Pass]] = {}
"""Every pass class by name, users' own included."""


@dataclass(frozen=True)
class Pass:
    """A rewrite of a module. Subclass it as a frozen dataclass whose fields are its options.

    The docstring is the explanation that the workbench shows, and `run` makes the edits. Without a `name`,
    `MyPass` is called `my-pass`.
    """

    name: ClassVar[str]

    def __new__(cls, *options: Any, **named_options: Any) -> Self:
        if options and isinstance(options[0], Module):
            raise Error(f"{cls.__name__}(...) takes options; to run the pass, write {cls.__name__}()(module)")
        return super().__new__(cls)

    def __init_subclass__(cls, *, abstract: bool = False, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if abstract:
            return
        is_empty = all(member.startswith("__") and member != "__call__" for member in cls.__dict__)
        if "name" not in cls.__dict__:
            cls.name = hyphenated(cls.__name__)
        if is_empty:  # cloudpickle makes an empty class first, which must not displace the real one.
            return
        # Running a notebook cell again replaces the user's earlier pass, but nothing replaces one of xlabench's.
        for other in [other for other in REGISTRY.values() if spelling(other.name) == spelling(cls.name)]:
            if other.is_built_in() and not cls.is_built_in():
                raise Error(f"xlabench has a pass named {other.name!r}; give yours another name")
            del REGISTRY[other.name]
        REGISTRY[cls.name] = cls

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("xlabench.")

    @property
    def explanation(self) -> str:
        doc = type(self).__doc__ or ""
        return "" if doc.startswith(f"{type(self).__name__}(") else first_paragraph(doc)

    def run(self, edit: ModuleEditor) -> None:
        raise Error(f"{type(self).__name__} must define run(self, edit)")

    def __call__(self, module: Module) -> Module:
        """The rewritten module, or the same object if nothing changed."""
        edit = self._editor(module)
        self.run(edit)
        return edit.finish()

    def _editor(self, module: Module) -> ModuleEditor:
        if not isinstance(module, Module):
            raise Error(f"the pass {self.name} takes a Module, not {type(module).__name__}; xb.parse reads HLO text")
        return ModuleEditor(module, self.name)


def hyphenated(identifier: str) -> str:
    """`MyPass` and `my_pass` as `my-pass`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", identifier.strip("_")).lower()


def spelling(name: str) -> str:
    """What all the spellings of a name share: XLA itself mixes hyphens and underscores."""
    return re.sub(r"[-_]", "", name).lower()


def first_paragraph(doc: str | None) -> str:
    return " ".join(inspect.cleandoc(doc or "").split("\n\n")[0].split())
