"""torchvision's classification sets that come with their own splits."""

import re
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from hnnlib.datasets.data import Data
from hnnlib.datasets.images import ImageFiles
from hnnlib.datasets.request import Request
from hnnlib.datasets.user.samples import (
    class_names,
    from_samples,
    read_dataset,
    stacked,
    with_class_names,
)
from hnnlib.errors import MissingDataError

Keywords = dict[str, Any]


def _splits(**values: str) -> dict[str, Keywords]:
    return {name: {"split": value} for name, value in values.items()}


_BY_FLAG: dict[str, Keywords] = {"train": {"train": True}, "test": {"train": False}}
_TWO = _splits(train="train", test="test")
_THREE = _splits(train="train", val="val", test="test")


@dataclass(frozen=True)
class VisionSet:
    """How to open one of torchvision's data sets, and the defaults that suit it."""

    #: Its class in `torchvision.datasets`, and the keywords of that class for each split.
    reader: str
    splits: dict[str, Keywords]
    #: If the download fails, the user is told to fetch `files` from `site`, and to put them in the
    #: subfolder `folder` of `data_dir`.
    folder: str
    site: str
    files: str
    #: Whether a mirrored image keeps its label. Digits, letters and traffic signs do not.
    mirror: bool = False
    #: Whether a pretrained network's features suit it better than training from scratch.
    photos: bool = False
    options: Keywords = field(default_factory=dict)
    #: The default epochs for a network that trains on its pixels. Large, easy sets need few.
    epochs: int = 30

    def load(self, request: Request) -> Data:
        opened, splits = self._opened(request.data_dir), {}
        for name, dataset in opened.items():
            inputs, labels = _held_by(dataset) or read_dataset(dataset)
            splits[name] = stacked(inputs), labels
        data = from_samples(splits, f"torchvision:{self.reader}", request)
        for split in (data.train, data.val, data.test):
            if split is not None and isinstance(split.inputs, ImageFiles):
                split.inputs.mirror = self.mirror
        # MNIST calls its class 7 "7 - seven".
        names = [re.sub(r"^(\d) - \w+$", r"\1", name) for name in class_names(opened["train"])]
        return replace(with_class_names(data, names), mirror=self.mirror)

    def _opened(self, data_dir: Path) -> dict[str, Any]:
        from torchvision import datasets  # slow to import

        def open_all(**download: bool) -> dict[str, Any]:
            reader, options = getattr(datasets, self.reader), self.options | download
            return {name: reader(data_dir, **own, **options) for name, own in self.splits.items()}

        with ExitStack() as held:
            with suppress(OSError):  # a folder that cannot be written may still be read
                data_dir.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(data_dir / f".{self.reader}.lock"))
            try:
                return open_all()
            except Exception as error:  # each class fails in its own way on a damaged file
                cause = error
            try:
                if self.site:
                    return open_all(download=True)
            except Exception as error:
                cause = error
        origin = f"from {self.site}" if self.site else "from its authors"
        raise MissingDataError(
            f"{self.reader} is missing or damaged, and could not be downloaded "
            f"({' '.join(str(cause).split())}). Fetch {', '.join(self.files.split())} {origin}, "
            f"and put {'them' if ' ' in self.files else 'it'} in {data_dir / self.folder}, in "
            "place of any earlier copy, packed or unpacked."
        )


def _held_by(dataset: Any) -> tuple[Any, Any] | None:
    """Return the pixels or paths that a data set holds, and its labels, or None if it hides them.

    This is much faster than indexing the data set, which decodes its images one by one.
    """
    if hasattr(dataset, "data"):
        labels = np.asarray(dataset.labels if hasattr(dataset, "labels") else dataset.targets)
        pixels = np.asarray(dataset.data)
        upright = pixels.swapaxes(1, 2) if type(dataset).__name__ == "EMNIST" else pixels
        # QMNIST's labels have further columns, such as the writer. The first is the class.
        return upright, labels.reshape(len(labels), -1)[:, 0]
    if hasattr(dataset, "_images"):
        return dataset._images, dataset._labels
    if hasattr(dataset, "_samples"):
        return [x for x, _ in dataset._samples], [y for _, y in dataset._samples]
    return None


def _like_mnist(reader: str, site: str, mirror: bool = False) -> VisionSet:
    kinds = "images-idx3", "labels-idx1"
    files = " ".join(f"{split}-{kind}-ubyte.gz" for split in ("train", "t10k") for kind in kinds)
    return VisionSet(reader, _BY_FLAG, f"{reader}/raw", site, files, mirror, epochs=5)


