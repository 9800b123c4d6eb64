"""Choosing each arm's learning rate on validation data, by one rule for all."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import itemgetter
from statistics import fmean
from typing import Any, TypeVar

from hnnbook.studies.arms import Arm, seeded
from hnnlib.errors import HnnlibError
from hnnlib.experiments.executors.jobs import Failure
from hnnlib.experiments.folders import published_results
from hnnlib.experiments.planning.plan import Sources, make_plan
from hnnlib.experiments.store.records import Run
from hnnlib.experiments.store.results_folder import recorded

#: Every arm gets the first number of rates, and more only while its best is at an edge.
LEAST_RATES, MOST_RATES = 4, 14
#: A cosine head's score has plateaus that would stop a search, so it first tries this many upwards.
COSINE_RATES = 6
#: No comparison uses this seed.
TRIAL_SEED = 100
#: A long tail leaves its rare classes one validation sample, so its trials take several splits.
LONG_TAIL_SPLITS = 3
#: An arm with at most this share of its task's best validation accuracy has collapsed in a seed.
COLLAPSED = 0.8

T = TypeVar("T")
#: From arms to the validation accuracy of each.
Score = Callable[[Sequence[Arm]], Sequence[float]]
#: From each arm's usual rate and a score, to the arms that were chosen.
Tuning = Callable[[Callable[[Arm], float], Score], list[Arm]]


class UnrecordedTrialError(HnnlibError):
    """The published records do not reach to the end of a search."""

    def __init__(self, message: str, lacking: Sequence[Arm] = ()) -> None:
        super().__init__(message)
        self.lacking = lacking


def validation_accuracy(runs: Sequence[Run | Failure]) -> float:
    """The mean, with every class counting the same. A run that was lost makes it the worst."""
    done = [run.metrics for run in runs if isinstance(run, Run) and run.status == "completed"]
    if len(done) < len(runs):
        return -math.inf
    return fmean(each.get("val_balanced_accuracy", each["val_accuracy"]) for each in done)


@dataclass
class Search:
    """The rates that an arm has tried: its own `lr`, times powers of 2."""

    start: Arm
    #: By the power.
    scores: dict[int, float] = field(default_factory=dict)

    def rate(self, power: int) -> float:
        return self.start.settings["lr"] * 2.0**power

    @property
    def best(self) -> int:
        """Of equal scores, the one that was tried first."""
        return max(self.scores, key=self.scores.__getitem__)

    @property
    def at_edge(self) -> bool:
        return self.best in (min(self.scores), max(self.scores))

    @property
    def arm(self) -> Arm:
        return self.start.changed(lr=self.rate(self.best))

    def next_power(self) -> int | None:
        """One step beyond the better end of those tried, or None when the search is over."""
        for power in range(COSINE_RATES if self.start.task.has_cosine_head else 1):
            if power not in self.scores:
                return power
        low, high, tried = min(self.scores), max(self.scores), len(self.scores)
        if tried >= (MOST_RATES if self.at_edge else LEAST_RATES):
            return None
        upwards = self.best == high if self.at_edge else self.scores[high] > self.scores[low]
        return high + 1 if upwards and self.scores[high] > -math.inf else low - 1

    def trials(self, power: int) -> list[Arm]:
        arm = replace(self.start, task=replace(self.start.task, seeds=(TRIAL_SEED,)))
        splits = LONG_TAIL_SPLITS if arm.task.is_long_tailed else 1
        return [
            arm.varied((power, split), lr=self.rate(power), split_seed=split)
            for split in range(splits)
        ]


def tune(arms: Sequence[Arm], score: Score) -> list[Search]:
    """Search from each arm's `lr`. A round takes one step of every search, so they train together.

    >>> from hnnbook.studies.arms import Task
    >>> def score(arms):
    ...     return [-abs(arm.settings["lr"] - 0.75) for arm in arms]
    >>> (search,) = tune([Task("Birds", {}).arm("SGD", lr=0.1)], score)
    >>> search.arm.settings["lr"], sorted(search.scores)
    (0.8, [0, 1, 2, 3, 4])
    """
    searches = [Search(arm) for arm in arms]
    while steps := [(s, power) for s in searches if (power := s.next_power()) is not None]:
        found = iter(score([trial for search, power in steps for trial in search.trials(power)]))
        for search, power in steps:
            search.scores[power] = fmean(next(found) for _ in search.trials(power))
    return searches


def lower_rates(arm: Arm) -> list[Arm]:
    """A trial's best rate often lies just under one that collapses, and so fails in other seeds."""
    return [arm.changed(lr=arm.settings["lr"] / factor) for factor in (2, 4)]


def best_tried(choices: Iterable[T], score: Callable[[T], float], rival: float) -> T:
    """Try `choices` until one has not collapsed beside the `rival` score, and take the best."""
    tried: list[tuple[float, T]] = []
    for choice in choices:
        tried.append((score(choice), choice))
        if tried[-1][0] > COLLAPSED * rival:
            break
    return max(tried, key=itemgetter(0))[1]


def steadied(
    arms: Sequence[Arm], score: Score, remedies: Callable[[Arm], list[Arm]] = lower_rates
) -> list[Arm]:
    """An arm that collapses or diverges tries its remedies until one works, and takes the best."""
    scored = list(zip(score(arms), arms, strict=True))

    def steady(found: float, arm: Arm) -> Arm:
        rival = max(each for each, other in scored if other.task == arm.task)
        choices = [arm, *remedies(arm)]
        return best_tried(choices, lambda one: found if one is arm else score([one])[0], rival)

    return [steady(*pair) for pair in scored]


def from_records(
    study: Tuning, note: Callable[[Sequence[Arm]], object] = lambda _: None
) -> list[Arm]:
    """The arms that the published records lead `study` to. `note` is told of each trial."""
    sources, where = Sources(), {"results_dir": published_results()}

    def score(arms: Sequence[Arm]) -> list[float]:
        note(arms)
        found = [[recorded(make_plan(r | where, sources)) for r in seeded([arm])] for arm in arms]
        if not all(map(all, found)):
            raise UnrecordedTrialError(
                f"{published_results()} lacks runs that chose the rates of {arms[0].task.name}. "
                "Restore them with `git restore data/results`.",
                arms,
            )
        return [validation_accuracy(list(filter(None, records))) for records in found]

    return study(lambda arm: make_plan(arm.settings, sources).settings.lr or 0.0, score)


def as_recorded(study: Tuning) -> list[dict[str, Any]]:
    """The runs that the published records lead `study` to, up to the first trial that has none."""
    asked: list[Arm] = []
    with suppress(UnrecordedTrialError):
        asked += from_records(study, asked.extend)
    return seeded(asked)
