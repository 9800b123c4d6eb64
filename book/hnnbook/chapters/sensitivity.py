"""Tables 11 and 12."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from hnnbook import published
from hnnbook.evidence import comparison, landscapes
from hnnbook.evidence.beside import Ours, Place, backbone_name, beside, method_name
from hnnbook.evidence.caveats import TOLERANCE
from hnnbook.evidence.cells import case
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.measures import ACCURACY
from hnnbook.evidence.paired import difference, spreads
from hnnbook.evidence.results import NO_RUNS, Results, needs_runs
from hnnbook.evidence.roles import cast
from hnnbook.evidence.study import Study
from hnnbook.evidence.verdicts import Claim, judge, judge_same
from hnnbook.report.markup import Html
from hnnbook.report.style import PALETTE, panel, wrapped
from hnnbook.studies import sensitivity_study as study
from hnnbook.studies.controls import LEARNERS


@dataclass(frozen=True)
class Varied:
    symbol: str
    label: str
    #: Its value in each of some rows.
    values: Callable[[pd.DataFrame], pd.Series]


RADIUS = Varied("ρ", "SAM's radius ρ", lambda rows: rows.rho)
PERIOD = Varied(
    "T",
    "Steps between updates of c, T",
    lambda rows: rows.learner_options.map(lambda options: json.loads(options)["every"]),
)


def load(chapter: Chapter) -> Parts:
    return STUDY.under(chapter).run()


def claims(parts: Parts) -> list[Claim]:
    radii, periods = parts["radii"], parts["periods"]
    by_ratio = published.rows(11).groupby("imbalance_ratio").value
    ranges = by_ratio.max() - by_ratio.min()
    by_period = published.gains(12, [(2, 10)], ["backbone"], "inner_iterations")
    return [
        radii.claim(
            f"Accuracy is sensitive to SAM's radius, by over {TOLERANCE} points",
            "Table 11",
            f"{published.span(ranges)}, best minus worst",
            *(judge(spreads(radii.where(method=m)), above=TOLERANCE) for m in LEARNERS),
            of="The best radius on validation data, minus the worst.",
        ),
        radii.claim(
            "It is more so at ratio 200 than at 100",
            "Table 11",
            published.span([ranges[200] - ranges[100]]),
            *(judge(_wider_at_200(radii.where(method=method))) for method in LEARNERS),
            of="The difference of the two ratios' spreads.",
        ),
        periods.claim(
            f"Accuracy is insensitive to T, to within {TOLERANCE} points",
            "Table 12",
            published.span(by_period),
            *(judge_same(_ends(periods.where(method=m)), TOLERANCE) for m in LEARNERS),
            of="The least T minus the greatest.",
        ),
    ]


STUDY = Study(
    {"radii": study.TABLE_11, "periods": study.TABLE_12},
    "For each learner, the radius that is best on validation data against the worst, and the "
    "shortest period against the longest.",
    "A head on frozen ResNet-18 features, which have seen ImageNet, stands in for the paper's "
    "networks.",
    claims,
)


def _wider_at_200(results: Results) -> pd.DataFrame:
    return difference(*(spreads(results.at_ratio(ratio)) for ratio in (200, 100)))


def _ends(results: Results) -> pd.DataFrame:
    found = {}
    for task in results.tasks:
        rows = results.rows(task)
        first, last = (rows[rows.variant == rows.variant.iloc[end]] for end in (0, -1))
        found[case(task, "", first, last)] = ACCURACY.advantage(results, first, last)
    return pd.DataFrame(found)


@needs_runs
def accuracies(results: Results, varied: Varied) -> Html:
    panels = {}
    for task, heading in comparison.headings(results).items():
        controls = [each for role, each in cast(results, task) if role[1] == "sam"]
        alt = f"Accuracy against {varied.label}, on {task}."
        panels[alt] = _panel(_learners(results, task, varied), controls, varied, heading)
    caption = f"The dashed lines are the two controls. {results.scale}"
    return landscapes.with_legend(panels, results.frame.arm, caption) + _table(results, varied)


def _learners(results: Results, task: str, varied: Varied) -> pd.DataFrame:
    rows = results.rows(task)
    rows = rows[rows.method.isin(LEARNERS)]
    return rows.assign(value=varied.values(rows))


def _table(results: Results, varied: Varied) -> Html:
    ours = Ours(results)
    for task in results.tasks:
        last = results.rows(task).iloc[-1]
        row = f"IR = {last.imbalance:g}" if varied is RADIUS else backbone_name(last.backbone)
        for (method, value), rows in _learners(results, task, varied).groupby(["method", "value"]):
            cell = ACCURACY.cell(results, rows)
            if method == "paper":
                ours.as_published["", row, f"{value:g}"] = cell
            else:
                ours.added["", row, f"hnnlib, {varied.symbol} = {value:g}"] = cell
        for role, rows in cast(results, task):
            if role[1] == "sam":
                ours.added["", row, method_name(role)] = comparison.role_cell(results, role, rows)
    theirs: dict[Place, str]
    if varied is RADIUS:
        entries, on = published.entries(11), "ResNet-32 with GL-Mixture on CIFAR-100-LT."
        theirs = {
            ("", f"IR = {e['imbalance_ratio']}", f"{e['rho_hat']:g}"): e["text"] for e in entries
        }
    else:
        entries, on = published.entries(12), "all of CIFAR-100, from scratch."
        theirs = {("", e["backbone"], str(e["inner_iterations"])): e["text"] for e in entries}
    title = f"Test accuracy (%) of “Ours”, as in Table {11 if varied is RADIUS else 12}."
    return beside(ours, theirs, title=title, corner=varied.symbol, published_on=on)


def _panel(rows: pd.DataFrame, controls: list[pd.DataFrame], varied: Varied, title: str) -> Axes:
    axes = panel(varied.label, ACCURACY.label)
    line = {"hue": "arm", "palette": PALETTE, "errorbar": ("pi", 100), "marker": "o"}
    if not rows.empty:
        sns.lineplot(rows, x="value", y="accuracy", legend=False, ax=axes, **line)
    for each in controls:
        axes.axhline(each.accuracy.mean(), color=PALETTE[each.arm.iloc[0]], linestyle="--")
    axes.set_title(wrapped(title))
    return axes


def published_radii() -> Html:
    return _table(NO_RUNS, RADIUS)


def published_periods() -> Html:
    return _table(NO_RUNS, PERIOD)
