"""The tables in docs/passes.md come from the code. Run this file with Python to write them again."""

import dataclasses
import re
from pathlib import Path

from xlabench import passes
from xlabench.passes.base import REGISTRY
from xlabench.passes.rewrite import RulePass

PAGE = Path(__file__).parents[2] / "docs" / "passes.md"


def table(header, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def prose(text):
    return re.sub(r"[*|]", r"\\\g<0>", text)


def ordered_passes():
    """Those of the pipelines in their order, then the others."""
    order = [type(step) for step in passes.default_passes("gpu")]
    others = sorted((kind for kind in REGISTRY.values() if kind.is_built_in() and kind not in order), key=str)
    return [kind() for kind in order + others]


def pass_table():
    defaults = {target: {step.name for step in passes.default_passes(target)} for target in ("cpu", "gpu")}
    rows = [
        (
            f"`{type(step).__name__}`<br>`{step.name}`",
            ", ".join(target for target, names in defaults.items() if step.name in names),
            "<br>".join(f"`{f.name}={getattr(step, f.name)!r}`" for f in dataclasses.fields(step) if f.init),
            prose(step.explanation),
        )
        for step in ordered_passes()
    ]
    return table(("Class and name", "Default on", "Options", "What it does"), rows)


def rule_table():
    rows = [
        (f"`{step.name}`", f"`{rule.name}`", rule.label, prose(rule.explanation))
        for step in ordered_passes()
        if isinstance(step, RulePass)
        for rule in step.rules
    ]
    return table(("Pass", "Rule", "Label", "What it does"), rows)


def current_page():
    tables = {"passes": pass_table(), "rules": rule_table()}
    pattern = r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)"
    page, count = re.subn(pattern, lambda m: f"{m[1]}\n{tables[m[2]]}\n{m[3]}", PAGE.read_text("utf-8"), flags=re.S)
    assert count == len(tables)
    return page


def test_the_tables_are_current():
    assert PAGE.read_text("utf-8") == current_page(), "run: python tests/passes/test_docs_tables.py"


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
