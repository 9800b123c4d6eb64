import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.decomposition import PCA
from torch import nn
from torch.testing import assert_close

from hnnlib import HyperbolicHead, run
from hnnlib._utils.derivatives import unflatten
from hnnlib.errors import DataError, MissingDataError, SettingsError
from hnnlib.experiments import runner
from hnnlib.experiments.diagnostics import DIAGNOSTICS, make_diagnostics, still_valid
from hnnlib.experiments.diagnostics.embeddings import disk_coordinates, gaussian_twin
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.assembly import make_objective
from hnnlib.experiments.training.views import load_data

CPU = torch.device("cpu")
SMALL = {"backbone": "none", "method": "sgd", "train_size": 200, "epochs": 3, "device": "cpu"}


def untrained(*names, **settings):
    plan = make_plan(SMALL | settings)
    objective = make_objective(plan.settings, load_data(plan, CPU)[0], CPU)
    return objective, *make_diagnostics(list(names), plan, objective).values()


def write_noise(folder, count=12):
    (folder / "nested").mkdir(parents=True, exist_ok=True)
    for index in range(count):
        pixels = np.random.default_rng(index).integers(256, size=(8, 9, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / ("nested" if index % 2 else "") / f"{index}.png")
    return f"ood:{folder}"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diagnostics")
    names = [name for name in DIAGNOSTICS if name != "ood:"] + [write_noise(folder / "noise")]
    record = run(**SMALL, geometry="euclidean", diagnostics=names, results_dir=folder)
    return record, folder, names


@pytest.mark.slow
def test_all_together_are_small_plain_and_name_their_data(recorded):
    record, folder, names = recorded
    path = folder / f"{record.id}.json"
    assert path.stat().st_size < 100_000
    assert json.loads(path.read_text())["diagnostics"] == record.diagnostics
    sizes = record.data["sizes"]
    for name in names:
        subset = record.diagnostics[name]["subset"]
        assert subset["samples"] == (128 if name == "spectrum_128" else sizes[subset["split"]])


@pytest.mark.slow
def test_diagnostics_agree_with_the_metrics_and_with_each_other(recorded):
    record, _, names = recorded
    found = SimpleNamespace(**record.diagnostics)
    accuracy = pytest.approx(record.metrics["accuracy"], abs=1e-3)
    assert found.attacks["clean"] == accuracy and found.profile["test_accuracy"][0] == accuracy
    assert found.ood_noise["unknown_subset"]["split"] == "noise"
    assert found.ood_noise["softmax"]["auroc"] > 60, "digits get surer predictions than noise"
    assert found.attacks["clean"] >= found.attacks["pgd"][0] > found.attacks["pgd"][2]
    at_radius = found.sharpness["sharpness"][found.sharpness["radii"].index(0.05)]
    assert at_radius == pytest.approx(record.metrics["sharpness"], rel=1e-3)
    loss = pytest.approx(found.profile["loss"][0], rel=1e-4)
    assert found.surface["loss"][10][10] == loss and found.gradients["epochs"]["loss"][-1] == loss

    top = found.spectrum["eigenvalues"]
    assert len(top) == 50
    assert found.spectrum_power["eigenvalues"][0] == pytest.approx(top[0], rel=0.05)
    assert found.density["nodes"][-1] == pytest.approx(top[0], rel=1e-3)
    mean = np.dot(found.density["nodes"], found.density["masses"])
    assert mean * found.density["weights"] == pytest.approx(found.trace["trace"], rel=0.3)
    assert record.diagnostics[names[-1]]["per_draw"] == {"known": 60, "unknown": 12}


def test_watching_gradients_leaves_training_alone_and_the_seed_fixes_results(tmp_path):
    settings = SMALL | {"backbone": "convnet", "epochs": 2, "method": "learned", "recompute": True}
    names = ["gradients", "embedding"]
    plain, watched, again = (
        run(**settings, diagnostics=asked, results_dir=tmp_path)
        for asked in ([], names, names[::-1])
    )
    assert (watched.metrics, watched.curves) == (plain.metrics, plain.curves)
    assert watched.diagnostics == again.diagnostics
    assert watched.diagnostics["gradients"]["epochs"]["epoch"] == [1, 2]


@pytest.mark.slow
def test_spectrum_is_of_the_true_loss_in_every_weight():
    objective, spectrum = untrained("spectrum", dim=2, rescale_gradient=True)
    model = objective.model
    model.head.projection.requires_grad_(False)
    found = spectrum.result()["eigenvalues"]
    assert model.head.rescale_gradient and not model.head.projection.weight.requires_grad

    model.head.rescale_gradient = False
    ((x, y),) = objective.diagnostic_batches(512)
    names, params = zip(*model.named_parameters(), strict=True)

    def loss(flat):
        weights = dict(zip(names, unflatten(flat, params), strict=True))
        return F.cross_entropy(torch.func.functional_call(model, weights, x), y)

    dense = torch.autograd.functional.hessian(loss, nn.utils.parameters_to_vector(params).detach())
    assert found == pytest.approx(torch.linalg.eigvalsh(dense).flip(0)[:50].tolist(), rel=1e-3)


def test_gradients_match_autograd_and_survive_a_checkpoint():
    objective, first, resumed = (*untrained("gradients", backbone="mlp"), untrained("gradients")[1])
    first.after_epoch(objective.stages()[0], 0)
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert resumed.result() == first.result()

    model = objective.model.eval()
    ((x, y),) = objective.diagnostic_batches(256)
    features = model.features(x)
    features.retain_grad()
    F.cross_entropy(model.head(features), y).backward()
    expected = {
        "feature_gradient": len(y) * features.grad.norm(dim=1).mean(),
        "backbone_gradient": torch.cat(
            [p.grad.flatten() for p in model.backbone.parameters()]
        ).norm(),
        "boundary_distance": 1 - model.head.embed(features).norm(dim=1).mean(),
    }
    for name, value in expected.items():
        assert first.result()["epochs"][name] == [pytest.approx(value.item(), rel=1e-4)]


def test_the_rescaled_gradient_vanishes_at_the_boundary_unless_clipped():
    seen = {}
    for geometry in ("hnn", "clipped"):
        objective, study = untrained("gradients", geometry=geometry, c=1, rescale_gradient=True)
        study.after_epoch(objective.stages()[0], 0)
        seen[geometry] = {name: column[0] for name, column in study.result()["epochs"].items()}
    assert seen["clipped"]["boundary_distance"] == pytest.approx(1 - math.tanh(1), rel=1e-4)
    assert seen["hnn"]["boundary_distance"] < 0.02
    assert seen["hnn"]["feature_gradient"] < seen["clipped"]["feature_gradient"] / 10


def test_disk_coordinates_are_exact_in_two_dimensions_and_keep_radii_above():
    torch.manual_seed(0)
    features = torch.randn(40, 6) * torch.arange(1.0, 7.0) / 6
    head = HyperbolicHead(6, 3, dim=2, c=0.25, clip=None)
    points, kind = disk_coordinates(head, features, 2)
    assert kind == "exact"
    assert_close(points.float(), head.embed(features) / 2)

    head = HyperbolicHead(6, 3, c=0.25, clip=None)
    points, kind = disk_coordinates(head, features, None)
    assert kind == "principal"
    assert_close(points.norm(dim=1).float(), head.embed(features).norm(dim=1) / 2)
    components = torch.tensor(PCA(2).fit_transform(features.double().numpy()))
    assert_close(F.normalize(points), F.normalize(components), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ({"balls": 2}, "product"),
        ({"c": 0}, "euclidean"),
        ({"geometry": "euclidean", "dim": 1}, "euclidean"),
        ({"geometry": "hnn", "c": 100}, "principal"),
    ],
)
def test_every_head_is_drawn_inside_the_disk(settings, kind):
    objective, embedding = untrained("embedding", **settings)
    result = embedding.result()
    assert result["kind"] == kind
    assert result["labels"] == objective.task.data.test.labels.tolist()
    assert 0.5 < torch.tensor(result["points"]).norm(dim=1).max() < 1


