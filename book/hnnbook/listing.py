"""From an experiment and a reader's parameters to the settings of each run. It reads no record."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt, PositiveInt, field_validator

from hnnbook import names
from hnnbook.experiments.definition import SAME_SCALE, Experiment, Profile, Settings, Task
from hnnbook.experiments.poster import UNKNOWN_IMAGES
from hnnbook.rates import method_key, read_rates
from hnnlib.datasets.user.objects import as_setting
from hnnlib.errors import SettingsError
from hnnlib.experiments.executors.grids import product
from hnnlib.experiments.planning.defaults import STARTING_C
from hnnlib.experiments.planning.validation import Validated

#: The `quick` profile trains every method for real, with an update of c, and no more.
QUICK_ON_DIGITS = {"epochs": 2, "train_size": 300, "batch_size": 27}
#: Other data may have fewer samples than that, above all once it is cut to a long tail.
QUICK = {"epochs": 2, "max_epoch_steps": 10}
#: The digits' ten classes leave two each for validation and test.
QUICK_EPISODES = {"ways": 2, "batch_size": 4, "epoch_episodes": 40, "test_episodes": 20}
QUICK_SEEDS = 2
#: The `paper` profile's precisions: on a CPU, on any GPU, and on a GPU that has bfloat16.
PRECISIONS = ("float32", "tf32", "bfloat16")
#: A task takes bfloat16 only if SAM's radius is at least this, and so far above its rounding.
LEAST_RADIUS_IN_BFLOAT16 = 0.1
#: What a task is about. Its other settings suit its own data alone.
KEPT_ON_OTHER_DATA = ("objective", "imbalance", "noise", "shots", "geometry", "c", "dim")
#: These heads learn a scale of their own, so a flat one needs no `logit_scale`.
SELF_SCALED = ("ldam", "gcl", "maml", "protonet")


class Parameters(Validated):
    """What every chapter and `make reproduce` take. `manual/reproducing.md` explains them."""

    profile: Profile = "cpu"
    dataset: str | None = None
    only: str | None = None
    seeds: tuple[NonNegativeInt, ...] | None = None
    settings: dict[str, Any] = {}  # noqa: RUF012
    recompute: bool = False
    workers: PositiveInt = 1
    device: str = "auto"
    data_dir: Path | None = None
    results_dir: Path | None = None
    #: Whether runs that have no record are trained, or shown as not yet run.
    train: bool = True
    #: Whether the published records serve where `results_dir` has none.
    reuse_published: bool = True

    @field_validator("dataset", mode="wrap")
    @classmethod
    def _with_its_data(cls, value: Any, check: Callable[[Any], str | None]) -> str | None:
        return as_setting(value) or check(value)

    @field_validator("seeds", mode="before")
    @classmethod
    def _listed(cls, seeds: Any) -> Any:
        return re.findall(r"[^\s,\[\]()]+", str(seeds)) if isinstance(seeds, str | int) else seeds

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if seeds is not None and (not seeds or len(set(seeds)) < len(seeds)):
            raise ValueError("give one or more seeds, each once.")
        return seeds

    @field_validator("only")
    @classmethod
    def _pattern(cls, pattern: str | None) -> str | None:
        try:
            return pattern and re.compile(pattern).pattern
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}.") from None

    @field_validator("settings")
    @classmethod
    def _shared(cls, settings: Settings) -> Settings:
        for name, parameter in {"seed": "seeds", "dataset": "dataset"}.items():
            if name in settings:
                raise ValueError(f"it cannot hold a {name}. Use the parameter {parameter}.")
        return settings


@dataclass(frozen=True)
class Entry:
    """One run of an experiment."""

    task: Task
    #: The task's name, with this run's point of the grid.
    case: str
    method: str
    is_control: bool
    #: The keywords of `hnnlib.run`.
    settings: Settings
    #: Whether its learning rate is from the table of tuned ones.
    is_tuned: bool

    @property
    def rank(self) -> tuple[bool, int]:
        """The paper's own rows train before the controls, and first seeds before second ones."""
        return self.is_control, self.settings["seed"]


def list_runs(experiment: Experiment, given: Parameters, fastest: str = "float32") -> list[Entry]:
    """Return the experiment's runs under these parameters. The seed changes fastest.

    `fastest` is the fastest precision that the device has.
    """
    experiment, entries = experiment.at(given.profile), []
    tunes = experiment.tuned and given.profile == "cpu" and given.dataset is None
    for task in tasks_of(experiment, given):
        if not re.search(given.only or "", task.name, re.IGNORECASE):
            continue
        seeds = given.seeds or range(QUICK_SEEDS if given.profile == "quick" else task.seeds)
        precision = precision_of(task, given, fastest)
        rows = task.rows or experiment.rows
        methods = rows | ({} if task.rows else experiment.controls) | task.controls
        for point in product(**{} if task.rows else experiment.grid):
            case = ", ".join([task.name, *(names.setting(*each) for each in point.items())])
            for method, row in methods.items():
                # A run's id holds its precision, so that is never left to the machine.
                settings = {"precision": precision} | _settings(task, point | row, given)
                settings["diagnostics"] = [*_diagnostics(experiment, settings)]
                rate = read_rates().get((task.name, method_key(settings))) if tunes else None
                if is_tuned := "lr" not in settings and rate is not None:
                    settings["lr"] = rate and rate.lr
                labels = task, case, method, method not in rows
                entries += [Entry(*labels, settings | {"seed": n}, is_tuned) for n in seeds]
    return entries


