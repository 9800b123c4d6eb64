"""A timm backbone gets the inputs that its weights were trained on."""

import json
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from support.baselines import build, toy_data
from support.small_runs import header, pictures, small, write_folder, write_format_1, write_npz

import hnnlib
from hnnlib.backbones.registry import timm_preprocessing
from hnnlib.backbones.timm_networks import FrozenExtractor
from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.images import decode_image
from hnnlib.errors import DataError, RecordError, SettingsError
from hnnlib.experiments.planning import versions
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.views import framed
from hnnlib.objectives.episodic import ProtoNet


@pytest.fixture(autouse=True)
def without_downloads(monkeypatch):
    create = timm.create_model
    timm_preprocessing.cache_clear()

    def seeded(name, pretrained, **options):
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            return create(name, **options)

    monkeypatch.setattr(timm, "create_model", seeded)


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "birds", *pictures(18))


@pytest.mark.parametrize("mode", ["center", "squash"])
def test_files_are_cut_as_timm_cuts_them(tmp_path, mode, monkeypatch):
    folder = write_folder(tmp_path / "birds", *pictures(shape=(32, 48, 3)))
    # These sizes put timm's crop on whole pixels, as it rounds where hnnlib does not.
    config = {"input_size": (3, 48, 48), "crop_pct": 0.75, "interpolation": "bicubic"}
    config["crop_mode"] = mode
    monkeypatch.setattr("hnnlib.experiments.training.views.timm_preprocessing", lambda _: config)
    plan = make_plan({"dataset": folder, "backbone": "frozen:test_vit"})
    files = framed(plan.source.load(plan.request), plan).test.inputs
    image = Image.open(files.paths[0])
    expected = timm.data.create_transform(**config, normalize=False)(image)
    assert (files.read(torch.tensor([0]))[0].int() - expected).abs().max() <= 1


@pytest.mark.slow
def test_a_saved_model_keeps_its_preprocessing_and_a_released_one_its_own(folder, tmp_path):
    settings = small(tmp_path, dataset=folder, backbone="frozen:test_vit", save_model=True)
    path = hnnlib.run(**settings).model_path
    fields, image = header(path), Image.fromarray(pictures(1, shape=(40, 60, 3))[0][0])
    assert fields["inputs"]["shape"] == [3, 160, 160]
    framing = fields["inputs"].pop("framing")
    assert framing == {"share": 0.95, "squash": False, "interpolation": "bicubic", "levels": None}
    released = write_format_1(tmp_path / "old.safetensors", "saved model", fields, load_file(path))
    for model, share, kind in [(path, 0.95, Image.BICUBIC), (released, 0.875, Image.BILINEAR)]:
        model, half = hnnlib.load(model), 20 * share
        cut = image.resize((160, 160), kind, (30 - half, 20 - half, 30 + half, 20 + half))
        assert model.predict_proba(image).equal(model.predict_proba(np.array(cut)))


def test_few_shot_splits_and_a_given_size_keep_the_networks_crop(tmp_path):
    folder = write_folder(tmp_path / "birds", *pictures(12, classes=6))
    plan = make_plan({"dataset": folder, "backbone": "frozen:test_vit", "image_size": 6})
    data = framed(plan.source.load(plan.request), plan)
    files = ProtoNet.prepare(data, 0).test.inputs
    first = files.read(torch.tensor([0]))[0]
    assert first.equal(decode_image(files.paths[0], 6, data.train.inputs.framing))
    assert not first.equal(decode_image(files.paths[0], 6))


@pytest.mark.slow
def test_pretrained_weights_get_their_own_mean_and_deviation_if_inputs_are_pixels():
    def standardize(data):
        return build("ce", data, backbone="imagenet_resnet18", pretrained=True)[0].model.standardize

    split = Split(torch.zeros(4, 3, 8, 8, dtype=torch.uint8), torch.arange(4) % 2)
    black = standardize(Data(split, split, split, ("a", "b")))(torch.zeros(3, 1, 1)).flatten()
    assert black.tolist() == pytest.approx([-0.485 / 0.229, -0.456 / 0.224, -0.406 / 0.225])
    raw = toy_data(shape=(3, 8, 8))
    assert standardize(raw)(raw.train.inputs).mean().abs() < 1e-5


def test_only_the_runs_whose_inputs_changed_are_renamed(folder, tmp_path):
    def renamed(dataset, backbone, **more):
        settings = make_plan({"dataset": dataset, "backbone": backbone, **more}).settings
        return "preprocessing" in versions.part_versions(settings)

    assert renamed(folder, "frozen:test_vit") and renamed("imagenet", "frozen:test_vit")
    assert renamed("cifar10", "imagenet_resnet18", pretrained=True)
    assert not renamed(folder, "imagenet_resnet18")
    assert not renamed("cifar10", "frozen:test_vit")
    assert not renamed(write_npz(tmp_path), "frozen:test_vit")


@pytest.mark.slow
def test_naming_a_run_does_not_import_timm(folder):
    script = f"""
import sys
from hnnlib.experiments.planning.plan import make_plan
run = {{"dataset": {str(folder)!r}, "backbone": "frozen:hf-hub:some/model"}}
assert make_plan(run).id != make_plan(run | {{"image_size": 224}}).id
assert "timm" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_mistyped_tag_is_named():
    with pytest.raises(SettingsError, match=r"no tag 'a1_in1' .* 'frozen:resnet18\.a1_in1k'"):
        FrozenExtractor("resnet18.a1_in1")


@pytest.mark.slow
def test_images_that_are_too_small_for_a_network_are_named():
    with pytest.raises(DataError, match=r"64x64 pixels .* made for 299"):
        FrozenExtractor("inception_v3")(torch.rand(1, 3, 32, 32))


@pytest.mark.slow
def test_a_sound_model_whose_configuration_is_out_of_reach_is_not_called_damaged(tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"architecture": "test_resnet", "pretrained_cfg": {}}))
    run = hnnlib.run(**small(tmp_path, backbone=f"frozen:local-dir:{tmp_path}", save_model=True))
    config.unlink()
    with pytest.raises(RecordError, match="cannot be built here: The configuration of"):
        hnnlib.load(run.model_path)
