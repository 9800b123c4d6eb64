import re
import urllib.error
import urllib.request
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import vision_files
from support.small_runs import pictures, write_folder
from support.vision_files import COUNT
from torchvision.datasets import utils

import hnnlib
from hnnlib.datasets.torchvision_sets import VISION_SETS
from hnnlib.errors import MissingDataError
from hnnlib.experiments.planning.defaults import resolve
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.planning.settings import Settings

DIGITS = ("0", "1", "2")
#: Each set's files, its first classes, and the shape of its pixels if they come as an array.
SETS = {
    "mnist": (vision_files.mnist, DIGITS, (28, 28)),
    "fashion_mnist": (vision_files.mnist, ("T-shirt/top", "Trouser", "Pullover"), (28, 28)),
    "svhn": (vision_files.svhn, DIGITS, (32, 32, 3)),
    "flowers102": (
        vision_files.flowers102,
        ("pink primrose", "hard-leaved pocket orchid", "canterbury bells"),
        None,
    ),
    "torchvision:KMNIST": (vision_files.mnist, ("o", "ki", "su"), (28, 28)),
    "torchvision:emnist_letters": (vision_files.emnist_letters, ("a", "b", "c"), (28, 28)),
    "torchvision:QMNIST": (vision_files.qmnist, DIGITS, (28, 28)),
    "torchvision:USPS": (vision_files.usps, DIGITS, (16, 16)),
    "torchvision:STL10": (vision_files.stl10, ("airplane", "bird", "car"), (96, 96, 3)),
    "torchvision:FER2013": (vision_files.fer2013, DIGITS, (48, 48)),
    "torchvision:Food101": (vision_files.food101, ("baklava", "pho", "sushi"), None),
    "torchvision:OxfordIIITPet": (
        vision_files.oxford_iiit_pet,
        ("Abyssinian", "American Bulldog", "Beagle"),
        None,
    ),
    "torchvision:GTSRB": (vision_files.gtsrb, DIGITS, None),
    "torchvision:Imagenette": (
        vision_files.imagenette,
        ("tench", "English springer", "cassette player"),
        None,
    ),
}


@pytest.fixture(autouse=True)
def asked_for(monkeypatch):
    """The addresses that torchvision tried, with no network. Our small files pass its MD5 check."""
    addresses = []

    def offline(request, *args, **options):
        addresses.append(request.full_url)
        raise urllib.error.URLError("no network")

    monkeypatch.setattr(urllib.request, "urlopen", offline)
    monkeypatch.setattr(utils, "check_md5", lambda *args: True)
    return addresses


def advice(name, data_dir):
    """The files, the site and the folder that the error names."""
    with pytest.raises(MissingDataError) as raised:
        make_plan({"dataset": name, "data_dir": data_dir})
    found = re.search(r"Fetch (.*) from (.*), and put \w+ in (.*), in place", str(raised.value))
    return found[1].split(", "), found[2], Path(found[3])


def fetched(name, data_dir):
    """Do as the error says."""
    names, _, folder = advice(name, data_dir)
    files = SETS[name][0]()
    assert set(names) == set(files)
    vision_files.write(files, folder)
    return {"dataset": name, "data_dir": data_dir, "results_dir": data_dir / "results"}


def loaded(settings):
    plan = make_plan(settings)
    return plan.source.load(plan.request)


@pytest.mark.parametrize("name", SETS)
def test_the_files_that_the_error_asks_for_give_the_sets_own_splits(name, tmp_path):
    _, classes, shape = SETS[name]
    data = loaded(fetched(name, tmp_path))
    assert data.classes == classes and not data.notes
    assert (len(data.train), len(data.test)) == (2 * COUNT, COUNT)
    assert (data.val is not None) == (name == "flowers102")
    if shape:
        x, y = vision_files.splits(shape)["test"]
        pixels = data.test.inputs.permute(0, 2, 3, 1).reshape(x.shape)
        np.testing.assert_allclose(pixels, x.astype(int), atol=1 if "USPS" in name else 0)
        assert data.test.labels.tolist() == y.tolist()
    else:
        labels = {content: y for *_, y, content in vision_files.photos("a", "b", "c")}
        labels |= {content: y for *_, y, content in vision_files.photos("a", "b")}
        labels |= {content: y for *_, y, content in vision_files.photos("a", "b", kind="PPM")}
        found = [labels[Path(path).read_bytes()] for path in data.test.inputs.paths]
        assert data.test.labels.tolist() == found


