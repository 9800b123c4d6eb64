import weakref

import pytest
import torch
import torch.nn.functional as F

from hnnlib.datasets.batches import (
    BalancedDraws,
    Loader,
    joined,
    seeded_generator,
    shift_and_mirror,
)
from hnnlib.datasets.data import Split

CPU = torch.device("cpu")
SKEWED = Split(torch.arange(50.0)[:, None], (torch.arange(50) >= 45).long())


def test_an_epoch_has_every_sample_with_its_label_in_full_batches():
    batches = list(Loader(SKEWED, 16, CPU).epoch(seeded_generator(0)))
    assert [len(batch.x) for batch in batches] == [16] * 4
    assert torch.cat([batch.x for batch in batches]).unique().equal(torch.arange(50.0))
    assert all(batch.y.equal((batch.x[:, 0] >= 45).long()) for batch in batches)


def test_validation_draws_are_balanced_and_fixed_by_their_index():
    draws = BalancedDraws(SKEWED, 2000, CPU, seed=0)
    assert draws[3][1].float().mean() == pytest.approx(0.5, abs=0.04)
    assert draws[3][0].equal(draws[3][0]) and not draws[3][0].equal(draws[4][0])


@pytest.mark.parametrize("mirror", [False, True])
def test_augmentation_gives_every_padded_crop_and_nothing_else(mirror):
    image = torch.rand(3, 8, 10, generator=seeded_generator(0))
    crops = [F.pad(image, (1,) * 4)[:, i : i + 8, j : j + 10] for i in range(3) for j in range(3)]
    crops += [crop.flip(2) for crop in crops] if mirror else []
    views = shift_and_mirror(image.expand(300, -1, -1, -1), seeded_generator(0), mirror)
    assert views.unique(dim=0).equal(torch.stack(crops).unique(dim=0))


def test_outputs_are_joined_as_by_cat_and_none_is_kept():
    whole, alive = torch.arange(30).view(10, 3), []

    def parts():
        for part in whole.split(3):
            assert sum(kept() is not None for kept in alive) <= 1
            alive.append(weakref.ref(made := part.clone()))
            yield made

    torch.testing.assert_close(joined(parts(), 10), whole)
