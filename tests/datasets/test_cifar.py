from pathlib import Path

import pytest
import torch

from hnnlib.datasets.cifar import FILES, human_labels
from hnnlib.errors import DataError, MissingDataError

RAW = Path(__file__).parents[2] / "data" / "raw"
CLEAN = torch.tensor([0, 1, 2])


def read(folder, content):
    (folder / "cifar-n").mkdir()
    torch.save(content, folder / "cifar-n" / "CIFAR-100_human.pt")
    return human_labels("cifar100", "human", folder, CLEAN)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dataset", "percent_wrong"),
    [
        (
            "cifar10",
            {"aggre": 9.01, "worse": 40.21, "random1": 17.23, "random2": 18.12, "random3": 17.64},
        ),
        ("cifar100", {"human": 40.20}),
    ],
)
def test_real_files_have_their_known_noise_rates(dataset, percent_wrong):
    if not (RAW / "cifar-n" / FILES[dataset]).exists():
        pytest.skip("CIFAR-N is not in data/raw")
    from hnnlib.datasets.cifar import load_cifar

    clean = load_cifar(dataset, RAW).train.labels
    for name, expected in percent_wrong.items():
        wrong = human_labels(dataset, name, RAW, clean) != clean
        assert 100 * wrong.double().mean() == pytest.approx(expected, abs=0.006)


def test_the_named_labels_are_read(tmp_path):
    labels = read(tmp_path, {"clean_label": [0, 1, 2], "noisy_label": [2, 1, 1]})
    assert labels.tolist() == [2, 1, 1]


def test_a_missing_file_says_which_to_put_where(tmp_path):
    with pytest.raises(MissingDataError, match=r"CIFAR-10_human\.pt") as error:
        human_labels("cifar10", "worse", tmp_path, CLEAN)
    assert str(tmp_path / "cifar-n") in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"clean_label": [0, 2, 1], "noisy_label": [0, 1, 1]}, "wrong ones"),
        ({"clean_label": [0, 1, 2], "noisy_label": [0, 1, 3]}, "one class for each"),
        ({"clean_label": [0, 1, 2], "noisy_label": [0, 1]}, "one class for each"),
        ({"clean_label": [0, 1, 2]}, "noisy_label"),
    ],
)
def test_a_wrong_file_is_refused(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, content)


def test_code_in_the_file_does_not_run(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(DataError, match="damaged"):
        read(tmp_path, {"clean_label": Touches()})
    assert not (tmp_path / "ran").exists()
