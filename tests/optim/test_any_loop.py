"""Batches of every form, copying and resuming, and the warnings that name a cause."""

import copy
import multiprocessing
import pickle
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from hnnlib import SAM, CurvatureLearner, HyperbolicHead

X = torch.randn(24, 4, generator=torch.Generator().manual_seed(1))
Y = torch.arange(24) % 3


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh(), HyperbolicHead(4, 3))


def learner_of(model, val, criterion=F.cross_entropy, **options):
    optimizer = SAM(torch.optim.SGD(model.parameters(), 0.1, 0.9), model)
    return CurvatureLearner(model, criterion, val, optimizer, **{"every": 1} | options)


def train(learner, steps):
    for _ in range(steps):
        learner.optimizer.step(lambda: F.cross_entropy(learner.model(X), Y).backward())
        learner.step(X, Y)
    return learner.model.state_dict()


class Around(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = network()


class TwoInputs(Around):
    def forward(self, left, right):
        return self.net(torch.cat([left, right], 1))


class OneDict(Around):
    def forward(self, batch):
        return self.net(torch.cat([batch["left"], batch["right"]], 1))


class OwnLoss(Around):
    def forward(self, pixels, labels=None):
        logits = self.net(pixels)
        return {"loss": F.cross_entropy(logits, labels), "logits": logits}


LEFT, RIGHT = X.chunk(2, 1)
FORMS = {
    "an index too": (network, (X, Y, Y), {}),
    "a dict": (network, {"image": X, "label": Y}, {}),
    "arguments": (TwoInputs, (LEFT, RIGHT, Y), {}),
    "nested arguments": (TwoInputs, ([LEFT, RIGHT], Y), {}),
    "keywords": (TwoInputs, {"right": RIGHT, "left": LEFT, "id": Y, "labels": Y}, {}),
    "the whole dict": (OneDict, {"left": LEFT, "right": RIGHT, "y": Y}, {}),
    "a dict as x": (OneDict, ({"left": LEFT, "right": RIGHT}, Y), {}),
    "logits in a dict": (OwnLoss, {"pixels": X, "labels": Y}, {}),
    "own loss": (OwnLoss, {"pixels": X, "labels": Y}, {"criterion": lambda out, _: out["loss"]}),
    "unpack": (network, {0: Y, 1: X}, {"unpack": lambda batch: (batch[1], batch[0])}),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_batch_of_any_usual_form_gives_a_pairs_estimate(form):
    make, batch, options = FORMS[form]
    learner = learner_of(make(), [batch], **options)
    expected = learner_of(network(), [(X, Y)]).step(X, Y).value
    assert_close(learner.step(*learner.unpack(batch)).value, expected)


def test_a_batch_that_the_model_does_not_take_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match="unpack="):
        learner_of(network(), [{"left": LEFT, "right": RIGHT, "y": Y}])


class ShuffledByPython:
    def __iter__(self):
        return iter(random.sample(range(24), 24))


LOADERS = {
    "shuffle": lambda: {"shuffle": True},
    "own generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(3)},
    "workers": lambda: {"shuffle": True, "num_workers": 1, "persistent_workers": True},
    "own sampler": lambda: {"sampler": ShuffledByPython()},
}


def shuffled(name="shuffle"):
    return DataLoader(TensorDataset(-X, Y), batch_size=8, **LOADERS[name]())


@pytest.mark.parametrize("name", LOADERS)
def test_resuming_with_a_shuffled_loader_gives_the_same_c(name):
    first, second = (learner_of(network(), shuffled(name)) for _ in range(2))
    train(first, 4)
    second.model.load_state_dict(first.model.state_dict())
    second.optimizer.load_state_dict(copy.deepcopy(first.optimizer.state_dict()))
    second.load_state_dict(first.state_dict())
    expected = train(first, 3)
    torch.manual_seed(99)
    assert_close(train(second, 3), expected, rtol=0, atol=0)


def test_a_dropped_learner_stops_its_loaders_workers_at_once():
    others = set(multiprocessing.active_children())
    learner = learner_of(network(), shuffled("workers"))
    train(learner, 1)
    (worker,) = set(multiprocessing.active_children()) - others
    del learner
    assert worker.exitcode == 0


def test_each_lap_is_shuffled_anew():
    seen = []
    learner = learner_of(network(), shuffled(), unpack=lambda b: seen.append(b[0]) or b)
    train(learner, 6)
    laps = torch.cat(seen[-6:]).chunk(2)
    assert not laps[0].equal(laps[1]) and laps[0].sort(0)[0].equal(laps[1].sort(0)[0])


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_of_a_learner_that_has_stepped_goes_on_alike_and_apart(copied):
    loader = shuffled("workers")
    learner = learner_of(network(), loader)
    train(learner, 2), list(loader)
    twin = copied(learner)
    assert_close(train(learner, 3), train(twin, 3), rtol=0, atol=0)
    assert twin.calls == 5 and twin.model is not learner.model


@pytest.mark.filterwarnings("error")
def test_validation_batches_of_one_sample_suit_batch_norm():
    learner = learner_of(network(), DataLoader(TensorDataset(X, Y)))
    raw = learner_of(network(), [(X[:1], Y[:1]), (X, Y)], calibrate=False)
    assert_close(learner.step(X, Y).value, raw.step(X, Y).value)


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        (X, 0 * Y + 2, "only one class, 2"),
        (X.where(X < 2, torch.nan), Y, "NaN or inf in val_batch"),
    ],
)
def test_a_faulty_validation_set_is_named_at_once(x, y, cause):
    with pytest.warns(RuntimeWarning, match=cause):
        learner_of(network(), DataLoader(TensorDataset(x, y), batch_size=24))


