"""The claims of the two papers, and the comparison of runs that tests each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, pstdev
from typing import Any

import pandas as pd

from hnnbook import published
from hnnbook.comparison import BEST_FIXED_C, LEAST_POINTS, Chosen, Comparison, Method, compare
from hnnbook.run_table import measured

OURS = ("Ours+HNNs", "Ours+C-HNNs")
BASELINES = ("HNNs", "C-HNNs")
SAM_ALONE = ("SAM+HNNs", "SAM+C-HNNs")
#: Each of these columns is a function of a part of the record.
MEASURES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "top_eigenvalue": ("spectrum", lambda found: found["eigenvalues"][0]),
    "rise": ("sharpness", lambda found: found["sharpness"][found["radii"].index(0.1)]),
    "fall": ("curves.sharpness", lambda values: (values[-1] or 0) / (values[0] or float("nan"))),
    "mean_test_loss": ("test_loss.loss", lambda values: pd.Series(values, dtype=float).mean()),
    "feature_gradient": ("gradients.epochs.feature_gradient", lambda values: values[-1]),
    "under_pgd": ("attacks.pgd", fmean),
    "auroc": ("ood.softmax.auroc", float),
    "class_spread": ("details.per_class_accuracy", lambda v: pstdev(a for a in v if a is not None)),
}


def measuring(runs: pd.DataFrame, *names: str) -> pd.DataFrame:
    """Return the runs with a column for each of those `MEASURES`."""

    def column(source: str, function: Callable[[Any], Any]) -> pd.Series:
        parts = (measured(record, source) for record in runs.record)
        return pd.Series([part and function(part) for part in parts], runs.index, float)

    return runs.assign(**{name: column(*MEASURES[name]) for name in names if name in MEASURES})


@dataclass(frozen=True)
class Claim:
    """The claim that `first` has more of `metric` than `second`, less of it, or the same."""

    item: str
    statement: str
    #: What the paper reports.
    reported: str
    first: Method | Sequence[Method]
    second: Method | Sequence[Method]
    #: The method that could explain the gain, in place of `second`.
    control: Method | Sequence[Method] | None = None
    metric: str = "accuracy"
    #: 1 for more, -1 for less and 0 for the same.
    sign: int = 1
    ratio: bool = False
    #: A query that keeps the runs which the claim is about.
    where: str | None = None

    def test(self, runs: pd.DataFrame) -> "Finding":
        """Compare the item's runs, at the largest scale that has both methods."""
        runs = measuring(runs.query(self.where) if self.where else runs, self.metric)
        for scale, part in runs.groupby("scale", sort=False):
            found, over_control = (
                rival and compare(part, self.first, rival, self.metric, ratio=self.ratio)
                for rival in (self.second, self.control)
            )
            if found and (verdict := self._verdict(found)) != "not tested":
                verdict = "unclear" if not self.ratio and _is_coarse(part) else verdict
                return Finding(verdict, str(scale), found, over_control or None)
        return Finding("not tested", "", Comparison(None), None)

    def _verdict(self, found: Comparison) -> str:
        if self.metric != "cost" or found.interval is None:
            return found.verdict(self.sign)
        # The methods' costs differ by multiples, so the mean decides.
        highest = published.cost_ratios(int(self.item.removeprefix("table"))).max()
        return "agrees" if found.mean <= highest else "disagrees"


@dataclass(frozen=True)
class Finding:
    verdict: str
    scale: str
    comparison: Comparison
    over_control: Comparison | None


def _is_coarse(runs: pd.DataFrame) -> bool:
    """Whether one test sample outweighs the least difference. Seeds then tie by chance."""
    sizes = [record.data["sizes"]["test"] for record in runs.record.dropna()]
    return any(100 / size > LEAST_POINTS for size in sizes)


def _span(values: pd.Series, form: str = "{:+.1f}") -> str:
    return " to ".join(dict.fromkeys(map(form.format, (values.min(), values.max()))))


def _gain(number: int, statement: str) -> Claim:
    gains = pd.concat(
        [published.gains(number, *pair) for pair in zip(OURS, BASELINES, strict=True)]
    )
    return Claim(f"table{number}", statement, _span(gains), OURS, BASELINES, SAM_ALONE)


def _over_best_fixed(number: int, statement: str) -> Claim:
    table = published.table(number)
    values = table.pivot_table("value", "shots" if "shots" in table else "data", "method")
    gains = values.pop("Ours") - values.max(axis="columns")
    return Claim(f"table{number}", statement, _span(gains), "Ours", BEST_FIXED_C)


def _over_gl_mixture(number: int, statement: str, **cells: str) -> Claim:
    gains = published.gains(number, "Ours", "GL-Mixture", **cells)
    return Claim(f"table{number}", statement, _span(gains), "Ours", "GL-Mixture", "SAM alone")


def _on_own_data(claim: Claim) -> Claim:
    """On other data, its item has the very runs of the item before it."""
    return replace(claim, where="scale not in ['a quick check', 'other data']")


