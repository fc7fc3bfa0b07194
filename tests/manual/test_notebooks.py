"""Each notebook runs from top to bottom outside the checkout, and is saved with outputs that are fit to read.

`python -m tests.manual.test_notebooks [NOTEBOOK ...]` runs the notebooks and saves their new outputs.
"""

import base64
import io
import re
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
import pytest
from nbclient import NotebookClient
from PIL import Image

from tests.manual.hub import skip_if_out_of_reach

FOLDER = Path(__file__).parents[2] / "notebooks"
EXAMPLES = FOLDER / "examples.py"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
MOST_BYTES = 250_000
PNG_IN_BASE64 = re.compile(r"iVBORw0KGgo[A-Za-z0-9+/]+=*")
LOCAL_PATH = re.compile(r"(?<![\w+/])/(?:home|root|tmp|work|Users)/\S*|[A-Z]:\\+Users")

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def outputs_of(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def is_passing_notice(output):
    """A warning, a download's progress bar, or the empty display that armjit's own bar leaves."""
    if output.output_type == "stream":
        return output.name == "stderr"
    return output.get("data") == {} or any("widget" in form for form in output.get("data", ()))


def execute(notebook, folder):
    shutil.copy(EXAMPLES, folder)
    client = NotebookClient(
        notebook, timeout=600, record_timing=False, store_widget_state=False, coalesce_streams=True
    )
    client.execute(cwd=folder)


@each_notebook
def test_notebook_runs(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    code = "\n".join(cell.source for cell in code_cells(notebook))
    skip_if_out_of_reach(code + (EXAMPLES.read_text("utf-8") if "import examples" in code else ""))
    execute(notebook, tmp_path)
    # IPython shows an error in a display method, and goes on.
    assert not [output for output in outputs_of(notebook) if output.output_type == "error"]


@each_notebook
def test_saved_notebook_is_fit_to_read(path):
    notebook = nbformat.read(path, as_version=4)
    cells, outputs = code_cells(notebook), outputs_of(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert outputs
    assert not [output for output in outputs if output.output_type == "error" or is_passing_notice(output)]
    assert not [cell.metadata for cell in notebook.cells if cell.metadata]
    assert set(notebook.metadata) == {"kernelspec", "language_info"}
    assert not LOCAL_PATH.findall(path.read_text("utf-8").replace("\\n", " "))
    assert path.stat().st_size < MOST_BYTES


def with_palette(png):
    """A plot looks the same in 256 colours, at a third of the size."""
    picture, file = Image.open(io.BytesIO(base64.b64decode(png[0]))), io.BytesIO()
    picture.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(file, "PNG", optimize=True)
    return base64.b64encode(file.getvalue()).decode()


def refresh(path):
    notebook = nbformat.read(path, as_version=4)
    with TemporaryDirectory() as folder:
        execute(notebook, folder)
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    for cell in code_cells(notebook):
        cell.metadata = {}
        cell.outputs = [output for output in cell.outputs if not is_passing_notice(output)]
    path.write_text(PNG_IN_BASE64.sub(with_palette, nbformat.writes(notebook)) + "\n", "utf-8")


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or NOTEBOOKS):
        refresh(path)
        print(f"{path.name}: {path.stat().st_size:,} bytes")
