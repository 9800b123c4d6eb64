import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from hnnlib.errors import DataError, SettingsError
from hnnlib.measure.attacks import fgsm, pgd, robust_accuracy


def test_attacks_match_their_textbook_form_and_leave_the_model_alone():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 9), nn.BatchNorm1d(9), nn.Tanh(), nn.Linear(9, 4)).double()
    x, y = torch.rand(30, 6).double(), torch.randint(4, (30,))
    with torch.no_grad():
        one_step, seven_steps = fgsm(model, x, y, 0.2), pgd(model, x, y, 0.2)
    assert model.training and model[1].num_batches_tracked == 0 and model[0].weight.grad is None

    sign = torch.func.grad(lambda z: F.cross_entropy(model.eval()(z), y))
    assert_close(one_step, (x + 0.2 * sign(x).sign()).clamp(0, 1))
    z = x
    for _ in range(7):
        z = (x + (z + 0.05 * sign(z).sign() - x).clamp(-0.2, 0.2)).clamp(0, 1)
    assert_close(seven_steps, z)


@pytest.mark.parametrize("confidence", [1, 1e4])
@pytest.mark.parametrize("attack", [fgsm, pgd])
def test_a_linear_model_keeps_exactly_the_points_with_enough_margin(attack, confidence):
    torch.manual_seed(0)
    model = nn.Linear(5, 2, bias=False)
    model.weight.data *= confidence
    x = torch.randn(200, 5)
    normal = (model.weight[1] - model.weight[0]).detach()
    y = (x @ normal > 0).long()
    expected = 100 * ((x @ normal).abs() > 0.3 * normal.abs().sum()).double().mean().item()
    batches = zip(x.split(64), y.split(64), strict=True)
    assert 20 < expected < 80
    assert robust_accuracy(model, batches, 0.3, attack=attack, bounds=None) == pytest.approx(
        expected
    )


def test_bad_input_is_named():
    x, y = torch.tensor([[0.0, 2.0]]), torch.tensor([0])
    with pytest.raises(DataError, match="bounds=None"):
        fgsm(nn.Identity(), x, y, 0.1)
    with pytest.raises(DataError, match="uint8"):
        fgsm(nn.Identity(), x.byte(), y, 0.1)
    with pytest.raises(SettingsError, match="at least 0"):
        pgd(nn.Identity(), x, y, -0.1)
    with pytest.raises(DataError, match="empty"):
        robust_accuracy(nn.Identity(), [], 0.1)
