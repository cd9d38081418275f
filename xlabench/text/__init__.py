"""Reading HLO text."""

from xlabench.text.loading import load, parse

__all__ = ["load", "parse"]
