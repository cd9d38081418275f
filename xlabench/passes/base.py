"""What a pass is."""

from __future__ import annotations

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from xlabench.core import Error, did_you_mean
from xlabench.ir import Editor, Instruction, Module, ModuleEditor, Node, verify
from xlabench.ir.module import check_module

T = TypeVar("T")
REGISTRY: dict[str, type[Pass]] = {}
"""Every pass class by name, users' own included."""
_OPTION_KINDS: dict[type, tuple[str, Any]] = {
    bool: ("True or False", Integral | np.bool_),
    int: ("an integer", Integral),
    float: ("a number", Real),
}


@dataclass(frozen=True)
class Pass:
    """A rewrite of a module. Subclass it as a frozen dataclass whose fields are its options.

    The docstring is the explanation that the workbench shows, and `run` makes the edits. Without a `name`,
    `MyPass` is called `my-pass`.

    Example:
        >>> class RemoveDead(xb.passes.Pass):
        ...     def run(self, edit):
        ...         for editor in edit.editors():
        ...             editor.remove_dead(list(editor.nodes))
        >>> module = xb.parse("x = f32[] parameter(0)  y = f32[] negate(x)  ROOT z = f32[] abs(x)")
        >>> RemoveDead()(module).instruction_count
        2
    """

    name: ClassVar[str]

    def __new__(cls, *options: Any, **named_options: Any) -> Self:
        if options and isinstance(options[0], Module):
            raise Error(f"{cls.__name__}(...) takes options; to run the pass, write {cls.__name__}()(module)")
        if "__dataclass_fields__" in vars(cls):  # Any other subclass may have an __init__ of its own.
            _check_options(cls, options, named_options)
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
        if other := look_up(cls.name, REGISTRY):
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
        return self._edited(module, self.run)[0]

    def applied(self, module: Module) -> tuple[Module, Counter[str]]:
        """The rewritten module, and how often each of the pass's rules fired."""
        return self(module), Counter()

    def _store_names(self, option: str, rename: Callable[[str], str] = str) -> None:
        """Make a tuple of an option that takes a name or a list of them. An instruction stands for its path."""
        value = getattr(self, option)
        given = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        if not all(isinstance(each, str | Instruction) for each in given):
            raise Error(f"the option {option} of {self.name} is a name or a list of them, not {value!r}")
        object.__setattr__(self, option, tuple(rename(getattr(each, "path", each)) for each in given))

    def _edited(self, module: Module, run: Callable[[ModuleEditor], T]) -> tuple[Module, T]:
        check_module(module)
        edit = ModuleEditor(module, self.name, by_user=not self.is_built_in())
        try:
            result = run(edit)
        except Exception:
            verify(module)  # An invalid module is the likelier cause, and has the better message.
            raise
        return edit.finish(), result


def _check_options(kind: type[Pass], options: Sequence[object], named: Mapping[str, object]) -> None:
    """Refuse a misspelt option, and one whose value is not of its default's kind."""
    defaults = {field.name: field.default for field in fields(kind) if field.init}
    positional = [field.name for field in fields(kind) if field.init and not field.kw_only]
    for option, value in (*zip(positional, options), *named.items()):
        if option not in defaults:
            raise Error(f"the pass {kind.name} has no option {option!r}{did_you_mean(option, defaults)}")
        what, types = _OPTION_KINDS.get(type(defaults[option]), ("", object))
        if kind.is_built_in() and not isinstance(value, types):
            raise Error(f"the option {option} of {kind.name} is {what}, not {value!r}")


def hyphenated(identifier: str) -> str:
    """`MyPass` and `my_pass` as `my-pass`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", identifier.strip("_")).lower()


def look_up(name: str, known: Mapping[str, T]) -> T | None:
    """By any spelling of a name: XLA itself mixes hyphens and underscores."""
    wanted, *spellings = (re.sub(r"[-_]", "", each).lower() for each in (name, *known))
    return dict(zip(spellings, known.values())).get(wanted)


def instructions(edit: ModuleEditor, *opcodes: str, fused: bool = True) -> Iterator[tuple[Editor, Node]]:
    """Each instruction with one of some opcodes, as it is when its turn comes, and its computation's editor."""
    for editor in edit.editors(having=opcodes, fused=fused):
        yield from ((editor, node) for node in editor if node.opcode in opcodes)


def first_paragraph(doc: str | None) -> str:
    return " ".join(inspect.cleandoc(doc or "").split("\n\n")[0].split())
