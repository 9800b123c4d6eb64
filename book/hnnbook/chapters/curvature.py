"""Figure 1, and Tables 9 and 10."""

import pandas as pd
from matplotlib.axes import Axes

from hnnbook import published
from hnnbook.chapters import sweep
from hnnbook.evidence import comparison, landscapes
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.comparison import best_fixed_c, findings, mean_text, with_c
from hnnbook.evidence.measures import ACCURACY, Measure, diagnostic
from hnnbook.evidence.results import Results, needs_runs
from hnnbook.evidence.verdicts import Claim, judge
from hnnbook.layout import wide
from hnnbook.report.markup import Html, figure, table
from hnnbook.report.style import PALETTE, literal, panel
from hnnbook.studies import classification_study, few_shot_study, long_tail_study
from hnnbook.studies.controls import HEADS, LEARNERS
from hnnlib.experiments.store.records import Run

#: The rise in loss is taken half-way along the paper's range of ζ.
REACH = 0.5
_DASHES = (":", "-", "--", "-.")
_PROFILES = (
    landscapes.Curve("ζ", "Training loss", landscapes.measured("profile", "fractions", "loss")),
    landscapes.Curve(
        "ζ", "Test accuracy (%)", landscapes.measured("profile", "fractions", "test_accuracy")
    ),
)


def _rise(run: Run) -> float | None:
    profile = diagnostic(run, "profile")
    moved = profile["loss"][profile["fractions"].index(REACH)]
    return None if moved is None else moved - profile["loss"][0]


_RISE = Measure(f"Rise in loss at ζ = {REACH}", _rise)


def load(chapter: Chapter) -> Parts:
    return chapter.parts(
        perturbed=classification_study.FIGURE_1,
        few_shot=few_shot_study.TABLE_9,
        long_tail=long_tail_study.TABLE_10,
    )


def claims(parts: Parts) -> list[Claim]:
    fixed = parts["perturbed"].where(method="sgd")
    by_head = {head: fixed.frame[fixed.frame.geometry == head] for head in HEADS if fixed.tasks}
    spreads = {head: comparison.spread(fixed, rows) for head, rows in by_head.items()}
    agreement = {head: _rank_correlation(fixed, rows) for head, rows in by_head.items()}
    return [
        fixed.claim(
            "The curvature changes test accuracy",
            "Figure 1",
            published.DIRECTION_ONLY,
            judge(pd.DataFrame(spreads)),
            of="The best c on validation data, minus the worst, at one learning rate.",
        ),
        fixed.claim(
            "The curvatures with the flattest minima have the best accuracy",
            "Figure 1",
            published.DIRECTION_ONLY,
            judge(pd.DataFrame(agreement), ""),
            of="Rank correlation of flatness and accuracy, over the fixed c.",
        ),
        _beats_the_sweep(parts["few_shot"], "In few-shot learning", 9, "shots"),
        _beats_the_sweep(parts["long_tail"], "On long tails", 10, "dataset"),
    ]


def _rank_correlation(results: Results, rows: pd.DataFrame) -> pd.Series:
    """By seed. NaN where a run was lost, or where either side is the same for every c."""
    accuracy, rise = (
        pd.DataFrame({c: measure.by_seed(results, each) for c, each in rows.groupby("variant")})
        for measure in (ACCURACY, _RISE)
    )
    ranks = [frame.rank(axis="columns") for frame in (accuracy, -rise)]
    whole = accuracy.notna().all(axis="columns") & rise.notna().all(axis="columns")
    varied = (ranks[0].std(axis="columns") > 0) & (ranks[1].std(axis="columns") > 0)
    usable = [frame[whole & varied] for frame in ranks]
    return usable[0].corrwith(usable[1], axis="columns").reindex(accuracy.index)


def _beats_the_sweep(results: Results, setting: str, number: int, cell: str) -> Claim:
    best = published.rows(number).groupby(["method", cell]).value.max()
    return results.claim(
        f"{setting}, the learned c beats the best fixed one",
        f"Table {number}",
        published.span(best["Ours"] - best["fixed curvature"]),
        *findings(results, best_fixed_c),
    )


