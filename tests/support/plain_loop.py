"""The loop that a trainer's weights and c must agree with."""

from functools import partial

import torch
import torch.nn.functional as F

import hnnlib

LEARNER = {"every": 2}


def train_plainly(model, loss, steps, val, dtype=None, learner=LEARNER, **sam):
    """`steps` holds, for each optimiser step, its batches. `loss` gives one's share."""
    sgd = torch.optim.SGD(model.train().parameters(), 0.1, 0.9)
    optimizer = hnnlib.SAM(sgd, model, **sam)
    learner = hnnlib.CurvatureLearner(model, F.cross_entropy, val, optimizer, **learner)
    autocast = partial(torch.autocast, "cpu", dtype, enabled=dtype is not None)

    def closure(batches):
        for batch in batches:
            with autocast():
                value = loss(batch, batches)
            (sam["scaler"].scale(value) if "scaler" in sam else value).backward()

    for batches in steps:
        optimizer.step(partial(closure, batches))
        with autocast():
            learner.step(*learner.unpack(batches[-1]))
    assert 1 not in learner.curvatures.values()
    return model.state_dict()


def in_groups(batches, size):
    return [batches[start : start + size] for start in range(0, len(batches), size)]
