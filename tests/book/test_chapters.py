"""Every chapter, from nothing to a site, and one chapter alone on a user's data."""

import json
import math
import subprocess
import sys

import nbformat
import pandas as pd
import papermill
import pytest
from bs4 import BeautifulSoup
from support.site_faults import dead_links
from support.small_runs import pictures, write_folder

from hnnbook.commands.notebooks import BOOK
from hnnbook.commands.site import PAGES
from hnnbook.experiments import PAPERS_ITEMS

pytestmark = pytest.mark.slow

#: Words that only the published edition may use.
OF_THE_BOOKS_MODELS = ("tiny ConvNet", "frozen features", "frozen ResNet18", "a small network")


def shown_by(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    markup = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    return BeautifulSoup(markup, "html.parser")


def state_of_the_edition():
    paths = [*BOOK.glob("*.ipynb"), *(BOOK.parent / "data" / "results").iterdir()]
    return {path: path.stat().st_mtime_ns for path in paths}


def test_one_command_trains_exports_and_shows_every_item(tmp_path):
    before = state_of_the_edition()
    command = [sys.executable, "-m", "hnnbook", "reproduce", "--profile", "quick", "--seeds", "0"]
    done = subprocess.run([*command, "--out", tmp_path], capture_output=True, text=True)
    assert done.returncode == 0 and "WARNING: " not in done.stderr, done.stderr
    assert "blocked" not in done.stdout and state_of_the_edition() == before
    for item in PAPERS_ITEMS:
        suffixes = {path.suffix for path in tmp_path.glob(f"{item}.*")}
        expected = {"table": [{".csv", ".tex"}], "figur": [{".pdf"}]}
        assert suffixes in expected.get(item[:5], [{".csv", ".tex"}, {".pdf"}]), item
    assert not list(tmp_path.glob("causes*")), "It shares runs, but nobody asked for it."
    for page in PAGES:
        notebook = nbformat.read(tmp_path / "notebooks" / f"{page}.ipynb", as_version=4)
        text = shown_by(notebook).text + "".join(cell.source for cell in notebook.cells)
        assert not [words for words in OF_THE_BOOKS_MODELS if words in text], page
    assert "an MLP on digits" in (tmp_path / "html" / "index.html").read_text("utf-8")
    assert dead_links(list((tmp_path / "html").glob("*.html"))) == []


def test_a_chapter_alone_exports_the_intervals_of_a_users_runs(tmp_path):
    folder = write_folder(tmp_path / "<b>$\\a$ birds", *pictures())
    parameters = {"profile": "quick", "dataset": str(folder), "settings": {"backbone": "mlp"}}
    parameters |= {"only": "EMLC", "results_dir": "results", "out": "tables"}
    done = papermill.execute_notebook(
        BOOK / "noisy_labels.ipynb", None, parameters, progress_bar=False, cwd=tmp_path
    )
    page = shown_by(done)
    assert page.b is None and f"an MLP on {folder.name}" in page.text
    records = [json.loads(path.read_bytes()) for path in (tmp_path / "results").glob("*.json")]
    a, b = (
        record["results"]["accuracy"]
        for record in records
        if (record["settings"]["method"], record["settings"]["geometry"]) == ("paper", "hnn")
    )
    t = 1 / math.tan(0.025 * math.pi)  # Student's, with one degree of freedom
    table = pd.read_csv(tmp_path / "tables" / "table7.csv", index_col=0)
    expected = f"{(a + b) / 2:.2f} ± {t * abs(a - b) / 2:.2f}"
    assert table.loc["EMLC, Ours+HNNs"].to_dict() == {folder.name: expected}
    assert "Clothing1M" not in page.text and "parentheses" not in page.text
    assert (tmp_path / "tables" / "figure6.pdf").read_bytes().startswith(b"%PDF")


def test_a_chapter_says_what_a_users_data_is_too_small_for(tmp_path):
    folder = write_folder(tmp_path / "birds", *pictures())
    parameters = {"profile": "quick", "dataset": str(folder), "settings": {"backbone": "mlp"}}
    parameters |= {"seeds": 0, "only": "1-shot", "results_dir": "results"}
    done = papermill.execute_notebook(
        BOOK / "few_shot.ipynb", None, parameters, progress_bar=False, cwd=tmp_path
    )
    text = shown_by(done).text
    assert "9 are blocked" in text and "classes" in text and "agrees" not in text
