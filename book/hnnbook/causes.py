"""What each step from a Euclidean network to the whole method adds."""

from itertools import pairwise

import pandas as pd

from hnnbook.comparison import compare

#: These two rows are alternatives: each adds to the fixed curvature.
LEARNERS = ("The paper's method", "hnnlib's learner")


def step_gains(runs: pd.DataFrame, by: str = "scale") -> pd.DataFrame:
    """Return a row for each step and each value of `by`, with its gain over the step before."""
    steps = [name for name in runs.method.unique() if name not in LEARNERS]
    pairs = [*pairwise(steps), *((step, name) for step in steps[-1:] for name in LEARNERS)]
    rows = [
        {"step": after, by: key, "gain": found.mean, "low": found.low, "high": found.high}
        for before, after in pairs
        for key, part in runs.groupby(by, sort=False)
        if (found := compare(part, after, before).interval)
    ]
    return pd.DataFrame(rows, columns=["step", by, "gain", "low", "high"])
