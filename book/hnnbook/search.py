"""The search for a learning rate, which is the same for every method."""

import math
from collections.abc import Callable

#: Every search tries the first number of rates, and more only while its best is at an edge.
LEAST_RATES, MOST_RATES = 4, 14
#: No comparison uses this seed.
TRIAL_SEED = 100


def search(first: float, score: Callable[[float], float], upwards: int = 1) -> dict[float, float]:
    """Try `first` times powers of 2, and return the score of each rate, in the order tried.

    The first `upwards` rates are tried whatever they score, which gets a search over a plateau.

    >>> scores = search(0.1, lambda lr: -abs(lr - 0.75))
    >>> sorted(scores), best(scores)
    ([0.1, 0.2, 0.4, 0.8, 1.6], 0.8)
    """
    scores = {lr: score(lr) for lr in (first * 2**power for power in range(upwards))}
    while True:
        low, high = min(scores), max(scores)
        at_edge = best(scores) in (low, high)
        if len(scores) >= (MOST_RATES if at_edge else LEAST_RATES):
            return scores
        goes_up = best(scores) == high if at_edge else scores[high] > scores[low]
        lr = 2 * high if goes_up and scores[high] > -math.inf else low / 2
        scores[lr] = score(lr)


def best(scores: dict[float, float]) -> float:
    """Return the rate with the highest score. Of equal ones, the one that was tried first."""
    return max(scores, key=scores.__getitem__)
