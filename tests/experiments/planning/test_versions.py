from dataclasses import replace

import pytest

from hnnlib.backbones.registry import BACKBONES
from hnnlib.experiments.planning import defaults, plan, versions
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.planning.settings import Settings
from hnnlib.objectives.drw import DRW

RUNS = {
    "flat": {"geometry": "euclidean", "method": "sgd"},
    "flat sam": {"geometry": "euclidean", "method": "learned"},
    "sgd": {"method": "sgd", "imbalance": 10, "objective": "drw"},
    "learned": {"method": "learned", "backbone": "none"},
    "paper": {"method": "paper", "noise": 0.2},
    "joint": {"method": "joint", "augment": True},
}


def names():
    return {name: make_plan(settings).id for name, settings in RUNS.items()}


def renamed(before):
    return [name for name, now in names().items() if now != before[name]]


@pytest.mark.parametrize(
    ("part", "users"),
    [
        ("head", ["sgd", "learned", "paper", "joint"]),
        ("sam", ["flat sam", "learned", "paper", "joint"]),
        ("learner", ["learned"]),
        ("paper", ["paper"]),
        ("joint", ["joint"]),
        ("augmentation", ["joint"]),
        ("imbalance", ["sgd"]),
        ("noise", ["paper"]),
    ],
)
def test_a_new_version_renames_the_runs_that_use_the_part(part, users, monkeypatch):
    before, old = names(), versions.PARTS[part]
    monkeypatch.setitem(versions.PARTS, part, old._replace(version=old.version + 1))
    assert renamed(before) == users


def test_an_objective_a_backbone_and_the_loop_have_versions_too(monkeypatch):
    before = names()
    monkeypatch.setattr(DRW, "version", 99)
    assert renamed(before) == ["sgd"]
    monkeypatch.setitem(BACKBONES, "none", replace(BACKBONES["none"], version=99))
    assert renamed(before) == ["sgd", "learned"]
    monkeypatch.setattr(versions, "ALGORITHM_VERSION", 99)
    assert renamed(before) == list(RUNS)


def test_a_changed_default_is_not_served_the_old_defaults_run(monkeypatch):
    before = make_plan({}).id

    class Later(Settings):
        momentum: float = 0.5

    monkeypatch.setattr(plan, "Settings", Later)
    monkeypatch.setattr(defaults, "Settings", Later)
    assert make_plan({}).id != before == make_plan({"momentum": 0.9}).id
    assert versions.IMPLIED_SETTINGS.keys() == Settings.model_fields.keys() - {"dataset"}
