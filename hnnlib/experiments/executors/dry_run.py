"""`dry_run`: list the runs that a grid would train, and estimate how long they would take."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from hnnlib.errors import HnnlibError
from hnnlib.experiments.executors.grids import check_run, merged
from hnnlib.experiments.executors.timing import cost_key, estimate_seconds
from hnnlib.experiments.planning.devices import resolve_device
from hnnlib.experiments.planning.plan import Plan, Sources
from hnnlib.experiments.store.results_folder import finished

Status = Literal["recorded", "to train", "repeat", "blocked"]


@dataclass(frozen=True)
class Entry:
    """One run of the grid, with its status.

    A "repeat" is the same run as an earlier entry, so it is not trained again. A "blocked" run
    cannot be trained, and `problem` says why.
    """

    #: The run's settings as they were given, including the shared ones.
    settings: dict[str, Any]
    status: Status
    #: None if the data cannot be read, since the id depends on the data.
    id: str | None
    #: The estimated time, if the status is "to train".
    seconds: float | None = None
    #: Why a run is "blocked".
    problem: str | None = None


@dataclass(frozen=True, repr=False)
class DryRun:
    """The result of `dry_run`: an entry for each of the grid's runs. It prints as a table."""

    entries: tuple[Entry, ...]
    #: The devices on which the steps were timed.
    devices: tuple[str, ...]

    @property
    def seconds(self) -> float:
        """The estimated time to train the missing runs, one after another."""
        return sum(entry.seconds or 0.0 for entry in self.entries)

    def __repr__(self) -> str:
        if not self.entries:
            return "The grid has no runs."
        return "\n".join([*self._table(), "", *self._problems(), self._summary()])

    def _table(self) -> list[str]:
        texts = [{k: _text(v) for k, v in entry.settings.items()} for entry in self.entries]
        names = list(dict.fromkeys(name for text in texts for name in text))
        varying = [name for name in names if len({text.get(name) for text in texts}) > 1]
        rows = [["run", "id", "status", "time", *varying]]
        for number, (entry, text) in enumerate(zip(self.entries, texts, strict=True), 1):
            time = "-" if entry.seconds is None else duration(entry.seconds)
            values = [text.get(name, "-") for name in varying]
            rows.append([str(number), entry.id or "-", entry.status, time, *values])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        common = [f"{name}={texts[0][name]}" for name in names if name not in varying]
        return [f"Every run: {' '.join(common)}", *lines] if common else lines

    def _problems(self) -> list[str]:
        numbers: dict[str, list[int]] = {}
        for number, entry in enumerate(self.entries, 1):
            if entry.problem is not None:
                numbers.setdefault(entry.problem, []).append(number)
        return [
            f"Run {first}{f' and {len(rest)} more are' if rest else ' is'} blocked. {problem}\n"
            for problem, (first, *rest) in numbers.items()
        ]

    def _summary(self) -> str:
        counts = Counter(entry.status for entry in self.entries)
        parts = [f"{counts['recorded']} recorded", f"{counts['to train']} to train"]
        parts += [f"{counts['repeat']} repeated"] if counts["repeat"] else []
        parts += [f"{counts['blocked']} blocked"] if counts["blocked"] else []
        summary = f"Runs: {', '.join(parts)}."
        if not any(entry.seconds is not None for entry in self.entries):
            return summary
        return (
            f"{summary} Training takes about {duration(self.seconds)} on "
            f"{' and '.join(self.devices)}, one run at a time."
        )


def dry_run(runs: Iterable[Mapping[str, Any]], *, estimate: bool = True, **shared: Any) -> DryRun:
    """List the runs that `run_grid` would train, with an estimate of their time.

    It writes no record. An invalid setting raises an error, as it does in `run_grid`. A run whose
    data is missing, or whose steps fail, is listed as "blocked" with the reason.

    Args:
        runs: A dict of settings for each run.
        estimate: Whether to time a few real steps of each kind of run that has no record. This
            loads the data, so it may download a data set or extract a frozen backbone's features.
        **shared: Settings for every run that does not give its own. The other keywords of
            `run_grid` are accepted and ignored.
    """
    # Ignoring these lets any call of run_grid become a dry run by changing its name.
    for option in ("workers", "executor", "slurm", "on_trained"):
        shared.pop(option, None)
    sources, runs = Sources(), list(runs)
    plans = [check_run(n, run, shared, sources, estimate) for n, run in enumerate(runs, 1)]
    ids = [_id_or_error(plan) for plan in plans]
    distinct: dict[Any, Plan] = {}
    for plan, run_id in zip(plans, ids, strict=True):
        key = run_id, plan.results_dirs[0]
        distinct[key] = merged(distinct[key], plan) if key in distinct else plan

    entries, devices = [], set()
    timed: dict[Any, Any] | None = {} if estimate else None
    for run, plan, run_id in zip(runs, plans, ids, strict=True):
        settings = {**shared, **run}
        if isinstance(run_id, HnnlibError):
            entries.append(Entry(settings, "blocked", None, problem=str(run_id)))
        elif (whole := distinct.pop((run_id, plan.results_dirs[0]), None)) is None:
            entries.append(Entry(settings, "repeat", run_id))
        else:
            entries.append(_entry(settings, whole, timed))
            if entries[-1].seconds is not None:
                devices.add(str(resolve_device(whole.execution.device)))
    return DryRun(tuple(entries), tuple(sorted(devices)))


def duration(seconds: float) -> str:
    """Return a number of seconds as text, in the unit that suits it.

    >>> duration(2.54), duration(1000), duration(86_400), duration(3e6)
    ('2.5 s', '17 min', '24 h', '35 days')
    """
    units = [("days", 86_400), ("h", 3600), ("min", 60)]
    unit, size = next(((unit, size) for unit, size in units if seconds >= 2 * size), ("s", 1))
    return f"{seconds / size:.{int(seconds < 9.95 * size)}f} {unit}"


def _id_or_error(plan: Plan) -> str | HnnlibError:
    """Return the run's id, or the error if its data cannot be read."""
    try:
        return plan.id
    except HnnlibError as error:
        return error


def _entry(settings: dict[str, Any], plan: Plan, timed: dict[Any, Any] | None) -> Entry:
    """Return the entry of a run that is not a repeat.

    `timed` caches the time or the problem of each kind of run. If it is None, nothing is timed.
    """
    try:
        if finished(plan) is not None:
            return Entry(settings, "recorded", plan.id)
    except HnnlibError as error:
        return Entry(settings, "blocked", plan.id, problem=str(error))
    if timed is None:
        return Entry(settings, "to train", plan.id)
    if (key := cost_key(plan)) not in timed:
        try:
            timed[key] = estimate_seconds(plan), None
        except Exception as error:  # such as a batch that does not fit in memory
            kind = "" if isinstance(error, HnnlibError) else f"{type(error).__name__}: "
            timed[key] = None, f"{kind}{error}"
    seconds, problem = timed[key]
    return Entry(settings, "to train" if problem is None else "blocked", plan.id, seconds, problem)


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return json.dumps(dict(value), separators=(",", ":"), default=str)
    if isinstance(value, list | tuple):
        return ",".join(map(_text, value)) or "[]"
    return f"{value:g}" if isinstance(value, float) else str(value)
