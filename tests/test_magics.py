import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from xlabench import magics

CELL = "ENTRY e {\n  x = f32[2] parameter(0)\n  y = f32[3] negate(x)\n}"


@pytest.fixture(scope="module")
def shell():
    shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}))
    magics.register(shell)
    return shell


def test_the_cell_becomes_a_variable_and_is_displayed(shell):
    shown = shell.run_cell_magic("hlo", "m", CELL.replace("[3]", "[2]"))
    assert shown is shell.user_ns["m"]
    assert shown.entry.root.opcode == "negate"


def test_options(shell):
    assert shell.run_cell_magic("hlo", "broken --no-verify --quiet", CELL) is None
    assert shell.user_ns["broken"]["y"].shape.dimensions == (3,)


@pytest.mark.parametrize(("line", "message"), [("m", ":4:3: negate gives"), ("2 names", "write %%hlo NAME")])
def test_errors_count_lines_as_the_cell_does(shell, line, message):
    with pytest.raises(UsageError, match=message):
        shell.run_cell_magic("hlo", line, CELL)
