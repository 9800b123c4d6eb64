"""Whether the ball beats the flat control on real hierarchies, at low dimensions."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from hnnbook.chapters import subtrees
from hnnbook.chapters.gains_by_dimension import gains_figure
from hnnbook.class_tree import ClassTree
from hnnbook.evidence import caveats, comparison
from hnnbook.evidence.cells import mean_cell, run_of
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.measures import ACCURACY, Measure, NotMeasured, diagnostic
from hnnbook.evidence.paired import compare
from hnnbook.evidence.rates import rate_and_score, rates_table
from hnnbook.evidence.results import Results, needs_runs
from hnnbook.evidence.study import Study
from hnnbook.evidence.verdicts import Claim
from hnnbook.report.markup import Html, table
from hnnbook.studies import superclass_study as study
from hnnbook.studies.arms import Arm
from hnnbook.studies.tuning import Search
from hnnlib.experiments.store.records import Run


def _tree_and_confusions(run: Run) -> tuple[ClassTree, dict[str, Any]]:
    if set(run.data["classes"]) != set(study.PARENTS):
        raise NotMeasured
    return ClassTree.from_parents(study.PARENTS, run.data["classes"]), diagnostic(run, "confusions")


SUPERCLASS_ACCURACY = Measure(
    "Superclass (%)", lambda run: ClassTree.level_accuracies(*_tree_and_confusions(run))[0]
)
SEVERITY = Measure(
    "Severity", lambda run: ClassTree.severity(*_tree_and_confusions(run)), None, ".3f"
)


def tune(chapter: Chapter, arms: Sequence[Arm] | None = None) -> list[Search]:
    """Each arm's learning rate. Missing trials train."""
    if arms is None:
        (arms,) = chapter.kept(heads=study.HEADS).values()
    return study.searched(arms, *rate_and_score(chapter, arms))


def load(chapter: Chapter, searches: Sequence[Search] | None = None) -> Parts:
    return {"heads": chapter.results(study.measured(searches or tune(chapter)))}


def claims(parts: Parts) -> list[Claim]:
    heads = parts["heads"]

    def claim(statement: str, arm: str, measure: Measure = ACCURACY) -> Claim:
        found = compare(heads, [(arm, study.FLAT)], measure)
        return comparison.control(heads, statement, "Table 3", found, of=measure.compared)

    return [
        claim("On images at low dimensions, c = 1 beats the flat control", study.FIXED),
        claim("So does a learned c", study.LEARNED),
        claim("A learned c makes milder mistakes there", study.LEARNED, SEVERITY),
    ]


STUDY = Study(
    {"heads": study.HEADS},
    "The two curved heads against the flat control, once every arm has its own learning rate.",
    "A projection and a head are trained on frozen ResNet-18 features, which have seen ImageNet.",
    lambda parts: claims(parts) + subtrees.claims(),
)


def gains(results: Results, head: str) -> dict[int, pd.Series]:
    """By dimension, each seed's accuracy over the flat control's."""
    pairs = ((results.rows(task, head), results.rows(task, study.FLAT)) for task in results.tasks)
    return {
        int(rows.dim.iloc[0]): ACCURACY.advantage(results, rows, flat)
        for rows, flat in pairs
        if not (rows.empty or flat.empty)
    }


@needs_runs
def superclasses(results: Results) -> Html:
    lines = []
    for task in results.tasks:
        flat = results.rows(task, study.FLAT)
        for name, rows in results.rows(task).groupby("variant", sort=False):
            line: dict[str, Any] = {"Dimension": f"{rows.dim.iloc[0]:g}", "Head": name}
            line |= {ACCURACY.label: ACCURACY.cell(results, rows)}
            if name != study.FLAT and not flat.empty:
                gain = ACCURACY.advantage(results, rows, flat)
                line["Over flat"] = mean_cell(gain, "+z.2f", run_of(rows))
            for measure in (SUPERCLASS_ACCURACY, SEVERITY):
                if measure.by_seed(results, rows).notna().any():
                    line[measure.label] = measure.cell(results, rows)
            lines.append(line)
    arms = {
        task: [results.rows(task, name) for name in (study.FLAT, study.FIXED, study.LEARNED)]
        for task in results.tasks
    }
    caption = f"Each head's results. {results.scale} {caveats.unlike_fits(arms)}".strip()
    order = ["Dimension", "Head", ACCURACY.label, "Over flat"]
    frame = pd.DataFrame(lines).filter([*order, SUPERCLASS_ACCURACY.label, SEVERITY.label])
    curved = {head: gains(results, head) for head in (study.FIXED, study.LEARNED)}
    return gains_figure(curved, "accuracy", results.scale) + table(frame, caption=caption)


def rates(searches: Sequence[Search], results: Results) -> Html:
    return rates_table(searches, [search.arm for search in searches], results)
