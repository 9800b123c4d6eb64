"""The status page's tables: the build's versions, and what the notebooks and the runs took."""

import json
import platform
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib import metadata
from typing import Any

import notebooks
from generated import GeneratedTable
from sphinx.application import Sphinx

import hnnlib
from hnnbook.studies import FULL_SCALE, STUDIES, study_runs
from hnnlib.experiments.folders import published_results
from hnnlib.experiments.planning.plan import Sources, make_plan
from hnnlib.experiments.store.provenance import LIBRARIES
from hnnlib.experiments.store.records import Run, read_record

Rows = Iterator[Sequence[object]]

BOOK_LIBRARIES = ("scikit-learn", "pandas", "matplotlib", "papermill", "jupyter-book", "sphinx")


def duration(seconds: float) -> str:
    """
    >>> duration(12.4), duration(150), duration(9000)
    ('12 s', '2.5 min', '2.5 h')
    """
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def distinct(values: Iterable[object]) -> str:
    """The commonest first."""
    return ", ".join(str(value) for value, _ in Counter(values).most_common()) or "—"


@cache
def published_records() -> dict[str, Run]:
    return {path.stem: read_record(path) for path in sorted(published_results().glob("*.json"))}


def training_time(records: Iterable[Run]) -> str:
    return duration(sum(record.provenance["seconds"] for record in records))


class VersionsTable(GeneratedTable):
    def rows(self) -> Rows:
        here = {"python": platform.python_version(), "hnnlib": hnnlib.__version__}
        here |= {name: metadata.version(name) for name in (*LIBRARIES, *BOOK_LIBRARIES)}
        recorded = [record.provenance["versions"] for record in published_records().values()]
        yield "Package", "This build", "The recorded runs"
        for name, version in here.items():
            yield name, version, distinct(each[name] for each in recorded if name in each)


class HardwareTable(GeneratedTable):
    def rows(self) -> Rows:
        groups = defaultdict(list)
        for record in published_records().values():
            made = record.provenance
            groups[made["hardware"], made["threads"], record.settings["precision"]].append(record)
        yield "Hardware", "Threads", "Precision", "Runs", "Training"
        for machine, records in sorted(groups.items(), key=lambda group: -len(group[1])):
            yield *machine, f"{len(records):,}", training_time(records)


class StudyTimes(GeneratedTable):
    def rows(self) -> Rows:
        yield "Study", "Runs recorded", "Training", "Longest run", "Hardware"
        sources, published = Sources(), published_records()
        for name in (*STUDIES, FULL_SCALE):
            wanted = {make_plan(run, sources).id for run in study_runs(name)}
            records = [published[id_] for id_ in sorted(wanted & published.keys())]
            made = [record.provenance for record in records]
            yield (
                f"`{name}`",
                f"{len(records):,} of {len(wanted):,}",
                training_time(records),
                duration(max((each["seconds"] for each in made), default=0)),
                distinct(each["hardware"] for each in made),
            )


class NotebookTimes(GeneratedTable):
    def rows(self) -> Rows:
        yield "Notebook", "Time", "Hardware", "Executed"
        costs = []
        for name in notebooks.listed_notebooks():
            notebook = json.loads((notebooks.BOOK / f"{name}.ipynb").read_bytes())
            link = f"[](/{name}.ipynb)"
            if cost := notebook["metadata"].get(notebooks.COST):
                costs.append(cost["seconds"])
                yield link, duration(cost["seconds"]), cost["hardware"], cost["date"]
            else:
                yield link, "Not timed", "—", "—"
        yield f"**The {len(costs)} that are timed**", duration(sum(costs)), "", ""


def setup(app: Sphinx) -> dict[str, Any]:
    app.add_directive("versions-table", VersionsTable)
    app.add_directive("hardware-table", HardwareTable)
    app.add_directive("study-times", StudyTimes)
    app.add_directive("notebook-times", NotebookTimes)
    return {"parallel_read_safe": True}
