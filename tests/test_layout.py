"""The package stays small, and a name stands for one thing. import-linter checks the layers."""

import ast
import re
from collections import Counter
from pathlib import Path
from pkgutil import resolve_name

import pytest

import hnnlib
from hnnlib._moved import MOVED

ROOT = Path(__file__).parents[1]
PACKAGES = [ROOT / "hnnlib", ROOT / "book" / "hnnbook"]
SOURCES = [path for package in PACKAGES for path in package.rglob("*.py")]


def repeated(names):
    return [name for name, count in Counter(names).items() if count > 1]


def test_hnnlib_is_small():
    assert len(list(PACKAGES[0].glob("*.py"))) <= 5
    assert sum(path.read_bytes().count(b"\n") for path in PACKAGES[0].rglob("*.py")) <= 16_900


@pytest.mark.parametrize("package", PACKAGES, ids=lambda path: path.name)
def test_no_two_modules_share_a_name(package):
    names = (path.stem for path in package.rglob("*.py"))
    assert set(repeated(names)) <= {"__init__", "registry"}


def test_no_two_classes_share_a_name():
    nodes = (node for path in SOURCES for node in ast.parse(path.read_bytes()).body)
    assert repeated(node.name for node in nodes if isinstance(node, ast.ClassDef)) == []


def test_no_source_imports_by_a_released_path():
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                names = [f"{node.module}{sign}{each.name}" for each in node.names for sign in ".:"]
                assert not MOVED.keys() & {node.module, *names}, path


@pytest.mark.parametrize(
    ("package", "wanted"), [(hnnlib.nn, range(1, 8)), (hnnlib.optim, range(115, 145))]
)
def test_the_index_of_equations_is_whole_and_leads_to_code(package, wanted):
    rows = re.findall(r"^Eqs?\. (\d+)(?:(,| to) (\d+))? .*`(\S+)`$", package.__doc__, re.MULTILINE)
    listed = set()
    for first, joint, last, place in rows:
        assert resolve_name(f"{package.__name__}.{place}").__doc__
        ends = int(first), int(last or first)
        listed |= set(range(ends[0], ends[1] + 1) if joint == " to" else ends)
    assert listed == set(wanted)
