from dataclasses import replace

import pytest
import torch
from support.baselines import build, clusters, generator, toy_data
from torch import nn

from hnnlib.objectives.base import Evaluation
from hnnlib.objectives.clean_set import BestWeights, Plateau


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


def test_the_latest_of_the_best_epochs_is_restored_also_from_a_checkpoint():
    model = nn.Linear(1, 1)
    best, resumed = BestWeights(model), BestWeights(model)
    for epoch, accuracy in enumerate([10.0, 30.0, 30.0, 20.0]):
        model.bias.data.fill_(epoch)
        best.offer(model, Evaluation({"accuracy": accuracy}))
    resumed.load_state_dict(best.state_dict())
    resumed.offer(model, Evaluation({"accuracy": 25.0}))
    resumed.restore(model)
    assert model.bias.item() == 2


@pytest.mark.parametrize("patience", [0, 3])
def test_the_rate_falls_when_torchs_scheduler_would_lower_it(patience):
    optimizer = torch.optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
    peer = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=patience, eps=0)
    plateau = Plateau()
    for loss in (torch.rand(25, generator=generator()) + torch.linspace(2, 1, 25)).tolist():
        peer.step(loss)
        plateau.observe(Evaluation({"nll": loss}), patience)
        assert plateau.factor.item() == pytest.approx(optimizer.param_groups[0]["lr"], 1e-5, 0)
    assert plateau.factor < 1
    resumed = Plateau()
    resumed.load_state_dict(plateau.state_dict())
    assert resumed.host_factor == plateau.host_factor == plateau.factor.item()
