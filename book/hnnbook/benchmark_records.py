"""The records that `python -m benchmarks` writes, as tables."""

import json
from typing import Any

import pandas as pd

from hnnbook import names
from hnnlib.errors import RecordError
from hnnlib.experiments.folders import published_benchmarks

FLAT, BEST, LEARNER = "A flat model", "The best fixed c", "hnnlib's learner"
JOINT, RISING = "c trained like a weight", "c always rises"
#: The ways to set c that the chapters put side by side.
WAYS = [FLAT, BEST, JOINT, RISING, LEARNER]


def read_benchmark(name: str) -> dict[str, Any]:
    path = published_benchmarks() / f"{name}.json"
    try:
        return json.loads(path.read_bytes())["results"]
    except (OSError, ValueError) as error:
        raise RecordError(
            f"Cannot read {path} ({error}). Measure it with: python -m benchmarks {name}"
        ) from None


def curvature_runs(name: str) -> pd.DataFrame:
    """Return a row for each task, way to set c and seed, of the benchmark "wordnet" or "graphs".

    `score` is the test F1 or AUC, and `c` has each layer's final c. The sweep's first value appears
    again as "A flat model", and its best on validation data as "The best fixed c".

    Args:
        name: The benchmark.
    """
    rows = []
    for case in read_benchmark(name)["cases"]:
        sweep = [arm for method, arm in case["arms"].items() if method.startswith("c = ")]
        best = max(sweep, key=lambda arm: sum(run["validation"] for run in arm["seeds"]))
        data, dim = case["data"].capitalize(), case["dim"]
        task = dict.fromkeys(["case", "task"], f"{data}, dimension {dim}")
        rows += [
            {"data": data, "dim": dim, **task, "method": method, "seed": seed}
            | {
                "score": run["test"],
                "c": run["c"],
                "seconds": run["seconds"],
                "status": "completed",
            }
            for method, arm in ({FLAT: sweep[0], BEST: best} | case["arms"]).items()
            for seed, run in enumerate(arm["seeds"])
        ]
    return pd.DataFrame(rows)


def graph_cost() -> float:
    """Return the time of a graph network's run with the learner, over that of the whole sweep."""
    seconds = curvature_runs("graphs").groupby("method").seconds.sum()
    return float(seconds[LEARNER] / seconds[seconds.index.str.match(r"c = ")].sum())


def default_scores() -> pd.DataFrame:
    """Return each small data set's test accuracy under the defaults and their rivals."""
    return pd.DataFrame(
        pd.DataFrame(split["accuracy"] for split in data["splits"]).mean().to_dict()
        | {"name": data["name"], "tuned_on": data["tuned_on"]}
        | {"samples": data["splits"][0]["samples"]}
        for data in read_benchmark("defaults")["sets"]
    )


def speed_ratios() -> pd.DataFrame:
    """Return the package's own speed, as ratios whose two sides were timed alternately."""
    rows = {}
    for network in read_benchmark("learner")["networks"]:
        name, seconds = names.network(network["backbone"]), network["seconds"]
        rows[f"Time of hnnlib's learner over SAM's, {name}"] = seconds["learned"] / seconds["sam"]
        peak = network["peak_bytes"]
        rows[f"Memory of hnnlib's learner over SAM's, {name}"] = peak["learned"] / peak["sam"]
        rows[f"Time of its economy setting over SGD's, {name}"] = (
            seconds["economy"] / seconds["sgd"]
        )
    rows["Time of one run with the learner over a sweep of six, GCN"] = graph_cost()
    for shape in read_benchmark("mlr")["shapes"]:
        size, seconds = "{rows} × {classes} × {dim}".format(**shape), shape["seconds"]
        for peer, name in {"geoopt": "geoopt", "hypll": "HypLL"}.items():
            rows[f"Speed of the head over {name}'s, {size}"] = seconds[peer] / seconds["hnnlib"]
    epoch, kernels = read_benchmark("epoch")["seconds"], read_benchmark("kernels")["seconds"]
    rows["Speed of an epoch of hnnlib.run over a bare loop's"] = epoch["bare"] / epoch["loop"]
    rows["Speed of a grid on two workers over one"] = read_benchmark("workers")["ratio"]
    passes, spectrum = read_benchmark("hessian")["seconds"], read_benchmark("spectrum")["seconds"]
    for name, (first, second) in {
        "Time of a Hessian product over a gradient's, ResNet32": ("product", "gradient"),
        "The same, with torch's own second derivatives": ("torch's product", "gradient"),
        "Time of the paper's method at T = 2 over SGD's, ResNet32": ("paper", "sgd"),
    }.items():
        rows[name] = _median_ratio(passes[first], passes[second])
    for peer, name in {"pyhessian": "PyHessian", "curvlinops": "curvlinops"}.items():
        rows[f"Speed of the top 50 eigenvalues over {name}'s"] = spectrum[peer] / spectrum["hnnlib"]
    operations = read_benchmark("operations")["operations"]
    rows["Device operations of SAM over SGD's, ResNet32"] = operations["sam"] / operations["sgd"]
    rows["Speed of a ResNet32 step with the Winograd kernels over torch's"] = _median_ratio(
        kernels["torch"], kernels["winograd"]
    )
    return pd.Series(rows).map("{:,.2f}".format).to_frame("Ratio")


def spectrum_accuracy() -> str:
    """Return two sentences on how near the solvers' eigenvalues are to each other."""
    found = pd.DataFrame(read_benchmark("spectrum")["eigenvalues"])
    errors = (found[found > 0].div(found.curvlinops, axis="index") - 1).abs().max()
    return (
        f"Ours are within {errors.hnnlib:.4%} of curvlinops's. PyHessian ranks them by magnitude, "
        f"so {(found.pyhessian < 0).sum()} of its 50 are negative, and the others are up to "
        f"{errors.pyhessian:.0%} off."
    )


def _median_ratio(first: list[float], second: list[float]) -> float:
    return float((pd.Series(first) / pd.Series(second)).median())