def test_a_frozen_backbone_is_attacked_and_probed_through_its_pixels(tmp_path, monkeypatch):
    def shrink(*_, **__):
        network = nn.Sequential(nn.AvgPool2d(8), nn.Flatten())
        network.pretrained_cfg = {}
        return network

    monkeypatch.setattr(timm, "create_model", shrink)
    monkeypatch.setattr("hnnlib.experiments.diagnostics.robustness.FROZEN_ATTACK_SAMPLES", 60)
    name = write_noise(tmp_path / "noise")
    settings = SMALL | {"backbone": "frozen:resnet18", "data_dir": tmp_path}
    found = run(**settings, diagnostics=["attacks", name], results_dir=tmp_path).diagnostics
    assert found["attacks"]["clean"] > max(found["attacks"]["pgd"][2], 50)
    assert found[name]["softmax"]["auroc"] > 80


def test_an_edited_folder_makes_its_result_stale(tmp_path):
    name = write_noise(tmp_path)
    plan = make_plan(SMALL | {"diagnostics": [name]})
    recorded = {name: untrained(name)[1].result(), "trace": {}}
    assert still_valid(plan, recorded) == recorded
    Image.new("RGB", (8, 8)).save(tmp_path / "0.png")
    assert still_valid(plan, recorded) == {"trace": {}}


