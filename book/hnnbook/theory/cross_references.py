"""The paper's tables against one another, and against the figures that its text quotes."""

from collections.abc import Iterable

import pandas as pd

from hnnbook import published
from hnnbook.report.markup import Html, bullets, table

BACKBONES = ("ResNet18", "WideResNet28-2", "PyramidNet110")
#: Section 7.2's gains of Ours+C-HNNs in Table 3, by data set and baseline, for each backbone.
QUOTED_GAINS = {
    ("CIFAR10", "HNNs"): (2.67, 7.29, 1.59),
    ("CIFAR10", "C-HNNs"): (1.3, 1.35, 1.45),
    ("CIFAR100", "HNNs"): (10.64, 6.12, 5.32),
    ("CIFAR100", "C-HNNs"): (2.17, 1.47, 1.23),
}
#: Its gains over the best other method of Table 5, at an imbalance of 200.
QUOTED_LONG_TAIL_GAINS = {"CIFAR10-LT": 2.3, "CIFAR100-LT": 6.4}
#: The text gives its gains as approximate, so a smaller difference is none.
SAME_GAIN = 0.05


def gains() -> pd.DataFrame:
    """Each quoted gain, and the difference of the table's own entries."""
    rows = []
    for (dataset, baseline), quoted in QUOTED_GAINS.items():
        for backbone, gain in zip(BACKBONES, quoted, strict=True):
            value = published.rows(3, dataset=dataset, backbone=backbone).set_index("method").value
            name = f"Table 3, {dataset}, {backbone}, over {baseline}"
            rows.append((name, gain, value["Ours+C-HNNs"] - value[baseline]))
    for dataset, gain in QUOTED_LONG_TAIL_GAINS.items():
        value = published.rows(5, dataset=dataset, imbalance_ratio=200).set_index("method").value
        name = f"Table 5, {dataset}, over the next best"
        rows.append((name, gain, value["Ours"] - value.drop("Ours").max()))
    return pd.DataFrame(rows, columns=["Gain", "In the text", "From the table"])


def gains_table() -> Html:
    frame = gains()
    differing = frame[(frame["In the text"] - frame["From the table"]).abs() > SAME_GAIN]
    caption = (
        f"Published gains, in points of accuracy. The other {len(frame) - len(differing)} that the "
        "text quotes for CIFAR agree with their tables."
    )
    return table(differing, caption=caption, formats={"From the table": ".2f"})


def observations() -> Html:
    notes = (_flat_baseline, _radius, _against_baselines, _repeats, _few_shot, _overhead)
    return bullets(note() for note in notes)


def _flat_baseline() -> str:
    flat, ours = published.rows(10, curvature=0).value, published.rows(10, method="Ours").value
    euclidean = published.rows(4, method="GL-Mixture", imbalance_ratio=200).value
    return (
        f"Table 10 gives {_listed(flat)} at c = 0, where Table 4 gives {_listed(euclidean)} for "
        f"Euclidean GL-Mixture. The gains over Table 10's figures are "
        f"{_listed(ours.to_numpy() - flat.to_numpy())}, which may be those that the text quotes."
    )


def _radius() -> str:
    given = {"dataset": "CIFAR100-LT", "method": "GL-Mixture"}
    stated = published.rows(2, hyperparameter="rho_hat", **given).value.item()
    sweep = published.rows(11).pivot(index="rho_hat", columns="imbalance_ratio", values="value")
    headline = (
        published.rows(5, dataset="CIFAR100-LT", method="Ours").set_index("imbalance_ratio").value
    )
    euclidean = published.rows(4, **given).set_index("imbalance_ratio").value
    best, above = sweep.max().eq(headline), sweep.gt(euclidean).sum()
    counts = ", ".join(f"{count} at an imbalance of {ratio}" for ratio, count in above.items())
    return (
        f"Table 2 sets ρ̂ = {stated:g} for GL-Mixture on CIFAR100-LT. At an imbalance of 200, "
        f"Table 11 gives {sweep[200][stated]:.2f} for that radius, and Table 5's "
        f"{headline[200]:.2f} appears at ρ̂ = {sweep[200].eq(headline[200]).idxmax():g}. For "
        f"{best.sum()} of {len(best)} imbalances, Table 5's figure is the highest in Table 11. Of "
        f"its {len(sweep)} radii, those above Euclidean GL-Mixture number {counts}."
    )


def _against_baselines() -> str:
    cells = ["dataset", "imbalance_ratio", "baseline"]
    value = published.rows(4).pivot(index=cells, columns="variant", values="value")
    plain, ours = (
        value[["HNNs", "C-HNNs"]].to_numpy(),
        value[["HNNs+Ours", "C-HNNs+Ours"]].to_numpy(),
    )
    euclidean = value[["Euclidean"]].to_numpy()
    return (
        f"In Table 4, the method is above its hyperbolic baseline in {(ours > plain).sum()} of "
        f"{ours.size} cases. It is below the Euclidean baseline in {(ours < euclidean).sum()}, and "
        f"level with it in {(ours == euclidean).sum()}."
    )


def _repeats() -> str:
    tsc, kcl = (
        published.rows(5, dataset="CIFAR100-LT", method=name).value for name in ("TSC", "KCL")
    )
    few_shot = published.rows(8)
    twice = few_shot[few_shot.duplicated(["method", "shots", "value", "std"])]
    entries = "; ".join(f"{row.method}, {row.shots}-shot" for row in twice.itertuples())
    return (
        f"Some entries repeat, which may come from the scan. In Table 5, TSC and KCL share "
        f"{_listed(sorted(set(tsc) & set(kcl)))}. In Table 8, these are the same on both data "
        f"sets: {entries}."
    )


def _few_shot() -> str:
    plain, clipped = published.rows(8, method="HNNs"), published.rows(8, method="C-HNNs")
    value = published.rows(9, shots=1, method="fixed curvature").set_index("curvature").value
    return (
        f"The text compares few-shot results with HNNs and C-HNNs. Table 8 has {len(plain)} "
        f"entries labelled HNNs, and C-HNNs on {' and '.join(clipped.dataset.unique())} alone. In "
        f"Table 9, 1-shot accuracy goes from {value[0]:.2f} at c = 0 to {value[0.01]:.2f} at 0.01, "
        f"and to {value[0.1]:.2f} at 0.1."
    )


def _overhead() -> str:
    def extra(number: int) -> str:
        value = published.rows(number).pivot(
            index=["dataset", "backbone"], columns="method", values="value"
        )
        shares = value["Ours"] / value["C-HNNs"] - 1
        return f"{shares.min():.1%} to {shares.max():.1%}"

    return (
        f"Section 7.6 puts the extra cost at 10% to 20%. Table 13 gives {extra(13)} for time, and "
        f"Table 14 gives {extra(14)} for memory."
    )


def _listed(values: Iterable[float]) -> str:
    return " and ".join(f"{value:.2f}" for value in values)
