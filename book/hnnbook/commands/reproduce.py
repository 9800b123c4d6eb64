"""`reproduce`: train the runs of some items once each, and show them in a site of their own."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat
from tqdm import tqdm

from hnnbook import costs, winograd
from hnnbook.archive import PROBLEMS, Archive, Missing
from hnnbook.experiments import COSTS, ITEMS, PAPERS_ITEMS, find_item
from hnnbook.listing import Entry, Parameters, refuse_varied_settings
from hnnlib.errors import SettingsError
from hnnlib.experiments.executors.dry_run import duration
from hnnlib.experiments.folders import data_root
from hnnlib.experiments.planning.devices import resolve_device
from hnnlib.experiments.planning.settings import Capture
from hnnlib.experiments.planning.validation import Validated, validate


class Options(Validated):
    """How the command goes about its work. `Parameters` say what it trains."""

    dry_run: bool = False
    minutes: PositiveFloat | None = None
    fresh: bool = False
    no_site: bool = False
    slurm: dict[str, Any] = {}  # noqa: RUF012
    capture: Capture | None = None
    winograd: bool = False

    @property
    def on_slurm(self) -> bool:
        return "slurm" in self.model_fields_set


class _TimeIsUp(Exception):
    pass


def reproduce(out: Path, items: Sequence[str] = (), **values: Any) -> int:
    """Return 1 if a run failed. Runs that lack their data, or the time, are no failure."""
    start, out = time.monotonic(), out.expanduser().resolve()
    options = validate(Options, {k: values.pop(k) for k in Options.model_fields if k in values})
    values |= {"results_dir": out / "records", "reuse_published": not options.fresh}
    given, names = validate(Parameters, values), _item_names(items)
    _check(options, given, out)
    experiments = [ITEMS[name].experiment for name in names]
    archive = Archive(given, options.capture)
    if options.on_slurm and given.profile == "paper":  # the jobs have GPUs that this node may lack
        archive.precision = "float32" if given.device == "cpu" else "tf32"
    archive.require_a_run(experiments)
    for experiment in experiments:
        refuse_varied_settings(experiment, given)
    listed = {name: archive.entries(ITEMS[name].experiment) for name in names if name not in COSTS}
    runs = [entry for entries in listed.values() for entry in entries]
    wanted = archive.measuring_all(archive.to_train(runs), experiments) if given.train else {}
    unmeasured = [
        (name, case)
        for name in names
        for case in (costs.cases(name, archive) if name in COSTS else ())
        if given.train and costs.find(name, case, archive) == Missing("not yet run")
    ]
    with winograd.in_use() if options.winograd else nullcontext():
        if options.dry_run:
            _print_dry_run(listed, wanted, unmeasured, archive)
            return 0
        archive.keep_problems()
        deadline = start + 60 * (options.minutes or math.inf)
        try:
            # When time is short, Tables 13 and 14 rank with the first seed of the paper's rows.
            urgent = _first_rank(wanted) if options.minutes and unmeasured else wanted
            _train(urgent, archive, options, deadline)
            for name, case in tqdm(unmeasured, "Measuring costs", disable=not unmeasured):
                if time.monotonic() < deadline:
                    costs.measure(name, case, archive)
            _train({k: e for k, e in wanted.items() if k not in urgent}, archive, options, deadline)
        finally:
            archive.keep_problems()
    has_failed = _print_outcomes(names, listed, archive)
    if options.no_site:
        return has_failed
    if not all(map(find_spec, ("jupyter_book", "papermill", "seaborn"))):
        print('The runs are kept. For the tables, figures and site, run: pip install ".[book]"')
        return has_failed
    from hnnbook.commands.site import build_site

    print(f"The site is {build_site(given, names, out)}, and each item is in {out}.")
    return has_failed


def _item_names(items: Sequence[str]) -> list[str]:
    words = " ".join(items).replace(",", " ").lower().split()
    names = list(ITEMS if "all" in words else dict.fromkeys(words) or PAPERS_ITEMS)
    for name in names:
        find_item(name)
    return names


def _check(options: Options, given: Parameters, out: Path) -> None:
    captures = options.capture not in (None, "off")
    if options.winograd and (given.workers > 1 or options.on_slurm or captures):
        raise SettingsError(
            "--winograd runs uncompiled, in this process: leave out --workers, --slurm, --capture."
        )
    if options.on_slurm and options.minutes:
        raise SettingsError("Nobody can tell how long Slurm's queue is, so leave out --minutes.")
    if given.train and not options.on_slurm:
        resolve_device(given.device)
    if any(out.is_relative_to(data_root().parent / part) for part in ("book", "data/results")):
        raise SettingsError(f"{out} is part of the published edition. Choose another OUT.")
    is_ours = (out / "records" / PROBLEMS).exists()
    if out.exists() and not is_ours and (out.is_file() or any(out.iterdir())):
        raise SettingsError(
            f"{out} holds other files, which might be overwritten. Choose a new or empty folder."
        )


def _first_rank(wanted: dict[str, Entry]) -> dict[str, Entry]:
    first = min((entry.rank for entry in wanted.values()), default=None)
    return {name: entry for name, entry in wanted.items() if entry.rank == first}


def _train(wanted: dict[str, Entry], archive: Archive, options: Options, deadline: float) -> None:
    how: dict[str, Any] = {}
    if options.on_slurm:
        how |= {"executor": "slurm", "slurm": options.slurm}
    # A bar for the steps shows that a run of several hours is alive.
    how["progress"] = archive.given.profile == "paper" and archive.given.workers == 1
    waiting = dict(wanted)
    with tqdm(desc="Training", total=len(wanted), unit="run", disable=not wanted) as bar:

        def after_each() -> None:
            bar.update()
            if time.monotonic() > deadline:
                raise _TimeIsUp

        # Estimates err, so time that is left after one choice of runs goes to another.
        with suppress(_TimeIsUp):
            while chosen := _fitting(waiting, archive, deadline):
                archive.train([waiting.pop(name) for name in chosen], after_each, **how)


def _fitting(waiting: dict[str, Entry], archive: Archive, deadline: float) -> list[str]:
    """The first runs that fit before the deadline. One that is too long is passed over."""
    if deadline == math.inf:
        return list(waiting)
    chosen, loads = [], [0.0] * archive.given.workers
    for name, entry in waiting.items():
        # Timing a new kind of run takes time too, so it stops once most of the time is spoken for.
        if min(loads) > 0.8 * (deadline - time.monotonic()):
            break
        seconds = archive.seconds(entry)
        if min(loads) + seconds <= deadline - time.monotonic():
            chosen.append(name)
            loads[loads.index(min(loads))] += seconds
    return chosen


def _status(found: object) -> str:
    return found.status if isinstance(found, Missing) else "recorded"


def _print_problems(found: Sequence[object]) -> None:
    problems = Counter(each.problem for each in found if isinstance(each, Missing) and each.problem)
    for problem, count in problems.items():
        print(f"  {count} of them: {problem}")


def _print_outcomes(names: list[str], listed: dict[str, list[Entry]], archive: Archive) -> int:
    has_failed = False
    for name in names:
        found: list[Any] = (
            [costs.find(name, case, archive) for case in costs.cases(name, archive)]
            if name in COSTS
            else [archive.find(entry) for entry in listed[name]]
        )
        counts = Counter(map(_status, found))
        print(f"{name}: {', '.join(f'{n} {status}' for status, n in counts.items()) or 'no task'}")
        _print_problems(found)
        has_failed |= "failed" in counts
    return int(has_failed)


def _print_dry_run(
    listed: dict[str, list[Entry]],
    wanted: dict[str, Entry],
    unmeasured: list[tuple[str, list[Entry]]],
    archive: Archive,
) -> None:
    timing = tqdm(wanted.items(), "Timing a few steps", disable=not wanted, leave=False)
    seconds = {name: archive.seconds(entry) for name, entry in timing}
    seconds = {name: each for name, each in seconds.items() if not math.isnan(each)}

    def summary(entries: list[Entry]) -> str:
        statuses = [_status(archive.find(entry)) for entry in entries]
        pairs = zip(entries, statuses, strict=True)
        ids = {archive.plan(entry).id for entry, status in pairs if status == "not yet run"}
        counts = ", ".join(f"{n} {status}" for status, n in Counter(statuses).items())
        return f"{counts}, about {duration(sum(map(seconds.__getitem__, ids)))}" if ids else counts

    for name, entries in listed.items():
        print(f"{name}: {summary(entries) or 'no task'}")
        for (case, method), same in groupby(entries, lambda entry: (entry.case, entry.method)):
            print(f"  {case} | {method} | {summary(list(same))}")
        _print_problems([archive.find(entry) for entry in entries])
    for name, count in Counter(name for name, _ in unmeasured).items():
        print(f"{name}: a few steps are measured on each of {count} task(s)")
    print(
        f"In all, {len(seconds)} distinct runs are to be trained. One after another, they "
        f"take about {duration(sum(seconds.values()))}."
    )
