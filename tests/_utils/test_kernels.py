"""Layers whose fast kernels have no second derivative, and DDP's static graph."""

import copy
import socket

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import hnnlib
from hnnlib._utils.kernels import twice_differentiable
from hnnlib.measure.attacks import fgsm

Y = torch.arange(6) % 3


class Recurrent(nn.Module):
    def __init__(self, kind=nn.LSTM):
        super().__init__()
        self.first, self.rnn = nn.Linear(2, 2), kind(2, 4, batch_first=True)
        self.head = hnnlib.HyperbolicHead(4, 3)

    def forward(self, x):
        return self.head(self.rnn(self.first(x))[0][:, -1])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_cudnn_is_off_for_the_recurrence_alone(kind):
    flags = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            flags.append(torch.backends.cudnn.enabled)
            return func(*args, **kwargs or {})

    model, x = Recurrent(kind), torch.randn(6, 5, 2)
    with Watch(), twice_differentiable():
        model(x)
    assert flags[0] and not all(flags) and flags[-1] and torch.backends.cudnn.enabled


@pytest.mark.cuda
def test_an_lstm_on_a_gpu_is_measured_as_on_a_cpu():
    def results(model, x, y):
        optimizer = torch.optim.SGD(model.parameters())
        make = hnnlib.CurvatureLearner.as_printed
        slope = make(model, F.cross_entropy, [(x, y)], optimizer, every=1).step(x, y).value
        top = hnnlib.top_eigenvalues(lambda: F.cross_entropy(model(x), y), model.parameters(), 1)
        return slope.cpu(), top, fgsm(model, x, y, 0.1, bounds=None).cpu()

    given = Recurrent(), torch.randn(6, 5, 2), Y
    on_gpu = results(*(copy.deepcopy(part).cuda() for part in given))
    assert_close(on_gpu, results(*given), rtol=1e-2, atol=1e-4)


def test_sync_batch_norm_is_local_in_the_learners_passes(monkeypatch):
    def slope(model):
        optimizer = torch.optim.SGD(model.parameters())
        learner = hnnlib.CurvatureLearner.as_printed(model, F.cross_entropy, [(-x, Y)], optimizer)
        return [learner.step(x, Y) for _ in range(2)][-1].value

    x = torch.randn(6, 2)
    plain = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), hnnlib.HyperbolicHead(4, 3))
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain))
    monkeypatch.setattr(nn.SyncBatchNorm, "forward", lambda *_: pytest.fail("a collective"))
    assert_close(slope(synced), slope(plain))
    assert "forward" not in vars(synced[1])


def test_sam_steps_under_a_static_graph(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))  # the loopback
    plain, x = nn.Linear(2, 3), torch.randn(6, 2)
    dist.init_process_group("gloo", (tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        models = plain, DistributedDataParallel(copy.deepcopy(plain), static_graph=True)
        for model in models * 3:
            optimizer = hnnlib.SAM(torch.optim.SGD(model.parameters(), 0.1), model)
            optimizer.step(lambda model=model: F.cross_entropy(model(x), Y).backward())
        assert_close(list(models[1].parameters()), list(plain.parameters()))
    finally:
        dist.destroy_process_group()
