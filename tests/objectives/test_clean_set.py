from dataclasses import replace

import pytest
import torch
from support.baselines import build, clusters, generator, toy_data


@pytest.mark.parametrize("name", ["emlc", "genkl"])
def test_the_clean_set_is_the_validation_split_unless_the_data_has_its_own(name):
    data, own = toy_data(), clusters([2, 2, 2], seed=7)
    objective, _ = build(name, data)
    assert objective.clean is data.val
    assert "optimistic" in objective.labels()[0]
    objective, _ = build(name, replace(data, extra={"clean": own}))
    assert objective.clean is own
    assert objective.labels() == ()


def test_clean_batches_cycle_through_fresh_shuffles():
    objective, _ = build("emlc", batch_size=4)
    batches = list(objective.clean_batches(7, generator()))
    assert [len(batch.y) for batch in batches] == [4] * 7
    first, second = (torch.cat([b.x[:, 0] for b in part]) for part in (batches[:3], batches[3:6]))
    assert sorted(first) == sorted(second) == sorted(objective.clean.inputs[:, 0])
    assert not torch.equal(first, second)
