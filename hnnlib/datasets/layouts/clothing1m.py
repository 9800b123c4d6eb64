"""Clothing1M (Xiao et al., 2015): a million noisy labels, and three small clean sets."""

from pathlib import Path

from hnnlib.datasets.layouts.listing import Files, Listing
from hnnlib.datasets.layouts.lists import read_numbered_paths, read_paths
from hnnlib.datasets.user.reading import quoted
from hnnlib.errors import DataError

CLASSES = tuple(
    "T-Shirt Shirt Knitwear Chiffon Sweater Hoodie Windbreaker Jacket Downcoat Suit Shawl "  # noqa: SIM905
    "Dress Vest Underwear".split()
)

LAYOUT = """\
  clothing1m/noisy_label_kv.txt and clean_label_kv.txt, with lines such as "images/0/00/a.jpg 13"
  clothing1m/noisy_train_key_list.txt, clean_train_key_list.txt, clean_val_key_list.txt and
    clean_test_key_list.txt, with lines such as "images/0/00/a.jpg"
  clothing1m/images/..."""

#: Each split's kind of label, and its name in the files.
_SPLITS = {
    "train": ("noisy", "train"),
    "val": ("clean", "val"),
    "test": ("clean", "test"),
    "clean": ("clean", "train"),
}


def list_clothing1m(folder: Path) -> Listing:
    labels = {
        kind: read_numbered_paths(folder / f"{kind}_label_kv.txt", len(CLASSES))
        for kind in ("noisy", "clean")
    }
    splits = {}
    for split, (kind, name) in _SPLITS.items():
        origin = folder / f"{kind}_{name}_key_list.txt"
        lines = read_paths(origin)
        for path, line in lines.items():
            if path not in labels[kind]:
                raise DataError(
                    f"{origin}, line {line}: {quoted(path)} has no label in {kind}_label_kv.txt."
                )
        splits[split] = Files(list(lines), [CLASSES[labels[kind][path]] for path in lines], origin)
    note = (
        "EMLC and GenKL, as published, start from torchvision's ResNet-50 and crop 224 pixels out "
        "of 256, and EMLC gives clean images AutoAugment. Here pretrained weights are timm's "
        "a1_in1k, with its test crop, and training crops take as little as 8% of the area."
    )
    return Listing(folder, splits, CLASSES, [note])
