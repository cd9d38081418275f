"""The `%%hlo` cell magic."""

import keyword
from typing import Any

from xlabench.core import Error

_USAGE = "write %%hlo NAME, and add --no-verify to accept an invalid program or --quiet to display nothing"


def register(shell: Any) -> None:
    def hlo(line: str, cell: str) -> object:
        """Read the cell as HLO or StableHLO text, and display the module.

        %%hlo [NAME] [--no-verify] [--quiet]

        NAME is the variable that gets the module.
        """
        from IPython.core.error import UsageError  # IPython shows it without a traceback.

        from xlabench.text.loading import parse

        words = line.partition("#")[0].split()
        names = [word for word in words if word not in ("--no-verify", "--quiet")]
        if len(names) > 1 or not all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
            raise UsageError(_USAGE)
        try:
            module = parse("\n" + cell, verify="--no-verify" not in words)  # Errors count lines as the cell does.
        except Error as error:
            raise UsageError(str(error)) from None
        shell.push(dict.fromkeys(names, module))
        return None if "--quiet" in words else module

    shell.register_magic_function(hlo, "cell")
