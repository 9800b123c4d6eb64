"""Image folders, in which a subfolder's name is its images' class."""

import os
import re
from pathlib import Path

import numpy as np

from hnnlib.datasets.image_listing import composed, scan_images, visible_entries
from hnnlib.datasets.user.image_layouts import Layout, find_layout, subfolders
from hnnlib.datasets.user.reading import LAYOUTS, Reading, Samples, some_of
from hnnlib.errors import DataError


def read_folder(root: Path) -> Reading:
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
        ("Left out, as not images in a class folder", ignored),
        ("Folders left out, as unlabelled, empty or in no split", unused),
        ("Each taken as one class, with the images of its subfolders", nested),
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
    """The path of the folder's entry that is the image, or holds it."""
    return image[: (image + os.sep).index(os.sep, len(folder) + 1)]


def _outside(layout: Layout, root: Path) -> tuple[list[str], list[str]]:
    """The folders, and the other entries, that lie beside those of the layout."""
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
    groups: dict[str, list[str]] = {}
    for name in sorted(name for name in classes if len(name) > 2):  # "A" and "a" are two letters
        groups.setdefault(re.sub(r"(?<=\w)[ _-]+", " ", name.casefold()), []).append(name)
    return some_of([name for names in groups.values() if len(names) > 1 for name in names], 6)
