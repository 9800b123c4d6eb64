"""Every chapter that trains, on the quick profile and on a user's data."""

import re

import nbformat
import notebooks
import papermill
import pytest
from support.small_runs import pictures, write_folder

from hnnlib.experiments.folders import published_results

pytestmark = pytest.mark.slow


def takes_a_profile(path):
    cells = nbformat.read(path, as_version=4).cells
    return any(
        "parameters" in c.metadata.get("tags", []) and "profile =" in c.source for c in cells
    )


CHAPTERS = [path.stem for path in sorted(notebooks.BOOK.glob("*.ipynb")) if takes_a_profile(path)]


def execute(name, folder, **parameters):
    """What the chapter shows, as text."""
    published = sorted(published_results().iterdir())
    parameters |= {"profile": "quick", "results_dir": str(folder / "results")}
    done = papermill.execute_notebook(
        notebooks.BOOK / f"{name}.ipynb", None, parameters, progress_bar=False, cwd=folder
    )
    assert sorted(published_results().iterdir()) == published
    outputs = [output for cell in done.cells for output in cell.get("outputs", [])]
    return "\n".join(output.get("data", {}).get("text/html", "") for output in outputs)


@pytest.mark.parametrize("name", CHAPTERS)
def test_the_quick_profile_trains_and_shows_results(name, tmp_path):
    shown = execute(name, tmp_path, seeds="[0,1]")
    assert "<table" in shown or "<img" in shown
    assert "Lost:" not in shown and "have seen ImageNet" not in shown


def test_the_map_names_every_table_and_figure_and_a_chapter_for_it():
    text = nbformat.read(notebooks.BOOK / "map.ipynb", as_version=4).cells[0].source
    mapped = dict(re.findall(r"^\| ((?:Table|Figure) \d+) \|.*?\[`(\w+)`\]", text, re.MULTILINE))
    items = [f"Table {n}" for n in range(1, 15)] + [f"Figure {n}" for n in range(1, 11)]
    assert list(mapped) == items
    assert set(mapped.values()) <= {*CHAPTERS, "speed"}


def test_a_chapter_says_what_a_users_data_is_too_small_for(tmp_path):
    folder = write_folder(tmp_path / "birds", *pictures())
    shown = execute("few_shot", tmp_path, dataset=str(folder), seeds=0, only="1-shot")
    assert "No run of this section completed." in shown and "classes" in shown
    assert 'data-verdict="holds"' not in shown


def test_a_chapter_runs_on_a_users_folder(tmp_path):
    folder = write_folder(tmp_path / "birds", *pictures())
    settings = '{"backbone": "mlp"}'
    shown = execute("sweep", tmp_path, dataset=str(folder), seeds=3, settings=settings)
    assert "birds, clipped: backbone mlp, 2 epochs, seeds 3." in shown and "Lost:" not in shown
    assert len(list((tmp_path / "results").glob("*.json"))) == 2 * (6 + 2) + 1
