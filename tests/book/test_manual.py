"""The manual is whole: every public name, argument, default and cited work has its entry."""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import default_cases
import nbformat
import pytest
import settings_table
import yaml
from sphinx.ext.napoleon import Config, GoogleDocstring

import hnnlib
from hnnbook.experiments import ITEMS
from hnnlib.experiments.planning.settings import Settings
from hnnlib.experiments.store.predictor import Predictor

ROOT = Path(__file__).parents[2]
BOOK = ROOT / "book"
API = (BOOK / "manual" / "api.md").read_text("utf-8")
#: Each directive's name, the "()" that hides a result's constructor, and what stands under it.
DIRECTIVE = re.compile(r"^\.\. [\w:]+:: ([\w.]+)(\(\))?\n((?:   .*\n|\n)*)", re.MULTILINE)
LISTED = {name for name, *_ in DIRECTIVE.findall(API)}
REFERENCES = (BOOK / "references.md").read_text("utf-8").replace("\n  ", " ")
NAME = r"[A-Z][^\W\d]+"
CITATION = rf"({NAME})(?:(?:, {NAME})* (?:and {NAME}|et al\.))?(?:'s)?(?: \(|, )(\d{{4}})[);]"


def callables_in(section):
    """Yield each one's name, with the entries that the section adds to its docstring."""
    shared = dict(re.findall(r"^- `(\w+)`: (.+)", section, re.MULTILINE))
    for name, hidden, content in DIRECTIVE.findall(section):
        owner = resolve_name(name)
        if callable(owner) and not hidden:
            taken = shared.keys() & inspect.signature(owner).parameters.keys()
            yield name, content + "".join(f":param {each}: {shared[each]}\n" for each in taken)
        if members := re.search(r":members:(.*)", content):
            for member in re.findall(r"\w+", members[1]) or vars(owner):
                found = getattr(owner, member, None)
                if not member.startswith("_") and callable(found) and not inspect.isclass(found):
                    yield f"{name}.{member}", ""


def arguments_and_entries(function, added=""):
    fields = f"{GoogleDocstring(inspect.getdoc(function) or '', Config())}\n{added}"
    entries = re.findall(r"^ *:param [\\*]*(\w+): \S", fields, re.MULTILINE)
    return sorted(inspect.signature(function).parameters.keys() - {"self"}), sorted(entries)


def test_the_api_page_has_every_public_name():
    methods = [name for name, _ in inspect.getmembers(Predictor, inspect.isfunction)]
    public = {
        *(f"hnnlib.{name}" for name in dir(hnnlib)),
        *(f"{Predictor.__module__}.Predictor.{name}" for name in methods if name[0] != "_"),
    }
    assert public - LISTED == set()


@pytest.mark.parametrize("chapter", sorted({item.chapter for item in ITEMS.values()}))
def test_the_api_page_has_the_functions_that_a_chapter_visibly_calls(chapter):
    cells = nbformat.read(BOOK / f"{chapter}.ipynb", as_version=4).cells
    code = [cell for cell in cells if cell.cell_type == "code"]
    imports = re.findall(r"from (hnnbook\S*) import (.+)", "\n".join(c.source for c in code))
    visible = "\n".join(cell.source for cell in code if not cell.metadata.get("tags"))
    called = {
        resolve_name(f"{module}.{name}")
        for module, names in imports
        for name in names.split(", ")
        if re.search(rf"\b{re.escape(name)}\(", visible)
    }
    assert called and called - {resolve_name(name) for name in LISTED} == set()


ADDED = dict(each for section in API.split("\n#") for each in callables_in(section))


@pytest.mark.parametrize("name", ADDED)
def test_every_public_argument_has_one_entry(name):
    arguments, entries = arguments_and_entries(resolve_name(name), ADDED[name])
    assert entries == arguments, "Give each one an entry, under Args: or in api.md."


def test_the_defaults_shown_are_those_that_a_run_records(tmp_path):
    shown = default_cases.defaults().by_data["`digits`"]
    used = hnnlib.run(max_epoch_steps=1, epochs=1, device="cpu", results_dir=tmp_path).settings
    for name in ("backbone", "lr", "c", "batch_size", "rho", "weight_decay", "warmup"):
        assert shown[name] == used[name] is not None


def test_every_automatic_default_is_shown_with_its_value():
    texts = {name: settings_table.default_text(name) for name in Settings.model_fields}
    for name in ("lr", "epochs", "c", "batch_size", "rho", "weight_decay", "warmup", "image_size"):
        assert re.match(r"`\d", texts[name]), name
    assert "with exceptions" in texts["rho"] and "with exceptions" not in texts["momentum"]


def prose():
    for path in [ROOT / "README.md", *BOOK.glob("*.md"), *BOOK.glob("manual/*.md")]:
        if path.name != "references.md":
            yield path.read_text("utf-8")
    for package in (ROOT / "hnnlib", BOOK / "hnnbook"):
        yield from (path.read_text("utf-8") for path in package.rglob("*.py"))
    for path in BOOK.glob("*.ipynb"):
        yield from (cell.source for cell in nbformat.read(path, as_version=4).cells)


def test_every_cited_work_is_in_the_references_with_a_link():
    cited = {each for text in prose() for each in re.findall(CITATION, " ".join(text.split()))}
    assert {("Rangwani", "2022"), ("Li", "2022"), ("Agresti", "2000")} <= cited
    listed = re.findall(rf"^- ({NAME}).*? \((\d{{4}})\)\. \[.+\]\(https://", REFERENCES, re.M)
    assert len(listed) == REFERENCES.count("\n- ")
    assert cited - set(listed) == set()


def test_the_citation_file_is_of_this_version_and_of_the_papers_in_the_references():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text("utf-8"))
    assert citation["version"] == hnnlib.__version__
    for paper in citation["references"]:
        link = paper.get("url") or f"https://doi.org/{paper['doi']}"
        assert f"({paper['year']}). [*{paper['title']}.*]({link})" in REFERENCES
