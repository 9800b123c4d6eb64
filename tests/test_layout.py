"""Each equation of the method leads to its code. import-linter checks the layers."""

import re
from pkgutil import resolve_name

import pytest

import hnnlib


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
