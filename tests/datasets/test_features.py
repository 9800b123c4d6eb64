import pytest
import torch
from support.small_runs import pictures, write_folder
from torch import nn
from torch.testing import assert_close

from hnnlib.backbones.timm_networks import FrozenExtractor
from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.features import extract_features
from hnnlib.datasets.user import load_path
from hnnlib.errors import DataError, SettingsError


def images(seed=0, shape=(3, 4, 4)):
    pixels = torch.rand(70, *shape, generator=torch.Generator().manual_seed(seed))
    split = Split(pixels, torch.arange(70) % 2)
    return Data(split, None, split, ("a", "b"))


def features(data, folder, make=nn.Flatten, name="flat"):
    return extract_features(data, name, make, folder, torch.device("cpu")).train.inputs


def test_features_are_cached_by_content_and_extractor(tmp_path):
    expected = images().train.inputs.flatten(1)
    assert features(images(), tmp_path).equal(expected)
    assert features(images(), tmp_path, make=pytest.fail).equal(expected)
    assert features(images(1), tmp_path).equal(images(1).train.inputs.flatten(1))
    assert features(images(), tmp_path, nn.Identity, "other").shape == (70, 3, 4, 4)


def test_only_new_photos_are_extracted_after_another_split_or_an_addition(tmp_path):
    x, y = pictures(31)
    extracted = []

    def check(**reading):
        network = nn.Flatten()
        network.register_forward_hook(lambda _, inputs, out: extracted.append(len(out)))
        data = load_path(tmp_path / "photos", **{"image_size": 8} | reading)
        expected = data.train.read(torch.arange(len(data.train))).flatten(1)
        assert features(data, tmp_path, lambda: network).equal(expected)
        return sum(extracted)

    write_folder(tmp_path / "photos", x[:30], y[:30])
    assert (check(), check(split_seed=1)) == (30, 30)
    write_folder(tmp_path / "photos", x, y)
    assert (check(), check(image_size=4)) == (31, 62)


def test_a_damaged_cache_is_rebuilt(tmp_path):
    expected = features(images(), tmp_path).clone()
    (cached,) = tmp_path.glob("*.safetensors")
    cached.write_bytes(cached.read_bytes()[:100])
    assert features(images(), tmp_path).equal(expected)


def test_a_full_cache_serves_those_who_can_only_read_it(tmp_path, monkeypatch):
    expected = features(images(), tmp_path)
    (cached,) = tmp_path.glob("*.safetensors")
    (tmp_path / "usual").touch()
    assert cached.stat().st_mode == (tmp_path / "usual").stat().st_mode
    monkeypatch.setattr("hnnlib.datasets.features.FileLock", pytest.fail)
    assert features(images(), tmp_path).equal(expected)


def test_a_cache_that_cannot_be_written_loses_no_features(tmp_path):
    (tmp_path / "raw").touch()
    with pytest.warns(RuntimeWarning, match="Cannot write features .* Not a directory"):
        found = features(images(), tmp_path / "raw" / "features")
    assert found.equal(images().train.inputs.flatten(1))


def test_vectors_are_refused(tmp_path):
    with pytest.raises(DataError, match="backbone='none'"):
        features(images(shape=(5,)), tmp_path)


@pytest.mark.slow
def test_the_extractor_is_timms_network_on_normalised_images():
    extractor, x = FrozenExtractor("resnet10t", pretrained=False).train(), torch.rand(2, 3, 64, 64)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    assert_close(extractor(x), extractor.network.eval()((x - mean) / std))
    with pytest.raises(SettingsError, match="Did you mean 'frozen:resnet18'"):
        FrozenExtractor("resnt18")
