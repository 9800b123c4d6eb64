"""Few-shot data: splits with no class in common, and the episodes that are drawn from them.

An episode is a small task with `ways` classes. Each class has `shots` labelled samples, its
supports, and `queries` samples to be classified.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hnnlib.datasets.batches import seeded_generator
from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.images import ImageFiles
from hnnlib.datasets.user.reading import some_of
from hnnlib.errors import DataError

#: The share of classes that validation and test each get, where the source names none.
HELD_OUT_SHARE = 0.2
_USUAL_WAYS = 5

#: Episodes are drawn this many at a time, which bounds the memory of the draw.
_BLOCK = 50


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: The held-out classes of CIFAR-FS (Bertinetto et al., 2019) and FC100 (Oreshkin et al., 2018).
CIFAR100_SPLITS = {
    "cifar_fs": {
        "val": _names(
            "beaver beetle butterfly camel cattle crab crocodile flatfish lamp maple_tree "
            "motorcycle otter sea shark television tractor"
        ),
        "test": _names(
            "baby bed bicycle chimpanzee fox leopard man pickup_truck plain poppy rocket rose "
            "snail sweet_pepper table telephone wardrobe whale woman worm"
        ),
    },
    "fc100": {
        "val": _names(
            "bear leopard lion tiger wolf camel cattle chimpanzee elephant kangaroo "
            "crab lobster snail spider worm hamster mouse rabbit shrew squirrel"
        ),
        "test": _names(
            "beaver dolphin otter seal whale bee beetle butterfly caterpillar cockroach "
            "fox porcupine possum raccoon skunk baby boy girl man woman"
        ),
    },
}


def split_by_class(data: Data, seed: int) -> Data:
    """Pool all the samples, and split them again so that each class is in one split only.

    The data set may name its held-out classes. Otherwise they are drawn at random. Classes are
    renumbered: those for training come first, then those for validation, then those for testing.
    """
    held_out, notes = data.held_out_classes, data.notes
    if not held_out:
        held_out = _draw_held_out(data.classes, seed)
        notes += (
            f"All samples were pooled and split by class with split_seed={seed}: the last "
            f"{len(held_out['test'])} classes are for testing, and the same number before them for "
            "validation.",
        )
    roles = torch.tensor(
        [(n in held_out["val"]) + 2 * (n in held_out["test"]) for n in data.classes]
    )
    order = roles.argsort(stable=True)
    pool = _pooled([split for split in (data.train, data.val, data.test) if split is not None])
    renumbered = Split(pool.inputs, order.argsort()[pool.labels])
    train, val, test = (
        renumbered.take((roles[pool.labels] == role).nonzero().flatten()) for role in range(3)
    )
    return replace(
        data,
        train=train,
        val=val,
        test=test,
        classes=tuple(data.classes[number] for number in order.tolist()),
        extra={},
        notes=notes,
        held_out_classes=held_out,
    )


def _draw_held_out(classes: tuple[str, ...], seed: int) -> dict[str, frozenset[str]]:
    if len(classes) < 6:
        raise DataError(
            f"Few-shot learning needs at least 6 classes, two each for training, validation and "
            f"testing, but this data set has {len(classes)}."
        )
    count = max(round(HELD_OUT_SHARE * len(classes)), min(_USUAL_WAYS, len(classes) // 3))
    shuffled = [classes[number] for number in np.random.RandomState(seed).permutation(len(classes))]
    return {"val": frozenset(shuffled[:count]), "test": frozenset(shuffled[count : 2 * count])}


def _pooled(splits: list[Split]) -> Split:
    labels = torch.cat([split.labels for split in splits])
    files = [split.inputs for split in splits if isinstance(split.inputs, ImageFiles)]
    if files:
        paths = [path for part in files for path in part.paths]
        pool = ImageFiles(paths, files[0].size, jitter=files[0].jitter)
        pool.framing = files[0].framing
        if seals := [part.seals for part in files if part.seals is not None]:
            pool.seals = np.concatenate(seals)
        return Split(pool, labels)
    return Split(torch.cat([torch.as_tensor(split.inputs) for split in splits]), labels)


class EpisodeSampler:
    """Draws episodes, as indices of shape (episodes, ways, shots + queries), supports first.

    An episode repeats no class and no sample. With the same seed and more shots, an episode keeps
    its classes and queries, and gains supports.

    >>> labels = torch.arange(3).repeat(4)
    >>> sampler = EpisodeSampler(labels, ("a", "b", "c"), "train", ways=2, shots=1, queries=2)
    >>> sampler.draw(10, torch.Generator()).shape, sampler.targets(1)
    (torch.Size([10, 2, 3]), tensor([0, 0, 1, 1]))
    """

    def __init__(
        self,
        labels: Tensor,
        classes: tuple[str, ...],
        split: str,
        *,
        ways: int,
        shots: int,
        queries: int,
    ) -> None:
        self.split, self.ways, self.shots, self.queries = split, ways, shots, queries
        present, counts = labels.unique(return_counts=True)
        if len(present) < ways:
            raise DataError(
                f"ways={ways} needs that many classes in each split, but the {split} split has "
                f"{len(present)} of the {len(classes)} classes. Lower ways, or add classes."
            )
        if small := [classes[number] for number in present[counts < shots + queries].tolist()]:
            raise DataError(
                f"shots={shots} and queries={queries} need {shots + queries} samples of every "
                f"class, but the {split} split has as few as {int(counts.min())} of "
                f"{some_of(small)}. Lower queries or shots, or add samples."
            )
        by_class = list(labels.argsort(stable=True).split(counts.tolist()))
        self.members = pad_sequence(by_class, batch_first=True, padding_value=-1)

    def draw(self, episodes: int, generator: torch.Generator) -> Tensor:
        classes = torch.rand(episodes, len(self.members), generator=generator).topk(self.ways)
        members = self.members[classes.indices]
        keys = torch.rand(members.shape, generator=generator).masked_fill_(members < 0, -1)
        return members.gather(-1, keys.topk(self.shots + self.queries).indices.flip(-1))

    def fixed(self, episodes: int) -> Tensor:
        """Return the first episodes of a sequence that is the same for every run on this split."""
        blocks = range(0, episodes, _BLOCK)
        drawn = [self.draw(_BLOCK, seeded_generator("episodes", self.split, at)) for at in blocks]
        return torch.cat(drawn)[:episodes]

    def targets(self, episodes: int) -> Tensor:
        """Return each query's class, from 0 to `ways` − 1, in the order of the heads' logits."""
        return torch.arange(self.ways).repeat_interleave(self.queries).repeat(episodes)
