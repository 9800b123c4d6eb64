"""The papers' large image sets, which hnnlib reads in the layouts that they are published in.

They are ImageNet (Deng et al., 2009), its long-tailed subset ImageNet-LT (Liu et al., 2019),
Clothing1M (Xiao et al., 2015), mini-ImageNet (Vinyals et al., 2016) and tiered-ImageNet (Ren et
al., 2018). None of them is downloaded: if one is missing, the error shows the layout expected.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import torch

from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.file_lists import (
    Files,
    Listing,
    portable,
    read_class_folders,
    read_numbered_paths,
    read_paths,
    require_file,
)
from hnnlib.datasets.images import ImageFiles
from hnnlib.datasets.user.labelled_table import read_labels
from hnnlib.datasets.user.reading import quoted, some_of
from hnnlib.datasets.user.table import Table
from hnnlib.errors import DataError, MissingDataError

_IMAGENET_CLASSES = 1000

_IMAGENET_LAYOUT = """\
  imagenet/train/<class>/<image>
  imagenet/val/<class>/<image>   (the official validation images, sorted into class folders)"""
_IMAGENET_LT_LAYOUT = f"""\
  imagenet_lt/ImageNet_LT_train.txt, ImageNet_LT_val.txt and ImageNet_LT_test.txt,
    with lines such as "train/n01440764/n01440764_190.JPEG 0"
{_IMAGENET_LAYOUT}"""

_CLOTHING_CLASSES = tuple(
    "T-Shirt Shirt Knitwear Chiffon Sweater Hoodie Windbreaker Jacket Downcoat Suit Shawl "  # noqa: SIM905
    "Dress Vest Underwear".split()
)

_CLOTHING_LAYOUT = """\
  clothing1m/noisy_label_kv.txt and clean_label_kv.txt, with lines such as "images/0/00/a.jpg 13"
  clothing1m/noisy_train_key_list.txt, clean_train_key_list.txt, clean_val_key_list.txt and
    clean_test_key_list.txt, with lines such as "images/0/00/a.jpg"
  clothing1m/images/..."""

#: For each split, the two words that name its list, as in noisy_train_key_list.txt.
_CLOTHING_SPLITS = {
    "train": ("noisy", "train"),
    "val": ("clean", "val"),
    "test": ("clean", "test"),
    "clean": ("clean", "train"),
}

_FEW_SHOT_SPLITS = ("train", "val", "test")

#: The colour jitter of Khrulkov et al.'s few-shot training.
FEW_SHOT_JITTER = 0.4


def list_imagenet(folder: Path) -> Listing:
    """List ImageNet. Its test labels are secret, so `val/` is the test set, as is usual."""
    train, test = read_class_folders(folder, "train"), read_class_folders(folder, "val")
    if unshared := sorted(set(train.labels) ^ set(test.labels)):
        raise DataError(f"{folder}: only one of train/ and val/ has {some_of(unshared)}.")
    return Listing(folder, {"train": train, "test": test}, tuple(sorted(set(train.labels))))


def list_imagenet_lt(folder: Path) -> Listing:
    """List ImageNet-LT. Classes are named by their folders, and ordered by the lists' numbers."""
    splits: dict[str, Files] = {}
    names: dict[int, str] = {}
    numbers: dict[str, int] = {}
    for split in ("train", "val", "test"):
        origin = folder / f"ImageNet_LT_{split}.txt"
        files = splits[split] = Files([], [], origin)
        for path, number in read_numbered_paths(origin, _IMAGENET_CLASSES).items():
            name = path.rpartition("/")[0].rpartition("/")[2]
            if split == "train":
                names.setdefault(number, name)
                numbers.setdefault(name, number)
            if names.get(number) != name or numbers.get(name) != number:
                raise DataError(
                    f"{origin}: {path!r} has class {number}, which is not the one class that the "
                    f"training list gives to the folder {name!r}."
                )
            files.paths.append(path)
            files.labels.append(name)
    note = (
        "Augmentation is crops and flips alone. GLMC, as published, adds colour jitter, and either "
        "RandAugment or blur and greying."
    )
    classes = tuple(names[n] for n in sorted(names))
    return Listing(folder.parent / "imagenet", splits, classes, [note])


def list_clothing1m(folder: Path) -> Listing:
    """List Clothing1M, which has a million noisy labels and three small clean sets."""
    labels = {
        kind: read_numbered_paths(folder / f"{kind}_label_kv.txt", len(_CLOTHING_CLASSES))
        for kind in ("noisy", "clean")
    }
    splits = {}
    for split, (kind, name) in _CLOTHING_SPLITS.items():
        origin = folder / f"{kind}_{name}_key_list.txt"
        lines = read_paths(origin)
        for path, line in lines.items():
            if path not in labels[kind]:
                raise DataError(
                    f"{origin}, line {line}: {quoted(path)} has no label in {kind}_label_kv.txt."
                )
        splits[split] = Files(
            list(lines), [_CLOTHING_CLASSES[labels[kind][path]] for path in lines], origin
        )
    note = (
        "EMLC and GenKL, as published, start from torchvision's ResNet-50 and crop 224 pixels out "
        "of 256, and EMLC gives clean images AutoAugment. Here pretrained weights are timm's "
        "a1_in1k, with its test crop, and training crops take as little as 8% of the area."
    )
    return Listing(folder, splits, _CLOTHING_CLASSES, [note])


