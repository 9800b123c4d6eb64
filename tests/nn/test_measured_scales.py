"""A plain head takes its scales from the first batch that it trains on."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from hnnlib import HyperbolicHead

Y = torch.arange(30) % 3
X = torch.eye(3)[Y] + 0.2 * torch.randn(30, 3, generator=torch.Generator().manual_seed(0))


def head(**options):
    torch.manual_seed(0)
    return HyperbolicHead(3, 3, clip=None, **options)


def trained(model, x):
    optimizer = torch.optim.SGD(model.parameters(), 0.05, 0.9)
    for _ in range(40):
        optimizer.zero_grad()
        (F.cross_entropy(model(x[:15]), Y[:15]) + F.cross_entropy(model(x[15:]), Y[15:])).backward()
        optimizer.step()
    return model(x)


@pytest.mark.parametrize("scale", [0.01, 100.0])
def test_it_trains_alike_on_features_of_any_radius(scale):
    found = trained(head(c=0.25 / scale**2).double(), scale * X.double())
    assert_close(found, trained(head(c=0.25).double(), X.double()), rtol=1e-4, atol=1e-4)
    assert found.argmax(1).equal(Y)


def test_features_that_start_short_and_grow_do_not_blow_it_up():
    last, layer = head(c=0.1), nn.Linear(3, 3, bias=False)
    nn.init.normal_(layer.weight, std=1e-3)
    assert F.cross_entropy(trained(nn.Sequential(layer, last), X), Y) < 0.1


def test_a_dummy_pass_in_evaluation_mode_sets_no_scale_from_its_input():
    model = head().eval()
    model(0.01 * X)
    assert_close(model.train()(X), head(shift_scale=0.1)(X))


def test_a_state_with_or_without_measured_scales_predicts_as_it_did():
    for source in (head(), head(shift_scale=0.1)):
        expected, loaded = trained(source, 5 * X), head()
        loaded.load_state_dict(source.state_dict())
        loaded(X)
        assert_close(loaded(5 * X), expected, rtol=0, atol=0)
