"""Every notebook is saved with its outputs, and runs from top to bottom."""

import json
import re
import sys

import nbclient
import nbformat
import pytest

from tests.support.pages import ROOT

notebooks = pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.name)


@notebooks
def test_a_notebook_is_saved_with_clean_outputs(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert outputs
    assert re.findall(r"(?<![\w+/])/(?:home|root|tmp|work|Users)/\S*", json.dumps(outputs)) == []


@notebooks
def test_a_notebook_runs(path, tmp_path, monkeypatch):
    # A kernel of our own, since the machine's "python3" may be another interpreter.
    spec = tmp_path / "jupyter" / "kernels" / "under-test" / "kernel.json"
    spec.parent.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec.write_text(json.dumps({"argv": command, "display_name": "Python", "language": "python"}))
    for variable in ("JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(variable, str(tmp_path / "jupyter"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    notebook = nbformat.read(path, as_version=4)
    client = nbclient.NotebookClient(notebook, kernel_name="under-test", timeout=600)
    client.execute(cwd=tmp_path)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
