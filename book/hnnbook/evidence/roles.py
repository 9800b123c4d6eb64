"""The parts that a task's arms play in a comparison, and the rows that play each."""

from collections.abc import Callable, Iterator

import pandas as pd

from hnnbook.evidence.results import Results
from hnnbook.report.style import arm
from hnnbook.studies.controls import HEADS, LEARNERS

#: A geometry and a method.
Role = tuple[str, str]
#: One side of a comparison: a role, or an arm's label.
Side = Role | str
#: From the learner's head to what it is compared with.
Reference = Callable[[str], Role]
#: In a role, in place of a method: SAM at the c that the learners start from.
_UNMOVED = "unmoved"
#: Likewise: SAM at c = 0.
_FLATTENED = "flattened"

ROLES: tuple[Role, ...] = (
    *((geometry, method) for method in ("sgd", "sam") for geometry in ("euclidean", *HEADS)),
    *((head, method) for method in LEARNERS for head in HEADS),
)


def same_head(head: str) -> Role:
    return head, "sgd"


def flat(_: str) -> Role:
    return "euclidean", "sgd"


def flat_with_sam(_: str) -> Role:
    return "euclidean", "sam"


def best_fixed_c(head: str) -> Role:
    return head, "sam"


def never_moved(head: str) -> Role:
    return head, _UNMOVED


def flat_control(head: str) -> Role:
    return head, _FLATTENED


def role_name(role: Role) -> str:
    return arm({"geometry": role[0], "method": role[1]})


def best(rows: pd.DataFrame, metric: str, sign: int = 1) -> pd.DataFrame | None:
    """The rows of the variant with the highest mean `metric`, among those that lost no run."""
    if metric not in rows:
        return None
    means = rows[metric].groupby(rows.variant, sort=False).mean()
    means = means.drop(rows.variant[rows.status != "completed"].unique()).dropna()
    return None if means.empty else rows[rows.variant == (sign * means).idxmax()]


def validated(rows: pd.DataFrame, sign: int = 1) -> pd.DataFrame:
    """The variant that is best on validation data, with every class counting the same.

    With `sign=-1` it is the worst. If every variant lost a run, it is the first.
    """
    for metric in ("val_balanced_accuracy", "val_accuracy"):
        if (chosen := best(rows, metric, sign)) is not None:
            return chosen
    return rows[rows.variant.isin(rows.variant.head(1))]


def unmoved(rows: pd.DataFrame, learned: pd.DataFrame) -> pd.DataFrame:
    """Those of `rows` that have SAM on the head of the `learned` ones, and stay at their start."""
    same = rows.geometry.isin(learned.geometry) & rows.initial_c.isin(learned.initial_c)
    return rows[same & (rows.method == "sam")]


def candidates(results: Results, task: str, side: Side) -> pd.DataFrame:
    """The rows of all the task's arms that could be that side."""
    rows = results.rows(task)
    if isinstance(side, str):
        return rows[rows.label == side]
    on_head = rows.geometry == side[0]
    if side[1] == _UNMOVED:
        return unmoved(rows, rows[on_head & rows.method.isin(LEARNERS)])
    if side[1] == _FLATTENED:
        return rows[on_head & (rows.method == "sam") & (rows.initial_c == 0)]
    return rows[on_head & (rows.method == side[1])]


def chosen_of(rows: pd.DataFrame) -> pd.DataFrame:
    """Of a sweep, validation's choice."""
    return rows if rows.variant.nunique() < 2 else validated(rows)


def playing(results: Results, task: str, role: Side) -> pd.DataFrame:
    """The rows of the task's arm in that role. Of a sweep, that is validation's choice."""
    return chosen_of(candidates(results, task, role))


def cast(results: Results, task: str) -> Iterator[tuple[Role, pd.DataFrame]]:
    """Each role that the task has, and its rows."""
    found = ((role, playing(results, task, role)) for role in ROLES)
    return ((role, rows) for role, rows in found if not rows.empty)
