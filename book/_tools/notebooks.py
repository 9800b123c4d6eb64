"""Execute the notebooks of the table of contents through papermill, and keep their outputs.

python book/_tools/notebooks.py [--retime] [NAME ...]
"""

import argparse
import json
import os
import sys
import textwrap
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import nbformat
import papermill
import torch
import yaml
from nbformat import NotebookNode

from hnnbook.parameters import BOOK_RECORDS
from hnnbook.training_report import Parameters
from hnnlib._utils.files import atomic_path
from hnnlib.experiments.folders import published_results
from hnnlib.experiments.runner import checked_plan
from hnnlib.experiments.store.provenance import provenance
from hnnlib.experiments.store.results_folder import recorded

BOOK = Path(__file__).resolve().parents[1]
LINE_LENGTH, LEAST_COMMENT = 100, 20
#: In a notebook's metadata, what the execution that gave its outputs took.
COST = "execution_cost"


def pages(entry: Any) -> Iterator[str]:
    """The pages that a table of contents names, at any depth."""
    if isinstance(entry, dict):
        yield from (entry[key] for key in ("root", "file") if key in entry)
        entry = list(entry.values())
    if isinstance(entry, list):
        for item in entry:
            yield from pages(item)


def listed_notebooks() -> list[str]:
    names = pages(_read_yaml("_toc.yml"))
    shown_runs = _read_yaml("_recorded_runs.yml")
    return [name for name in names if name in shown_runs or (BOOK / f"{name}.ipynb").exists()]


def _read_yaml(name: str) -> Any:
    return yaml.safe_load((BOOK / name).read_text("utf-8"))


def parameters_source() -> str:
    """The parameters cell of train.ipynb. papermill shows its comments as help."""
    lines = ["# Parameters. None stands for a default that suits the data and the model."]
    for name, field in Parameters.model_fields.items():
        default = field.default
        value = json.dumps(default) if isinstance(default, str) else repr(default).replace("'", '"')
        start = f"{name} = {value}  # "
        comment = str(field.description).replace("=", " ")  # papermill parses one = a line
        if (room := LINE_LENGTH - len(start)) < LEAST_COMMENT:
            lines += [f"# {comment}", f"{name} = {value}"]
        else:
            lines.append(start + textwrap.shorten(comment, room, placeholder="…"))
    return "\n".join(lines)


def training_page() -> NotebookNode:
    notebook = nbformat.read(BOOK / "train.ipynb", as_version=4)
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    cell.source = parameters_source()
    return notebook


def recorded_page(title: str, parameters: dict[str, Any], records: Path) -> NotebookNode:
    """train.ipynb under a new title, for runs that are too long to train in a build."""
    options = " ".join(f"-p {name} {value}" for name, value in parameters.items())
    command = f"papermill book/train.ipynb out.ipynb {options}"
    given = Parameters(**parameters, results_dir=records, save_model=False, precision="float32")
    wanted = [given.settings(), *([given.twin_settings()] if given.compare else [])]
    runs = [recorded(checked_plan(settings)) for settings in wanted]
    controls = filter(None, (given.control_settings(run) for run in runs if run))
    if not all(runs) or not all(recorded(checked_plan(settings)) for settings in controls):
        sys.exit(
            f"The runs of {title!r} are not recorded. Train them with:\n"
            f"{command} -p save_model False -p results_dir {records}"
        )
    notebook = training_page()
    notebook.cells[0].source = (
        f"# {title}\n\nThis page is [the training notebook](train.ipynb), as this command runs "
        f"it:\n\n```bash\n{command}\n```\n\nIt is built from the records, with no data set."
    )
    return notebook


def strip(notebook: NotebookNode) -> NotebookNode:
    """Remove the paths, times and random names that papermill and the kernel leave."""
    notebook.metadata.pop("papermill", None)
    notebook.metadata.language_info.pop("version", None)
    for cell in notebook.cells:
        for key in ("papermill", "execution"):
            cell.metadata.pop(key, None)
        if not cell.metadata.get("tags"):
            cell.metadata.pop("tags", None)
        elif "injected-parameters" in cell.metadata.tags:
            cell.id, cell.source = "injected-parameters", cell.source.rstrip()
        # Warnings and progress bars go to standard error.
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return notebook


def _written(records: Path) -> set[tuple[str, int]]:
    """With times, since a run that gains a diagnostic is written again under the same name."""
    return {(path.name, path.stat().st_mtime_ns) for path in records.glob("*.json")}


def _kernel_seconds() -> float:
    """Processor time, which hardly depends on what else the machine is doing."""
    times = os.times()
    return times.children_user + times.children_system


def execute(notebook: NotebookNode, parameters: dict[str, Any], records: Path) -> NotebookNode:
    """Run the notebook until it trains nothing, so that its outputs are those of any rebuild."""
    os.environ[BOOK_RECORDS] = str(records)
    before, start = _written(records), _kernel_seconds()
    executed = papermill.execute_notebook(
        notebook, None, parameters, kernel_name="python3", progress_bar=False, cwd=BOOK
    )
    if added := _written(records) - before:
        print("  recorded", *sorted(name for name, _ in added))
        return execute(notebook, parameters, records)
    measured = provenance(torch.device("cpu"), _kernel_seconds() - start)
    executed.metadata[COST] = {key: measured[key] for key in ("seconds", "hardware", "date")}
    return strip(executed)


def save(notebook: NotebookNode, path: Path, retime: bool) -> None:
    """A rebuild that gives the same outputs leaves the file, and so its time, as it is."""
    if path.exists() and not retime:
        kept, new = nbformat.read(path, as_version=4), nbformat.from_dict(notebook)
        new.metadata[COST] = kept.metadata.get(COST)
        if nbformat.writes(new) + "\n" == path.read_text("utf-8"):
            return
    with atomic_path(path) as draft:  # another page may be reading this one
        draft.write_text(nbformat.writes(notebook) + "\n", "utf-8", newline="\n")


def renew(name: str, records: Path, retime: bool) -> None:
    path, parameters = BOOK / f"{name}.ipynb", {}
    if shown := _read_yaml("_recorded_runs.yml").get(name):
        parameters = shown["parameters"]
        notebook = recorded_page(shown["title"], parameters, records)
    else:
        notebook = training_page() if name == "train" else nbformat.read(path, as_version=4)
    print(f"Executing {path.name}", flush=True)
    save(execute(notebook, parameters, records), path, retime)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="pages to execute (default: all)")
    parser.add_argument("--records", type=Path, default=published_results())
    parser.add_argument("--retime", action="store_true", help="renew unchanged pages' times too")
    arguments = parser.parse_args()
    names = arguments.names or listed_notebooks()
    renew_one = partial(renew, records=arguments.records.resolve(), retime=arguments.retime)
    # A run is locked while it trains, so two pages that need it do not both train it.
    with ProcessPoolExecutor(min(2, joblib.cpu_count())) as pool:
        list(pool.map(renew_one, names))


if __name__ == "__main__":
    main()
