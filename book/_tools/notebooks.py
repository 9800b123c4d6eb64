"""Execute the notebooks of the table of contents through papermill, and keep their outputs.

python book/_tools/notebooks.py [NAME ...]
"""

import argparse
import json
import os
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nbformat
import papermill
import yaml
from nbformat import NotebookNode

from hnnbook.parameters import BOOK_RECORDS
from hnnbook.training_report import Parameters
from hnnlib.experiments.folders import published_results
from hnnlib.experiments.runner import checked_plan
from hnnlib.experiments.store.results_folder import recorded

BOOK = Path(__file__).resolve().parents[1]
LINE_LENGTH = 100


def pages(entry: Any) -> Iterator[str]:
    """The pages that a table of contents names, at any depth."""
    if isinstance(entry, dict):
        yield from (entry[key] for key in ("root", "file") if key in entry)
        entry = list(entry.values())
    if isinstance(entry, list):
        for item in entry:
            yield from pages(item)


def parameters_source() -> str:
    """The parameters cell of train.ipynb. papermill shows its comments as help."""
    lines = ["# Parameters. None stands for a default that suits the data and the model."]
    for name, field in Parameters.model_fields.items():
        default = field.default
        value = json.dumps(default) if isinstance(default, str) else repr(default).replace("'", '"')
        start = f"{name} = {value}  # "
        comment = str(field.description).replace("=", " ")  # papermill parses one = a line
        lines.append(start + textwrap.shorten(comment, LINE_LENGTH - len(start), placeholder="…"))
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
    if not all(recorded(checked_plan(settings)) for settings in wanted):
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


def execute(notebook: NotebookNode, parameters: dict[str, Any], records: Path) -> NotebookNode:
    """Run the notebook until it trains nothing, so that its outputs are those of any rebuild."""
    os.environ[BOOK_RECORDS] = str(records)
    before = _written(records)
    executed = papermill.execute_notebook(
        notebook, None, parameters, kernel_name="python3", progress_bar=False, cwd=BOOK
    )
    if added := _written(records) - before:
        print("  recorded", *sorted(name for name, _ in added))
        return execute(notebook, parameters, records)
    return strip(executed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="pages to execute (default: all)")
    parser.add_argument("--records", type=Path, default=published_results())
    arguments = parser.parse_args()
    records = arguments.records.resolve()
    shown_runs = yaml.safe_load((BOOK / "_recorded_runs.yml").read_text("utf-8"))
    for name in arguments.names or pages(yaml.safe_load((BOOK / "_toc.yml").read_text("utf-8"))):
        path, parameters = BOOK / f"{name}.ipynb", {}
        if name in shown_runs:
            parameters = shown_runs[name]["parameters"]
            notebook = recorded_page(shown_runs[name]["title"], parameters, records)
        elif arguments.names or path.exists():
            notebook = training_page() if name == "train" else nbformat.read(path, as_version=4)
        else:
            continue
        print(f"Executing {path.name}", flush=True)
        text = nbformat.writes(execute(notebook, parameters, records)) + "\n"
        if not path.exists() or path.read_text("utf-8") != text:
            path.write_text(text, "utf-8", newline="\n")


if __name__ == "__main__":
    main()
