"""The notebooks that are neither lessons nor part of the report, with no data of the user's."""

import nbformat
import pytest

from dafa.workbook.contents import NOTEBOOKS, TARGETS
from dafa.workbook.execute import execute
from dafa.workbook.lab import lessons

OTHERS = set(NOTEBOOKS.glob("*.ipynb")) - {*lessons(), *(target.notebook for target in TARGETS)}


@pytest.mark.parametrize("notebook", sorted(OTHERS), ids=lambda path: path.stem)
def test_it_runs_on_its_own_example_and_shows_a_picture(notebook, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    execute(notebook, tmp_path / "executed.ipynb", {"profile": "smoke"})
    cells = nbformat.read(tmp_path / "executed.ipynb", as_version=4).cells
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", {}) for output in outputs)
