import gc
import json
import math
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from pytest import approx
from support.small_runs import small, substance, write_npz

import hnnlib
from hnnlib.errors import DataError, DivergedError, MissingDataError
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training import loop
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.views import load_data
from hnnlib.nn.layers import find_ball

LEARNED = {"geometry": "clipped", "method": "learned", "learner_options": {"every": 2}}


@pytest.mark.slow
def test_the_default_run_learns_the_digits(tmp_path):
    run = hnnlib.run(results_dir=tmp_path, device="cpu")
    assert run.metrics["accuracy"] >= 95
    assert run.metrics["c"] != 1
    assert len(run.curves["sharpness"]) == run.settings["epochs"]


def test_the_seed_alone_fixes_a_run_and_the_callers_generator_is_untouched(tmp_path):
    settings = small(tmp_path, **LEARNED, backbone="convnet", recompute=True)
    first = hnnlib.run(**settings)
    generator = torch.manual_seed(99).get_state()
    assert substance(hnnlib.run(**settings)) == substance(first)
    assert torch.get_rng_state().equal(generator)
    other = hnnlib.run(**settings, seed=1)
    assert other.metrics["nll"] != first.metrics["nll"]
    assert other.data["split_hash"] == first.data["split_hash"]


def test_a_recorded_run_is_read_and_not_trained(tmp_path, monkeypatch):
    first = hnnlib.run(**small(tmp_path))
    monkeypatch.delattr("hnnlib.experiments.runner.train")
    assert hnnlib.run(**small(tmp_path)) == first


def test_a_finished_run_lets_its_model_go_without_the_garbage_collector(tmp_path, monkeypatch):
    trainers, start = [], loop._start

    def watched(*arguments, **options):
        trainer = start(*arguments, **options)
        trainers.append(weakref.ref(trainer))
        return trainer

    hnnlib.run(**small(tmp_path, **LEARNED, seed=1))  # torch's lazy imports keep their frames
    monkeypatch.setattr(loop, "_start", watched)
    gc.disable()
    try:
        hnnlib.run(**small(tmp_path, **LEARNED))
        assert [trainer() for trainer in trainers] == [None]
    finally:
        gc.enable()


def test_test_labels_steer_nothing(tmp_path):
    rng, runs = np.random.default_rng(0), []
    x, y = rng.normal(size=(90, 4)), np.arange(90) % 3
    for shift in (0, 1):
        path = tmp_path / f"{shift}.npz"
        np.savez(path, x_train=x[:60], y_train=y[:60], x_test=x[60:], y_test=(y[60:] + shift) % 3)
        runs.append(hnnlib.run(**small(tmp_path, **LEARNED, dataset=path)))
    assert runs[0].curves == runs[1].curves
    assert runs[0].metrics["nll"] != runs[1].metrics["nll"]


@pytest.mark.parametrize("method", ["sgd", "sam", "learned", "paper", "joint"])
def test_only_the_methods_that_learn_c_move_it(tmp_path, method):
    run = hnnlib.run(**small(tmp_path, **LEARNED | {"method": method}, c=0.5))
    assert (run.metrics["c"] == 0.5) == (method in ("sgd", "sam"))


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 3), (3, 8, 8)])
def test_a_convnet_takes_images_with_or_without_channels(tmp_path, shape):
    path = write_npz(tmp_path, shape=shape)
    run = hnnlib.run(**small(tmp_path, dataset=path, backbone="convnet", epochs=6, augment=False))
    assert run.metrics["train_accuracy"] > 80


def test_a_diverged_run_is_recorded_with_its_step_and_gives_no_result(tmp_path):
    with pytest.warns(RuntimeWarning, match="diverged at step"):
        run = hnnlib.run(**small(tmp_path, lr=1e9))
    record = json.loads((tmp_path / "results" / f"{run.id}.json").read_text())
    assert (record["status"], record["results"]) == ("diverged", None)
    with pytest.raises(DivergedError, match=f"at step {record['divergence']['step']}"):
        _ = run.metrics


def test_missing_cifar_says_which_files_to_put_where(tmp_path, monkeypatch):
    def offline(*args, **kwargs):
        raise OSError("no network")

    monkeypatch.setattr("torchvision.datasets.cifar.download_and_extract_archive", offline)
    with pytest.raises(MissingDataError) as error:
        hnnlib.run(dataset="cifar100", data_dir=tmp_path, results_dir=tmp_path)
    assert f"(train, test, meta) in {tmp_path / 'cifar-100-python'}" in str(error.value)
    assert not list(tmp_path.glob("*.json"))


