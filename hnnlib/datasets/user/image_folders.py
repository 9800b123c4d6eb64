"""Reading a folder of images, in which a subfolder's name is its images' class.

Most of the work is to tell the folders of splits from those of classes, since either may be on top.
"""

import os
import re
from itertools import combinations
from pathlib import Path

import numpy as np

from hnnlib.datasets.files import (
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

#: The split and the class of the images in each folder. If one of its subfolders is listed too,
#: that subfolder's own entry counts for its images.
Layout = dict[Path, tuple[str, str]]

_UNLABELLED = re.compile(
    r"(.*[^a-z])?(un[ _-]?labell?ed|no[ _-]?labels?|unsorted|unsup|pred|predict|predictions?"
    r"|infer|inference|submission)([ _-]?(set|data|images))?[ _-]?\d*",
    re.IGNORECASE,
)
#: Names that say nothing of what a folder's images show.
_CONTAINERS = ("images", "imgs", "data", "unknown")


def read_folder(root: Path) -> Reading:
    """Return the paths and classes of every split's images, with notes on what was left out."""
    notes: list[str] = []
    layout = find_layout(root, notes)
    unused, ignored = _outside(layout, root)
    listed, nested = set(map(str, layout)), []
    found: dict[str, dict[str, str]] = {split: {} for split, _ in layout.values()}
    for folder, (split, name) in layout.items():
        images, others = scan_images(folder)
        tops = {image: _entry_of(image, str(folder)) for image in images}
        images = [image for image in images if tops[image] not in listed]
        ignored += others if tops else []
        unused += [] if tops else [str(folder)]
        nested += [str(folder)] if any(tops[image] != image for image in images) else []
        label = composed(os.fsencode(name).decode(errors="backslashreplace")).strip()
        found[split] |= dict.fromkeys(images, label)
    for rule, paths in (
        ("These files were left out, since they are not images in a class folder", ignored),
        ("These unlabelled, empty or extra folders were left out", unused),
        ("Each of these folders is one class, with the images of its subfolders", nested),
    ):
        if paths:
            names = sorted({os.path.relpath(path, root) for path in paths})
            notes.append(f"{rule}: {some_of(names)}.")
    for split, labels in found.items():
        if not labels:
            raise DataError(f"{root}: {split} has no images. {LAYOUTS}")
    if alike := _alike({label for labels in found.values() for label in labels.values()}):
        raise DataError(
            f"{root} has classes whose names differ only in case or spacing: {alike}. Merge their "
            "folders if they are one class, and rename them if they are not."
        )
    splits = {
        split: Samples(np.array(list(labels), dtype=object), list(labels.values()))
        for split, labels in found.items()
    }
    return Reading(splits, notes)


def _entry_of(image: str, folder: str) -> str:
    """Return the path of the folder's own entry that is the image, or that holds it."""
    return image[: (image + os.sep).index(os.sep, len(folder) + 1)]


def _outside(layout: Layout, root: Path) -> tuple[list[str], list[str]]:
    """Return the folders, and the other entries, that lie beside those of the layout."""
    above = {parent for folder in layout for parent in folder.parents}
    folders: list[str] = []
    others: list[str] = []
    for parent in (p for p in above if p.is_relative_to(root) and p not in layout):
        inner = set(subfolders(parent))
        for entry in visible_entries(parent):
            if (path := Path(entry.path)) not in layout and path not in above:
                (folders if path in inner else others).append(entry.path)
    return folders, others


def _alike(classes: set[str]) -> str:
    """Return the class names that differ only in case or spacing, as text for a message."""
    groups: dict[str, list[str]] = {}
    for name in sorted(name for name in classes if len(name) > 2):  # "A" and "a" are two letters
        groups.setdefault(re.sub(r"(?<=\w)[ _-]+", " ", name.casefold()), []).append(name)
    return some_of([name for names in groups.values() if len(names) > 1 for name in names], 6)


def find_layout(root: Path, notes: list[str]) -> Layout:
    """Return the split and class of each folder of images under `root`.

    It recognises split/class/image, class/split/image, and class/image with no splits.
    """
    # Unpacking an archive often leaves the data one folder deeper than its user thinks.
    while len(folders := _labelled(root)) == 1 and _wraps(folders[0]):
        root = folders[0]
        notes.append(f"The data was taken from the subfolder {root.name!r}.")
    if _clearly_splits(folders):
        return _splits_above(folders)
    below = {folder: _labelled(folder) for folder in folders}
    if len(whole := [inner for inner in below.values() if _splits_of_classes(inner)]) == 1:
        return _splits_above(whole[0])  # such as "data/train/cat" beside "docs"
    each_has_one = all(any(split_named(f.name) for f in inner) for inner in below.values())
    if len(below) > 1 and (each_has_one or any(map(_clearly_splits, below.values()))):
        return {
            inner: (split, folder.name)
            for folder in folders
            for split, inner in ({"train": folder} | _by_split(below[folder])).items()
        }
    if _splits_by_content(folders):
        return _splits_above(folders)
    # "train" and "valid" can be classes, and so can "test" beside "control" alone.
    classes = [folder for folder in folders if split_named(folder.name) != "test"]
    classes = classes if len(classes) > 1 else _classes(root)
    if doubtful := [folder.name for folder in classes if split_named(folder.name)]:
        notes.append(f"These were read as classes, not as splits: {some_of(doubtful)}.")
    return {folder: ("train", folder.name) for folder in classes}


def subfolders(folder: Path) -> list[Path]:
    """Return the visible subfolders, without any link that leads back up the tree."""
    inner, real = [Path(e.path) for e in visible_entries(folder) if is_folder(e)], folder.resolve()
    return [path for path in inner if not real.is_relative_to(path.resolve())]


def _labelled(folder: Path) -> list[Path]:
    """Return the subfolders, less those named as unlabelled. "pred" beside "prey" is a class."""
    every = subfolders(folder)
    rest = [inner for inner in every if not _UNLABELLED.fullmatch(inner.name)]
    return rest if len(rest) > 1 or any(map(subfolders, rest)) else every


def _classes(folder: Path) -> list[Path]:
    if not (classes := _labelled(folder)):
        problem = "has images but no class folders" if _has_images(folder) else "has no images"
        raise DataError(f"{folder} {problem}. {LAYOUTS}")
    return classes


def _clearly_splits(folders: list[Path]) -> bool:
    """Return whether the names alone show that these folders are splits.

    That is true of "seg_train" beside "test2017", and not of "test_tube" beside "cat".
    """
    roles = {_split_mentioned(folder) for folder in folders}
    named = [folder for folder in folders if split_named(folder.name)]
    return len(named) > 1 or (None not in roles and len(roles) > 1)


def _splits_of_classes(folders: list[Path]) -> bool:
    return _clearly_splits(folders) and sum(len(subfolders(f)) > 1 for f in folders) > 1


def _splits_by_content(folders: list[Path]) -> bool:
    """Return whether the subfolders show that these folders are splits, where names do not.

    They do if two of the folders hold the same classes, or if only one split has classes.
    """
    classes = {f: {inner.name for inner in subfolders(_unwrapped(f))} for f in folders}
    candidates = [folder for folder in folders if _split_mentioned(folder) and classes[folder]]
    for one, other in combinations(candidates, 2):
        if _split_mentioned(one) != _split_mentioned(other) and classes[one] & classes[other]:
            return True
    if (named := next((f for f in candidates if split_named(f.name)), None)) is None:
        return False
    others = [folder for folder in folders if folder != named]
    if len(others) > 1 or any(classes[other] or len(classes[named]) < 2 for other in others):
        raise DataError(
            f"{named.parent} holds {named.name!r} beside {some_of([f.name for f in others])}, so "
            "it is unclear whether these are splits or classes. Name splits train, val and test; "
            "keep the images of a class with such a name directly in its folder."
        )
    return True


def _splits_above(folders: list[Path]) -> Layout:
    """Return the layout in which these folders are splits, and their subfolders classes."""
    train = _by_split([folder for folder in folders if _split_mentioned(folder) == "train"])
    known = {inner.name for folder in train.values() for inner in _classes(_unwrapped(folder))}
    classes = {
        folder: [f for f in subfolders(_unwrapped(folder)) if f.name in known or not _nameless(f)]
        for folder in filter(_split_mentioned, folders)
    }
    splits = _by_split([folder for folder in classes if classes[folder]])
    return {f: (split, f.name) for split, folder in splits.items() for f in classes[folder]}


def _by_split(folders: list[Path]) -> dict[str, Path]:
    """Return the folder of each split. An exact name wins, as "train" does over "train_old"."""
    named = {split_named(folder.name) for folder in folders}
    splits: dict[str, Path] = {}
    for folder in folders:
        split = _split_mentioned(folder)
        counts = split_named(folder.name) or split not in named
        if split and counts and splits.setdefault(split, folder) != folder:
            raise DataError(f"Both {splits[split]} and {folder} name the {split} split.")
    return splits


def _split_mentioned(folder: Path) -> str | None:
    """Return the split that any word of the folder's name stands for, as in "seg_train"."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", folder.name)
    return split_named(folder.name) or next(filter(None, map(split_named, words)), None)


def _nameless(folder: Path) -> bool:
    """Return whether the folder's name says nothing of what its images show."""
    name = folder.name.lower()
    return bool(name in _CONTAINERS or _UNLABELLED.fullmatch(name) or _split_mentioned(folder))


def _unwrapped(split: Path) -> Path:
    """Return the folder of a split's classes, such as "seg_train/seg_train" or "train/images"."""
    inner = subfolders(split)
    wrapped = len(inner) == 1 and _nameless(inner[0]) and subfolders(inner[0])
    return _unwrapped(inner[0]) if wrapped else split


def _wraps(folder: Path) -> bool:
    """Return whether the folder has subfolders and no images, and is not a split."""
    return not split_named(folder.name) and bool(subfolders(folder)) and not _has_images(folder)


def _has_images(folder: Path) -> bool:
    suffixes = IMAGE_SUFFIXES | UNREADABLE_SUFFIXES
    return any(suffix_of(entry.name) in suffixes for entry in visible_entries(folder))
