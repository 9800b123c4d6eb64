"""The committed notebooks, and the tool that writes them."""

import re

import nbformat
import notebooks
import pytest
import yaml

from hnnbook.parameters import BOOK_RECORDS
from hnnbook.training_report import Parameters, TrainingReport
from hnnlib.experiments.folders import published_results
from hnnlib.experiments.planning.plan import SETTING_NAMES

BOOK = notebooks.BOOK
PAGES = list(notebooks.pages(yaml.safe_load((BOOK / "_toc.yml").read_text("utf-8"))))
COMMITTED = sorted(BOOK.glob("*.ipynb"))
MACHINE_PATH = r"(?<![\w.])/(home|Users|root|tmp|var|work|opt|usr|mnt)/|[A-Z]:\\\\|site-packages"


@pytest.mark.parametrize("path", COMMITTED, ids=lambda path: path.name)
def test_a_committed_notebook_has_outputs_and_no_trace_of_its_machine(path):
    notebook = nbformat.read(path, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    outputs = [output for cell in cells for output in cell.outputs]
    # nbval compares nothing for a cell that has not been run.
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert outputs
    assert not [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"]
    assert all("papermill" not in part.metadata for part in [notebook, *notebook.cells])
    assert notebook.metadata.kernelspec.name == "python3"
    text = re.sub(r"[A-Za-z0-9+/=]{200,}", "", path.read_text("utf-8"))
    assert re.search(MACHINE_PATH + r"|it/s|Trained just now", text) is None


@pytest.mark.parametrize("path", COMMITTED, ids=lambda path: path.name)
def test_a_notebook_has_one_parameters_cell_and_checks_what_it_is_given(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    (cell,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", []))
    source = "\n".join(cell.source for cell in cells)
    assert cell.source.startswith("# Parameters") and "read_parameters(globals()" in source
    assert not re.search(r"hnnlib\.report|from hnnlib import .*\breport\b", source)


def test_every_notebook_and_manual_page_is_in_the_book():
    files = [*COMMITTED, *BOOK.glob("manual/*.md")]
    assert {path.relative_to(BOOK).with_suffix("").as_posix() for path in files} <= set(PAGES)


def test_the_parameters_cell_holds_every_setting_at_its_default():
    notebook = nbformat.read(BOOK / "train.ipynb", as_version=4)
    (cell,) = (cell for cell in notebook.cells if cell.metadata.get("tags"))
    assert "parameters" in cell.metadata.tags
    values = {}
    exec(cell.source, {}, values)
    assert set(values) == {*SETTING_NAMES, "compare", "control", "hierarchy"}, "Run make notebooks."
    assert Parameters(**values).model_dump() == Parameters().model_dump(), "Run make notebooks."


def test_a_rebuild_renews_a_notebooks_time_only_with_its_outputs(tmp_path):
    def saved(source, seconds, retime=False):
        cell = nbformat.v4.new_markdown_cell(source, id="only")
        cost = {notebooks.COST: {"seconds": seconds}}
        notebooks.save(nbformat.v4.new_notebook(cells=[cell], metadata=cost), path, retime)
        return nbformat.read(path, as_version=4).metadata[notebooks.COST].seconds

    path = tmp_path / "page.ipynb"
    times = [saved("a", 1), saved("a", 2), saved("b", 3), saved("b", 4, retime=True)]
    assert times == [1, 1, 3, 4]


def test_every_recorded_page_in_the_book_has_its_records():
    """Or else nbval would start to train it."""
    shown = yaml.safe_load((BOOK / "_recorded_runs.yml").read_text("utf-8"))
    for name in shown.keys() & set(PAGES):
        page = notebooks.recorded_page(**shown[name], records=published_results())
        committed = nbformat.read(BOOK / f"{name}.ipynb", as_version=4)
        sources = [cell.source for cell in committed.cells if cell.id != "injected-parameters"]
        assert sources == [cell.source for cell in page.cells], "Run make notebooks."


def test_a_recorded_page_never_trains(tmp_path):
    with pytest.raises(SystemExit, match=r"papermill book/train\.ipynb .* -p dataset cifar100"):
        notebooks.recorded_page("CIFAR", {"dataset": "cifar100"}, tmp_path)


@pytest.mark.slow
def test_a_recorded_page_is_written_from_records_alone(tmp_path, monkeypatch):
    monkeypatch.setenv(BOOK_RECORDS, "")  # so that what `execute` sets is undone
    given = {"epochs": 1, "train_size": 100, "val_fraction": 0.3}
    report = TrainingReport(**given, results_dir=tmp_path, save_model=False, progress=False)
    run = report.run
    assert report.twin
    with pytest.raises(SystemExit, match="not recorded"):
        notebooks.recorded_page("Stand-in", given, tmp_path)
    assert report.control
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.json")}
    page = notebooks.execute(notebooks.recorded_page("Stand-in", given, tmp_path), given, tmp_path)
    text = nbformat.writes(page)
    assert page.cells[0].source.startswith("# Stand-in")
    assert "-p epochs 1" in page.cells[0].source
    assert f"Read from its record. Run {run.id}" in text and "Trained just now" not in text
    assert str(tmp_path) not in text
    assert page.metadata[notebooks.COST]["seconds"] > 0
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.json")} == written
