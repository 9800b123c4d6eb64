"""The whole report, with the runs and the baselines that it takes."""

import sys
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

from hnnbook.class_tree import ClassTree
from hnnbook.progress import visible_progress
from hnnbook.report.markup import Html, folded, paragraph
from hnnbook.report.style import arm
from hnnbook.training_report import classes, overview, standing, tree_reading, tree_scores, twins
from hnnbook.training_report.flat_control import CONTROL, has_ball
from hnnbook.training_report.forecast import forecast
from hnnbook.training_report.launch import Parameters, obtain
from hnnbook.training_report.plain_baselines import PlainBaselines, PlainScore, fit_baselines
from hnnbook.training_report.tree_disk import tree_on_disk
from hnnlib._utils.files import atomic_path
from hnnlib.datasets.user.cells import name_key
from hnnlib.errors import SettingsError
from hnnlib.experiments.planning.plan import Sources, make_plan
from hnnlib.experiments.planning.validation import validate
from hnnlib.experiments.store.records import Run
from hnnlib.experiments.store.storage import ResultsDirError
from hnnlib.objectives.registry import find_objective

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 sans-serif; max-width: 46em; margin: auto; padding: 1em }}
figure {{ margin: 1em 0 }} figcaption {{ color: #555 }} table {{ border-collapse: collapse }}
th, td {{ padding: 0.2em 0.6em; border-bottom: 1px solid #ddd }} pre {{ overflow-x: auto }}
</style>
<h1>{title}</h1>
{body}</html>
"""


class TrainingReport:
    """Train a model, or read its record, and report on it as `book/train.ipynb` does.

    The keywords are the notebook's parameters: the settings of `hnnlib.run`, and `compare`,
    `control` and `hierarchy`. They and the tree are checked before training starts. Unless
    `progress` is off, it then says how many models it will train, and about how long that takes.
    The runs to compare with are trained when they are first needed. A notebook shows the whole
    report.
    """

    def __init__(self, **parameters: Any) -> None:
        self.parameters = validate(Parameters, parameters)
        self._sources = Sources()  # so that the data is read once for all the runs
        self._others = self._unwritten = Html()
        #: The classes' tree, if `hierarchy` gives one.
        self.tree = self._read_tree()
        if self.parameters.progress:
            with visible_progress():
                print(forecast(self.parameters, self._sources), file=sys.stderr)
        self.run, self._origin = obtain(self.parameters.settings(), self._sources)

    @cached_property
    def twin(self) -> Run | None:
        """The run in the other geometry, with that geometry's defaults."""
        return self._rival(self.parameters.twin_settings()) if self.parameters.compare else None

    @cached_property
    def control(self) -> Run | None:
        """The hyperbolic head at c = 0, with the logits' scale matched."""
        if not has_ball(self._curved.settings):
            return None
        plan = make_plan(self.parameters.curved_settings(), self._sources)
        settings = self.parameters.control_settings(plan, self._curved)
        return None if settings is None else self._rival(settings, CONTROL)

    @cached_property
    def baselines(self) -> PlainBaselines:
        """The majority class, and logistic regression or a linear probe."""
        with visible_progress():
            return fit_baselines(self.parameters.settings(), self._sources)

    def data(self) -> Html:
        """Where the run came from, and how its data was read."""
        given = self.parameters
        levels = tree_reading.label_columns(given.hierarchy, given.label_column)
        return self._origin + overview.data(self.run, levels)

    def verdicts(self) -> Html:
        """The model beside its rivals, and whether the ball helped."""
        shown = standing.scores(self._rivals()) + self._unwritten
        if not self.run.divergence:
            shown += standing.against_baselines(self.run, self.baselines)
        if self.control is not None or not self._unwritten.text:
            shown += standing.against_control(self._curved, self.control)
        shown += standing.flatness(self._curved)
        if self.twin is not None:
            shown += twins.twin_verdict(self.run, self.twin)
        return shown + folded("The other runs", self._others) if self._others.text else shown

    def curves(self) -> Html:
        """What was measured after each epoch, of the model and of the runs to compare with."""
        return overview.curves(self.run, self._other_runs())

    def hierarchy(self) -> Html:
        """Accuracy at each level, the severity of mistakes, and the tree on the disk."""
        if self.tree is None:
            return paragraph(
                "No tree was given. Set hierarchy to see the mistakes by their groups."
            )
        if isinstance(problem := classes.measured(self.run, "confusions"), Html):
            return problem
        found = {name: _confusions(each) for name, each in self._rivals().items()}
        shown = tree_scores.level_table(self.tree, {k: v for k, v in found.items() if v})
        if (curved := _confusions(self._curved)) and (control := found.get(CONTROL)):
            shown += tree_scores.severity_verdict(self.tree, curved, control)
        return shown + tree_on_disk(self.run, self.tree) + tree_scores.tree_listing(self.tree)

    def sections(self) -> dict[str, Html]:
        """Every section, by its heading."""
        run = self.run
        return {
            "The run": self.data(),
            "How good is it, and did the ball help?": self.verdicts(),
            "Training": self.curves(),
            "Results": overview.summary(run),
            "Accuracy by class": classes.per_class(run),
            "The classes' tree": self.hierarchy(),
            "The embedding": classes.embedding(run),
            "Gromov's δ": classes.hyperbolicity(run),
            "The saved model": overview.saved_model(run),
        }

    def save(self, path: Path | str) -> None:
        """Write the report as one HTML file, which holds its figures.

        Args:
            path: The file.
        """
        title = escape(f"Training on {overview.data_name(self.run)}")
        page = _PAGE.format(title=title, body=self._repr_html_())
        with atomic_path(Path(path).expanduser()) as draft:
            draft.write_text(page, "utf-8")

    def _repr_html_(self) -> str:
        parts = self.sections().items()
        return "".join(f"<h2>{escape(name)}</h2>\n{part._repr_html_()}\n" for name, part in parts)

    def __str__(self) -> str:
        return "\n\n".join(f"{name}\n{part.text}" for name, part in self.sections().items())

    @property
    def _curved(self) -> Run:
        """The run with the ball, which is the twin if the model itself is Euclidean."""
        return self.twin or self.run if self.run.settings["geometry"] == "euclidean" else self.run

    def _rival(self, settings: dict[str, Any], name: str = "") -> Run | None:
        try:
            run, origin = obtain(settings, self._sources, name)
        except ResultsDirError as error:  # which must not cost the report on the model itself
            self._unwritten = paragraph(str(error), lead="A run to compare with was left out.")
            return None
        self._others += origin
        return run

    def _other_runs(self) -> dict[str, Run]:
        others = {} if self.control is None else {CONTROL: self.control}
        return others if self.twin is None else others | {arm(self.twin.settings): self.twin}

    def _rivals(self) -> dict[str, Run | PlainScore]:
        rivals: dict[str, Run | PlainScore] = {overview.MODEL: self.run, **self._other_runs()}
        plain = filter(None, (self.baselines.linear, self.baselines.majority))
        return rivals | {score.name: score for score in plain}

    def _read_tree(self) -> ClassTree | None:
        given = self.parameters
        if given.hierarchy is None:
            return None
        if find_objective(given.objective).episodic:
            raise SettingsError("hierarchy needs fixed classes, but each episode draws its own.")
        if not isinstance(given.hierarchy, tuple):
            return tree_reading.read_parents(given.hierarchy, self._classes(), given.encoding)
        names = tree_reading.label_columns(given.hierarchy, given.label_column)
        if both := [name for name in names if name_key(name) in map(name_key, given.columns)]:
            raise SettingsError(
                f"{both[0]!r} is in both hierarchy and columns, but a label must be no feature."
            )
        levels = tree_reading.read_levels(given.dataset, names, **given.table_options())
        return tree_reading.tree_of_levels(levels, self._classes())

    def _classes(self) -> tuple[str, ...]:
        plan = make_plan(self.parameters.settings(), self._sources)
        return plan.source.load(plan.request).classes


def _confusions(rival: Run | PlainScore) -> dict[str, Any] | None:
    found = (
        rival.confusions if isinstance(rival, PlainScore) else rival.diagnostics.get("confusions")
    )
    return found if found and "counts" in found else None
