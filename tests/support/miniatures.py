"""Tiny copies of the large image sets, in their true layouts."""

import numpy as np
from PIL import Image


def picture(path, number):
    """A noisy image whose mean grey level is 20 times `number`, give or take a few."""
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.RandomState(list(path.name.encode())).randint(0, 16, (20, 24, 3))
    Image.fromarray((20 * number + noise).astype(np.uint8)).save(path, format="JPEG")


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def imagenet(data_dir):
    """Three classes, and the ImageNet-LT lists that take 4, 2 and 1 images of them."""
    lists = {"train": [], "val": [], "test": []}
    for number, name in enumerate(["n01440764", "n01443537", "n01484850"]):
        train = [f"train/{name}/{name}_{index}.JPEG" for index in range(5)]
        test = f"val/{name}/ILSVRC2012_val_{number:08}.JPEG"
        for path in [*train, test]:
            picture(data_dir / "imagenet" / path, number)
        for split, paths in [("train", train[: 4 >> number]), ("val", train[4:]), ("test", [test])]:
            lists[split] += [f"{path} {number}" for path in paths]
    for split, lines in lists.items():
        write_lines(data_dir / "imagenet_lt" / f"ImageNet_LT_{split}.txt", lines)


def clothing1m(data_dir):
    """Classes 0 to 2. Every noisy label is one too high, and clean images have both kinds."""
    root, noisy, clean = data_dir / "clothing1m", [], []
    sizes = {"noisy_train": 9, "clean_train": 6, "clean_val": 3, "clean_test": 3}
    for folder, (name, size) in enumerate(sizes.items()):
        paths = [f"images/{folder}/00/{index},{size}{folder}.jpg" for index in range(size)]
        write_lines(root / f"{name}_key_list.txt", paths)
        for index, path in enumerate(paths):
            picture(root / path, index % 3)
            noisy.append(f"{path} {index % 3 + 1}")
            clean += [f"{path} {index % 3}"] * name.startswith("clean")
    write_lines(root / "noisy_label_kv.txt", noisy)
    write_lines(root / "clean_label_kv.txt", clean)


def few_shot(root, *, lists, classes=2, images=6):
    """`classes` for each split, named 000, 001, ..., as CSV lists or as class folders."""
    for offset, split in enumerate(["train", "val", "test"]):
        rows = []
        for number in range(offset * classes, (offset + 1) * classes):
            for index in range(images):
                name = f"{number:03}{index:04}.jpg"
                picture(root / ("images" if lists else f"{split}/{number:03}") / name, number)
                rows.append(f"{name},{number:03}")
        if lists:
            write_lines(root / f"{split}.csv", ["filename,label", *rows])


def every_set(data_dir):
    imagenet(data_dir)
    clothing1m(data_dir)
    few_shot(data_dir / "mini_imagenet", lists=True)
    few_shot(data_dir / "tiered_imagenet", lists=False)