def test_a_measurement_that_fails_says_why():
    objective, trace = untrained("trace")
    objective.model.head.normal.data.fill_(math.nan)
    with pytest.warns(RuntimeWarning, match="loss is nan"):
        assert "loss is nan" in trace.result()["error"]


@pytest.mark.parametrize(
    ("name", "inputs", "error", "message"),
    [
        ("spectra", None, SettingsError, "Did you mean 'spectrum'"),
        ("ood", None, SettingsError, "Did you mean 'ood:<"),
        ("ood:", None, SettingsError, "folder of images"),
        ("ood:cifar1000", None, SettingsError, "Did you mean 'cifar100'"),
        ("ood:digits", None, SettingsError, "other than the run's own"),
        ("ood:{}/absent", None, MissingDataError, "absent does not exist"),
        ("ood:{}/empty", None, DataError, "holds no images"),
        ("ood:{}/broken", None, DataError, r"bad\.png"),
        ("attacks", (5,), SettingsError, "holds vectors"),
        ("ood:digits", (5,), SettingsError, "holds vectors"),
        ("attacks", (8, 8), SettingsError, r"floats in \[0, 1\]"),
    ],
)
def test_what_cannot_work_is_refused_before_training(
    name, inputs, error, message, tmp_path, monkeypatch
):
    monkeypatch.setattr(runner, "train", lambda *_, **__: pytest.fail("training began"))
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "bad.png").write_text("not an image")
    settings = {"diagnostics": [name.format(tmp_path)], "results_dir": tmp_path}
    if inputs:
        x = np.random.default_rng(0).standard_normal((60, *inputs))
        np.savez(tmp_path / "own.npz", x=x, y=np.arange(60) % 2)
        settings["dataset"] = tmp_path / "own.npz"
    with pytest.raises(error, match=message):
        run(**settings)


def test_the_gaussian_twin_keeps_the_moments_and_loses_the_clusters():
    torch.manual_seed(0)
    centres = torch.tensor([[9.0, 1.0, 5.0], [1.0, 3.0, 5.0]])
    features = centres.repeat(10_000, 1) + 0.3 * torch.randn(20_000, 3)
    twin = gaussian_twin(features)
    torch.testing.assert_close(twin.mean(0), features.mean(0), atol=0.1, rtol=0)
    torch.testing.assert_close(twin.T.cov(), features.T.cov(), atol=0.02, rtol=0.05)
    between = [float(((points[:, 0] - 5).abs() < 1).float().mean()) for points in (features, twin)]
    assert between == pytest.approx([0, math.erf(0.25 / math.sqrt(2))], abs=0.01)


def test_the_other_controls_keep_the_columns_or_the_norms_and_lose_the_correlation():
    _, shuffled, radial = untrained("hyperbolicity_shuffled", "hyperbolicity_radial")
    features = torch.randn(5000, 1) + 0.1 * torch.randn(5000, 3) + 7
    columns, directions = shuffled.points(features), radial.points(features)
    assert columns.sort(0).values.equal(features.sort(0).values)
    assert_close(directions.norm(dim=1), (features - features.mean(0)).norm(dim=1))
    for points in (columns, directions):
        assert_close(points.T.corrcoef(), torch.eye(3), atol=0.1, rtol=0)
