"""The compiler passes, and the means to write your own."""

from xlabench.passes.base import Pass
from xlabench.passes.call_inliner import CallInliner
from xlabench.passes.constant_folding import ConstantFolding
from xlabench.passes.cse import CSE
from xlabench.passes.dce import DCE

__all__ = ["CSE", "DCE", "CallInliner", "ConstantFolding", "Pass"]
