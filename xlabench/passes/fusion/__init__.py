"""Fusion, its reverse, and the reasons for its choices."""

from xlabench.passes.fusion.defuser import Defuser
from xlabench.passes.fusion.fusion import Fusion
from xlabench.passes.fusion.why_not import WhyNotFused, why_not_fused

__all__ = ["Defuser", "Fusion", "WhyNotFused", "why_not_fused"]
