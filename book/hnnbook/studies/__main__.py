"""`python -m hnnbook.studies NAME ...`: train the runs that a study still lacks."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import hnnlib
from hnnbook import winograd
from hnnbook.studies import FULL_SCALE, STUDIES, study_runs
from hnnlib.errors import HnnlibError
from hnnlib.experiments.executors.jobs import Failure


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m hnnbook.studies", description=__doc__)
    parser.add_argument("names", nargs="+", metavar="NAME", help=", ".join([*STUDIES, FULL_SCALE]))
    parser.add_argument("--workers", type=int, default=1, help="processes to train on")
    parser.add_argument("--dry-run", action="store_true", help="list the runs, and time them")
    parser.add_argument("--recompute", action="store_true", help="train recorded runs too")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--capture", default="off", help="off, graph or compiled")
    parser.add_argument("--winograd", action="store_true", help="train ResNet-32 faster on a CPU")
    parser.add_argument("--data-dir", help="default: data/raw")
    parser.add_argument("--results-dir", help="default: read data/results, and write data/local")
    options = vars(parser.parse_args(arguments))
    if options["winograd"] and (options["workers"] > 1 or options["capture"] != "off"):
        parser.error(
            "--winograd runs uncompiled, in this process: leave out --workers and --capture"
        )
    with winograd.in_use() if options.pop("winograd") else nullcontext():
        return _train(options)


def _train(options: dict[str, Any]) -> int:
    names, workers = options.pop("names"), options.pop("workers")

    def listed() -> list[dict[str, Any]]:
        return [run for name in names for run in study_runs(name)]

    runs = listed()
    if options.pop("dry_run"):
        print(hnnlib.dry_run(runs, **options))
        return 0
    outcomes = hnnlib.run_grid(runs, workers=workers, **options)
    options["recompute"] = False
    while runs != (runs := listed()):  # a search lists its next trials once the last are published
        outcomes = hnnlib.run_grid(runs, workers=workers, **options)
    failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
    for failure in failures:
        print(f"Run {failure.id} failed: {failure.message}", file=sys.stderr)
    print(f"{len(outcomes) - len(failures)} of {len(outcomes)} runs are recorded.")
    return int(bool(failures))


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except HnnlibError as error:
        sys.exit(f"{type(error).__name__}: {error}")