def _emnist(variant: str) -> VisionSet:
    place = "EMNIST/raw", "https://biometrics.nist.gov/cs_links/EMNIST/", "gzip.zip"
    return VisionSet("EMNIST", _BY_FLAG, *place, options={"split": variant}, epochs=5)


def _photos(*fields: Any, **options: Any) -> VisionSet:
    return replace(VisionSet(*fields), mirror=True, photos=True, options=options)


_OXFORD = "https://www.robots.ox.ac.uk/~vgg/data/"
_OPENAI = "https://openaipublic.azureedge.net/clip/data/"

VISION_SETS = {
    "mnist": _like_mnist("MNIST", "https://ossci-datasets.s3.amazonaws.com/mnist/"),
    "fashion_mnist": _like_mnist(
        "FashionMNIST", "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/", mirror=True
    ),
    "kmnist": _like_mnist("KMNIST", "http://codh.rois.ac.jp/kmnist/dataset/kmnist/"),
    "emnist": _emnist("balanced"),
    **{f"emnist_{n}": _emnist(n) for n in ("letters", "digits", "byclass", "bymerge", "mnist")},
    "qmnist": VisionSet(
        "QMNIST",
        _BY_FLAG,
        "QMNIST/raw",
        "https://raw.githubusercontent.com/facebookresearch/qmnist/master/",
        "qmnist-train-images-idx3-ubyte.gz qmnist-train-labels-idx2-int.gz "
        "qmnist-test-images-idx3-ubyte.gz qmnist-test-labels-idx2-int.gz",
        epochs=5,
    ),
    "usps": VisionSet(
        "USPS",
        _BY_FLAG,
        "",
        "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass/",
        "usps.bz2 usps.t.bz2",
    ),
    "svhn": VisionSet(
        "SVHN",
        _TWO,
        "",
        "http://ufldl.stanford.edu/housenumbers/",
        "train_32x32.mat test_32x32.mat",
        epochs=5,
    ),
    "gtsrb": VisionSet(
        "GTSRB",
        _TWO,
        "gtsrb",
        "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/",
        "GTSRB-Training_fixed.zip GTSRB_Final_Test_Images.zip GTSRB_Final_Test_GT.zip",
    ),
    "fer2013": VisionSet("FER2013", _TWO, "fer2013", "", "fer2013.csv", mirror=True),
    "rendered_sst2": VisionSet(
        "RenderedSST2", _THREE, "", _OPENAI, "rendered-sst2.tgz", photos=True
    ),
    "stl10": _photos(
        "STL10", _TWO, "", "http://ai.stanford.edu/~acoates/stl10/", "stl10_binary.tar.gz"
    ),
    "flowers102": _photos(
        "Flowers102",
        _THREE,
        "flowers-102",
        f"{_OXFORD}flowers/102/",
        "102flowers.tgz imagelabels.mat setid.mat",
    ),
    "food101": _photos(
        "Food101", _TWO, "", "http://data.vision.ee.ethz.ch/cvl/", "food-101.tar.gz"
    ),
    "dtd": _photos("DTD", _THREE, "dtd", f"{_OXFORD}dtd/download/", "dtd-r1.0.1.tar.gz"),
    "oxford_iiit_pet": _photos(
        "OxfordIIITPet",
        _splits(train="trainval", test="test"),
        "oxford-iiit-pet",
        f"{_OXFORD}pets/data/",
        "images.tar.gz annotations.tar.gz",
    ),
    "fgvc_aircraft": _photos(
        "FGVCAircraft",
        _THREE,
        "",
        f"{_OXFORD}fgvc-aircraft/archives/",
        "fgvc-aircraft-2013b.tar.gz",
    ),
    "stanford_cars": _photos(
        "StanfordCars",
        _TWO,
        "stanford_cars",
        "",
        "devkit/ cars_train/ cars_test/ cars_test_annos_withlabels.mat",
    ),
    "country211": _photos(
        "Country211", _THREE | _splits(val="valid"), "", _OPENAI, "country211.tgz"
    ),
    "imagenette": _photos(
        "Imagenette",
        _splits(train="train", test="val"),
        "",
        "https://s3.amazonaws.com/fast-ai-imageclas/",
        "imagenette2.tgz",
    ),
    "places365": _photos(
        "Places365",
        _splits(train="train-standard", test="val"),
        "",
        "http://data.csail.mit.edu/places/places365/",
        "filelist_places365-standard.tar train_256_places365standard.tar val_256.tar",
        small=True,
    ),
    "pcam": _photos(
        "PCAM",
        _THREE,
        "pcam",
        "https://github.com/basveeling/pcam",
        " ".join(
            f"camelyonpatch_level_2_split_{split}_{part}.h5"
            for split in ("train", "valid", "test")
            for part in "xy"
        ),
    ),
}
