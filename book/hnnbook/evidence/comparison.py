"""The paper's method against its baselines and against the controls."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import pandas as pd
from matplotlib.axes import Axes

from hnnbook.evidence import caveats
from hnnbook.evidence.measures import ACCURACY, SHARPNESS, TRAIN_ACCURACY, Measure
from hnnbook.evidence.results import Results, needs_runs
from hnnbook.evidence.verdicts import Claim, Finding, judge, pooled
from hnnbook.published import DIRECTION_ONLY, span
from hnnbook.report.frames import summarise
from hnnbook.report.intervals import mean_interval
from hnnbook.report.markup import Html, figure, folded, paragraph, table
from hnnbook.report.style import PALETTE, arm, panel
from hnnbook.studies.controls import HEADS, LEARNERS

#: A geometry and a method.
Role = tuple[str, str]
#: From the learner's head to what it is compared with.
Reference = Callable[[str], Role]
#: In a role, in place of a method: SAM at the c that the learners start from.
_UNMOVED = "unmoved"

ROLES: tuple[Role, ...] = (
    *((geometry, method) for method in ("sgd", "sam") for geometry in ("euclidean", *HEADS)),
    *((head, method) for method in LEARNERS for head in HEADS),
)


def same_head(head: str) -> Role:
    return head, "sgd"


def flat(_: str) -> Role:
    return "euclidean", "sgd"


def flat_with_sam(_: str) -> Role:
    return "euclidean", "sam"


def best_fixed_c(head: str) -> Role:
    return head, "sam"


def never_moved(head: str) -> Role:
    return head, _UNMOVED


_REFERENCES = {
    "the same head with SGD": same_head,
    "Euclidean + SAM": flat_with_sam,
    "SAM at the best fixed c": best_fixed_c,
    "never moving c": never_moved,
}


def role_name(role: Role) -> str:
    return arm({"geometry": role[0], "method": role[1]})


def best(rows: pd.DataFrame, metric: str, sign: int = 1) -> pd.DataFrame | None:
    """The rows of the variant with the highest mean `metric`, among those that lost no run."""
    if metric not in rows or (means := summarise(rows, "variant", metric)["mean"].dropna()).empty:
        return None
    return rows[rows.variant == (sign * means).idxmax()]


def validated(rows: pd.DataFrame, sign: int = 1) -> pd.DataFrame:
    """The variant that is best on validation data, with every class counting the same.

    With `sign=-1` it is the worst. If every variant lost a run, it is the first.
    """
    for metric in ("val_balanced_accuracy", "val_accuracy"):
        if (chosen := best(rows, metric, sign)) is not None:
            return chosen
    return rows[rows.variant.isin(rows.variant.head(1))]


def spread(results: Results, rows: pd.DataFrame) -> pd.Series:
    """By seed: the test accuracy of validation's best variant, minus that of its worst."""
    found = ACCURACY.advantage(results, validated(rows), validated(rows, sign=-1))
    return found if (rows.status == "completed").all() else found * math.nan


def playing(results: Results, task: str, role: Role) -> pd.DataFrame:
    """The rows of the task's arm in that role. Of a sweep, that is validation's choice."""
    rows = results.rows(task)
    rows = rows[rows.geometry == role[0]]
    if role[1] == _UNMOVED:
        starts = rows[rows.method.isin(LEARNERS)].initial_c
        return rows[(rows.method == "sam") & rows.initial_c.isin(starts)]
    rows = rows[rows.method == role[1]]
    return rows if rows.variant.nunique() < 2 else validated(rows)


def cast(results: Results, task: str) -> Iterator[tuple[Role, pd.DataFrame]]:
    """Each role that the task has, and its rows."""
    found = ((role, playing(results, task, role)) for role in ROLES)
    return ((role, rows) for role, rows in found if not rows.empty)


def gaps(
    results: Results, pairs: Sequence[tuple[Role, Role]], measure: Measure = ACCURACY
) -> pd.DataFrame:
    """The first role's advantage over the second: a row a seed, and a column a task and pair.

    A case has none if its control lost a run at any c, since that c might have been the best.
    """
    columns = {}
    for task, (first, second), rows in _cases(results, pairs):
        control = results.where(task=task, geometry=second[0], method=second[1]).frame
        whole = (control.status == "completed").all()
        found = measure.advantage(results, *rows)
        columns[task, role_name(first)] = found if whole else found * math.nan
    return pd.DataFrame(columns)


def _cases(
    results: Results, pairs: Sequence[tuple[Role, Role]]
) -> Iterator[tuple[str, tuple[Role, Role], caveats.Case]]:
    for task in results.replicated().tasks:
        for pair in pairs:
            first, second = (playing(results, task, role) for role in pair)
            if not (first.empty or second.empty):
                yield task, pair, (first, second)


def compare(
    results: Results, pairs: Sequence[tuple[Role, Role]], measure: Measure = ACCURACY
) -> Finding:
    """Whether the first roles are better, with what else could explain it."""
    cases = [rows for *_, rows in _cases(results, pairs)]
    return judge(gaps(results, pairs, measure), measure.unit).noting(*caveats.of(cases))


def learner_gaps(
    results: Results,
    method: str,
    reference: Reference,
    measure: Measure = ACCURACY,
    heads: Sequence[str] = HEADS,
) -> pd.DataFrame:
    return gaps(results, [((head, method), reference(head)) for head in heads], measure)


def findings(
    results: Results,
    reference: Reference,
    measure: Measure = ACCURACY,
    heads: Sequence[str] = HEADS,
) -> tuple[Finding, ...]:
    """Whether each learner is better than `reference`."""
    each = ([((head, method), reference(head)) for head in heads] for method in LEARNERS)
    return tuple(compare(results, pairs, measure) for pairs in each)


