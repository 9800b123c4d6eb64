"""The committed notebooks."""

import re

import nbformat
import pytest

from hnnbook.chapter import Chapter
from hnnbook.commands.notebooks import BOOK
from hnnbook.commands.site import PAGES
from hnnbook.training_report import Parameters
from hnnlib.experiments.planning.plan import SETTING_NAMES

LISTED = re.findall(r"(?:root|file): (\S+)", (BOOK / "_toc.yml").read_text("utf-8"))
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


def test_every_notebook_and_manual_page_is_in_the_book():
    files = [*COMMITTED, *BOOK.glob("manual/*.md")]
    assert {path.relative_to(BOOK).with_suffix("").as_posix() for path in files} <= set(LISTED)


def test_the_parameters_cell_holds_every_setting_at_its_default():
    notebook = nbformat.read(BOOK / "train.ipynb", as_version=4)
    (cell,) = (cell for cell in notebook.cells if cell.metadata.get("tags"))
    assert "parameters" in cell.metadata.tags
    values = {}
    exec(cell.source, {}, values)
    assert set(values) == {*SETTING_NAMES, "compare", "control", "hierarchy"}, "Run make notebooks."
    assert Parameters(**values).model_dump() == Parameters().model_dump(), "Run make notebooks."


@pytest.mark.parametrize("page", PAGES)
def test_a_chapters_parameters_cell_holds_every_parameter_at_its_default(page):
    cells, values = nbformat.read(BOOK / f"{page}.ipynb", as_version=4).cells, {}
    (cell,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", []))
    exec(cell.source, {}, values)
    assert values == Chapter().model_dump() | {"label_column": None}