def list_few_shot(folder: Path) -> Listing:
    """List mini-ImageNet or tiered-ImageNet, from class folders or from CSV files."""
    notes: list[str] = []
    has_lists = any((folder / f"{split}.csv").exists() for split in _FEW_SHOT_SPLITS)
    # Scripts that sort the images into class folders often leave the lists behind.
    if has_lists and not (folder / "train").is_dir():
        splits = {split: _read_csv(folder / f"{split}.csv", notes) for split in _FEW_SHOT_SPLITS}
    else:
        splits = {split: read_class_folders(folder, split) for split in _FEW_SHOT_SPLITS}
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


@dataclass(frozen=True)
class LargeSet:
    """A large image set: how to list its files, and what to expect of them."""

    #: Its name, which is also that of its folder in `data_dir`.
    name: str
    list_files: Callable[[Path], Listing]
    #: The description of its files that an error shows when they are missing.
    layout: str
    #: The number of images in each split of the published set.
    sizes: dict[str, int]
    few_shot: bool = False

    def fingerprint(self, data_dir: Path) -> str:
        with self._explained(data_dir):
            return f"{self.name}:{self.list_files(data_dir / self.name).fingerprint()}"

    def load(self, data_dir: Path, image_size: int) -> Data:
        with self._explained(data_dir):
            listing = self.list_files(data_dir / self.name)
            listing.fingerprint()  # finds a missing image now, and not hours into training
        numbers = {name: number for number, name in enumerate(listing.classes)}
        jitter = FEW_SHOT_JITTER if self.few_shot else 0.0
        splits = {
            name: Split(
                ImageFiles(listing.absolute(files), image_size, jitter=jitter),
                torch.tensor([numbers[label] for label in files.labels]),
            )
            for name, files in listing.splits.items()
        }
        held_out = {name: listing.splits[name].labels for name in ("val", "test") if self.few_shot}
        return Data(
            splits.pop("train"),
            splits.pop("val", None),
            splits.pop("test"),
            listing.classes,
            extra=splits,
            notes=(*listing.notes, *self._departures(listing)),
            held_out_classes={name: frozenset(labels) for name, labels in held_out.items()},
        )

    def _departures(self, listing: Listing) -> Iterator[str]:
        """Yield a note for each split that is not of the published size, or has test images."""
        for name, files in listing.splits.items():
            if len(files.paths) != self.sizes[name]:
                yield (
                    f"The {name} split has {len(files.paths):,} images, "
                    f"where the published {self.name} has {self.sizes[name]:,}."
                )
        tested = set(listing.splits["test"].paths)
        for name, files in listing.splits.items():
            if name != "test" and (shared := len(tested.intersection(files.paths))):
                yield f"The {name} split has {shared:,} of the test images."

    @contextmanager
    def _explained(self, data_dir: Path) -> Iterator[None]:
        """Add the expected layout to any error about missing files."""
        try:
            yield
        except MissingDataError as error:
            raise MissingDataError(
                f"{error} hnnlib does not download {self.name}, and expects this in {data_dir} "
                f"(symbolic links work too):\n{self.layout}"
            ) from None
        except OSError as error:
            raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from None


def _few_shot(name: str, **sizes: int) -> LargeSet:
    layout = f"""\
  {name}/train/<class>/<image>, and likewise val/ and test/
or
  {name}/train.csv, val.csv and test.csv, with the header "filename,label"
  {name}/images/<filename>"""
    return LargeSet(name, list_few_shot, layout, sizes, few_shot=True)


LARGE_SETS = {
    large.name: large
    for large in (
        LargeSet(
            "imagenet",
            list_imagenet,
            _IMAGENET_LAYOUT,
            {"train": 1_281_167, "test": 50_000},
        ),
        LargeSet(
            "imagenet_lt",
            list_imagenet_lt,
            _IMAGENET_LT_LAYOUT,
            {"train": 115_846, "val": 20_000, "test": 50_000},
        ),
        LargeSet(
            "clothing1m",
            list_clothing1m,
            _CLOTHING_LAYOUT,
            {"train": 1_000_000, "val": 14_313, "test": 10_526, "clean": 47_570},
        ),
        _few_shot("mini_imagenet", train=38_400, val=9_600, test=12_000),
        _few_shot("tiered_imagenet", train=448_695, val=124_261, test=206_209),
    )
}
