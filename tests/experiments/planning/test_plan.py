import hashlib
import inspect
import json

import pytest
import torch

from hnnlib.errors import MissingDataError, SettingsError
from hnnlib.experiments.planning.learner_constants import LearnerOptions
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.optim import CurvatureLearner


def name(**settings):
    return make_plan(settings).id


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"method": "lerned"}, "Did you mean 'learned'"),
        ({"backbone": "convent"}, "Did you mean 'convnet'"),
        ({"device": "cdua"}, "Did you mean 'cuda'"),
        ({"learner_options": {"dampening": 1}}, "Did you mean 'damping'"),
        ({"learner_options": {"every": "often"}}, r"learner_options\['every'\]"),
        ({"learner_options": {"every": 0}}, "learner_options: every must be positive"),
        ({"learner_options": {"sharpness_order": -1}}, "sharpness_order must be"),
        ({"learner_options": {"guard": 1}, "method": "paper"}, "needs method='learned'"),
        ({"learning_rate": 0.1}, "Did you mean 'lr'"),
        ({"curvature": 0.1}, "Did you mean 'c'"),
        ({"device": "gpu"}, "Did you mean 'cuda'"),
        ({"clip": None}, "pass geometry='hnn'"),
        ({"split_seed": 2**32}, "split_seed=4294967296 is not valid"),
        ({"epochs": "many"}, "epochs='many' is not valid"),
        ({"epochs": 2.5}, "epochs=2.5 is not valid"),
        ({"epochs": True}, "cannot be True or False"),
        ({"lr": float("nan")}, "lr=nan is not valid"),
        ({"c": -1}, "pass c=1"),
        ({"c": 0, "method": "paper"}, "can never leave c=0"),
        ({"lr_decay": "step"}, "go together"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(SettingsError, match=message):
        make_plan(settings)


def test_a_misspelt_data_set_is_not_replaced_by_another():
    with pytest.raises(MissingDataError, match="Did you mean 'cifar100'"):
        make_plan({"dataset": "cifar-100"})


def test_papermills_text_means_what_it_says():
    assert name(c="1e-3", augment="false", milestones="[0.5, 0.75]") == name(
        c=0.001, augment=False, milestones=(0.5, 0.75)
    )
    assert name(milestones=0.5) == name(milestones=[0.5])


def test_a_run_can_give_every_plain_keyword_of_the_learner():
    parameters = inspect.signature(CurvatureLearner).parameters.values()
    keywords = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
    assert set(LearnerOptions.model_fields) == keywords - {"val_criterion", "unpack", "curvatures"}


def test_a_device_may_be_torchs_own():
    assert make_plan({"device": torch.device("cpu")}).execution.device == "cpu"


def test_where_a_run_happens_and_what_has_no_effect_do_not_name_it(tmp_path):
    assert name() == name(device="cpu", data_dir=tmp_path, results_dir=tmp_path, progress=True)
    assert name() == name(c=1, backbone="mlp")
    assert name(method="sgd") == name(method="sgd", rho=0.2)
    assert name(geometry="euclidean") == name(geometry="euclidean", method="sam", c=3)


def test_what_has_an_effect_names_a_run():
    changes = [{}, {"seed": 1}, {"c": 0.5}, {"dataset": "cifar10"}, {"dataset": "cifar100"}]
    changes += [{"learner_options": {"guard": None}}, {"learner_options": {"guard": 1.0}}]
    assert len({name(**change) for change in changes}) == len(changes)


def test_a_name_hashes_only_the_settings_that_differ_from_their_fixed_defaults():
    """So a setting that is added later renames no run."""
    resolved = {"backbone": "convnet", "c": 1.0, "epochs": 10, "batch_size": 64, "lr": 0.1}
    resolved |= {"optimizer": "sgd", "lr_decay": "cosine", "warmup": 0.05, "weight_decay": 5e-4}
    resolved |= {"augment": True, "rho": 0.05, "method": "sam"}
    identity = json.dumps(
        [1, "cifar100:eb9058c3a382ffc7106e4002c42a8d85", resolved], sort_keys=True
    )
    found = name(dataset="cifar100", epochs=10, method="sam")
    assert found == hashlib.sha256(identity.encode()).hexdigest()[:16]