@needs_runs
def perturbations(results: Results) -> Html:
    """Figure 1."""
    (task,) = results.tasks
    panels = {
        f"{curve.ylabel} against ζ, for each c of the {name} head.": _profile_panel(
            results, head, curve, f"{task}, {name}"
        )
        for head, name in (("hnn", "plain"), ("clipped", "clipped"))
        for curve in _PROFILES
    }
    caption = "Means over the seeds, after moving the weights by ζ times their norm."
    shown = [
        rows
        for _, rows in results.frame[results.frame.method == "sgd"].groupby("variant", sort=False)
    ]
    shown += [rows for role, rows in comparison.cast(results, task) if role[1] != "sgd"]
    lines = [
        {"Arm (c)": with_c(rows.arm.iloc[0], rows)}
        | {m.label: mean_text(m.by_seed(results, rows), m.spec) for m in (ACCURACY, _RISE)}
        for rows in shown
    ]
    return (
        figure(*panels.values(), caption=caption, alt=list(panels))
        + table(pd.DataFrame(lines), caption=f"The same models, and the controls. {results.scale}")
        + results.provenance()
    )


def _profile_panel(results: Results, head: str, curve: landscapes.Curve, title: str) -> Axes:
    axes, rows = panel(curve.xlabel, curve.ylabel), results.where(geometry=head).frame
    fixed = rows[rows.method == "sgd"].groupby("initial_c")
    lines = [(each, dash, "SGD, c") for (_, each), dash in zip(fixed, _DASHES, strict=False)]
    for method, name in zip(LEARNERS, ("As printed, c", "Learned c"), strict=True):
        lines.append((rows[rows.method == method], "-", name))
    for each, dash, name in lines:
        mean = curve.points(results, each).groupby("x").y.mean()
        label = f"{name} = {each.c.median():.2g}"
        axes.plot(mean.index, mean, dash, color=PALETTE[each.arm.iloc[0]], label=label)
    axes.set_title(literal(title, 44))
    axes.legend(fontsize="x-small")
    return axes


@needs_runs
def swept(results: Results) -> Html:
    """Table 9 or 10, drawn and in figures."""
    columns = {
        heading: {
            _label(rows): _accuracy(results, rows)
            for _, rows in _in_order(results.rows(task)).groupby("variant", sort=False)
        }
        for task, heading in comparison.headings(results).items()
    }
    caption = f"Test accuracy (%), with the median learned c in brackets. {results.scale}"
    listing = table(pd.DataFrame(columns).rename_axis("Arm"), caption=caption)
    return sweep.sweep_figure(results) + listing + results.provenance()


def _in_order(rows: pd.DataFrame) -> pd.DataFrame:
    order = rows.assign(learns=rows.method != "sam", curved=rows.geometry != "euclidean")
    return order.sort_values(["learns", "curved", "initial_c"], kind="stable")


def _label(rows: pd.DataFrame) -> str:
    first = rows.iloc[0]
    fixed = first.method == "sam" and first.geometry != "euclidean"
    return f"SAM, c = {first.initial_c:g}" if fixed else first.arm


def _accuracy(results: Results, rows: pd.DataFrame) -> str:
    text = mean_text(ACCURACY.by_seed(results, rows), ACCURACY.spec)
    return with_c(text, rows) if rows.method.iloc[0] in LEARNERS else text


def published_table(number: int) -> Html:
    """Table 9 or 10."""
    cell = "shots" if number == 9 else "dataset"
    found = published.rows(number)
    learned = found.method == "Ours"
    text = found.value.map("{:.2f}".format) + found.curvature.map(" ({:.3g})".format).where(
        learned, ""
    )
    names = found.curvature.map("c = {:g}".format).where(~learned, "Ours")
    columns = found[cell].map("{}-shot".format) if number == 9 else found[cell]
    frame = wide(text.set_axis(pd.MultiIndex.from_arrays([names, columns])))
    data = "tiered-ImageNet" if number == 9 else "GL-Mixture at ratio 200"
    return published.set_apart(frame.rename_axis("Arm"), f"Table {number}. Accuracy (%), {data}.")
