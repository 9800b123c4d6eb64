"""What `make nbval` lets differ between machines, and what it does not."""

import shutil
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from hnnbook.commands.notebooks import BOOK


def cell(source, committed, count):
    output = new_output("stream", name="stdout", text=f"{committed}\n")
    return new_code_cell(source, execution_count=count, outputs=[output])


@pytest.mark.slow
def test_warnings_and_last_digits_may_differ_but_results_may_not(tmp_path):
    cells = [
        cell("import warnings; warnings.warn('a slow font cache'); print(1)", "1", 1),
        cell("print(0.48381234)", "0.48381299", 2),
        cell("print(98.05)", "98.06", 3),
    ]
    kernel = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), tmp_path / "a.ipynb")
    shutil.copy(BOOK / "conftest.py", tmp_path)
    options = ["--nbval", f"--nbval-sanitize-with={BOOK / '_tools/nbval.cfg'}"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert "1 failed, 2 passed" in done.stdout and "FAILED a.ipynb::Cell 2" in done.stdout
