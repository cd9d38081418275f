"""What nbval does not check of the saved tutorials."""

import re

import nbformat
import pytest

from tests.notebooks.refresh import FOLDER, WIDGET


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_tutorial_is_saved_whole_and_clean(path):
    notebook, text = nbformat.read(path, as_version=4), path.read_text("utf-8")
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code" and cell.source]
    # nbval passes a cell that was never run, or is marked, without comparing.
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not re.search("nbval", text, re.IGNORECASE)
    assert not [
        out for cell in cells for out in cell.outputs if out.output_type == "error" or out.get("name") == "stderr"
    ]
    assert WIDGET not in text and "widgets" not in notebook.metadata
    assert "ipykernel_" not in text
    for target in re.findall(r"\]\((\w+\.ipynb)\)", text):
        assert (FOLDER / target).exists()
