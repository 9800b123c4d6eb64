"""Every chapter that trains, on the quick profile and on a user's data."""

import json
import math
import re
from collections import defaultdict

import nbformat
import notebooks
import papermill
import pytest
from bs4 import BeautifulSoup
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


#: What the chapters that keep no records must find, since it is true on any data.
IN_MEMORY = {
    "estimators": "finite difference at every minimum: exact",
    "geometry": 'rescaled</th><td style="text-align: left">none, to rounding',
    "theory": "holds, but is uninformative",
}


def intervals(folder, read, spec):
    """Student's interval of each pair of records that differ in their seed alone."""
    pairs = defaultdict(list)
    for record in (json.loads(path.read_bytes()) for path in folder.glob("*.json")):
        for name, value in read(record).items() if record["settings"]["seed"] < 2 else ():
            pairs[json.dumps(record["settings"] | {"seed": name})].append(value)
    t = 1 / math.tan(0.025 * math.pi)  # with one degree of freedom
    return {f"{(a + b) / 2:{spec}} ± {t * abs(a - b) / 2:{spec}}" for a, b in pairs.values()}


def shown_intervals(markup, label):
    """Those of our own tables, in columns that `label` heads or whose caption it starts."""
    for table in BeautifulSoup(markup, "html.parser").select("figure.hnn-table"):
        heads = [table.figcaption.text + head.text for head in table.select("thead tr")[-1]("th")]
        for row in table.select("tbody tr"):
            for head, cell in zip(heads, row.select("th, td"), strict=False):
                if (head.startswith(label) or head.endswith(label)) and cell.span:
                    yield from re.findall(r"^\d\S* ± \S+", cell.span.text.replace("\xa0", " "))


def accuracies(record):
    return {k: v for k, v in record["results"].items() if k.endswith("accuracy")}


def top_eigenvalue(record):
    return {"top": record["diagnostics"]["spectrum"]["eigenvalues"][0]}


@pytest.mark.parametrize("name", CHAPTERS)
def test_the_quick_profile_shows_what_it_trained(name, tmp_path):
    shown = execute(name, tmp_path, seeds="[0,1]")
    assert "Lost:" not in shown and "have seen ImageNet" not in shown
    if name in IN_MEMORY:
        assert IN_MEMORY[name] in shown
        return
    label, read, spec = {"sharpness": ("Top eigenvalue", top_eigenvalue, ".3g")}.get(
        name, ("Test accuracy (%)", accuracies, ".2f")
    )
    found = set(shown_intervals(shown, label))
    assert len(found) > 1 and found <= intervals(tmp_path / "results", read, spec)


def test_the_map_names_every_table_and_figure_and_a_chapter_for_it():
    text = nbformat.read(notebooks.BOOK / "map.ipynb", as_version=4).cells[0].source
    mapped = dict(re.findall(r"^\| ((?:Table|Figure) \d+) \|.*?\[`(\w+)`\]", text, re.MULTILINE))
    items = [f"Table {n}" for n in range(1, 15)] + [f"Figure {n}" for n in range(1, 11)]
    assert list(mapped) == items
    rows = re.findall(r"^\| ((?:Table|Figure) \d+) \|.*?`\]\(([^)]*)", text, re.MULTILINE)
    assert [item for item, link in rows if "#" not in link] in ([], ["Table 1"])
    assert set(mapped.values()) <= {*CHAPTERS, "speed"}


def test_a_page_with_no_parameters_refuses_one(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError, match="takes no parameters"):
        execute("speed", tmp_path)


def test_a_chapter_says_what_a_users_data_is_too_small_for(tmp_path):
    folder = write_folder(tmp_path / "birds", *pictures())
    shown = execute("few_shot", tmp_path, dataset=str(folder), seeds=0, only="1-shot")
    assert "No run of this section completed." in shown and "classes" in shown
    assert 'data-verdict="holds"' not in shown


def test_a_chapter_runs_on_a_users_folder(tmp_path):
    folder = write_folder(tmp_path / "birds", *pictures())
    settings = '{"backbone": "mlp"}'
    shown = execute("sweep", tmp_path, dataset=str(folder), seeds=3, settings=settings)
    assert "birds, clipped</span>: backbone mlp, 2 epochs, seeds 3." in shown
    assert "No verdict on birds, clipped." in shown and "Lost:" not in shown
    assert len(list((tmp_path / "results").glob("*.json"))) == 2 * (6 + 2) + 1
