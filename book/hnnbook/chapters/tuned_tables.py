"""Both learners against their tuned rivals, and Eq. 132 over the paper's open constants."""

import json

import pandas as pd

from hnnbook.evidence import caveats
from hnnbook.evidence.cells import final_c, mean_cell, run_of
from hnnbook.evidence.measures import ACCURACY
from hnnbook.evidence.results import Results, needs_runs
from hnnbook.evidence.roles import Side, best_fixed_c, playing
from hnnbook.report.markup import Cell, Html, table
from hnnbook.studies import causes_study as study
from hnnbook.studies import plain_head_study
from hnnbook.studies.tuning import validation_accuracy

#: Of the flat control, never moving c and, on a long tail, c = 2.
BEST_FIXED_C = best_fixed_c("clipped")
#: By the head, its baseline: in our words, as an arm, and in the paper's tables.
BASELINES = {
    "clipped": ("a clipped HNN", study.BASELINE, "C-HNNs"),
    "hnn": ("a plain HNN", plain_head_study.BASELINE, "HNNs"),
}


def _rivals(learned: pd.DataFrame) -> dict[str, Side]:
    run = learned.iloc[0]
    called, baseline, _ = BASELINES[run.geometry]
    return {
        f"Over {called}": baseline,
        "Over the flat control": study.FLAT_CONTROL,
        f"Over SAM at c = {run.initial_c:g}": study.NEVER_MOVED,
        "Over the best fixed c": best_fixed_c(run.geometry),
    }


@needs_runs
def against_rivals(results: Results, learner: str) -> Html:
    if not (learned := results.where(variant=learner)).tasks:
        return Html()
    lines, sides = {}, _rivals(learned.frame)
    for task in learned.tasks:
        rows = results.rows(task, learner)
        rivals = {heading: playing(results, task, side) for heading, side in sides.items()}
        spread = caveats.fit_spread([rows, *rivals.values()])
        lines[task] = {"Accuracy": ACCURACY.cell(results, rows, final_c(rows))} | {
            heading: mean_cell(ACCURACY.advantage(results, rows, other), "+z.2f", run_of(rows))
            for heading, other in rivals.items()
            if not other.empty
        }
        lines[task] |= {"Spread of fit": Cell(f"{spread:.0f}"), "Rate": _rate(rows)}
    caption = (
        f"{learner}: test accuracy (%), with the median final c in brackets, and its gains. The "
        "spread of fit is how many points apart these arms' training accuracies lie. The rate is "
        f"the weights'{', with the step η of c in brackets' * (learner == study.PRINTED)}. "
        + results.scale
    )
    frame = pd.DataFrame(lines).T.filter(["Accuracy", *sides, "Spread of fit", "Rate"])
    return table(frame.sort_index().rename_axis("Task"), caption=caption)


def _rate(rows: pd.DataFrame) -> Cell:
    """As the runs had it: a task's own can differ from its search's, after a collapse."""
    run = rows.iloc[0]
    step = f"{json.loads(run.learner_options)['lr']:g}" if run.variant == study.PRINTED else ""
    return Cell(f"{run.lr:.3g}", note=step)


def by_constants(results: Results, walk: Results, over: str) -> list[pd.Series]:
    """For each choice of constants, the printed algorithm's gain over an arm of the walk."""
    return [
        ACCURACY.by_seed(results, rows) - ACCURACY.by_seed(walk, walk.rows(rows.task.iloc[0], over))
        for rows in _choices(results)
    ]


def _choices(results: Results) -> list[pd.DataFrame]:
    return [rows for _, rows in results.frame.groupby(["task", "variant"], sort=False)]


@needs_runs
def constants(results: Results, walk: Results) -> Html:
    return sum((_constants(results.where(task=task), walk) for task in results.tasks), Html())


def _constants(results: Results, walk: Results) -> Html:
    lines, (called, baseline, _) = [], BASELINES[results.frame.geometry.iloc[0]]
    gains = (by_constants(results, walk, name) for name in (baseline, study.NEVER_MOVED))
    for rows, over_baseline, over_sam in zip(_choices(results), *gains, strict=True):
        options = json.loads(rows.learner_options.iloc[0])
        lines.append(
            {
                "η": options["lr"],
                "K": options["sharpness_order"],
                "ρ": options["sharpness_radius"],
                "Validation": validation_accuracy([results.runs[index] for index in rows.index]),
                "Worst seed": rows.accuracy.min(skipna=False),
                "Final c": rows.c.median(),
                f"Over {called}": mean_cell(over_baseline, "+z.2f", run_of(rows)),
                "Over SAM alone": mean_cell(over_sam, "+z.2f", run_of(rows)),
            }
        )
    caption = f"Accuracy (%), on the test set unless it is marked as validation's. {results.scale}"
    formats = {"Validation": ".2f", "Worst seed": ".2f", "Final c": ".3g"}
    return table(pd.DataFrame(lines), caption=caption, formats=formats)
