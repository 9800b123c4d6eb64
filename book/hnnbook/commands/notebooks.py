"""`notebooks`: execute the book's notebooks through papermill, and keep their outputs."""

import base64
import json
import os
import textwrap
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import nbformat
import papermill
from nbformat import NotebookNode

from hnnbook.answers import README_BLOCK, readme_findings
from hnnbook.archive import loose_records
from hnnbook.parameters import BOOK_RECORDS
from hnnbook.training_report import Parameters
from hnnlib.errors import SettingsError
from hnnlib.experiments.folders import data_root, published_results
from hnnlib.experiments.planning.validation import nearest
from hnnlib.experiments.store.records import pack_records, read_record

BOOK = data_root().parent / "book"
README_PICTURE = BOOK / "_static" / "results.png"
LINE_LENGTH, LEAST_COMMENT = 100, 20


def notebooks(pages: Sequence[str] = ()) -> None:
    """The chapters read the published records and train nothing. The README gets their findings."""
    known = [path.stem for path in sorted(BOOK.glob("*.ipynb"))]
    for name in set(pages) - set(known):
        raise SettingsError(f"The book has no notebook {name!r}. {nearest(name, known)}")
    os.environ[BOOK_RECORDS] = str(published_results())
    if "train" in (pages or known):
        _renew_training_page()
    execute_all([BOOK / f"{name}.ipynb" for name in pages or known], {}, BOOK)
    # The training page alone may train. Once its runs are packed, it reads them like any rebuild.
    loose = {path: read_record(path) for path in loose_records(published_results())}
    if own := {path: run for path, run in loose.items() if run.settings["dataset"] == "digits"}:
        pack_records(own.values(), published_results())
        for path in own:
            path.unlink()
        execute(BOOK / "train.ipynb", {}, BOOK)
    if "index" in (pages or known):
        readme = BOOK.parent / "README.md"
        text = README_BLOCK.sub(lambda _: readme_findings(), readme.read_text("utf-8"))
        readme.write_text(text, "utf-8", newline="\n")
        README_PICTURE.write_bytes(front_picture())


def front_picture() -> bytes:
    """Return the front page's first picture, as a PNG file."""
    cells = nbformat.read(BOOK / "index.ipynb", as_version=4).cells
    shown = (output.get("data", {}) for cell in cells for output in cell.get("outputs", ()))
    return base64.b64decode(next(data["image/png"] for data in shown if "image/png" in data))


def execute_all(paths: Iterable[Path], parameters: dict[str, Any], cwd: Path) -> None:
    with ProcessPoolExecutor(min(4, joblib.cpu_count())) as pool:
        list(pool.map(partial(execute, parameters=parameters, cwd=cwd), paths))


def execute(path: Path, parameters: dict[str, Any], cwd: Path) -> None:
    """Execute a notebook, and write its outputs back into it."""
    print(f"Executing {path.name}", flush=True)
    notebook = nbformat.read(path, as_version=4)
    options = {"kernel_name": "python3", "progress_bar": False, "cwd": cwd}
    try:
        executed = papermill.execute_notebook(notebook, None, parameters, **options)
    except papermill.PapermillExecutionError as error:
        raise RuntimeError(f"{path.name} failed. {error}") from None
    path.write_text(nbformat.writes(_stripped(executed)) + "\n", "utf-8", newline="\n")


def _stripped(notebook: NotebookNode) -> NotebookNode:
    """Without the paths, times and random names that papermill and the kernel leave."""
    notebook.metadata.pop("papermill", None)
    notebook.metadata.language_info.pop("version", None)
    for cell in notebook.cells:
        for key in ("papermill", "execution"):
            cell.metadata.pop(key, None)
        if not cell.metadata.get("tags"):
            cell.metadata.pop("tags", None)
        elif "injected-parameters" in cell.metadata.tags:
            cell.metadata.tags.append("remove-cell")
        # Warnings and progress bars go to standard error.
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return notebook


def _renew_training_page() -> None:
    """Give it a parameter for every setting. papermill shows their comments as help."""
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
    notebook = nbformat.read(BOOK / "train.ipynb", as_version=4)
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    cell.source = "\n".join(lines)
    nbformat.write(notebook, BOOK / "train.ipynb")
