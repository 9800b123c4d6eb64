"""Real steps of the `paper` profile, with its own networks but tiny batches."""

import math

import pytest
import torch
from support import miniatures
from tqdm import tqdm

from hnnbook.experiments import COSTS, PAPERS_ITEMS
from hnnbook.listing import Parameters, list_runs
from hnnlib.datasets.sources import SOURCES
from hnnlib.experiments.folders import resolve_data_dir
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.loop import StageTrainer
from hnnlib.experiments.training.methods import make_stepping
from hnnlib.experiments.training.state import History
from hnnlib.experiments.training.views import load_data

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")
CIFAR_FOLDERS = {"cifar10": "cifar-10-batches-py", "cifar100": "cifar-100-python"}
DATA = ("dataset", "imbalance", "shots")
ARM = ("geometry", "method", "rescale_gradient")


def covering_runs():
    """Each network meets each of its objectives under SGD and under the paper's method.

    Each data set and head comes up. tests/objectives tries every head with every objective.
    """
    seen, given = set(), Parameters(profile="paper", seeds=0)
    experiments = [item.experiment for name, item in PAPERS_ITEMS.items() if name not in COSTS]
    for entry in (entry for each in experiments for entry in list_runs(each, given)):
        run = entry.settings
        network, objective, method = run["backbone"], run.get("objective", "ce"), run["method"]
        data, arm = (tuple(run[name] for name in names if name in run) for names in (DATA, ARM))
        covers = {(network, objective, method), data, arm}
        if not (entry.is_control or covers <= seen):
            seen |= covers
            yield pytest.param(run, id="-".join(map(str, (network, objective, *data, *arm))))


@pytest.fixture(scope="module")
def miniature_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    miniatures.imagenet(folder)
    miniatures.clothing1m(folder)
    miniatures.few_shot(folder / "mini_imagenet", lists=True)
    miniatures.few_shot(folder / "tiered_imagenet", lists=False)
    return folder


def shrunk(run, miniature_dir):
    changes = {"batch_size": 2, "max_epoch_steps": 1, "pretrained": False, "device": "cpu"}
    changes["learner_options"] = run.get("learner_options", {}) | {"every": 1}
    if run.get("objective") == "genkl":
        changes["objective_options"] = run["objective_options"] | {"teachers": 1}
    if SOURCES[run["dataset"]].few_shot:
        changes |= {"data_dir": miniature_dir, "image_size": 16, "ways": 2, "queries": 1}
    elif SOURCES[run["dataset"]].streams:
        # At 32 pixels, BatchNorm's last layers would see only two values each.
        changes |= {"data_dir": miniature_dir, "image_size": 40}
    elif not (resolve_data_dir(None) / CIFAR_FOLDERS[run["dataset"]]).is_dir():
        pytest.skip(f"{run['dataset']} is absent")
    else:
        changes["train_size"] = 200
    return run | changes


@pytest.mark.parametrize("run", list(covering_runs()))
def test_every_stage_takes_a_step(miniature_dir, run):
    plan = make_plan(shrunk(run, miniature_dir))
    objective = make_objective(plan.settings, load_data(plan, CPU)[0], CPU)
    updates = 0
    for stage in objective.stages():
        stage.begin()
        trainer = StageTrainer(objective, stage, make_stepping(plan.settings))
        weight = stage.trainable()[0]
        before = weight.detach().clone()
        loss = trainer.train_epoch(0, History(), tqdm(disable=True))
        assert math.isfinite(loss)
        assert weight.isfinite().all()
        assert weight.grad.any() or loss == 0  # squared distances can settle an easy episode
        assert not torch.equal(weight, before)
        assert not trainer.counts()["skipped_steps"]
        updates += trainer.counts().total()
        if stage.name.startswith("teacher"):
            stage.end()  # its votes are the student's labels
    assert bool(updates) == (run["method"] in ("paper", "learned"))
