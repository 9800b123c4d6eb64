import math

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scipy import stats

from hnnbook.evidence.verdicts import NOT_TESTED, Claim, Finding, claims_table, judge, judge_same

NAN = math.nan


@pytest.mark.parametrize(
    ("cases", "verdict"),
    [
        ([[1.0, 1.2, 0.8]], "holds"),
        ([[-1.0, -1.2, -0.8]], "does not hold"),
        ([[1.0, 2.0, 3.0]], "inconclusive"),  # every seed is ahead, and t is only 3.46
        ([[5.0]], "no verdict"),
        ([[0.0, 0.0, 0.0]], "inconclusive"),
        ([[1.0, 1.2, 0.8], [9.0, NAN, 9.0]], "no verdict"),
        ([[-1.0, -1.2, -0.8], [9.0, NAN, 9.0]], "does not hold"),
        ([[NAN, 1.0, 1.0]], "no verdict"),
        ([], "not tested at this scale"),
    ],
)
def test_the_verdict_follows_the_interval(cases, verdict):
    assert judge(pd.DataFrame(dict(enumerate(cases)))).verdict == verdict


def test_more_cases_are_not_more_seeds():
    found = judge(pd.DataFrame(dict.fromkeys(range(30), (1.0, 2.0, 3.0))))
    figure = "+2.00 ± 2.48 points, as the mean of 30 cases. Singly: 30 too noisy to tell"
    assert found == Finding("inconclusive", figure)


def test_a_ratio_has_the_interval_of_its_logarithm():
    ratios = pd.Series([0.5, 0.4, 0.45])
    interval = stats.ttest_1samp(ratios.map(math.log), 0).confidence_interval()
    low, high = map(math.exp, interval)
    found = judge(-ratios.map(math.log).to_frame(), None)
    assert found == Finding("holds", f"{stats.gmean(ratios):.3g} times ({low:.3g} to {high:.3g})")


@pytest.mark.parametrize(
    ("gaps", "verdict"),
    [([0.1, 0.0, 0.05], "holds"), ([2, -2, 0], "inconclusive"), ([-2, -2.1, -2], "does not hold")],
)
def test_sameness_needs_a_narrow_interval(gaps, verdict):
    assert judge_same(pd.DataFrame({"birds": gaps}), 0.5).verdict == verdict


@pytest.mark.parametrize("level", ["network", "features", "timing"])
def test_only_the_papers_scale_can_say_that_a_claim_holds_or_not(level):
    found = [judge(pd.DataFrame({"birds": [mean - 0.1, mean, mean + 0.1]})) for mean in (1, 0, -1)]
    assert [f.at("paper").verdict for f in found] == ["holds", "inconclusive", "does not hold"]
    assert [f.at(level).verdict.split(" at ")[0] for f in found] == ["seen", "not seen", "not seen"]


def test_one_seed_gives_a_figure_and_no_verdict():
    once = pd.DataFrame({"birds": [0.1]})
    assert (
        judge(once) == judge_same(once, 0.5) == Finding("no verdict", "+0.10 points, from one seed")
    )


def test_a_claim_shows_its_parts_and_escapes_them():
    both = Claim(
        "a < b", "Table 3", "+1", "tiny", (Finding("holds", "+2"), NOT_TESTED), level="paper"
    )
    single = Claim("c", "poster", "up", "tiny", (Finding("does not hold", "-3"),), level="network")
    shown = claims_table([both, single], "page.html")
    assert shown.text.splitlines() == [
        "a < b (Table 3) | +1 | holds: +2 | not tested at this scale",
        "c (poster) | up | not seen at this scale: -3. The evidence is against it",
    ]
    assert (
        'a &lt; b (<a href="page.html#claim-a-b">Table 3</a>)<small><b>The paper\'s scale.</b>'
        in shown.markup
    )
    assert shown.markup.count('colspan="2"') == 1


def test_a_verdict_leads_from_the_scoreboard_to_its_own_seeds():
    gaps = pd.DataFrame({"birds": [1.0, 3.0], "trees": [2.0, 5.0]})
    claims = [Claim(name, "Table 3", "+1", "tiny", (judge(gaps), NOT_TESTED)) for name in "ab"]
    board, page = (
        BeautifulSoup(claims_table(claims, link).markup, "html.parser")
        for link in ("page.html", None)
    )
    targets = [page.find(id=link["href"].removeprefix("page.html#")) for link in board.select("a")]
    assert [target.name for target in targets] == ["tr", "figure"] * 2
    assert len({target["id"] for target in targets}) == 4
    rows = [[cell.text for cell in row.select("th, td")][:3] for row in targets[1].select("tr")]
    assert rows[1:] == [
        ["birds", "+1.00", "+3.00"],
        ["trees", "+2.00", "+5.00"],
        ["Their mean", "+1.50", "+4.00"],
    ]
