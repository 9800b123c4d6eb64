"""What else could explain a difference between two arms."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

#: One arm stands in for another if its mean accuracy is at most this many points lower.
TOLERANCE = 0.5
#: Arms have fitted alike if their training accuracies are within this many points.
FIT_TOLERANCE = 5.0
#: Below this, the ball changes a clipped head's logits by less than a thousandth.
FLAT_C = 1e-3
_UNLIKE_FIT = "The arms fitted their training data unalike"


def fit_spread(arms: Iterable[pd.DataFrame]) -> float:
    """How many points lie between the arms' mean training accuracies."""
    fits = pd.Series([rows.train_accuracy.mean() for rows in arms if "train_accuracy" in rows])
    return float(fits.max() - fits.min()) if fits.notna().any() else 0.0


def unlike_fit(cases: Iterable[Iterable[pd.DataFrame]]) -> str:
    """A remark, if the arms of any case differ in their mean training accuracy."""
    widest = max(map(fit_spread, cases), default=0.0)
    return f"{_UNLIKE_FIT}, by up to {widest:.0f} points" if widest > FIT_TOLERANCE else ""


def unlike_fits(tasks: Mapping[str, Sequence[pd.DataFrame]]) -> str:
    """The same for a table, which names its tasks."""
    spreads = {name: fit_spread(arms) for name, arms in tasks.items()}
    found = [
        f"{wide:.0f} points on {name}" for name, wide in spreads.items() if wide > FIT_TOLERANCE
    ]
    return f"{_UNLIKE_FIT}: by {'; '.join(found)}." if found else ""


def ended_flat(arms: Sequence[pd.DataFrame]) -> str:
    """A remark, if a learner took c to nothing, so that a gain cannot be the ball's."""
    learned = [rows for rows in arms if rows.method.iloc[0] in ("paper", "learned")]
    flat = sum(rows.c.median() < FLAT_C for rows in learned if rows.c.notna().any())
    if not flat:
        return ""
    return f"c ended below {FLAT_C:g}" + f" in {flat} of {len(learned)} cases" * (len(learned) > 1)
