import inspect
import re
import subprocess
import sys

import nbformat

import preceptor
from tests.support.pages import ROOT


def test_the_notebook_runs_and_shows_tables_and_figures(tmp_path):
    path = tmp_path / "research.ipynb"
    path.write_bytes((ROOT / "examples/research.ipynb").read_bytes())
    command = [sys.executable, "-m", "jupyter", "execute", "--inplace", path]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    outputs = [output for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", [])]
    shown = [output.data["text/html"] for output in outputs if "text/html" in output.get("data", {})]
    _, _, evaluation, analysis = shown
    assert all("<table" in page for page in shown)
    assert "<img" in evaluation and "<img" in analysis and "Better" in evaluation
    assert preceptor.load_policy(tmp_path / "policy").version.startswith("linear-")


def test_the_reference_names_all_of_the_api_and_its_arguments():
    page = (ROOT / "docs/python.md").read_text()
    for name in preceptor.__all__:
        assert f"`{name}" in page, name
        if inspect.isfunction(function := getattr(preceptor, name)):
            documented = re.search(rf"`{name}\((.*?)\)`", page)[1]
            for argument in inspect.signature(function).parameters:
                assert re.search(rf"\b{argument}\b", documented), (name, argument)


def test_importing_the_package_loads_nothing_heavy():
    code = (
        "import sys, preceptor; sys.exit(bool({'numpy', 'pandas', 'pydantic', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
