from dataclasses import dataclass

from xlabench.passes.rewrite import Rule, RulePass
from xlabench.passes.rules import arithmetic, constants, reductions, shapes, slicing


@dataclass(frozen=True)
class AlgebraicSimplifier(RulePass):
    """Applies small named rules until none fits. Exact rules keep every value, `rounding` ones move only last bits,
    and `unsafe` ones, which XLA applies but this does not unless asked, can change a result outright."""

    name = "algsimp"
    rules = (*constants.RULES, *arithmetic.RULES, *shapes.RULES, *slicing.RULES, *reductions.RULES)

    unsafe: bool = False
    rounding: bool = True

    @property
    def active_rules(self) -> list[Rule]:
        allowed = {"exact": True, "rounding": self.rounding, "unsafe": self.unsafe}
        return [rule for rule in super().active_rules if allowed[rule.label]]
