"""The questions that bring people to HLO, each answered by one call."""

from xlabench.investigate.against_xla import check_against_xla
from xlabench.investigate.blame import blame_pass
from xlabench.investigate.dump import load_dump
from xlabench.investigate.finding import Finding, Opening
from xlabench.investigate.grid import sweep
from xlabench.investigate.nans import first_nan
from xlabench.investigate.rounding import precision
from xlabench.investigate.shrinking import shrink
from xlabench.investigate.surgery import extract_instruction, replace_instruction

__all__ = [
    "Finding",
    "Opening",
    "blame_pass",
    "check_against_xla",
    "extract_instruction",
    "first_nan",
    "load_dump",
    "precision",
    "replace_instruction",
    "shrink",
    "sweep",
]
