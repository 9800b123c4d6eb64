"""The two studies that change one thing about hnnlib's learner at a time."""

from hnnbook.evidence.caveats import TOLERANCE
from hnnbook.evidence.chapter import Chapter
from hnnbook.evidence.study import Study
from hnnbook.studies import ablation_study, variants_study
from hnnbook.studies.arms import Arm
from hnnlib.experiments.training.methods import ECONOMY_LEARNER_EVERY, ECONOMY_SAM_EVERY


def _ablated(chapter: Chapter) -> list[Arm]:
    if task := chapter.other_task:
        return ablation_study.arms(ablation_study.from_wrong_ends(task))
    return ablation_study.published_arms()


def _varied(chapter: Chapter) -> list[Arm]:
    task = chapter.other_task
    return variants_study.arms([task]) if task else variants_study.published_arms()


ABLATION = Study(
    {"arms": _ablated},
    "Each rule against the whole learner, paired by seed. A rule does as well on a task if its "
    f"mean accuracy is at most {TOLERANCE} points lower.",
)
BEYOND = Study(
    {"arms": _varied},
    "Each arm against one learned c, paired by seed. Economy uses SAM once in "
    f"{ECONOMY_SAM_EVERY} steps, and updates c once in {ECONOMY_LEARNER_EVERY}.",
)
