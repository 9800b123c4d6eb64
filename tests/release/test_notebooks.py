"""The code cells of commit 7b7a666's notebooks, unchanged."""

from pathlib import Path

import nbformat
import papermill
import pytest

from hnnlib.experiments.folders import published_results
from hnnlib.report.parameters import BOOK_RECORDS

BOOK = Path(__file__).parents[2] / "book"
NOTEBOOKS = sorted(Path(__file__).with_name("notebooks").glob("*.ipynb"))


def parameters(path):
    values = {}
    for cell in nbformat.read(path, as_version=4).cells:
        if "parameters" in cell.metadata.get("tags", []):
            exec(cell.source, {}, values)
    return values


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_todays_notebook_takes_every_released_parameter(path):
    assert parameters(path).keys() <= parameters(BOOK / path.name).keys()


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_runs_from_the_records_and_trains_none(path, tmp_path, monkeypatch):
    monkeypatch.setenv(BOOK_RECORDS, str(published_results()))
    records = sorted(published_results().glob("*.json"))
    done = papermill.execute_notebook(path, None, progress_bar=False, cwd=tmp_path)
    assert sorted(published_results().glob("*.json")) == records
    assert "hnn-output" in done.cells[-1].outputs[-1].data["text/html"]
