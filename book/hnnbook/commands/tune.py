"""`tune`: choose learning rates on validation data, for the methods that `rates.csv` lacks."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from hnnbook.archive import Archive
from hnnbook.experiments import ITEMS, find_item
from hnnbook.listing import Entry, Parameters, list_runs
from hnnbook.rates import Rate, method_key, read_rates, write_rates
from hnnbook.search import TRIAL_SEED, best, search
from hnnlib.experiments.executors.grids import run_grid
from hnnlib.experiments.planning.validation import validate

#: A long tail leaves its rare classes one validation sample, so its trials take several splits.
LONG_TAIL_SPLITS = 3
#: A cosine head's score has plateaus that would stop a search, so it first tries this many rates.
COSINE_RATES = 6


def tune(items: Sequence[str] = (), **values: Any) -> None:
    """The trials are recorded in `data/local`, so a stopped search goes on where it was."""
    archive = Archive(given := validate(Parameters, values))
    experiments = [find_item(name).experiment for name in items or ITEMS]
    tasks = {task.name: task for item in ITEMS.values() for task in item.experiment.tasks}
    for entry in (run for each in experiments if each.tuned for run in list_runs(each, given)):
        method, own = method_key(entry.settings), entry.task.name
        if (own, method) in read_rates():
            continue
        rates, source = dict(read_rates()), entry.task.tuned_on or own
        if (source, method) not in rates:
            moved = tasks[source].settings if source != own else {}
            rates[source, method] = _searched(entry, moved, archive)
        rates.setdefault((own, method), Rate(rates[source, method].lr, f"from {source}"))
        write_rates(rates)
        print(f"{own}, {method}: lr = {rates[own, method].lr:g}")
    print("Every method of those items has a learning rate.")


def _searched(entry: Entry, moved: dict[str, Any], archive: Archive) -> Rate:
    settings = entry.settings | moved | {"seed": TRIAL_SEED, "diagnostics": []}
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