def control(results: Results, statement: str, source: str, *found: Finding, of: str = "") -> Claim:
    """A comparison of ours, which the paper does not make."""
    claim = results.claim(statement, f"our control for {source}", "not compared", *found, of=of)
    return replace(claim, is_control=True)


def control_claims(results: Results, source: str, setting: str) -> list[Claim]:
    """The paper credits its gains to the curvature. If so, they must outlast every control."""
    return [
        control(results, f"{setting}, the method beats {name}", source, *findings(results, role))
        for name, role in list(_REFERENCES.items())[1:]
    ]


def euclidean_claim(results: Results, source: str, published_gains: Iterable[float]) -> Claim:
    statement = "It beats the Euclidean baselines there"
    return results.claim(statement, source, span(published_gains), *findings(results, flat))


def difference(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Of the cases that both have."""
    shared = [case for case in first.columns if case in list(second.columns)]
    return pd.DataFrame({case: first[case] - second[case] for case in shared})


def flatter_claim(results: Results, source: str) -> Claim:
    statement = "It finds flatter minima there than the same head with SGD"
    found = findings(results, same_head, SHARPNESS)
    return results.claim(statement, source, DIRECTION_ONLY, *found, of=SHARPNESS.compared)


def mean_text(values: pd.Series, spec: str) -> str:
    lost = int(values.isna().sum())
    return f"{lost} of {len(values)} lost" if lost else format(mean_interval(values), spec)


def with_c(text: str, rows: pd.DataFrame) -> str:
    """`text`, and the median final c unless a run was lost."""
    return f"{text} ({rows.c.median():.2g})" if rows.c.notna().all() else text


@needs_runs
def arms_table(results: Results, measure: Measure = ACCURACY) -> Html:
    """A row for each role, and a column for each task."""

    def cell(role: Role, rows: pd.DataFrame) -> str:
        text = mean_text(measure.by_seed(results, rows), measure.spec)
        return text if role[0] == "euclidean" or role[1] == "sgd" else with_c(text, rows)

    columns = {
        heading: {role_name(role): cell(role, rows) for role, rows in cast(results, task)}
        for task, heading in headings(results).items()
    }
    key = " In brackets is c: validation's choice of the fixed ones, or the median learned one."
    unlike = caveats.unlike_fits(
        {name: [rows for _, rows in cast(results, t)] for t, name in headings(results).items()}
    )
    key *= set(results.frame.method) != {"sgd"}
    caption = f"{measure.label}.{key} {results.scale} {unlike}".strip()
    return table(pd.DataFrame(columns).rename_axis("Arm"), caption=caption)


def headings(results: Results) -> dict[str, str]:
    """The tasks' names, less the labels that they all share."""
    labels = {task: results.by_name[task].labels for task in results.tasks}
    shared = {label for own in labels.values() for label in own}.intersection(*labels.values())
    return {
        t: ", ".join(each for each in own if each not in shared) or t for t, own in labels.items()
    }


@needs_runs
def fit(results: Results) -> Html:
    """Whether the schedule fits the training set, without which SAM has little to do."""
    ranges = []
    for task in results.tasks:
        means = (TRAIN_ACCURACY.by_seed(results, rows).mean() for _, rows in cast(results, task))
        if found := [mean for mean in means if pd.notna(mean)]:
            ranges.append(f"{min(found):.0f}% to {max(found):.0f}% on {task}")
    return paragraph(f"{'; '.join(ranges)}.", lead="The arms' mean accuracy on training samples:")


@needs_runs
def gains(results: Results) -> Html:
    """Each learner's gain over its baseline and over each control."""
    found = {
        name: {
            role_name((head, method)): learner_gaps(results, method, reference, heads=[head])
            for method in LEARNERS
            for head in HEADS
        }
        for name, reference in _REFERENCES.items()
    }
    shown = figure(
        *(_gains_panel(name, by_arm) for name, by_arm in found.items()),
        caption="Gains in test accuracy, paired by seed. A bar is the 95% interval of the mean "
        "over the tasks, and each tick is one task's mean.",
        alt=[f"Each learner's gain over {name}, with its interval." for name in found],
    )
    cells = {
        f"Over {name}": {
            key: mean_text(values, "+z.2f")
            for by_task in by_arm.values()
            for key, values in by_task.items()
        }
        for name, by_arm in found.items()
    }
    frame = pd.DataFrame(cells).sort_index(level=0, sort_remaining=False)
    listing = table(frame.rename_axis(["Task", "Arm"]), caption="Gains, in points of accuracy.")
    return shown + folded("The gains, task by task", listing) + results.provenance()


def _gains_panel(reference: str, by_arm: dict[str, pd.DataFrame]) -> Axes:
    axes = panel(f"Points over {reference}", "Arm", size=(3.6, 1.9))
    axes.axvline(0, color="black", linewidth=0.8)
    for row, (name, found) in enumerate(by_arm.items()):
        means = found.mean(skipna=False)
        axes.plot(means, [row + 0.28] * len(means), "|", color=PALETTE[name], markersize=5)
        if (interval := pooled(found)) is not None:
            margin = interval.margin if interval.n > 1 else None
            axes.errorbar(interval.mean, row, xerr=margin, fmt="o", color=PALETTE[name], capsize=2)
    axes.set_yticks(range(len(by_arm)), [name.replace(", ", ",\n") for name in by_arm])
    axes.set(ylim=(len(by_arm) - 0.45, -0.45))
    axes.xaxis.label.set_fontsize("small")
    return axes
