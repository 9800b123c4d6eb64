"""Image folders, in which a subfolder's name is its images' class."""

import os
import re
from pathlib import Path

import numpy as np

from hnnlib.datasets.image_listing import (
    IMAGE_SUFFIXES,
    UNREADABLE_SUFFIXES,
    composed,
    is_folder,
    scan_images,
    suffix_of,
    visible_entries,
)
from hnnlib.datasets.user.reading import LAYOUTS, Reading, Samples, some_of, split_named
from hnnlib.errors import DataError


def read_folder(root: Path) -> Reading:
    notes = []
    # Unpacking an archive often leaves the data one folder deeper than its user thinks.
    while len(inner := _subfolders(root)) == 1 and _wraps_data(inner[0]):
        root = inner[0]
        notes.append(f"The data was taken from the only subfolder, {root.name!r}.")
    ignored: list[str] = []
    nested: list[str] = []
    folders = _split_folders(root)
    if folders:
        ignored += [e.path for e in visible_entries(root) if Path(e.path) not in folders.values()]
    splits = {
        split: _read_classes(folder, ignored, nested)
        for split, folder in (folders or {"train": root}).items()
    }
    for rule, paths in (
        ("Left out, as not images in a class folder", ignored),
        ("Each taken as one class, with the images of its subfolders", nested),
    ):
        if paths:
            notes.append(f"{rule}: {some_of([os.path.relpath(path, root) for path in paths])}.")
    return Reading(splits, notes)


def _split_folders(root: Path) -> dict[str, Path]:
    """The folder of each split, or nothing if the subfolders are classes, as "train" may be."""
    subfolders = _subfolders(root)
    roles = [_split_mentioned(folder.name) for folder in subfolders]
    # "seg_train" beside "test2017" is a split; "test_tube" beside "cat" is a class.
    if None in roles or len(set(roles)) < 2:
        roles = [split_named(folder.name) for folder in subfolders]
    named = [(split, folder) for split, folder in zip(roles, subfolders, strict=True) if split]
    others = [folder.name for split, folder in zip(roles, subfolders, strict=True) if not split]
    if not named:
        return {}
    if others and len(named) == 1:
        if not _subfolders(named[0][1]):
            return {}
        raise DataError(
            f"{root} holds {named[0][1].name!r} beside {some_of(others)}, so it is unclear whether "
            f"these are splits or classes. Name splits train, val and test; keep the images of a "
            f"class with such a name directly in its folder."
        )
    folders: dict[str, Path] = {}
    for split, folder in named:
        if folders.setdefault(split, folder) != folder:
            raise DataError(f"Both {folders[split]} and {folder} name the {split} split.")
    return folders


def _split_mentioned(name: str) -> str | None:
    return next(filter(None, map(split_named, re.findall("[a-z]+", name.lower()))), None)


def _read_classes(folder: Path, ignored: list[str], nested: list[str]) -> Samples:
    paths: list[str] = []
    labels: list[str] = []
    for entry in visible_entries(folder):
        images, others = scan_images(Path(entry.path)) if _leads_down(entry) else ([], [])
        ignored += others if images else [entry.path]
        if any(os.sep in image[len(entry.path) + 1 :] for image in images):
            nested.append(entry.path)
        paths += images
        name = os.fsencode(entry.name).decode(errors="backslashreplace")
        labels += [composed(name).strip()] * len(images)
    if not paths:
        problem = "has images but no class folders" if _has_images(folder) else "has no images"
        raise DataError(f"{folder} {problem}. {LAYOUTS}")
    return Samples(np.array(paths, dtype=object), labels)


def _wraps_data(folder: Path) -> bool:
    return not split_named(folder.name) and bool(_subfolders(folder)) and not _has_images(folder)


def _has_images(folder: Path) -> bool:
    suffixes = IMAGE_SUFFIXES | UNREADABLE_SUFFIXES
    return any(suffix_of(entry.name) in suffixes for entry in visible_entries(folder))


def _subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in visible_entries(folder) if _leads_down(entry)]


def _leads_down(entry: os.DirEntry[str]) -> bool:
    """Whether this is a folder, and not a link to one that contains it."""
    if not is_folder(entry):
        return False
    path = Path(entry.path)
    return not path.parent.resolve().is_relative_to(path.resolve())
