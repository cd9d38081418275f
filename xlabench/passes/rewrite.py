"""Rewrite rules, and the driver that applies them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from xlabench.core import Error, did_you_mean
from xlabench.ir import Editor, Module, ModuleEditor
from xlabench.ops.record import known_op
from xlabench.passes.base import Pass, first_paragraph, hyphenated, look_up
from xlabench.passes.term import Term, Terms

LABELS = ("exact", "rounding", "unsafe")
_FIRINGS_PER_INSTRUCTION = 1000
Rewrite = Callable[..., Term | None]
"""Gives what replaces an instruction, or None to leave it."""


@dataclass(frozen=True)
class Rule:
    name: str
    opcodes: tuple[str, ...]
    label: str
    """`exact` keeps every value, `rounding` moves last bits only, and `unsafe` may change a result outright."""
    explanation: str
    rewrite: Rewrite
    operand_opcode: str | None

    @staticmethod
    def of(function: Rewrite, opcodes: tuple[str, ...], label: str, operand_opcode: str | None = None) -> Rule:
        if label not in LABELS:
            raise Error(f"a rule's label is exact, rounding or unsafe, not {label!r}")
        name, explanation = hyphenated(function.__name__), first_paragraph(function.__doc__)
        return Rule(name, opcodes, label, explanation, function, operand_opcode)


class RuleList(list[Rule]):
    """Rules in the order in which they are tried."""

    def on(self, *opcodes: str, of: str | None = None, label: str = "exact") -> Callable[[Rewrite], Rewrite]:
        """Add the decorated function as a rule for these opcodes. Its docstring explains it.

        With `of`, it matches only where the first operand has that opcode, and is given that operand too.
        """

        def add(function: Rewrite) -> Rewrite:
            self.append(Rule.of(function, opcodes, label, of))
            return function

        return add


@dataclass(frozen=True, kw_only=True)
class RulePass(Pass, abstract=True):
    """A pass made of named rules, any of which `disabled` switches off."""

    rules: ClassVar[Sequence[Rule]]
    repeats: ClassVar[bool] = True
    """Whether what a rule makes is rewritten in turn, until no rule fits."""

    disabled: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self._store_names("disabled", self._rule_name)

    def _rule_name(self, name: str) -> str:
        known = {rule.name: rule.name for rule in self.rules}
        if found := look_up(name, known):
            return found
        raise Error(f"{self.name} has no rule {name!r}{did_you_mean(name, known)}")

    @property
    def active_rules(self) -> list[Rule]:
        return [rule for rule in self.rules if rule.name not in self.disabled]

    def without(self, *rules: str) -> Self:
        """The same pass with more rules switched off."""
        return type(self)(**{**vars(self), "disabled": (*self.disabled, *rules)})

    def fired(self, module: Module) -> Counter[str]:
        """How often each rule fires on a module, in the order of their first firing."""
        return self._edited(module, self._apply)[1]

    def applied(self, module: Module) -> tuple[Module, Counter[str]]:
        if (type(self).__call__, type(self).run) != (Pass.__call__, RulePass.run):
            return super().applied(module)
        return self._edited(module, self._apply)

    def run(self, edit: ModuleEditor) -> None:
        self._apply(edit)

    def _apply(self, edit: ModuleEditor) -> Counter[str]:
        by_opcode: dict[str, list[Rule]] = {}
        for rule in self.active_rules:
            for opcode in rule.opcodes:
                by_opcode.setdefault(opcode, []).append(rule)
        fired: Counter[str] = Counter()
        for editor in edit.editors(having=by_opcode, fused=not self.is_built_in()):
            _rewrite(editor, by_opcode, fired, self.repeats)
        return fired


def _rewrite(editor: Editor, rules: dict[str, list[Rule]], fired: Counter[str], repeats: bool) -> None:
    """Visit operands before their users, and after each change only what it may have affected."""
    terms, nodes = Terms(editor), editor.nodes
    stack = [name for name, node in reversed(nodes.items()) if node.opcode in rules]
    waiting, budget = set(stack), _FIRINGS_PER_INSTRUCTION * len(nodes)
    while stack:
        name = stack.pop()
        waiting.discard(name)
        if name not in nodes or nodes[name].opcode not in rules:
            continue
        term = terms[name]
        for rule in rules.get(term.opcode, ()):
            terms.read = [term]
            if rule.operand_opcode and term.operand.opcode != rule.operand_opcode:
                continue
            editor.owner.use_rule(rule.name)
            result = rule.rewrite(term, term.operand) if rule.operand_opcode else rule.rewrite(term)
            if result is not None and not isinstance(result, Term):
                raise Error(f"the rule {rule.name} must give a term or None, not {type(result).__name__}")
            if result is None or result is term or editor.loses_sharding(nodes[name], nodes[result.name]):
                if terms.made:
                    editor.remove_dead(terms.made)
                    terms.made = []
                continue
            fired[rule.name] += 1
            if (budget := budget - 1) < 0:
                raise Error(f"its rules undo each other in {editor.name}; try disabling {rule.name}")
            made, terms.made = terms.made, []
            users = [user for user in editor.users(name) if user not in made]
            editor.replace(term.node, result.node, except_in=made)
            editor.remove_dead(made)
            if repeats:
                again = [each for each in (*users, *reversed(made)) if each not in waiting]
                stack += again
                waiting.update(again)
            break


def rule(*opcodes: str, label: str = "unsafe") -> Callable[[Rewrite], Pass]:
    """Turn a function into a pass that offers it each instruction with one of these opcodes.

    The function takes a `Term` and gives its replacement, or None to leave it. The pass has the function's name, and
    its docstring as the explanation.

    Args:
        *opcodes: Those that it matches.
        label: How far it may move a result, as for the built-in rules.

    Returns:
        A decorator.

    Example:
        >>> @xb.passes.rule("negate")
        ... def double_negation(x):
        ...     return x.operand.operand if x.operand.opcode == "negate" else None
        >>> double_negation(xb.computation("f32[4]")(lambda x: -(-x))).instruction_count
        1
    """
    if not opcodes or not all(isinstance(opcode, str) for opcode in opcodes):
        raise Error('@rule needs the opcodes that it matches, as in @rule("multiply")')
    for opcode in opcodes:
        known_op(opcode)

    def make_pass(function: Rewrite) -> Pass:
        made = Rule.of(function, opcodes, label)
        members = {"name": made.name, "rules": (made,), "repeats": False, "__doc__": made.explanation}
        result: Pass = type(function.__name__, (RulePass,), {**members, "__module__": function.__module__})()
        return result

    return make_pass
