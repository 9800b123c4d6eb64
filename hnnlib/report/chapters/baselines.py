"""The long-tail, noisy-label and few-shot studies."""

from typing import Any

import pandas as pd

from hnnlib.experiments.studies import few_shot, long_tail, noisy_labels
from hnnlib.experiments.studies.arms import Arm, labelled
from hnnlib.report.chapters.chapter import Chapter, Results
from hnnlib.report.chapters.contrasts import gap_text
from hnnlib.report.frames import paired_difference, summarise
from hnnlib.report.markup import Html, bullets, paragraph, table
from hnnlib.report.style import arm

OBJECTIVES = {"genkl": "GenKL", "protonet": "ProtoNet"}
DATASETS = {"cifar_fs": "CIFAR-FS", "fc100": "FC100"}
SIZE_GROUPS = {name.title(): (f"{name}_accuracy", ".1f") for name in ("many", "medium", "few")}
#: The digits' ten classes leave two each for validation and test.
_QUICK_EPISODES = {"ways": 2, "queries": 5, "epoch_episodes": 8, "test_episodes": 20}


def _objective(run: dict[str, Any]) -> str:
    return OBJECTIVES.get(run["objective"], run["objective"].upper())


def long_tail_arms(chapter: Chapter) -> list[Arm]:
    task = "CIFAR-100-LT features, ratio 100"
    return chapter.moved(labelled(long_tail.runs(), lambda run: (task, _objective(run))))


def noisy_arms(chapter: Chapter) -> list[Arm]:
    task = "CIFAR-100N features"
    return chapter.moved(labelled(noisy_labels.runs(), lambda run: (task, _objective(run))))


def few_shot_arms(chapter: Chapter) -> list[Arm]:
    def label(run: dict[str, Any]) -> tuple[str, str]:
        return DATASETS[run["dataset"]], f"{_objective(run)}, {arm(run)}, {run['shots']}-shot"

    quick = _QUICK_EPISODES if chapter.profile == "quick" else {}
    arms = labelled((run | quick for run in few_shot.runs()), label)
    return list({(moved.task, moved.name): moved for moved in chapter.moved(arms)}.values())


def departures(results: Results) -> Html:
    """Where the objectives that ran differ from their published algorithms."""
    runs = results.completed(results.frame)
    return bullets(dict.fromkeys(label for run in runs for label in run.details["labels"]))


def shots(results: Results) -> Html:
    lines, signs = [], []
    for _, rows in results.frame.groupby(["task", "objective", "arm"], sort=False):
        first = rows.iloc[0]
        one, five = (rows[rows.shots == count] for count in (1, 5))
        gap = paired_difference(five, one)
        signs.append(gap and gap.sign)
        lines.append(
            {"Data": first.task, "Objective": _objective(dict(first)), "Head": first.arm}
            | {f"{n}-shot": summarise(part).text.iloc[0] for n, part in [(1, one), (5, five)]}
            | {"Difference": gap_text(gap)}
        )
    caption = "Test accuracy (%), with intervals over seeds. All seeds meet the same episodes."
    reading = f"Five shots clearly beat one in {signs.count(1)} of {len(signs)} rows."
    return table(pd.DataFrame(lines), caption=caption) + paragraph(reading) + results.provenance()
