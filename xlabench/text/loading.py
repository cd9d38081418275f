"""The entry points that turn text and files into modules."""

import os
from pathlib import Path

from xlabench.core import Error
from xlabench.ir import Module
from xlabench.text.parser import Parser


def parse(text: str, verify: bool = True) -> Module:
    """Read HLO text. With `verify=False`, accept any text whose syntax is right."""
    return Parser(text, "<text>").module(verify)


def load(path: str | os.PathLike[str], verify: bool = True) -> Module:
    """Read an HLO file."""
    try:
        text = Path(path).read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError) as error:
        raise Error(f"cannot read {path}: {error}") from None
    return Parser(text, Path(path).name).module(verify)
