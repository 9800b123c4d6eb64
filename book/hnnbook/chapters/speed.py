"""The benchmarks' records, as ratios beside their targets."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from hnnbook.report.markup import Cell, Html, paragraph, table
from hnnlib.errors import RecordError
from hnnlib.experiments.executors.dry_run import duration
from hnnlib.experiments.folders import published_benchmarks
from hnnlib.experiments.training.methods import ECONOMY_SAM_EVERY

NETWORKS = {
    "convnet": "ConvNet",
    "resnet32": "ResNet-32",
    "resnet18": "ResNet-18",
    "wrn28_2": "WideResNet-28-2",
    "pyramidnet110": "PyramidNet-110",
}


class Ratio(NamedTuple):
    name: str
    value: float
    target: float
    higher_is_better: bool

    @property
    def met(self) -> bool:
        return self.value >= self.target if self.higher_is_better else self.value <= self.target


def read_benchmark(name: str, folder: Path | None = None) -> dict[str, Any]:
    path = (folder or published_benchmarks()) / f"{name}.json"
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise RecordError(
            f"Cannot read {path} ({error}). Measure it with: python -m benchmarks {name}"
        ) from None


def ratios(name: str, results: dict[str, Any]) -> list[Ratio]:
    if name == "mlr":
        against_peers = [ratio for shape in results["shapes"] for ratio in _mlr(shape)]
        return against_peers + [ratio for pair in results["tenfold"] for ratio in _tenfold(pair)]
    if name == "learner":
        return [ratio for network in results["networks"] for ratio in _learner(network)]
    if name == "epoch":
        share = results["seconds"]["bare"] / results["seconds"]["loop"]
        return [Ratio("An epoch's speed over a bare loop's", share, 0.9, True)]
    label = f"Two workers' throughput over one's, on {results['one_worker_seconds']:.0f} s of work"
    return [Ratio(label, results["ratio"], results["target"], True)]


def benchmark(name: str) -> Html:
    """A benchmark's table, and where it was measured."""
    record = read_benchmark(name)
    rows = [
        {
            "Ratio": ratio.name,
            "Measured": Cell(f"{ratio.value:,.2f}", name),
            "Target": f"{'≥' if ratio.higher_is_better else '≤'} {ratio.target:g}",
            "Met": "yes" if ratio.met else "no",
        }
        for ratio in ratios(name, record["results"])
    ]
    caption = f"From python -m benchmarks {name}"
    if name == "learner":
        caption += (
            f". The batch is {record['results']['settings']['batch_size']}, and economy uses SAM "
            f"once in {ECONOMY_SAM_EVERY} steps."
        )
    return table(pd.DataFrame(rows), caption=caption) + origin(record)


def kernels() -> Html:
    record = read_benchmark("kernels")
    seconds = pd.DataFrame(record["results"]["seconds"])
    gains = seconds.torch / seconds.winograd
    row = {
        "Ratio": "A step's speed with the kernels, over that with torch's",
        "Median": Cell(f"{gains.median():.2f}", "kernels"),
        "Range": f"{gains.min():.2f} to {gains.max():.2f}",
    }
    caption = (
        f"From python -m benchmarks kernels: {len(gains)} rounds of plain SGD in float32, in "
        f"batches of {record['results']['settings']['batch_size']}."
    )
    return table(pd.DataFrame([row]), caption=caption) + origin(record)


def origin(record: dict[str, Any]) -> Html:
    made = record["provenance"]
    return paragraph(
        f"{made['hardware']}, torch {made['versions']['torch']}, {made['date']}. Measuring it took "
        f"{duration(made['seconds'])}."
    )


def _mlr(shape: dict[str, Any]) -> list[Ratio]:
    seconds, size = shape["seconds"], f"{shape['rows']} × {shape['classes']} × {shape['dim']}"
    pairs = {
        "Speed over geoopt's": ("geoopt", "hnnlib", 60),
        "Speed over HypLL's": ("hypll", "hnnlib", 2),
        "Compiled, over HypLL's uncompiled": ("hypll", "hnnlib_compiled", 2),
        "Compiled, over HypLL's compiled": ("hypll_compiled", "hnnlib_compiled", 2),
        "The matrix product alone, over HypLL's": ("hypll", "linear", 2),
    }
    return [
        Ratio(f"{label}, at {size}", seconds[peer] / seconds[ours], target, True)
        for label, (peer, ours, target) in pairs.items()
    ]


def _tenfold(pair: dict[str, Any]) -> list[Ratio]:
    classes = f"{pair['classes']['many']:,} classes over {pair['classes']['few']:,}"
    return [
        Ratio(f"{name} for {classes}", pair[cost]["many"] / pair[cost]["few"], 10, False)
        for name, cost in (("Time", "seconds"), ("Memory", "peak_bytes"))
    ]


def _learner(network: dict[str, Any]) -> list[Ratio]:
    name = NETWORKS.get(network["backbone"], network["backbone"])
    seconds, peak = network["seconds"], network["peak_bytes"]
    return [
        Ratio(f"{name}: time, learned over SAM", seconds["learned"] / seconds["sam"], 1.03, False),
        Ratio(f"{name}: memory, learned over SAM", peak["learned"] / peak["sam"], 1.1, False),
        Ratio(f"{name}: time, economy over SGD", seconds["economy"] / seconds["sgd"], 1.1, False),
    ]