def test_joint_training_descends_the_training_loss_in_softplus_c():
    from hnnlib.optim.joint import JointCurvature

    torch.manual_seed(0)
    head, x, y = hnnlib.HyperbolicHead(3, 2, c=0.5), torch.randn(8, 3), torch.arange(8) % 2
    loss, softplus = torch.nn.functional.cross_entropy, torch.nn.functional.softplus
    theta = torch.tensor(0.5).expm1().log().requires_grad_()
    peer = torch.optim.SGD([theta], lr=0.3, momentum=0.9)
    joint = JointCurvature(head, loss, torch.optim.SGD(head.parameters(), lr=0.3, momentum=0.9))
    for _ in range(3):
        peer.zero_grad()
        loss(torch.func.functional_call(head, {"c": softplus(theta)}, x), y).backward()
        peer.step()
        joint.step(x, y)
    assert float(head.c) == approx(softplus(theta).item(), rel=1e-5)


@pytest.mark.slow
def test_importing_the_package_is_light_and_silent():
    heavy = ("matplotlib", "seaborn", "pandas", "IPython", "pydantic", "torchvision", "sklearn")
    code = f"import sys, hnnlib; print([name for name in {heavy} if name in sys.modules])"
    done = subprocess.run([sys.executable, "-Wall", "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")


def test_recorded_sharpness_follows_the_true_gradient(tmp_path):
    still = small(tmp_path, geometry="clipped", lr=1e-12)
    rescaled, true = (hnnlib.run(**still, rescale_gradient=flag) for flag in (True, False))
    assert rescaled.metrics["sharpness"] == approx(true.metrics["sharpness"], rel=1e-4)


def test_with_nothing_held_out_every_sample_trains_and_the_learner_is_refused(tmp_path):
    given = {"val_fraction": 0, "epochs": 1, "results_dir": tmp_path}
    run = hnnlib.run(**given, method="sgd", save_model=True)
    assert run.data["sizes"] == {"train": 1438, "val": 0, "test": 359}
    assert run.curves["val_accuracy"] == [None] and "val_accuracy" not in run.metrics
    assert hnnlib.dry_run([given | {"method": "sam"}]).seconds > 0
    for needs_it in ({"method": "learned"}, {"method": "sgd", "objective": "emlc"}):
        with pytest.raises(DataError, match="val_fraction > 0"):
            hnnlib.run(**given, **needs_it)


def test_the_fan_in_start_has_hes_variance_in_every_layer():
    plan = make_plan({"backbone": "resnet32", "geometry": "euclidean", "init": "fan_in"})
    cpu = torch.device("cpu")
    model = make_objective(plan.settings, load_data(plan, cpu)[0], cpu).model
    for weight in (p.detach() for p in model.parameters() if p.ndim > 1):
        assert float(weight.var()) == pytest.approx(2 / weight[0].numel(), rel=0.3)


def test_a_saved_model_keeps_the_learners_gain(tmp_path):
    given = {"c": 1e-4, "epochs": 1, "logit_scale": 2.0, "save_model": True}
    run = hnnlib.run(**given, learner_options={"lr": 0.0}, results_dir=tmp_path)
    assert float(find_ball(hnnlib.load(run.model_path).model).gain) == pytest.approx(
        math.sinh(2), rel=1e-3
    )


def table_with_a_gap(folder):
    rows = [f"{i % 2},{i % 7 + 3 * (i % 2) if i != 5 else ''},{i % 5}" for i in range(60)]
    (folder / "gap.csv").write_text("\n".join(["label,size,age", *rows]))
    return small(folder, dataset=folder / "gap.csv")


def test_the_caller_sees_the_notes_on_the_data_also_from_a_stored_record(tmp_path):
    for _ in range(2):
        with pytest.warns(UserWarning, match="'size'") as caught:
            run = hnnlib.run(**table_with_a_gap(tmp_path))
        shown = [str(warning.message) for warning in caught if warning.filename == __file__]
        assert shown == run.data["notes"]


def test_a_grid_shows_each_note_once(tmp_path):
    with pytest.warns(UserWarning, match="'size'") as caught:
        first, _ = hnnlib.run_grid([{"seed": 0}, {"seed": 1}], **table_with_a_gap(tmp_path))
    assert [str(w.message) for w in caught if w.filename == __file__] == first.data["notes"]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_built_in_data_set_is_quiet(tmp_path):
    assert hnnlib.run(**small(tmp_path, dataset="digits", noise=0.2, epochs=1)).data["notes"]


def test_a_rehearsal_evaluates_and_measures_on_few_samples(tmp_path):
    settings = small(tmp_path, dataset="digits", epochs=1, max_epoch_steps=2)
    run = hnnlib.run(**settings, eval_size=3, diagnostics=["spectrum", "test_loss", "profile"])
    assert run.data["sizes"]["val"] == run.data["sizes"]["test"] == 3
    assert {found["subset"]["samples"] for found in run.diagnostics.values()} == {3}
    assert len(run.diagnostics["spectrum"]["eigenvalues"]) == 3
    whole = hnnlib.run(**settings)
    assert whole.id != run.id and whole.curves["train_loss"] == run.curves["train_loss"]
