import pytest
import torch
from support.baselines import generator
from torch import nn

from hnnlib.objectives.evaluation import Evaluation
from hnnlib.objectives.selection import BestWeights, Plateau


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
