"""Seeded N-way K-shot episodes."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hnnlib.datasets.batches import seeded_generator
from hnnlib.datasets.user.reading import some_of
from hnnlib.errors import DataError

#: Episodes are drawn this many at a time, which bounds the memory of the draw.
_BLOCK = 50


class EpisodeSampler:
    """Draws sample indices of shape (episodes, ways, shots + queries), with the supports first.

    An episode repeats no class and no sample. With the same seed, more shots keep the same
    classes and queries, and add to the supports.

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
        """The first episodes of a sequence that is the same for every run on this split."""
        blocks = range(0, episodes, _BLOCK)
        drawn = [self.draw(_BLOCK, seeded_generator("episodes", self.split, at)) for at in blocks]
        return torch.cat(drawn)[:episodes]

    def targets(self, episodes: int) -> Tensor:
        """The way of each query, in the order of the heads' logits."""
        return torch.arange(self.ways).repeat_interleave(self.queries).repeat(episodes)
