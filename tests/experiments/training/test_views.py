from dataclasses import replace

import pytest
import torch

from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.splits import stratified_indices
from hnnlib.errors import SettingsError
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.views import load_data

CPU = torch.device("cpu")
LABELS = torch.arange(50_000) % 100


def load(**settings):
    """A stand-in for CIFAR-100, in which each sample's one feature is its position."""
    whole = Split(torch.arange(50_000.0).view(-1, 1), LABELS)
    source = Data(whole, None, whole.take(torch.arange(100)), tuple(map(str, range(100))))
    plan = make_plan({"dataset": "cifar100", "backbone": "none", **settings})
    plan = replace(plan, source=replace(plan.source, load=lambda _: source))
    return plan, *load_data(plan, CPU)


def positions(split):
    return split.inputs.flatten().long()


def test_without_views_the_split_is_the_stratified_one():
    _, data, _ = load()
    kept, held_out = stratified_indices(LABELS, 0.1, seed=0)
    assert torch.equal(positions(data.train), kept)
    assert torch.equal(positions(data.val), held_out)
    assert data.notes == ()


def test_validation_is_held_out_of_the_long_tail():
    _, data, _ = load(imbalance=100)
    assert len(set(positions(data.train).tolist() + positions(data.val).tolist())) == 10_847
    assert data.val.class_counts(100)[[0, 99]].tolist() == [50, 1]
    assert data.train.class_counts(100)[[0, 99]].tolist() == [450, 4]


def test_noise_changes_training_labels_and_the_hash_but_not_the_split():
    (_, clean, clean_hash), (_, noisy, noisy_hash) = load(), load(noise=0.4)
    assert torch.equal(noisy.train.inputs, clean.train.inputs)
    assert torch.equal(noisy.val.labels, LABELS[positions(noisy.val)])
    wrong = (noisy.train.labels != clean.train.labels).float().mean()
    assert wrong == pytest.approx(0.4 * 0.99, abs=0.002)
    assert noisy_hash != clean_hash


def test_human_labels_follow_their_samples(tmp_path):
    human = torch.arange(50_000) // 500
    (tmp_path / "cifar-n").mkdir()
    content = {"clean_label": LABELS.tolist(), "noisy_label": human.tolist()}
    torch.save(content, tmp_path / "cifar-n" / "CIFAR-100_human.pt")
    _, data, _ = load(noise="human", imbalance=10, train_size=3000, data_dir=tmp_path)
    assert len(data.train) + len(data.val) == 3000
    assert torch.equal(data.train.labels, human[positions(data.train)])
    assert torch.equal(data.val.labels, LABELS[positions(data.val)])


@pytest.mark.parametrize("noise", [0.0, 0.4])
def test_size_groups_are_the_usual_35_34_31(noise):
    plan, data, _ = load(imbalance=100, noise=noise, val_fraction=0.3)

    class Guess(torch.nn.Module):
        def forward(self, x):  # right on classes 34, 68 and 99 alone
            return -(x - torch.arange(100)).abs() + 1e3 * torch.eye(100)[[34, 68, 99]].sum(0)

    metrics = make_objective(plan.settings, data, CPU).evaluate(Guess(), "test").metrics
    groups = [metrics[f"{name}_accuracy"] for name in ("many", "medium", "few")]
    assert groups == pytest.approx([100 / 35, 100 / 34, 100 / 31])


def test_noise_alone_makes_no_size_groups():
    plan, data, _ = load(train_size=11_100, noise=0.8)
    counts = data.train.class_counts(100)
    assert counts.min() < 100 < counts.max()
    objective = make_objective(plan.settings, data, CPU)
    assert "many_accuracy" not in objective.evaluate(objective.model, "test").metrics


def test_a_label_set_and_its_key_name_the_same_run():
    short, key = (make_plan({"dataset": "cifar10", "noise": n}) for n in ("worse", "worse_label"))
    assert (key.id, key.settings.noise) == (short.id, "worse")


@pytest.mark.parametrize(
    ("dataset", "noise", "message"),
    [
        ("cifar10", "worst", "Did you mean 'worse'"),
        ("cifar100", "aggre", "labels of cifar10. Did you mean 'human'"),
        ("digits", "human", "labels of cifar100.*noise=0.4"),
        ("digits", "40", "a fraction from 0 to 1"),
        ("digits", 40, "less than or equal to 1"),
    ],
)
def test_a_bad_noise_fails_before_any_data_is_read(dataset, noise, message):
    with pytest.raises(SettingsError, match=message):
        make_plan({"dataset": dataset, "noise": noise})


@pytest.mark.parametrize(("free", "moved"), [(4 * 180_000, 2), (4 * 180_000 - 1, 1), (1000, 0)])
def test_a_split_moves_to_a_gpu_if_it_takes_a_quarter_of_what_is_free(free, moved, monkeypatch):
    plan, *_ = load(val_fraction=0.1)
    to = torch.Tensor.to
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, 2**40))
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, _: to(tensor, "meta"))
    data, _ = load_data(plan, torch.device("cuda"))
    assert [data.val.inputs.is_meta, data.train.inputs.is_meta] == [moved > 0, moved > 1]
