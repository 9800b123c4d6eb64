"""`tune`: choose learning rates on validation data, for the methods that `rates.csv` lacks."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any

from hnnbook.archive import Archive
from hnnbook.experiments import ITEMS, find_item
from hnnbook.listing import Entry, Parameters, list_runs
from hnnbook.rates import Rate, method_key, read_rates, write_rates
from hnnbook.search import TRIAL_SEED, best, search
from hnnlib.experiments.executors.grids import run_grid
from hnnlib.experiments.planning.validation import validate
from hnnlib.experiments.store.records import Run

#: A long tail leaves its rare classes one validation sample, so its trials take several splits.
LONG_TAIL_SPLITS = 3
#: A cosine head's score has plateaus that would stop a search, so it first tries this many rates.
COSINE_RATES = 6
#: A run has collapsed at this share of the median validation accuracy of those with its rate.
COLLAPSED = 2 / 3


def tune(out: Path, items: Sequence[str] = (), **values: Any) -> None:
    """The trials are recorded in `out`, so a stopped search goes on where it was."""
    given = validate(Parameters, values | {"results_dir": out.expanduser() / "records"})
    archive = Archive(given)
    archive.keep_problems()
    experiments = [find_item(name).experiment for name in items or ITEMS]
    tasks = {task.name: task for item in ITEMS.values() for task in item.experiment.tasks}
    entries = [run for each in experiments if each.tuned for run in list_runs(each, given)]
    _halve_collapsed(entries, archive)
    for entry in sorted(entries, key=lambda entry: entry.settings["method"] == "learned"):
        method, own = method_key(entry.settings), entry.task.name
        if (own, method) in read_rates():
            continue
        rates, source = dict(read_rates()), entry.task.tuned_on or own
        if entry.settings["method"] == "learned":  # so that it wins nothing by a search of its own
            sams = rates[own, method_key(entry.settings | {"method": "sam"})]
            rates[own, method] = Rate(sams.lr, "from SAM")
        elif (source, method) not in rates:
            moved = tasks[source].settings if source != own else {}
            rates[source, method] = _searched(entry, moved, archive)
        if (own, method) not in rates:
            rates[own, method] = Rate(rates[source, method].lr, f"from {source}")
        write_rates(rates)
        print(f"{own}, {method}: lr = {rates[own, method].lr:g}")
    print("Every method of those items has a learning rate.")


def _halve_collapsed(entries: Sequence[Entry], archive: Archive) -> None:
    """A trial's best rate often lies just under one that collapses, and fails in another seed."""
    scores: dict[tuple[str, str], list[float]] = defaultdict(list)
    for entry in entries:
        if entry.is_tuned and isinstance(run := archive.find(entry), Run):
            key = entry.task.name, method_key(entry.settings)
            scores[key].append(run.metrics["val_accuracy"] if run.results else 0.0)
    for key, found in scores.items():
        if min(found) <= COLLAPSED * median(found):
            lr, trials = read_rates()[key]
            write_rates(read_rates() | {key: Rate(lr / 2, f"{trials}; halved after a collapse")})
            print(f"{', '.join(key)}: a run collapsed, so lr = {lr / 2:g}. Train its runs again.")


def _searched(entry: Entry, moved: dict[str, Any], archive: Archive) -> Rate:
    settings: dict[str, Any] = entry.settings | moved | {"seed": TRIAL_SEED, "diagnostics": []}
    settings["method"] = settings["method"].replace("paper", "sam")
    splits = range(LONG_TAIL_SPLITS if settings.get("imbalance", 1) > 1 else 1)

    def score(lr: float) -> float:
        trials = [settings | {"lr": lr, "split_seed": split} for split in splits]
        runs = run_grid(trials, workers=archive.given.workers, **archive.where)
        if any(run.status == "diverged" for run in runs):
            return -math.inf
        return fmean(
            r.metrics.get("val_balanced_accuracy", r.metrics["val_accuracy"]) for r in runs
        )

    upwards = COSINE_RATES if settings.get("objective") in ("ldam", "gcl") else 1
    scores = search(archive.plan(entry).settings.lr or 0.0, score, upwards)
    texts = {lr: "diverged" if s == -math.inf else f"{s:.2f}" for lr, s in sorted(scores.items())}
    return Rate(best(scores), " ".join(f"{lr:g}:{text}" for lr, text in texts.items()))
