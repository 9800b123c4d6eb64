"""The two kinds of plain data that define what the book trains: a task and an experiment."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from hnnbook import names

#: Keywords of `hnnlib.run`.
Settings = dict[str, Any]
Profile = Literal["cpu", "quick", "paper"]
#: As a flat head's `logit_scale`, it stands for the slope that the task's starting c gives.
SAME_SCALE = "as at the starting c"


@dataclass(frozen=True)
class Task:
    """The data, network and schedule that the methods of one comparison share."""

    #: What the book calls its data.
    data: str
    #: The values that the paper leaves open, and that we chose.
    chosen: Settings
    #: The values that the paper states.
    stated: Settings = field(default_factory=dict)
    #: The settings that appear in its name.
    shown: tuple[str, ...] = ()
    seeds: int = 3
    #: Further chosen values, for the runs of one `geometry`.
    by_head: dict[str, Settings] = field(default_factory=dict)
    #: Chosen values for the runs of one `method`, in place of their row's. Options are merged.
    by_method: dict[str, Settings] = field(default_factory=dict)
    #: If it has rows of its own, they replace its experiment's rows, controls and grid.
    rows: dict[str, Settings] = field(default_factory=dict)
    #: Controls that this task has besides its experiment's.
    controls: dict[str, Settings] = field(default_factory=dict)
    #: The name of the task whose tuned learning rates it borrows.
    tuned_on: str | None = None
    #: Settings that give other data the long tail or the noise that this data has by itself.
    on_other_data: Settings = field(default_factory=dict)
    #: Diagnostics that each of its runs takes when it is trained, whichever item asks for it.
    always_measured: tuple[str, ...] = ()
    #: What an item says of it, such as how it differs from the paper's own task there.
    note: str = ""

    @property
    def settings(self) -> Settings:
        return self.chosen | self.stated

    @property
    def name(self) -> str:
        """The data's name, and the settings that tell this task from others on that data.

        >>> Task("Birds", {"imbalance": 100, "lr": 0.1}, shown=("imbalance",)).name
        'Birds, ratio 100'
        """
        values = self.on_other_data | self.settings
        return ", ".join([self.data, *(names.setting(key, values[key]) for key in self.shown)])

    def showing(self, **settings: Any) -> Self:
        """Return the task with further chosen settings, which appear in its name."""
        return replace(self, chosen=self.chosen | settings, shown=(*self.shown, *settings))


@dataclass(frozen=True)
class Experiment:
    """A table or a figure. It runs each row and control, on each task, at each point of the grid.

    To add a method in a notebook, use `experiment.adding({"Its name": {"rho": 0.5, ...}})`.
    """

    #: The paper's own methods, by its names for them, with the settings that it states.
    rows: dict[str, Settings]
    #: The tasks of the `cpu` profile.
    tasks: Sequence[Task]
    #: The methods that we add, to see what causes a gain.
    controls: dict[str, Settings] = field(default_factory=dict)
    grid: dict[str, Sequence[Any]] = field(default_factory=dict)
    diagnostics: tuple[str, ...] = ()
    #: Whether the `cpu` profile takes each method's learning rate from `rates.csv`.
    tuned: bool = True
    #: The fields above that the `paper` profile and the `quick` one replace.
    paper: dict[str, Any] = field(default_factory=dict)
    quick: dict[str, Any] = field(default_factory=dict)

    def at(self, profile: Profile) -> Self:
        """Return the experiment as that profile runs it."""
        changes = {"cpu": {}, "paper": self.paper, "quick": self.quick}
        return replace(self, **changes[profile])

    def adding(self, controls: dict[str, Settings]) -> Self:
        """Return the experiment with more methods.

        Args:
            controls: For each new method's name, its keywords of `hnnlib.run`.
        """
        return replace(self, controls=self.controls | controls)
