"""A notebook's papermill parameters, checked before anything runs."""

import ast
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hnnlib.datasets.request import TableOptions
from hnnlib.errors import SettingsError
from hnnlib.experiments.planning.validation import Model, Validated, nearest, validate

#: The book's build and nbval set this to the folder of the published records.
BOOK_RECORDS = "HNNLIB_BOOK_RECORDS"
TABLE_OPTIONS = [field.name for field in dataclasses.fields(TableOptions)]


class NoParameters(Validated):
    """For a page that is the same whatever it is given, and so refuses every parameter."""


def book_records() -> Path | None:
    """The folder of records, if the notebook is running as a page of the book."""
    folder = os.environ.get(BOOK_RECORDS)
    return Path(folder) if folder else None


def read_parameters(namespace: Mapping[str, Any], model: type[Model]) -> Model:
    """The fields of `model`, taken from a notebook's `globals()`.

    papermill only warns of an unknown parameter. Here, a name is an error if `model` lacks it and
    it is assigned in the latest cell that starts with `# Parameters`, as papermill's own does.
    A table's options, such as `label_column`, go into a chapter's `settings`.

    A page of the book must be the same on every machine. So there, `results_dir` is the published
    folder, `precision` is float32, and `progress`, `save_model` and a chapter's `train` are off.
    """
    fields = model.model_fields
    others = [name for name in _assigned(namespace.get("In", [])) if name not in fields]
    table_options = {
        name: namespace[name] for name in others if name in TABLE_OPTIONS and "settings" in fields
    }
    unknown = [name for name in others if name not in table_options]
    if unknown and not fields:
        raise SettingsError(f"This page takes no parameters, but was given {', '.join(unknown)}.")
    if unknown:
        faults = (f"Unknown parameter {name!r}. {nearest(name, fields)}" for name in unknown)
        raise SettingsError("\n".join(faults))
    if (folder := book_records()) is not None:
        quiet = {"progress": False, "save_model": False, "train": False}
        namespace = {**namespace, **quiet, "results_dir": folder, "precision": "float32"}
    given: Any = validate(model, {name: namespace[name] for name in fields if name in namespace})
    if table_options := {k: value for k, value in table_options.items() if value is not None}:
        return given.model_copy(update={"settings": given.settings | table_options})
    return given


def _assigned(history: list[str]) -> list[str]:
    source = next((cell for cell in reversed(history) if cell.startswith("# Parameters")), "")
    names = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]
