"""Finding the records of an experiment's runs, and training the runs that have none."""

import json
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from hnnbook.experiments import ITEMS, Experiment
from hnnbook.listing import PRECISIONS, Entry, Parameters, list_runs, precision_of, require_tasks
from hnnlib._utils.files import write_whole
from hnnlib.datasets.sources import SOURCES
from hnnlib.errors import HnnlibError, MissingDataError, RecordError, SettingsError
from hnnlib.experiments import folders
from hnnlib.experiments.executors.grids import Failure, run_grid
from hnnlib.experiments.executors.timing import cost_key, estimate_seconds
from hnnlib.experiments.planning.devices import has_bfloat16, resolve_device
from hnnlib.experiments.planning.plan import Plan, Sources, make_plan
from hnnlib.experiments.planning.settings import Capture
from hnnlib.experiments.runner import checked_plan
from hnnlib.experiments.store.checkpoints import CHECKPOINT
from hnnlib.experiments.store.formats import read_tensors
from hnnlib.experiments.store.records import Run, read_record
from hnnlib.experiments.store.results_folder import checkpoint_path, recorded

#: A failure of these kinds lies in the data or the settings, so a second try would not help.
_BLOCKING = ("DataError", "MissingDataError", "SettingsError")
#: The file of those reasons. It also marks a folder as a reproduction's.
PROBLEMS = "problems.json"


@dataclass(frozen=True)
class Missing:
    """A run that has no record."""

    status: Literal["not yet run", "blocked", "failed"]
    problem: str | None = None


