"""The verdicts on a small network that is trained whole, once every arm is tuned."""

from hnnbook.chapters import causes
from hnnbook.chapters.tuned_tables import against_rivals
from hnnbook.evidence.chapter import Chapter, Parts
from hnnbook.evidence.results import NO_RUNS
from hnnbook.evidence.roles import best_fixed_c
from hnnbook.evidence.study import Study
from hnnbook.evidence.verdicts import Claim
from hnnbook.report.markup import Html
from hnnbook.studies.causes_study import FLAT_CONTROL, LEARNED, NEVER_MOVED, PRINTED, Tuned
from hnnbook.studies.from_scratch_study import PLAIN_WALK, WALK

_HEADS = {"clipped": "clipped", "hnn": "plain"}


def tune(study: Study) -> dict[str, Tuned]:
    """By the head. A reader's choice of arms may leave one with none."""
    return {head: causes.tune(study.chapter, arms) for head, arms in study.by_part.items() if arms}


def load(chapter: Chapter, tuned: dict[str, Tuned] | None = None) -> Parts:
    tuned = tuned or tune(STUDY.under(chapter))
    found = {head: causes.load(chapter, each)["walk"] for head, each in tuned.items()}
    return dict.fromkeys(STUDY.parts, NO_RUNS) | found


def claims(parts: Parts) -> list[Claim]:
    return [
        claim
        for head, called in _HEADS.items()
        for claim in (
            causes.over_the_baseline(parts[head], 3, head),
            *causes.controls(parts[head], "Table 3", _controls(head, called)),
        )
    ]


def _controls(head: str, called: str) -> list[causes.Control]:
    return [
        (f"It beats the {called} head with SAM at c = 0", PRINTED, FLAT_CONTROL),
        (f"It beats the {called} head with SAM at its first c", PRINTED, NEVER_MOVED),
        (f"hnnlib's learned c beats the {called} head at c = 0", LEARNED, FLAT_CONTROL),
        (f"It beats the {called} head at the best fixed c", LEARNED, best_fixed_c(head)),
    ]


def walks(parts: Parts, tuned: dict[str, Tuned], head: str) -> Html:
    shown = causes.walks(parts[head])
    if head not in tuned:
        return shown
    learners = (against_rivals(parts[head], name) for name in (PRINTED, LEARNED))
    return sum(learners, shown + causes.rates(tuned[head], parts[head]))


STUDY = Study(
    {"clipped": WALK, "hnn": PLAIN_WALK},
    "Each step against the one before it, once every arm has its own learning rate. Then both "
    "learners, against the same head with SGD, and against SAM at a few fixed c.",
    "A tiny ConvNet is trained on 5,000 images, without augmentation.",
    claims,
)
