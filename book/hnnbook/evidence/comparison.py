"""The paper's method against its baselines and against the controls."""

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd
from matplotlib.axes import Axes

from hnnbook.evidence import caveats
from hnnbook.evidence.cells import final_c, mean_cell
from hnnbook.evidence.measures import ACCURACY, SHARPNESS, TRAIN_ACCURACY, Measure
from hnnbook.evidence.paired import (
    by_case,
    findings,
    learner_gaps,
)
from hnnbook.evidence.results import Results, needs_runs
from hnnbook.evidence.roles import (
    Reference,
    Role,
    best_fixed_c,
    cast,
    flat,
    flat_control,
    flat_with_sam,
    never_moved,
    role_name,
    same_head,
)
from hnnbook.evidence.verdicts import Claim, Finding, pooled
from hnnbook.published import DIRECTION_ONLY, span
from hnnbook.report.markup import Cell, Html, figure, folded, paragraph, table
from hnnbook.report.style import PALETTE, panel
from hnnbook.studies.controls import HEADS, LEARNERS

_REFERENCES: dict[str, Reference] = {
    "the same head with SGD": same_head,
    "Euclidean + SAM": flat_with_sam,
    "SAM at the best fixed c": best_fixed_c,
    "never moving c": never_moved,
}
#: What a study compares, if it has the usual arms.
USUAL = (
    "Each learner against the same head with SGD and against the Euclidean network, as the paper "
    "does. Then against our controls: Euclidean + SAM, SAM at the best fixed c, and never moving c."
)
KEY_TO_C = "In brackets is c: validation's choice of the fixed ones, or the median learned one."


def _references(results: Results) -> dict[str, Reference]:
    """Only the tuned comparisons have the flat control."""
    flattened = {"the same head at c = 0": flat_control}
    return _REFERENCES | (flattened if results.where(method="sam", initial_c=0).tasks else {})


def control(results: Results, statement: str, source: str, *found: Finding, of: str = "") -> Claim:
    """A comparison of ours, which the paper does not make."""
    claim = results.claim(statement, f"our control for {source}", "not compared", *found, of=of)
    return replace(claim, is_control=True)


def control_claims(results: Results, source: str, setting: str) -> list[Claim]:
    """The paper credits its gains to the curvature. If so, they must outlast every control."""
    return [
        control(results, f"{setting}, the method beats {name}", source, *findings(results, role))
        for name, role in list(_references(results).items())[1:]
    ]


def euclidean_claim(results: Results, source: str, published_gains: Iterable[float]) -> Claim:
    statement = "It beats the Euclidean baselines there"
    return results.claim(statement, source, span(published_gains), *findings(results, flat))


def flatter_claim(results: Results, source: str) -> Claim:
    statement = "It finds flatter minima there than the same head with SGD"
    found = findings(results, same_head, SHARPNESS)
    return results.claim(statement, source, DIRECTION_ONLY, *found, of=SHARPNESS.compared)


def role_cell(
    results: Results, role: Role, rows: pd.DataFrame, measure: Measure = ACCURACY
) -> Cell:
    """With the arm's c, if that was chosen or learned."""
    is_given = role[0] == "euclidean" or role[1] == "sgd"
    return measure.cell(results, rows, "" if is_given else final_c(rows))


def unlike_fits(results: Results) -> str:
    """A caption's remark on the tasks whose roles differ in their training accuracy."""
    return caveats.unlike_fits(
        {name: [rows for _, rows in cast(results, t)] for t, name in headings(results).items()}
    )


@needs_runs
def arms_table(results: Results, measure: Measure = ACCURACY) -> Html:
    """A row for each role, and a column for each task."""
    columns = {
        heading: {
            role_name(role): role_cell(results, role, rows, measure)
            for role, rows in cast(results, task)
        }
        for task, heading in headings(results).items()
    }
    key = f" {KEY_TO_C}" * (set(results.frame.method) != {"sgd"})
    caption = f"{measure.label}.{key} {results.scale} {unlike_fits(results)}".strip()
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
    """Each learner's gain over its baseline and over each control, a scale at a time."""
    return sum(map(_gains, results.by_scale()), Html())


def _gains(results: Results) -> Html:
    found = {
        name: {
            role_name((head, method)): learner_gaps(results, method, reference, heads=[head])
            for method in LEARNERS
            for head in HEADS
        }
        for name, reference in _references(results).items()
    }
    shown = figure(
        *(_gains_panel(name, by_arm) for name, by_arm in found.items()),
        caption="Gains in test accuracy, paired by seed. A bar is the 95% interval of the mean "
        f"over the tasks, and each tick is one task's mean. {results.scale}",
        alt=[f"Each learner's gain over {name}, with its interval." for name in found],
    )
    cells = {
        f"Over {name}": {
            str(case): mean_cell(values, "+z.2f", case.arms[0].run)
            for by_task in by_arm.values()
            for case, values in by_case(by_task)
        }
        for name, by_arm in found.items()
    }
    frame = pd.DataFrame(cells).sort_index().rename_axis("Task and arm")
    listing = table(frame, caption=f"Gains, in points of accuracy. {results.scale}")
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
