"""Figure 1, and Tables 9 and 10."""

import math

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from hnnbook import published
from hnnbook.chapters import sweep
from hnnbook.evidence import landscapes
from hnnbook.evidence.beside import Ours, Place, beside, dataset_name
from hnnbook.evidence.cells import case, final_c
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.measures import ACCURACY, Measure, diagnostic
from hnnbook.evidence.paired import findings, spreads
from hnnbook.evidence.results import NO_RUNS, Results, needs_runs
from hnnbook.evidence.roles import best_fixed_c, cast
from hnnbook.evidence.study import Study
from hnnbook.evidence.verdicts import Claim, judge
from hnnbook.report.markup import Html, figure, table
from hnnbook.report.style import PALETTE, legend_below, panel, wrapped
from hnnbook.studies import classification_study, few_shot_study, long_tail_study
from hnnbook.studies.controls import LEARNERS
from hnnlib.experiments.store.records import Run

#: The rise in loss is taken half-way along the paper's range of ζ.
REACH = 0.5
_LEARNED = {"paper": "Ours", "learned": "hnnlib"}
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
    return STUDY.under(chapter).run()


def claims(parts: Parts) -> list[Claim]:
    fixed = parts["perturbed"].where(method="sgd")
    agreement = {
        case(task, str(label), *(each for _, each in rows.groupby("variant", sort=False))): (
            _rank_correlation(fixed, rows)
        )
        for task in fixed.tasks
        for label, rows in fixed.rows(task).groupby("label", sort=False)
    }
    return [
        fixed.claim(
            "The curvature changes test accuracy",
            "Figure 1",
            published.DIRECTION_ONLY,
            judge(spreads(fixed)),
            of="The best c on validation data, minus the worst.",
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


STUDY = Study(
    {
        "perturbed": classification_study.FIGURE_1,
        "few_shot": few_shot_study.TABLE_9,
        "long_tail": long_tail_study.TABLE_10,
    },
    "The fixed curvatures against one another, in accuracy and in flatness. Then each learner "
    "against SAM at the fixed c that is best on validation data.",
    "A tiny ConvNet from scratch gives Figure 1. Frozen ResNet-18 features, which have seen "
    "ImageNet, give the tables, where CIFAR-FS stands in for tiered-ImageNet.",
    claims,
)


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
        if head in set(results.frame.geometry)
        for curve in _PROFILES
    }
    caption = "Means over the seeds, after moving the weights by ζ times their norm."
    caption += f" Solid lines have plain SGD at a fixed c. {results.scale}"
    shown = [
        rows
        for _, rows in results.frame[results.frame.method == "sgd"].groupby("variant", sort=False)
    ]
    shown += [rows for role, rows in cast(results, task) if role[1] != "sgd"]
    lines = [
        {"Arm": rows.arm.iloc[0], "c": final_c(rows) or None}
        | {m.label: m.cell(results, rows) for m in (ACCURACY, _RISE)}
        for rows in shown
    ]
    return (
        (figure(*panels.values(), caption=caption, alt=list(panels)) if panels else Html())
        + table(pd.DataFrame(lines), caption=f"The same models, and the controls. {results.scale}")
        + results.provenance()
    )


def _profile_panel(results: Results, head: str, curve: landscapes.Curve, title: str) -> Axes:
    axes, rows = panel(curve.xlabel, curve.ylabel), results.where(geometry=head).frame
    fixed = rows[rows.method == "sgd"].groupby("initial_c")
    shades = sns.color_palette("viridis", len(fixed))
    lines = [(each, "-", shade, "c") for (_, each), shade in zip(fixed, shades, strict=True)]
    for method, name, dash in zip(LEARNERS, ("As printed", "Learned"), ("--", ":"), strict=True):
        if not (each := rows[rows.method == method]).empty:
            lines.append((each, dash, PALETTE[each.arm.iloc[0]], f"{name}, c"))
    for each, dash, colour, name in lines:
        mean = curve.points(results, each).groupby("x").y.mean()
        axes.plot(mean.index, mean, dash, color=colour, label=f"{name} = {each.c.median():.2g}")
    axes.set_title(wrapped(title))
    legend_below(axes)
    return axes


@needs_runs
def swept(results: Results) -> Html:
    """Table 9 or 10, drawn and in figures."""
    is_few_shot = "shots" in results.by_name[results.tasks[0]].settings
    return sweep.sweep_figure(results) + _table(9 if is_few_shot else 10, results)


def _table(number: int, results: Results) -> Html:
    theirs: dict[Place, str] = {}
    for entry in published.entries(number):
        row = f"{entry['shots']}-shot" if number == 9 else entry["dataset"]
        if entry["method"] == "Ours":
            theirs["", row, "Ours"] = f"{entry['text']} ({entry['curvature']:.3g})"
        else:
            theirs["", row, f"{entry['curvature']:g}"] = entry["text"]
    ours, columns = Ours(results), {column for *_, column in theirs}
    for rows in _in_order(results):
        first = rows.iloc[0]
        row = f"{first.shots}-shot" if number == 9 else dataset_name(rows, "-LT")
        fixed = "ENNs+SAM" if first.geometry == "euclidean" else f"{first.initial_c:g}"
        column = _LEARNED.get(first.method, fixed)
        cell = ACCURACY.cell(results, rows, final_c(rows) if first.method in LEARNERS else "")
        (ours.as_published if column in columns else ours.added)["", row, column] = cell
    on = {9: "ResNet-12 on tiered-ImageNet.", 10: "ResNet-32 with GL-Mixture, at ratio 200."}
    title = f"Test accuracy (%) with SAM at each fixed c, as in Table {number}."
    return beside(ours, theirs, title=title, corner="Curvature", published_on=on[number])


def _in_order(results: Results) -> list[pd.DataFrame]:
    """Each arm's rows: the fixed curvatures as they rise, then flat space and the learners."""
    arms = [rows for _, rows in results.frame.groupby(["task", "variant"], sort=False)]

    def place(rows: pd.DataFrame) -> tuple[bool, float]:
        first = rows.iloc[0]
        return (
            first.method in LEARNERS,
            math.inf if first.geometry == "euclidean" else first.initial_c,
        )

    return sorted(arms, key=place)


def published_table(number: int) -> Html:
    """Table 9 or 10."""
    return _table(number, NO_RUNS)
