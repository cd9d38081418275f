"""The compiler passes, and the means to write your own."""

from xlabench.passes.algebraic_simplifier import AlgebraicSimplifier
from xlabench.passes.base import Pass
from xlabench.passes.call_inliner import CallInliner
from xlabench.passes.constant_folding import ConstantFolding
from xlabench.passes.cse import CSE
from xlabench.passes.dce import DCE
from xlabench.passes.pipeline import default_passes
from xlabench.passes.rewrite import rule
from xlabench.passes.tuple_simplifier import TupleSimplifier

__all__ = [
    "CSE",
    "DCE",
    "AlgebraicSimplifier",
    "CallInliner",
    "ConstantFolding",
    "Pass",
    "TupleSimplifier",
    "default_passes",
    "rule",
]
