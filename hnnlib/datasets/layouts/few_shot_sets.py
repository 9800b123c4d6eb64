"""mini-ImageNet (Vinyals et al., 2016) and tiered-ImageNet (Ren et al., 2018)."""

from itertools import combinations
from pathlib import Path

from hnnlib.datasets.layouts.listing import Files, Listing, read_class_folders
from hnnlib.datasets.layouts.lists import portable, require_file
from hnnlib.datasets.user.reading import quoted, some_of
from hnnlib.datasets.user.table import Table
from hnnlib.datasets.user.table_labels import read_labels
from hnnlib.errors import DataError

_SPLITS = ("train", "val", "test")


def layout(name: str) -> str:
    return f"""\
  {name}/train/<class>/<image>, and likewise val/ and test/
or
  {name}/train.csv, val.csv and test.csv, with the header "filename,label"
  {name}/images/<filename>"""


def list_few_shot(folder: Path) -> Listing:
    notes: list[str] = []
    has_lists = any((folder / f"{split}.csv").exists() for split in _SPLITS)
    # Scripts that sort the images into class folders often leave the lists behind.
    if has_lists and not (folder / "train").is_dir():
        splits = {split: _read_csv(folder / f"{split}.csv", notes) for split in _SPLITS}
    else:
        splits = {split: read_class_folders(folder, split) for split in _SPLITS}
    for first, second in combinations(splits.values(), 2):
        if shared := sorted(set(first.labels) & set(second.labels)):
            raise DataError(
                f"{first.origin} and {second.origin} share {some_of(shared)}, "
                "but few-shot splits must have no class in common."
            )
    classes = tuple(name for files in splits.values() for name in sorted(set(files.labels)))
    return Listing(folder, splits, classes, notes)


def _read_csv(path: Path, notes: list[str]) -> Files:
    table = Table(require_file(path), ["filename", "label"])
    advice = 'The header must be "filename,label".'
    filenames, labels = table.require("filename", advice), table.require("label", advice)
    table.refuse_totals()
    rows: dict[str, int] = {}
    for row, text in enumerate(table.filled_text(filenames)):
        # An image that is listed twice could be its own query.
        image = "images/" + portable(text).removeprefix("images/")
        if (first := rows.setdefault(image, row)) != row:
            earlier = table.place(first).rpartition(", ")[2]
            raise table.error(row, filenames, f"{quoted(text)} is already listed in {earlier}.")
    notes += [f"{path.name}: {note}" for note in table.notes]
    return Files(list(rows), read_labels(table, labels), path)