def test_a_nan_in_a_later_validation_batch_is_named():
    learner = learner_of(network(), [(X, Y), (X * torch.nan, Y)])
    train(learner, 2)
    with pytest.warns(RuntimeWarning, match="NaN or inf in val_batches"):
        assert learner.counts["non_finite"] == 1


def test_features_of_norm_zero_are_named_and_damping_is_not_blamed():
    with pytest.warns(RuntimeWarning) as caught:
        learner = learner_of(HyperbolicHead(4, 3), [(0 * X, Y)], estimator="direct")
        for _ in range(10):
            learner.step(0 * X, Y)
        assert learner.counts and learner.model.c == 1
    assert ["norm 0" in str(warning.message) for warning in caught] == [True, True]


@pytest.mark.parametrize(("fused", "steps"), [(False, 20), (True, 100)])
def test_many_skipped_steps_are_named(fused, steps):
    model = nn.Linear(4, 1)
    optimizer = SAM(torch.optim.SGD(model.parameters(), fused=fused), model)
    with pytest.warns(RuntimeWarning, match="skipped many steps") as caught:
        for step in range(steps):
            optimizer.step(lambda step=step: model(X / (step % 2)).sum().backward())
    assert len(caught) == 1


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("zeroed_by", ["model", "optimizer"])
def test_gradients_from_outside_the_closure_are_refused_every_time(zeroed_by, set_to_none):
    model = network()
    optimizer = SAM(torch.optim.SGD(model.parameters()), model)
    zero_grad = (model if zeroed_by == "model" else optimizer).zero_grad

    def closure():
        F.cross_entropy(model(X), Y).backward()

    for _ in range(2):
        optimizer.step(closure), optimizer.step(closure), zero_grad(set_to_none)
    closure()
    before = copy.deepcopy([model.state_dict(), model[0].weight.grad])
    for _ in range(2):
        with pytest.raises(RuntimeError, match="from outside SAM's closure"):
            optimizer.step(closure)
    assert_close([model.state_dict(), model[0].weight.grad], before, rtol=0, atol=0)
    zero_grad(set_to_none)
    optimizer.step(closure)
    assert optimizer.steps == 5


def test_an_interrupted_step_can_be_taken_again():
    def weights(interrupted):
        model = network()
        optimizer = SAM(torch.optim.SGD(model.parameters(), 0.1), model)
        if interrupted:
            with pytest.raises(ZeroDivisionError):
                optimizer.step(lambda: model(X).sum().backward() or 1 / 0)
        optimizer.step(lambda: F.cross_entropy(model(X), Y).backward())
        return list(model.parameters())

    assert_close(weights(True), weights(False), rtol=0, atol=0)
