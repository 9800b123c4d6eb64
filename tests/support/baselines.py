"""Objectives on a handful of samples, and plain formulas to check their losses by."""

import math

import torch

from hnnlib.datasets.data import Data, Split
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.loop import train
from hnnlib.experiments.training.methods import make_stepping
from hnnlib.experiments.training.state import History

PLAIN = {"geometry": "euclidean", "method": "sgd", "backbone": "none", "epochs": 2, "batch_size": 8}


def clusters(counts, shape=(6,), seed=0):
    """`counts[j]` samples around the j-th of some fixed centres."""
    labels = torch.repeat_interleave(torch.tensor(counts))
    centres = torch.randn(len(counts), *shape, generator=generator(99))
    spread = torch.randn(len(labels), *shape, generator=generator(seed))
    return Split(centres[labels] + 0.3 * spread, labels)


def toy_data(counts=(16, 4, 1), shape=(6,), clean=None):
    clean = clean or [4] * len(counts)
    splits = [clusters(sizes, shape, seed) for seed, sizes in enumerate([counts, clean, clean])]
    return Data(*splits, classes=tuple(map(str, range(len(counts)))))


def build(objective, data=None, options=None, **changes):
    """The untrained objective, and its settings."""
    given = PLAIN | {"objective": objective, "objective_options": options or {}} | changes
    settings = make_plan(given | {"augment": False}).settings
    return make_objective(settings, data or toy_data(), torch.device("cpu")), settings


def fit(objective, settings, observer=None):
    history = History()
    train(objective, make_stepping(settings), history, observers=[observer] if observer else [])
    return history


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


def copy_of(module):
    return {name: value.clone() for name, value in module.state_dict().items()}


def same(first, second):
    return all(torch.equal(value, second[name]) for name, value in first.items())


def nll(logits, label):
    """One sample's cross-entropy, from a list of floats."""
    return math.log(sum(map(math.exp, logits))) - logits[label]