@pytest.mark.parametrize(
    "name", [n for n, each in VISION_SETS.items() if each.site and n != "pcam"]
)
def test_the_error_names_the_address_that_torchvision_tried(name, tmp_path, asked_for):
    files, site, _ = advice(f"torchvision:{name}", tmp_path)
    assert asked_for[0] == site + files[0]


def test_a_damaged_file_is_explained(tmp_path):
    loaded(settings := fetched("mnist", tmp_path))
    path = tmp_path / "MNIST" / "raw" / "train-images-idx3-ubyte"
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(MissingDataError, match="missing or damaged"):
        make_plan(settings)


def test_the_id_follows_the_content_and_not_the_spelling_or_the_place(tmp_path):
    here, there = (fetched("mnist", tmp_path / name) for name in ("here", "there"))
    first = make_plan(here).id
    assert first == make_plan(there | {"dataset": "torchvision:MNIST"}).id
    for name in ("t10k-labels-idx1-ubyte", "train-images-idx3-ubyte"):
        path = tmp_path / "there" / "MNIST" / "raw" / name
        content = path.read_bytes()
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 2]))
        assert make_plan(there).id != first
        path.write_bytes(content)
    assert make_plan({"dataset": "torchvision:CIFAR10"}).id == make_plan({"dataset": "cifar10"}).id


@pytest.mark.parametrize(
    ("name", "mirrored", "pretrained"),
    [
        ("mnist", False, False),
        ("svhn", False, False),
        ("fashion_mnist", True, False),
        ("flowers102", True, True),
        ("torchvision:STL10", True, True),
        ("torchvision:GTSRB", False, False),
    ],
)
def test_the_defaults_suit_the_images(name, mirrored, pretrained, tmp_path, monkeypatch):
    monkeypatch.setattr("hnnlib.experiments.planning.user_defaults.PHOTO_BACKBONE", "resnet18")
    plan = make_plan(fetched(name, tmp_path))
    assert plan.settings.backbone == ("resnet18" if pretrained else "convnet")
    assert plan.source.load(plan.request).mirror == mirrored


@pytest.mark.parametrize("name", ["mnist", "fashion_mnist", "svhn"])
def test_a_full_set_of_digits_takes_few_epochs_and_a_small_part_more(name, tmp_path):
    plan = make_plan(fetched(name, tmp_path))
    full = replace(plan.source, train_samples=60_000)
    for size, epochs in ((None, 5), (3200, 20)):
        assert resolve(Settings(dataset=name, train_size=size), full, 32, False).epochs == epochs


def test_traffic_signs_are_never_mirrored(tmp_path):
    loaded(settings := fetched("torchvision:GTSRB", tmp_path))
    for path in tmp_path.rglob("*.ppm"):
        Image.linear_gradient("L").rotate(90).convert("RGB").save(path)
    x = loaded(settings).train.read(torch.arange(2 * COUNT), torch.Generator())
    assert (x[..., 0] < x[..., -1]).all()


@pytest.mark.parametrize("name", ["mnist", "flowers102"])
def test_a_saved_model_scores_the_raw_test_images_as_its_run_did(name, tmp_path):
    settings = fetched(name, tmp_path) | {"epochs": 8, "batch_size": 6, "image_size": 16}
    run = hnnlib.run(**settings, method="sgd", save_model=True)
    if name == "mnist":
        x, y = vision_files.splits((28, 28))["test"]
    else:
        x = sorted(tmp_path.rglob("*.jpg"))[-COUNT:]
        y = [SETS[name][1][n % 3] for n in range(COUNT)]
    assert 100 * hnnlib.load(run.model_path).score(x, y) == pytest.approx(run.metrics["accuracy"])


def test_a_users_folder_comes_before_a_common_name(tmp_path, monkeypatch):
    write_folder(tmp_path / "mnist", *pictures(30))
    monkeypatch.chdir(tmp_path)
    assert loaded({"dataset": "mnist"}).classes == ("class 0", "class 1", "class 2")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mnsit", "Did you mean 'mnist'"),
        ("Food101", "Did you mean 'torchvision:food101'"),
        ("torchvision:EuroSAT", "with their own splits, which are cifar10.*as a Dataset"),
    ],
)
def test_an_unknown_name_is_explained(name, message):
    with pytest.raises(MissingDataError, match=message):
        make_plan({"dataset": name})
