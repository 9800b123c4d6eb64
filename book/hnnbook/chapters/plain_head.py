"""The verdicts on a head that does not clip its features, once every arm is tuned."""

from hnnbook.chapters import causes
from hnnbook.evidence import comparison
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.roles import Side, best_fixed_c
from hnnbook.evidence.study import Study
from hnnbook.evidence.verdicts import Claim
from hnnbook.studies import plain_head_study as study
from hnnbook.studies.causes_study import FLAT_CONTROL, LEARNED, NEVER_MOVED, PRINTED


def load(chapter: Chapter) -> Parts:
    (arms,) = chapter.kept(walk=study.WALK).values()
    return causes.load(chapter, causes.tune(chapter, arms))


def claims(parts: Parts) -> list[Claim]:
    every = parts["every task"]

    def control(statement: str, first: str, second: Side) -> Claim:
        found = causes.finding(every, first, second)
        return comparison.control(every, statement, "Table 4", found)

    return [
        causes.over_the_baseline(every, 4, "hnn"),
        control("It beats the flat control", PRINTED, FLAT_CONTROL),
        control("It beats never moving c", PRINTED, NEVER_MOVED),
        control("It beats SAM at the best fixed c", PRINTED, best_fixed_c("hnn")),
        control("It beats a linear head with SAM", PRINTED, study.LINEAR),
        control("hnnlib's learned c beats the flat control", LEARNED, FLAT_CONTROL),
        control("It beats the best fixed c", LEARNED, best_fixed_c("hnn")),
    ]


STUDY = Study(
    {"walk": study.WALK},
    "Each step against the one before it, once every arm has its own learning rate. Then both "
    "learners, against a plain HNN with SGD, and against SAM at a few fixed c.",
    "A head is trained on frozen ResNet-18 features, which have seen ImageNet.",
    claims,
)
