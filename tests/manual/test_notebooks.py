"""Each notebook runs from top to bottom, outside the checkout."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.manual.hub import skip_if_out_of_reach

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells), "notebooks are stored without outputs"
    skip_if_out_of_reach("\n".join(cell.source for cell in cells))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in cells for output in cell.outputs]
    # IPython shows an error in a display method, and goes on.
    assert not [output for output in outputs if output.output_type == "error"]
    assert any(re.search("<table|<svg", output.get("data", {}).get("text/html", "")) for output in outputs)
