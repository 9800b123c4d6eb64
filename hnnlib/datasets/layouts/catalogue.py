"""Each large set's reader, layout and published size."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.images import ImageFiles
from hnnlib.datasets.layouts import clothing1m, few_shot_sets, imagenet
from hnnlib.datasets.layouts.listing import Listing
from hnnlib.errors import DataError, MissingDataError

#: The colour jitter of Khrulkov et al.'s few-shot training.
FEW_SHOT_JITTER = 0.4


@dataclass(frozen=True)
class LargeSet:
    #: Also the name of its folder in `data_dir`.
    name: str
    list_files: Callable[[Path], Listing]
    layout: str
    #: The number of images, and of classes, in each split of the published set.
    sizes: dict[str, tuple[int, int]]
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
        for name, files in listing.splits.items():
            if len(files.paths) != self.sizes[name][0]:
                yield (
                    f"The {name} split has {len(files.paths):,} images, "
                    f"where the published {self.name} has {self.sizes[name][0]:,}."
                )
        tested = set(listing.splits["test"].paths)
        for name, files in listing.splits.items():
            if name != "test" and (shared := len(tested.intersection(files.paths))):
                yield f"The {name} split has {shared:,} of the test images."

    @contextmanager
    def _explained(self, data_dir: Path) -> Iterator[None]:
        try:
            yield
        except MissingDataError as error:
            raise MissingDataError(
                f"{error} hnnlib does not download {self.name}, and expects this in {data_dir} "
                f"(links will do):\n{self.layout}"
            ) from None
        except OSError as error:
            raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from None


def _few_shot(name: str, **sizes: tuple[int, int]) -> LargeSet:
    return LargeSet(
        name, few_shot_sets.list_few_shot, few_shot_sets.layout(name), sizes, few_shot=True
    )


LARGE_SETS = {
    large.name: large
    for large in (
        LargeSet(
            "imagenet",
            imagenet.list_imagenet,
            imagenet.LAYOUT,
            {"train": (1_281_167, 1000), "test": (50_000, 1000)},
        ),
        LargeSet(
            "imagenet_lt",
            imagenet.list_imagenet_lt,
            imagenet.LONG_TAIL_LAYOUT,
            {"train": (115_846, 1000), "val": (20_000, 1000), "test": (50_000, 1000)},
        ),
        LargeSet(
            "clothing1m",
            clothing1m.list_clothing1m,
            clothing1m.LAYOUT,
            {
                "train": (1_000_000, 14),
                "val": (14_313, 14),
                "test": (10_526, 14),
                "clean": (47_570, 14),
            },
        ),
        _few_shot("mini_imagenet", train=(38_400, 64), val=(9_600, 16), test=(12_000, 20)),
        _few_shot("tiered_imagenet", train=(448_695, 351), val=(124_261, 97), test=(206_209, 160)),
    )
}
