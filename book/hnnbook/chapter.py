"""What a notebook calls: `load` for an item's runs, and `show` for its table or figure."""

import json
import re
import shlex
import warnings
from collections import Counter
from functools import cached_property
from html import escape
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from IPython.display import display
from matplotlib.figure import Figure
from tqdm import tqdm

from hnnbook import costs, details, drawing, tables
from hnnbook.archive import Archive, Missing
from hnnbook.experiments import COSTS, ITEMS, Experiment, find_item
from hnnbook.listing import Parameters, refuse_varied_settings
from hnnbook.progress import visible_progress
from hnnbook.report.markup import Html, paragraph
from hnnbook.report.style import use_style
from hnnbook.run_table import PAPER_SCALE, largest_first, load_costs, load_runs
from hnnlib.errors import DataNote


class Chapter(Parameters):
    """A notebook's papermill parameters, and the runs and items that follow from them."""

    #: The folder to which `show` also writes each item.
    out: Path | None = None

    @property
    def is_published(self) -> bool:
        """Whether the page has the book's own runs, so that its written findings apply."""
        changes = (self.dataset, self.only, self.seeds, self.settings, self.recompute)
        return self.profile == "cpu" and self.reuse_published and not any(changes)

    def load(self, item: str, experiment: Experiment | None = None) -> pd.DataFrame:
        """Return a row for each run of an item, and train those that have no record.

        The published edition puts any runs at the paper's scale first. A notice says which runs
        have no result.

        Args:
            item: A name such as "table3".
            experiment: A changed definition, in place of the item's own.
        """
        runs = self.runs(item, experiment)
        if (notice := details.missing(runs, self._command(item))).text:
            display(notice)
        return runs

    def runs(self, item: str, experiment: Experiment | None = None) -> pd.DataFrame:
        """Return what `load` does, with no notice."""
        use_style()
        if experiment is None and item in self._loaded:
            return self._loaded[item].copy()
        defined = experiment or find_item(item).experiment
        if self.train:
            self._train(item, defined)

        def read(archive: Archive) -> pd.DataFrame:
            return load_costs(item, archive) if item in COSTS else load_runs(defined, archive)

        runs = read(self._archive)
        if self.is_published:
            runs = largest_first(read(self._at_paper_scale), runs)
        if experiment is None:
            self._loaded[item] = runs.copy()
        return runs

    def beside_published(
        self, measured: pd.Series, theirs: int | pd.Series, *, whole: bool = True
    ) -> pd.Series:
        """Add the paper's numbers in parentheses. On a reader's data, its other rows are left out.

        Args:
            measured: Cells of text, as from `mean_over_seeds`.
            theirs: The number of the paper's table, or its cells, indexed like `measured`.
            whole: Whether to add the paper's cells that were not measured.
        """
        return tables.beside_published(measured, theirs, whole=whole and self.dataset is None)

    def show(
        self,
        name: str | None,
        item: pd.DataFrame | sns.FacetGrid | Figure,
        caption: str,
        runs: pd.DataFrame | None = None,
    ) -> None:
        """Display a table or a figure, and write it to `out` if that is given.

        Args:
            name: The name of its files. A second item of that name gets the suffix "_2". With
                None, no file is written.
            item: A table, a seaborn grid or a matplotlib figure.
            caption: Plain text that says how to read it.
            runs: Its runs, whose settings and seeds are then folded beneath it.
        """
        if numbered := re.fullmatch(r"(table|figure)(\d+)", name or ""):
            caption = f"{numbered[1].capitalize()} {numbered[2]}. {caption}"
        shown: pd.DataFrame | Figure
        if isinstance(item, pd.DataFrame):
            if item.isin(["", "not yet run"]).all(axis=None):
                return
            if self.dataset and not item.map(lambda cell: str(cell).endswith(")")).any(axis=None):
                caption = re.sub(r"(?<=\.) [^.]* parentheses[^.]*\.", "", caption)  # it has none
            # A cell may wrap before its published number, but not inside an interval.
            markup = drawing.styled(item).set_caption(escape(caption)).to_html()
            shown, beneath = (
                item,
                Html(markup.replace(" ± ", "&nbsp;±&nbsp;"), f"{caption}\n{item.to_string()}"),
            )
        else:
            shown, beneath = drawing.finished(item), paragraph(caption)
            display(shown)
            plt.close(shown)
        notes = (
            [] if runs is None else [entry.task.note for entry in runs.entry[runs.record.notna()]]
        )
        if note := " ".join(dict.fromkeys(filter(None, notes))):
            beneath, caption = beneath + paragraph(note), f"{caption} {note}"
        has_results = runs is None or runs.status.isin(["completed", "diverged"]).any()
        if name and runs is not None and has_results:
            beneath += details.fold(runs, self._command(name.removesuffix("_part"), runs))
        display(beneath)
        if name and self.out is not None and has_results:
            count = self._shown[name] = self._shown[name] + 1
            stem = self.out.expanduser() / (name if count == 1 else f"{name}_{count}")
            drawing.export(shown, caption, stem)
            if runs is not None:
                runs.drop(columns=["record", "entry", "panel", "arm"], errors="ignore").to_csv(
                    f"{stem}_runs.csv", index=False
                )

    def remark(self, text: str) -> None:
        """Display a paragraph about the book's own runs, unless the page has other ones."""
        if self.is_published:
            display(paragraph(text))

    @cached_property
    def _archive(self) -> Archive:
        return Archive(self)

    @cached_property
    def _at_paper_scale(self) -> Archive:
        return Archive(self.model_copy(update={"profile": "paper", "train": False}))

    @cached_property
    def _loaded(self) -> dict[str, pd.DataFrame]:
        return {}

    @cached_property
    def _shown(self) -> Counter[str]:
        return Counter()

    def _train(self, item: str, experiment: Experiment) -> None:
        archive, page = self._archive, ITEMS[item].chapter if item in ITEMS else None
        neighbours = [each.experiment for each in ITEMS.values() if each.chapter == page]
        archive.require_a_run([experiment, *neighbours])
        refuse_varied_settings(experiment, self)
        if item in COSTS:
            for case in costs.cases(item, archive):
                if self.recompute or costs.find(item, case, archive) == Missing("not yet run"):
                    costs.measure(item, case, archive)
            return
        wanted = archive.measuring_all(archive.to_train(archive.entries(experiment)), neighbours)
        if wanted:
            with (
                visible_progress(),
                warnings.catch_warnings(action="ignore", category=DataNote),  # `answer` lists them
                tqdm(desc=item, total=len(wanted), unit="run") as bar,
            ):
                archive.train(list(wanted.values()), bar.update)

    def _command(self, item: str, runs: pd.DataFrame | None = None) -> str:
        """The command that trains the item. Given recorded `runs`, it trains them again."""
        leads = runs is not None and runs.scale.iloc[0] == PAPER_SCALE
        given = self.model_dump(mode="json", include={"dataset", "only", "seeds", "settings"})
        values = {"PROFILE": "paper" if leads else self.profile, "ITEMS": item}
        values |= {name.upper(): _typed(value) for name, value in given.items() if value}
        if runs is not None:
            values |= {"FRESH": "1", "OUT": "again"}
        elif self._archive.folder.name == "records":
            values["OUT"] = str(self._archive.folder.parent)
        return shlex.join(["make", "reproduce", *(f"{k}={v}" for k, v in values.items())])


def _typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
