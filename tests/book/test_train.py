"""book/train.ipynb, from papermill's command line."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from bs4 import BeautifulSoup

from hnnlib.experiments.store.records import read_record

pytestmark = pytest.mark.slow
NOTEBOOK = Path(__file__).parents[2] / "book" / "train.ipynb"


def papermill(folder, **parameters):
    """The finished process, and the HTML that its notebook shows."""
    options = [word for name, value in parameters.items() for word in ("-p", name, str(value))]
    command = [sys.executable, "-m", "papermill", NOTEBOOK, "out.ipynb", *options]
    # ipykernel treats its streams differently if it sees that pytest is running.
    env = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    done = subprocess.run(
        [*command, "-p", "results_dir", "runs"], cwd=folder, env=env, capture_output=True, text=True
    )
    cells = nbformat.read(folder / "out.ipynb", as_version=4).cells
    outputs = [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]
    return done, BeautifulSoup("".join(o.get("text/html", "") for o in outputs), "html.parser")


def records(folder):
    runs = map(read_record, (folder / "runs").glob("*.json"))
    return {"flat" if run.settings["c"] == 0 else run.settings["geometry"]: run for run in runs}


def test_digits_end_to_end(tmp_path):
    done, page = papermill(tmp_path, epochs=3, lr="5e-2")
    assert done.returncode == 0, done.stderr
    assert re.search(r"train: 100%.*val_accuracy", done.stderr), "the terminal shows progress"
    assert (
        0 <= done.stderr.find("This report trains 3 models, in about") < done.stderr.find("train:")
    )
    assert "IProgress" not in (tmp_path / "out.ipynb").read_text("utf-8")
    runs = records(tmp_path)
    assert runs["clipped"].metrics["accuracy"] > 80 and runs["euclidean"].settings["lr"] == 0.05
    assert len(runs) == 3 and "Logistic regression" in [cell.text for cell in page.select("th")]
    for run in runs.values():
        assert f"Trained just now. Run {run.id}" in page.text
        assert f"{run.metrics['accuracy']:.2f}% test accuracy (run {run.id})" in done.stderr
        assert f"{run.metrics['accuracy']:.2f}" in [cell.text for cell in page.select("td")]
    assert f"δ is {runs['clipped'].diagnostics['hyperbolicity']['mean']:.3f}" in page.text
    assert len(page.select("figure img[alt]")) == 7 + ("magnifies its centre" in page.text)
    shown = {}
    exec(page.pre.text, shown)
    assert list(shown["model"].classes) == list("0123456789")


def test_a_misspelt_parameter_fails_before_training(tmp_path):
    done, _ = papermill(tmp_path, epoch=3)
    assert done.returncode != 0
    assert "Unknown parameter 'epoch'. Did you mean 'epochs'?" in done.stderr
    assert not (tmp_path / "runs").exists()


def test_a_users_class_names_stay_text(tmp_path):
    names = [r"$\oops^$", "<script>x</script>"]
    x = np.random.default_rng(0).normal(size=(60, 5)).astype("float32")
    np.savez(tmp_path / "mine.npz", x=x, y=np.array(names * 30))
    (tmp_path / "tree.csv").write_text(f"class,parent\n{names[0]},<i>$\\a$\n{names[1]},")
    given = {"dataset": "mine.npz", "hierarchy": "tree.csv", "epochs": 2, "compare": "false"}
    done, page = papermill(tmp_path, **given)
    assert done.returncode == 0, done.stderr
    assert set(names) <= {cell.text for cell in page.select(".mathjax_ignore th")}
    assert r"<i>$\a$" in {cell.text for cell in page.select(".mathjax_ignore td")}
    assert page.script is None and page.i is None
    assert list(records(tmp_path)) == ["clipped"]