def precision_of(task: Task, given: Parameters, fastest: str) -> str:
    """Return the precision that all the task's runs share, on a device that has `fastest`."""
    radius = 0 if "rho" in given.settings else task.settings.get("rho", 0)
    return "tf32" if fastest == "bfloat16" and radius < LEAST_RADIUS_IN_BFLOAT16 else fastest


def tasks_of(experiment: Experiment, given: Parameters) -> list[Task]:
    """Return the experiment's tasks, moved to the data that the parameters name."""
    dataset = given.dataset or ("digits" if given.profile == "quick" else None)
    if dataset is None:
        return list(experiment.tasks)
    distinct: dict[str, Task] = {}
    for task in experiment.tasks:
        values = task.settings | task.on_other_data
        if given.profile != "paper":
            values = {name: value for name, value in values.items() if name in KEPT_ON_OTHER_DATA}
        moved = replace(
            task,
            data=names.data({"dataset": dataset}),
            chosen=values | {"dataset": dataset},
            stated={},
            note="",
            shown=tuple(name for name in task.shown if name in values),
        )
        distinct.setdefault(moved.name, moved)
    return list(distinct.values())


def require_tasks(experiments: Iterable[Experiment], given: Parameters) -> None:
    """Raise SettingsError if `only` matches no task of any of the experiments."""
    tasks = [task.name for each in experiments for task in tasks_of(each.at(given.profile), given)]
    if not any(re.search(given.only or "", name, re.IGNORECASE) for name in tasks):
        choices = "; ".join(dict.fromkeys(tasks))
        raise SettingsError(f"only={given.only!r} matches no task. They are: {choices}.")


def refuse_varied_settings(experiment: Experiment, given: Parameters) -> None:
    """Raise SettingsError if the reader's `settings` hold one that tells the methods apart."""
    experiment = experiment.at(given.profile)
    rows = [*experiment.rows.values(), *experiment.controls.values(), experiment.grid]
    rows += [row for task in experiment.tasks for row in (task.rows | task.controls).values()]
    varied = {name for row in rows for name, value in row.items() if not isinstance(value, dict)}
    varied |= {name for task in tasks_of(experiment, given) for name in task.shown} - {"backbone"}
    clashes = [name for name in given.settings if name in varied]
    if isinstance(asked := given.settings.get("learner_options"), dict):
        options = [row["learner_options"] for row in rows if "learner_options" in row]
        clashes += [name for name in asked if len({each.get(name) for each in options}) > 1]
    if clashes:
        raise SettingsError(
            f"settings holds {', '.join(clashes)}, which this experiment varies. Leave it out."
        )


def _settings(task: Task, row: Settings, given: Parameters) -> Settings:
    """From the weakest: the task's settings, the profile's, the row's and the reader's."""
    head = (task.settings | row).get("geometry", "clipped")
    shared = {"geometry": head, "method": "learned"}
    shared |= task.settings | task.by_head.get(head, {})
    if given.profile == "quick":
        shared |= QUICK if given.dataset else QUICK_ON_DIGITS
        shared |= QUICK_EPISODES if "shots" in shared else {}
    settings = shared | row
    asked = {k: v for k, v in given.settings.items() if isinstance(v, dict) or k not in row}
    for name, value in [*task.by_method.get(settings["method"], {}).items(), *asked.items()]:
        settings[name] = settings.get(name, {}) | value if isinstance(value, dict) else value
    if settings.get("logit_scale") == SAME_SCALE:
        settings["logit_scale"] = _starting_slope(settings | {"c": shared.get("c")})
    return settings


def _starting_slope(settings: Settings) -> float:
    """How much steeper the ball makes a clipped head's logits, at their hyperplanes."""
    if settings["geometry"] != "clipped" or settings.get("objective") in SELF_SCALED:
        return 1.0
    reach = math.sqrt(settings["c"] or STARTING_C["clipped"]) * float(settings.get("clip", 1.0))
    return round(math.sinh(2 * reach) / (2 * reach), 2)


def _diagnostics(experiment: Experiment, settings: Settings) -> Iterator[str]:
    for name in (*experiment.diagnostics, *settings.get("diagnostics", ())):
        yield UNKNOWN_IMAGES.get(settings["dataset"], "ood_noise") if name == "ood" else name