class Archive:
    """The records in a reader's results folder and, behind them, the published ones."""

    def __init__(self, given: Parameters, capture: Capture | None = None) -> None:
        self.given, self.sources = given, Sources()
        is_costly = given.profile == "paper"
        #: How runs are trained. A saved model gives later diagnostics without a second training.
        self.execution = {
            "capture": capture or ("auto" if is_costly else "off"),
            "save_model": is_costly,
        }
        self.folder = folders.resolve_results_dirs(given.results_dir)[0]
        self.where: dict[str, Any] = {"device": given.device, "data_dir": given.data_dir}
        self.where["results_dir"] = self.folder
        path = self.folder / PROBLEMS
        self._earlier_problems = json.loads(path.read_bytes()) if path.exists() else {}
        #: Why runs could not be trained, by id. Pages that train nothing show the last reasons.
        self.problems: dict[str, str] = {} if given.train else self._earlier_problems
        self._trained: set[str] = set()
        self._seconds: dict[object, float] = {}
        self._data_problem = cache(self._try_loading)

    @cached_property
    def precision(self) -> str:
        """The fastest precision that runs are trained in here."""
        if self.given.profile != "paper" or resolve_device(self.given.device).type != "cuda":
            return "float32"
        return "bfloat16" if has_bfloat16(self.given.device) else "tf32"

    def entries(self, experiment: Experiment) -> list[Entry]:
        """Return the experiment's runs. All those of a task have one precision.

        For training, that is this device's, unless every run is recorded in another. For
        reading, it is the one with more of the reader's own records, and then with more in all.
        """
        if self.given.profile != "paper":
            return list_runs(experiment, self.given)

        def merit(same: list[Entry]) -> tuple[int, ...]:
            runs = [found for found in map(self.find, same) if isinstance(found, Run)]
            if self.given.train:
                is_done = len(runs) == len(same) and not self.given.recompute
                here = precision_of(same[0].task, self.given, self.precision)
                return is_done, same[0].settings["precision"] == here
            return sum((self.folder / f"{run.id}.json").exists() for run in runs), len(runs)

        by_task = (
            [list(same) for _, same in groupby(list_runs(experiment, self.given, precision), _task)]
            for precision in PRECISIONS
        )
        return [
            entry for choices in zip(*by_task, strict=True) for entry in max(choices, key=merit)
        ]

    def plan(self, entry: Entry) -> Plan:
        plan = checked_plan(entry.settings | self.where, self.sources, check_device=False)
        if not self.given.train and _is_large(plan) and plan.settings.dataset in self._fingerprints:
            return with_fingerprint(plan, self._fingerprints[plan.settings.dataset])
        return plan

    def require_a_run(self, experiments: Sequence[Experiment]) -> None:
        """Raise the error of a reader's `only`, `dataset` or `settings` if it stops every item."""
        require_tasks(experiments, self.given)
        errors = []
        for entry in (run for each in experiments for run in list_runs(each, self.given)[:1]):
            try:
                self.plan(entry)
                return
            except SettingsError as error:
                errors.append(error)
        if self.given.settings or self.given.dataset:
            raise errors[0]

    def find(self, entry: Entry) -> Run | Missing:
        """Return the run's record, if that has every diagnostic that the entry asks for."""
        try:
            plan = self.plan(entry)
            published = self.given.reuse_published and recorded(_as_published(plan))
            with suppress(MissingDataError) if published else nullcontext():
                if record := recorded(plan):
                    return record
            if published:
                return published
            problem = self.problems.get(plan.id)
        except RecordError:
            raise
        except HnnlibError as error:
            return Missing("blocked", f"{type(error).__name__}: {error}")
        if problem is None:
            return Missing("not yet run")
        return Missing("blocked" if problem.startswith(_BLOCKING) else "failed", problem)

    def to_train(self, entries: Iterable[Entry]) -> dict[str, Entry]:
        """Return the distinct runs that can be trained and need to be, the most valuable first."""
        wanted: dict[str, Entry] = {}
        for entry in sorted(entries, key=lambda each: each.rank):
            found = self.find(entry)
            if found == Missing("not yet run") or (self.given.recompute and isinstance(found, Run)):
                name = self.plan(entry).id
                if problem := self._lacks_data(entry):
                    self.problems[name] = problem
                elif name not in self._trained:
                    wanted[name] = _also_measuring(
                        wanted.get(name, entry), entry.settings["diagnostics"]
                    )
        return wanted

    def measuring_all(
        self, wanted: dict[str, Entry], others: Iterable[Experiment] = ()
    ) -> dict[str, Entry]:
        """Add the diagnostics that `others` ask of these runs, so that none is trained twice.

        A run of the `paper` profile takes hours, so it gets those of every item, except the slow
        power iteration. A small run is cheaper to train again than to measure needlessly.
        """
        if self.given.profile == "paper":
            others = [*others, *(v.experiment for k, v in ITEMS.items() if k != "power_iteration")]
            wanted = {
                name: _also_measuring(entry, entry.task.always_measured)
                for name, entry in wanted.items()
            }
        wanted, everywhere = dict(wanted), self.given.model_copy(update={"only": None})
        measuring = (each for each in others if wanted and each.diagnostics)
        for entry in (
            run for each in measuring for run in list_runs(each, everywhere, self.precision)
        ):
            with suppress(HnnlibError):
                if (name := self.plan(entry).id) in wanted and not self._lacks_data(entry):
                    wanted[name] = _also_measuring(wanted[name], entry.settings["diagnostics"])
        return wanted

    def train(self, entries: Sequence[Entry], after_each: Callable[[], Any], **how: Any) -> None:
        """Train the runs in order. `how` holds further keywords of `hnnlib.run_grid`."""

        def note(outcome: Run | Failure) -> None:
            self._trained.add(outcome.id)
            if isinstance(outcome, Failure):
                self.problems[outcome.id] = outcome.message
            after_each()

        how |= (
            self.where
            | self.execution
            | {"workers": self.given.workers, "recompute": self.given.recompute}
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"\d+ of \d+ runs failed")  # each item says why
            run_grid([entry.settings for entry in entries], on_trained=note, **how)

    def keep_problems(self) -> None:
        problems = self._earlier_problems | self.problems
        write_whole(self.folder / PROBLEMS, json.dumps(problems, indent=1).encode())

    def seconds(self, entry: Entry) -> float:
        """Estimate the time left for a run and its diagnostics. It is NaN if its steps fail.

        Timing takes some real steps, so it is done once for all heads and imbalances.
        """
        plan = self.plan(entry)
        plan = replace(plan, execution=plan.execution.model_copy(update=self.execution))
        alike = {"geometry": "clipped", "logit_scale": 1.0, "clip": 1.0, "imbalance": 1.0}
        key = cost_key(replace(plan, settings=plan.settings.model_copy(update=alike)))
        ratio = 1.0 if plan.settings.train_size else plan.settings.imbalance
        share = (1 - 1 / ratio) / math.log(ratio) if ratio > 1 else 1.0  # of a long tail's samples
        if key not in self._seconds:
            try:
                self._seconds[key] = estimate_seconds(plan) / share
            except Exception as error:  # such as a batch that does not fit in memory
                self.problems[plan.id] = f"{type(error).__name__}: {error}"
                return math.nan
        seconds, path = self._seconds[key] * share, checkpoint_path(plan)
        attempts = read_tensors(path, CHECKPOINT)[0]["attempts"] if path.exists() else []
        return max(seconds - sum(attempt["seconds"] for attempt in attempts), seconds / 20)

    @cached_property
    def _fingerprints(self) -> dict[str, str]:
        """Those in the reader's records, which another machine may have trained."""
        runs = map(read_record, loose_records(self.folder))
        return {run.settings["dataset"]: run.data["fingerprint"] for run in runs}

    def _lacks_data(self, entry: Entry) -> str | None:
        plan = self.plan(entry)
        unknown = (name.removeprefix("ood:") for name in plan.execution.diagnostics)
        needed = (name for name in (plan.settings.dataset, *unknown) if name in SOURCES)
        return next(filter(None, map(self._data_problem, needed)), None)

    def _try_loading(self, dataset: str) -> str | None:
        objective = "protonet" if SOURCES[dataset].few_shot else "ce"
        plan = make_plan(self.where | {"dataset": dataset, "objective": objective}, self.sources)
        try:
            plan.source.load(plan.request)
        except HnnlibError as error:
            return f"{type(error).__name__}: {error}"
        return None


def _task(entry: Entry) -> str:
    return entry.task.name


def _also_measuring(entry: Entry, diagnostics: Iterable[str]) -> Entry:
    both = dict.fromkeys([*entry.settings["diagnostics"], *diagnostics])
    return replace(entry, settings=entry.settings | {"diagnostics": list(both)})


def loose_records(folder: Path) -> list[Path]:
    return sorted(folder.glob("?" * 16 + ".json"))


def _is_large(plan: Plan) -> bool:
    return plan.source.streams and plan.settings.dataset in SOURCES


def with_fingerprint(plan: Plan, fingerprint: str) -> Plan:
    """Return the plan with its data's fingerprint given, so that its id needs no files."""
    return replace(plan, source=replace(plan.source, fingerprint=lambda _: fingerprint))


def _as_published(plan: Plan) -> Plan:
    folder = folders.published_results()
    if _is_large(plan):
        fingerprint, pack = "", folder / f"{plan.settings.dataset}.jsonl"
        if pack.exists():
            with pack.open("rb") as lines:
                fingerprint = json.loads(next(lines))["data"]["fingerprint"]
        plan = with_fingerprint(plan, fingerprint)
    return replace(plan, execution=plan.execution.model_copy(update={"results_dir": folder}))
