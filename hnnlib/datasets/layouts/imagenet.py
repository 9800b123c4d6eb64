"""ImageNet (Deng et al., 2009) and its long-tailed subset ImageNet-LT (Liu et al., 2019)."""

from pathlib import Path

from hnnlib.datasets.layouts.listing import Files, Listing, read_class_folders
from hnnlib.datasets.layouts.lists import read_numbered_paths
from hnnlib.datasets.user.reading import some_of
from hnnlib.errors import DataError

CLASSES = 1000

LAYOUT = """\
  imagenet/train/<class>/<image>
  imagenet/val/<class>/<image>   (the official validation images, sorted into class folders)"""
LONG_TAIL_LAYOUT = f"""\
  imagenet_lt/ImageNet_LT_train.txt, ImageNet_LT_val.txt and ImageNet_LT_test.txt,
    with lines such as "train/n01440764/n01440764_190.JPEG 0"
{LAYOUT}"""


def list_imagenet(folder: Path) -> Listing:
    """The official test labels are secret, so `val/` is the test set, as is usual."""
    train, test = read_class_folders(folder, "train"), read_class_folders(folder, "val")
    if unshared := sorted(set(train.labels) ^ set(test.labels)):
        raise DataError(f"{folder}: only one of train/ and val/ has {some_of(unshared)}.")
    return Listing(folder, {"train": train, "test": test}, tuple(sorted(set(train.labels))))


def list_imagenet_lt(folder: Path) -> Listing:
    """A class takes the name of its images' folder, and the place that its number gives it."""
    splits: dict[str, Files] = {}
    names: dict[int, str] = {}
    numbers: dict[str, int] = {}
    for split in ("train", "val", "test"):
        origin = folder / f"ImageNet_LT_{split}.txt"
        files = splits[split] = Files([], [], origin)
        for path, number in read_numbered_paths(origin, CLASSES).items():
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
