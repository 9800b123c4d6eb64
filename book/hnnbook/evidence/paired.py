"""Differences between two arms, seed by seed, and the findings that follow from them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from hnnbook.evidence import caveats
from hnnbook.evidence.cells import case
from hnnbook.evidence.judging import Case, Finding, judge
from hnnbook.evidence.measures import ACCURACY, Measure
from hnnbook.evidence.results import Results
from hnnbook.evidence.roles import Reference, Side, candidates, chosen_of, playing, validated
from hnnbook.studies.controls import HEADS, LEARNERS

Pairs = Sequence[tuple[Side, Side]]


class _Match(NamedTuple):
    """Two arms of a task, on the seeds that both have."""

    task: str
    first: pd.DataFrame
    second: pd.DataFrame
    #: Whether the second side lost no run at any c, since that c might have been the best.
    whole: bool


def _matches(results: Results, pairs: Pairs) -> Iterator[_Match]:
    for task in results.replicated().tasks:
        for one, other in pairs:
            first, rivals = playing(results, task, one), candidates(results, task, other)
            seeds = set(first.seed) & set(rivals.seed)
            if seeds != set(first.seed) | set(rivals.seed):
                first, rivals = (rows[rows.seed.isin(seeds)] for rows in (first, rivals))
            if seeds:
                yield _Match(task, first, chosen_of(rivals), set(rivals.status) == {"completed"})


def _gaps(results: Results, matches: Sequence[_Match], measure: Measure) -> pd.DataFrame:
    columns = {}
    for task, first, second, whole in matches:
        found = measure.advantage(results, first, second)
        columns[case(task, first.label.iloc[0], first, second)] = found * (1 if whole else math.nan)
    return pd.DataFrame(columns)


def gaps(results: Results, pairs: Pairs, measure: Measure = ACCURACY) -> pd.DataFrame:
    """The first side's advantage over the second: a row a seed, and a column a `Case`."""
    return _gaps(results, list(_matches(results, pairs)), measure)


def by_case(found: pd.DataFrame) -> list[tuple[Case, pd.Series]]:
    return [(name, values) for name, values in found.items() if isinstance(name, Case)]


def compare(results: Results, pairs: Pairs, measure: Measure = ACCURACY) -> Finding:
    """Whether the first sides are better, with what else could explain it."""
    matches = list(_matches(results, pairs))
    unlike = caveats.unlike_fit((match.first, match.second) for match in matches)
    found = replace(judge(_gaps(results, matches, measure), measure.unit), fitted_alike=not unlike)
    return found.noting(unlike, caveats.ended_flat([match.first for match in matches]))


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


def with_own_control(results: Results, method: str) -> Results:
    """Of the arms of `with_unmoved`, one learner's pairs."""
    return results.where(variant=lambda name: method in name.split())


def findings_at_one_rate(results: Results, measure: Measure) -> tuple[Finding, ...]:
    """Whether each learner is better than SAM at its own rate and first c."""

    def found(method: str) -> Finding:
        pairs = [((head, method), (head, "sam")) for head in HEADS]
        return compare(with_own_control(results, method), pairs, measure)

    return tuple(map(found, LEARNERS))


def spread(results: Results, rows: pd.DataFrame) -> pd.Series:
    """By seed: the test accuracy of validation's best variant, minus that of its worst."""
    found = ACCURACY.advantage(results, validated(rows), validated(rows, sign=-1))
    return found if (rows.status == "completed").all() else found * math.nan


def spreads(results: Results) -> pd.DataFrame:
    """The `spread` of each task's arms that share a label."""
    return pd.DataFrame(
        {
            case(task, str(label), validated(rows), validated(rows, sign=-1)): spread(results, rows)
            for task in results.tasks
            for label, rows in results.rows(task).groupby("label", sort=False)
        }
    )


def difference(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Of the cases that both have."""
    others = {other: (other.arms, values) for other, values in by_case(second)}
    return pd.DataFrame(
        {
            replace(one, arms=one.arms + others[one][0]): values - others[one][1]
            for one, values in by_case(first)
            if one in others
        }
    )
