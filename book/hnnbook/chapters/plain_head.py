"""The verdicts on a head that does not clip its features, once every arm is tuned."""

from hnnbook.chapters import causes
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.roles import best_fixed_c
from hnnbook.evidence.study import Study
from hnnbook.evidence.verdicts import Claim
from hnnbook.studies import plain_head_study as study
from hnnbook.studies.causes_study import FLAT_CONTROL, LEARNED, NEVER_MOVED, PRINTED

_CONTROLS: list[causes.Control] = [
    ("Over all the settings, it beats the flat control", PRINTED, FLAT_CONTROL),
    ("It beats never moving c", PRINTED, NEVER_MOVED),
    ("It beats SAM at the best fixed c", PRINTED, best_fixed_c("hnn")),
    ("It beats a linear head with SAM", PRINTED, study.LINEAR),
    ("hnnlib's learned c beats the flat control", LEARNED, FLAT_CONTROL),
    ("It beats the best fixed c", LEARNED, best_fixed_c("hnn")),
]


def load(chapter: Chapter) -> Parts:
    return causes.load(chapter, causes.tune(chapter, STUDY.under(chapter).by_part["walk"]))


def claims(parts: Parts) -> list[Claim]:
    """Table 8 has no plain baseline, so the paper claims no gain over one."""
    every = parts["every task"]
    return [
        *(causes.over_the_baseline(every, number, "hnn") for number in (4, 3, 7)),
        *causes.controls(every, "Tables 3 to 8", _CONTROLS),
    ]


STUDY = Study(
    {"walk": study.WALK},
    "Each step against the one before it, once every arm has its own learning rate. Then both "
    "learners, against a plain HNN with SGD, and against SAM at a few fixed c.",
    "A head is trained on frozen ResNet-18 features, which have seen ImageNet.",
    claims,
)
