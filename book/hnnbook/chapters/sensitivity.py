"""Tables 11 and 12."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from hnnbook import published
from hnnbook.evidence import comparison, landscapes
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.comparison import mean_text
from hnnbook.evidence.contrasts import TOLERANCE
from hnnbook.evidence.measures import ACCURACY
from hnnbook.evidence.results import Results, needs_runs
from hnnbook.evidence.verdicts import Claim, judge, judge_same
from hnnbook.report.markup import Html, table
from hnnbook.report.style import PALETTE, literal, panel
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
    return chapter.parts(radii=study.TABLE_11, periods=study.TABLE_12)


def claims(parts: Parts) -> list[Claim]:
    radii, periods = parts["radii"], parts["periods"]
    by_ratio = published.rows(11).groupby("imbalance_ratio").value
    spreads = by_ratio.max() - by_ratio.min()
    by_period = published.gains(12, [(2, 10)], ["backbone"], "inner_iterations")
    return [
        radii.claim(
            "Accuracy is sensitive to SAM's radius",
            "Table 11",
            f"{published.span(spreads)}, best minus worst",
            *(judge(_spread(radii.where(method=method))) for method in LEARNERS),
            of="The best radius on validation data, minus the worst.",
        ),
        radii.claim(
            "It is more so at ratio 200 than at 100",
            "Table 11",
            published.span([spreads[200] - spreads[100]]),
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


def _spread(results: Results) -> pd.DataFrame:
    return pd.DataFrame({t: comparison.spread(results, results.rows(t)) for t in results.tasks})


def _wider_at_200(results: Results) -> pd.DataFrame:
    return comparison.difference(*(_spread(results.at_ratio(ratio)) for ratio in (200, 100)))


def _ends(results: Results) -> pd.DataFrame:
    found = {}
    for task in results.tasks:
        rows = results.rows(task)
        first, last = (rows[rows.variant == rows.variant.iloc[end]] for end in (0, -1))
        found[task] = ACCURACY.advantage(results, first, last)
    return pd.DataFrame(found)


@needs_runs
def accuracies(results: Results, varied: Varied) -> Html:
    panels, columns, arms = {}, {}, set()
    for task, heading in comparison.headings(results).items():
        rows = results.rows(task)
        rows = rows[rows.method.isin(LEARNERS)]
        rows = rows.assign(value=varied.values(rows))
        controls = [each for role, each in comparison.cast(results, task) if role[1] == "sam"]
        panels[f"Accuracy against {varied.label}, on {task}."] = _panel(
            rows, controls, varied, heading
        )
        named = {
            f"{name}, {varied.symbol} = {value:g}": each
            for (name, value), each in rows.groupby(["arm", "value"])
        } | {each.arm.iloc[0]: each for each in controls}
        columns[heading] = {
            name: mean_text(ACCURACY.by_seed(results, each), ".2f") for name, each in named.items()
        }
        arms |= set(results.rows(task).arm)
    caption = f"Test accuracy (%). {results.scale}"
    return (
        landscapes.with_legend(panels, arms, "The dashed lines are the two controls.")
        + table(pd.DataFrame(columns).rename_axis("Arm"), caption=caption)
        + results.provenance()
    )


def _panel(rows: pd.DataFrame, controls: list[pd.DataFrame], varied: Varied, title: str) -> Axes:
    axes = panel(varied.label, ACCURACY.label)
    line = {"hue": "arm", "palette": PALETTE, "errorbar": ("pi", 100), "marker": "o"}
    sns.lineplot(rows, x="value", y="accuracy", legend=False, ax=axes, **line)
    for each in controls:
        axes.axhline(each.accuracy.mean(), color=PALETTE[each.arm.iloc[0]], linestyle="--")
    axes.set_title(literal(title, 44))
    return axes


def published_radii() -> Html:
    caption = "Test accuracy (%) with GL-Mixture on CIFAR-100-LT."
    return published.show(11, ["rho_hat"], ["imbalance_ratio"], caption)


def published_periods() -> Html:
    caption = "Test accuracy (%) on CIFAR-100."
    return published.show(12, ["inner_iterations"], ["backbone"], caption)
