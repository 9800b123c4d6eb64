"""python -m benchmarks [NAME ...]: measure on one thread, and write data/benchmarks/NAME.json."""

import argparse
import json
import time
from importlib import import_module

import torch

from hnnlib._utils.files import atomic_path
from hnnlib.experiments.folders import published_benchmarks
from hnnlib.experiments.store.provenance import provenance

BENCHMARKS = (
    "mlr",
    "epoch",
    "learner",
    "workers",
    "kernels",
    "operations",
    "hessian",
    "spectrum",
    "defaults",
    "wordnet",
    "graphs",
    *(["gpu"] if torch.cuda.is_available() else []),
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or BENCHMARKS
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no benchmark {min(unknown)!r}. The choices are {', '.join(BENCHMARKS)}.")
    torch.set_num_threads(1)
    for name in names:
        start = time.perf_counter()
        results = import_module(f"benchmarks.{name}").measure()
        device = torch.device("cuda" if name == "gpu" else "cpu")
        made = provenance(device, time.perf_counter() - start)
        text = json.dumps({"format_version": 1, "results": results, "provenance": made}, indent=1)
        with atomic_path(published_benchmarks() / f"{name}.json") as scratch:
            scratch.write_text(text + "\n", "utf-8")
        print(name, json.dumps(results), flush=True)


if __name__ == "__main__":
    main()