def _cost(number: int, statement: str) -> Claim:
    reported = _span(published.cost_ratios(number), "{:.2f}") + " times"
    methods = "Ours+C-HNNs", "C-HNNs", "SAM+C-HNNs"
    return Claim(f"table{number}", statement, reported, *methods, "cost", -1, ratio=True)


def _lower(item: str, statement: str, metric: str, *methods: Any) -> Claim:
    first, second, control = methods or (OURS, BASELINES, SAM_ALONE)
    return Claim(item, statement, "lower", first, second, control, metric, -1, ratio=True)


_FIXED = "SGD, c", "SAM, c"
_FLATTER = "Ours+C-HNNs", "SAM, c = 0.01", "SAM+C-HNNs"
_RADII = published.table(11).groupby("imbalance").value

OF_THE_PAPER = [
    _gain(3, "The method is more accurate on balanced data"),
    _gain(4, "It is more accurate on long-tailed data"),
    _over_gl_mixture(5, "It beats GL-Mixture, a long-tail baseline"),
    replace(
        _over_gl_mixture(6, "It does so on ImageNet-LT", split="All"), where="data == 'ImageNet-LT'"
    ),
    _gain(7, "It is more accurate under noisy labels"),
    _gain(8, "It is more accurate in few-shot learning"),
    _over_best_fixed(9, "It beats every fixed c in few-shot learning"),
    _over_best_fixed(10, "It beats every fixed c on long tails"),
    Claim(
        "table11",
        "SAM's radius matters",
        _span(_RADII.max() - _RADII.min()),
        Chosen("Radius", "the best radius"),
        Chosen("Radius", "the worst radius", worst=True),
    ),
    Claim(
        "table12",
        "How often c is updated hardly matters",
        _span(published.gains(12, "T = 2", "T = 10")),
        "T = 2",
        "T = 10",
        sign=0,
    ),
    _cost(13, "It adds little time"),
    _cost(14, "It adds little memory"),
    Claim(
        "figure1",
        "The choice of c changes accuracy",
        "higher",
        Chosen(_FIXED, "the best c"),
        Chosen(_FIXED, "the worst c", worst=True),
    ),
    _lower("figure2", "Its minimum is flatter than SAM's", "rise", *_FLATTER),
    _on_own_data(_lower("figure3", "It is flatter on a second network", "rise", *_FLATTER)),
    _lower(
        "figure4",
        "Its top eigenvalue is lower on long tails",
        "top_eigenvalue",
        *("Ours+HNNs", "HNNs", "SAM+HNNs"),
    ),
    _lower("figure6", "Its minimum is flatter under noisy labels", "rise"),
    _lower("figure7", "Its minimum is flatter in few-shot learning", "rise"),
    _lower("figure8", "Learning c makes sharpness fall", "fall", "Ours+C-HNNs", "SAM+C-HNNs", None),
    _lower("figure9", "Its test loss falls sooner", "mean_test_loss"),
    _on_own_data(
        _lower("figure10", "Its test loss falls sooner on a second task", "mean_test_loss")
    ),
]
OF_THE_POSTER = [
    Claim(
        "poster_benchmarks", "Plain HNNs trail Euclidean networks", "lower", "HNNs", "ENNs", sign=-1
    ),
    Claim(
        "poster_benchmarks",
        "Clipping makes HNNs more accurate",
        "higher",
        "C-HNNs",
        "HNNs",
        "SAM+HNNs",
    ),
    Claim(
        "poster_few_shot", "It does so in few-shot learning", "higher", "C-HNNs", "HNNs", "SAM+HNNs"
    ),
    _lower(
        "poster_gradients",
        "Without clipping, gradients vanish",
        "feature_gradient",
        *("HNNs, rescaled", "C-HNNs, rescaled", None),
    ),
    _lower(
        "poster_benchmarks",
        "With clipping, classes differ less in accuracy",
        "class_spread",
        *("C-HNNs", "HNNs", None),
    ),
    Claim(
        "poster_attacks",
        "Clipped HNNs withstand attacks better",
        "higher",
        "C-HNNs",
        "ENNs",
        metric="under_pgd",
    ),
    Claim(
        "poster_ood",
        "They detect unknown images better",
        "higher",
        "C-HNNs",
        "ENNs",
        metric="auroc",
    ),
    Claim(
        "poster_dimension",
        "They beat ENNs in few dimensions",
        "higher",
        "C-HNNs",
        "ENNs",
        where="dim <= 4",
    ),
    Claim(
        "poster_radius",
        "Clipping too tightly costs accuracy",
        "lower",
        "Radius 0.1",
        "Radius 1",
        sign=-1,
    ),
    Claim("poster_radius", "So does hardly clipping", "lower", "Radius 15", "Radius 1", sign=-1),
]
CLAIMS = OF_THE_PAPER + OF_THE_POSTER
