"""Loading a Hugging Face data set of images or of columns, through the `datasets` library."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hnnlib.datasets.data import Data
from hnnlib.datasets.request import Request
from hnnlib.datasets.user import load_path
from hnnlib.datasets.user.cells import name_key
from hnnlib.datasets.user.reading import some_of, split_named
from hnnlib.datasets.user.samples import from_samples, stacked, with_class_names
from hnnlib.errors import DataError, MissingDataError, SettingsError

try:
    import datasets
except ModuleNotFoundError:
    raise SettingsError(
        "A data set named 'hf:...' needs the datasets library, which comes with hnnlib's 'hf' "
        'extra. In a clone, run: pip install ".[hf]"'
    ) from None

_USUAL_LABELS = ("label", "labels", "fine_label")


def load_hugging_face(name: str, request: Request) -> Data:
    """Load "NAME" or "NAME:CONFIG". NAME is a repository on the Hub, or a folder."""
    origin, opened = f"hf:{name}", _opened(name, request.data_dir)
    roles = {key: split_named(key) for key in opened}
    if "train" not in roles.values():
        raise DataError(f"{origin} has no train split, only {some_of(list(opened))}.")
    features = next(opened[key] for key in roles if roles[key] == "train").features
    label = _label_column(features, request.label_column, origin)
    splits, unused = {}, []
    for key, part in opened.items():
        if (role := roles[key]) and role not in splits and _has_labels(part, label, origin):
            splits[role] = part
        else:
            unused.append(key)
    if "train" not in splits:
        raise DataError(f"{origin}: the train split has no labels in {label!r}.")
    note = "These splits were left out, because they have no labels or are not train, val or test"
    notes = [f"{note}: {some_of(unused)}."] if unused else []
    if (column := _input_column(features, label, request, origin)) is None:
        data = _from_columns(splits, replace(request, label_column=label), origin)
    else:
        pairs = {
            role: (_inputs(part, column, origin), _cells(part, label).to_pylist())
            for role, part in splits.items()
        }
        choices: Any = {"label_column": None, "columns": (), "ignore_columns": ()}
        data = from_samples(pairs, origin, replace(request, **choices))
        if others := [each for each in features if each not in (column, label)]:
            notes.append(f"Columns that were not used: {some_of(others)}.")
    data = with_class_names(data, getattr(features[label], "names", ()))
    return replace(data, notes=(*notes, *data.notes))


def _opened(name: str, data_dir: Path) -> dict[str, Any]:
    path, _, config = (name, "", "") if Path(name).expanduser().exists() else name.partition(":")
    copy = data_dir / "hf" / path
    if path[:1] in ("", "/", "~", "."):
        copy = Path(path).expanduser()
        if not path or not copy.is_dir():
            raise MissingDataError(f"hf:{name} names no data set: there is no folder {path!r}.")
    # The library would take a folder called "text" or "csv" for the name of a format.
    folder = next((each.absolute() for each in (Path(path), copy) if each.is_dir()), None)
    try:
        if folder and any((folder / file).exists() for file in ("dataset_dict.json", "state.json")):
            opened = datasets.load_from_disk(folder)
        else:
            opened = datasets.load_dataset(str(folder or path), config or None)
    except Exception as error:  # it passes on the errors of every library that it calls
        cause = " ".join(str(error.__cause__ or error).split())
        if folder or type(error) is ValueError:
            advice = f" A configuration is chosen as hf:{path}:CONFIG." * ("onfig" in cause)
            raise DataError(f"Cannot load hf:{name}: {cause}{advice}") from None
        raise MissingDataError(
            f"hf:{name} could not be downloaded ({cause}). Put the files of its repository in "
            f"{copy}. On a machine that reaches huggingface.co, this fetches them: "
            f"hf download {path} --repo-type dataset --local-dir {copy}"
        ) from None
    return opened if isinstance(opened, dict) else {"train": opened}


def _label_column(features: Any, given: str | None, origin: str) -> str:
    typed = [name for name, kind in features.items() if isinstance(kind, datasets.ClassLabel)]
    wanted = [given] if given else [*_USUAL_LABELS, *(typed if len(typed) == 1 else ())]
    by_key = {name_key(name): name for name in features}
    found = (name if name in features else by_key.get(name_key(name)) for name in wanted)
    label = next(filter(None, found), None)
    if label is None or not isinstance(features[label], datasets.ClassLabel | datasets.Value):
        raise DataError(
            f"{origin} has no column {label or wanted[0]!r} with one class for each sample. Name "
            f"one of {some_of(list(features), 20)} with label_column."
        )
    return label


def _has_labels(part: Any, label: str, origin: str) -> bool:
    """Return whether a split is labelled. A contest's test split has -1 or nothing as labels."""
    if label not in part.features:
        return False
    cells = _cells(part, label).to_pandas()
    missing = cells.isna() | ((cells == -1) & isinstance(part.features[label], datasets.ClassLabel))
    if missing.any() and not missing.all():
        raise DataError(f"{origin}: row {missing.argmax()} of {part.split} has no {label!r}.")
    return not missing.all()


def _input_column(features: Any, label: str, request: Request, origin: str) -> str | None:
    """Return the column of images or of arrays, or None if the columns are a table's."""
    if unknown := [n for n in (*request.columns, *request.ignore_columns) if n not in features]:
        raise DataError(
            f"{origin} has no column {unknown[0]!r}, only {some_of(list(features), 20)}."
        )
    names = [n for n in request.columns or features if n not in (label, *request.ignore_columns)]
    images = [name for name in names if isinstance(features[name], datasets.Image)]
    nested = [n for n in names if not isinstance(features[n], datasets.ClassLabel | datasets.Value)]
    if len(images) == 1 or (nested and len(names) == 1):
        return (images or nested)[0]
    if nested:
        raise DataError(
            f"{origin}: a cell of {some_of(images or nested)} holds more than one value. Name one "
            "such column alone in columns, or leave them out with ignore_columns."
        )
    return None


def _cells(part: Any, column: str) -> Any:
    """Return a column as Arrow has it: on disk, and with nothing decoded."""
    return part.select_columns(column).with_format("arrow")[:][column]


def _inputs(part: Any, column: str, origin: str) -> Any:
    if isinstance(part.features[column], datasets.Image):
        return _Images(_cells(part, column), f"{origin}: {part.split}")
    return stacked(part.select_columns(column).with_format("numpy", dtype=np.float64)[:][column])


@dataclass(frozen=True)
class _Images:
    """A column of images, which yields the bytes or the path of each as it is needed."""

    cells: Any
    place: str

    def __iter__(self) -> Iterator[bytes | str]:
        for row, cell in enumerate(self.cells):
            if not (image := cell.as_py()) or not (image["bytes"] or image["path"]):
                raise DataError(f"{self.place} has no image in row {row}.")
            yield image["bytes"] or image["path"]


def _from_columns(splits: dict[str, Any], request: Request, origin: str) -> Data:
    """Join the splits into one DataFrame, and read it as a table."""
    features = splits["train"].features
    frame = pd.concat([part.to_pandas() for part in splits.values()], ignore_index=True)
    for name, kind in features.items():
        if isinstance(kind, datasets.ClassLabel) and name != request.label_column:
            frame[name] = frame[name].astype("category")
    if len(splits) > 1:
        frame = frame.rename(columns={"split": "own split"})
        frame["split"] = np.repeat(list(splits), [len(part) for part in splits.values()])
    options = request.table_options
    try:
        return load_path(
            frame, image_size=request.image_size, split_seed=request.split_seed, **options
        )
    except DataError as error:
        raise DataError(str(error).replace("The DataFrame", origin)) from None
