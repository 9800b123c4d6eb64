import io
from itertools import product
from typing import get_args
from xml.etree import ElementTree

import matplotlib
import pytest
from support.made_up_runs import made_up_run

from hnnbook import report
from hnnbook.training_report.epochs import curve_panel
from hnnlib.experiments.planning.settings import Method
from hnnlib.objectives.task import Geometry


def test_every_arm_has_a_colour_of_its_own():
    pairs = product(get_args(Geometry), get_args(Method))
    arms = {report.arm({"geometry": geometry, "method": method}) for geometry, method in pairs}
    assert len({report.PALETTE[arm] for arm in arms}) == len(arms)


@pytest.mark.parametrize("name", ["$a^$", r"$\nothing$", r"\$a^\$", "$" + "x" * 40 + "^$"])
def test_a_literal_is_drawn_even_if_it_is_broken_mathematics(name):
    axes = report.panel(report.literal(name), "y")
    picture = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):  # letters stay letters
        axes.figure.savefig(picture, format="svg")
    drawn = [text.strip() for text in ElementTree.fromstring(picture.getvalue()).itertext()]
    assert (name if len(name) <= 24 else f"{name[:12]}…{name[-11:]}") in drawn


def test_curves_carry_the_arms_colour_and_mark_divergence():
    runs = [made_up_run(), made_up_run(seed=1), made_up_run(None, geometry="euclidean")]
    axes = curve_panel(runs, "train_loss")
    assert axes.lines[0].get_xydata().tolist() == [[1, 3], [2, 2], [3, 1]]
    assert axes.lines[0].get_color() == report.PALETTE["Learned c"]
    legend = [text.get_text() for text in axes.get_legend().texts]
    assert legend == ["Learned c", "Euclidean + SAM (diverged)"]
