import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from PIL import Image
from support.small_runs import PLAIN, pictures, write_folder
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import hnnlib
from hnnlib.errors import DataError
from hnnlib.experiments.planning.plan import make_plan

X, Y = pictures(60)
VECTORS = X.reshape(60, -1)[:, :5] / 7


class Made(Dataset):
    def __init__(self, sample, count=60):
        self.sample, self.count, self.reads = sample, count, 0

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.reads += 1
        return self.sample(index)


class Streamed(IterableDataset):
    def __iter__(self):
        buffer = torch.empty(X[0].shape, dtype=torch.uint8)
        return ((buffer.copy_(torch.from_numpy(x)), y) for x, y in zip(X, Y, strict=True))


def loaded(dataset, **settings):
    plan = make_plan({"dataset": dataset} | settings)
    return plan.source.load(plan.request)


def id_of(dataset):
    return make_plan({"dataset": dataset}).id


@pytest.mark.parametrize("x", [X, VECTORS], ids=["images", "vectors"])
def test_a_pair_trains_as_its_npz_file_does_and_its_model_predicts(x, tmp_path):
    np.savez(tmp_path / "same.npz", x=x, y=Y)
    settings = {"epochs": 3, "results_dir": tmp_path, "save_model": True}
    run, expected = (hnnlib.run(dataset=d, **settings) for d in ((x, Y), tmp_path / "same.npz"))
    assert run.metrics == expected.metrics
    first, second = (hnnlib.load(each.model_path).predict_proba(x) for each in (run, expected))
    assert torch.equal(first, second)


@pytest.mark.parametrize(
    "form",
    [
        [X.tolist(), Y.tolist()],
        (torch.from_numpy(X).permute(0, 3, 1, 2), pd.Series(Y.astype(str))),
        (X, np.eye(3)[Y].tolist()),
        TensorDataset(torch.from_numpy(X), torch.from_numpy(Y)),
        Made(lambda n: (Image.fromarray(X[n]), int(Y[n]))),
        Made(lambda n: {"labels": Y[n], "pixel_values": X[n]}),
        Streamed(),
        list(zip(X, Y, strict=True)),
    ],
)
def test_the_same_samples_in_any_form_are_the_same_run(form):
    assert id_of(form) == id_of((X, Y))


def test_an_edit_in_place_is_another_run():
    pair = X.copy(), Y.copy()
    ids = {id_of(pair)}
    for array in pair:
        array.flat[0] ^= 1
        ids.add(id_of(pair))
    assert len(ids) == 3


def test_splits_are_used_as_given():
    train, test = (X[:45], Y[:45]), Made(lambda n: (X[45 + n], Y[45 + n]), 15)
    data = loaded({"test": test, "train": train})
    assert np.array_equal(data.test.inputs.permute(0, 2, 3, 1), X[45:]) and len(data.train) == 45
    assert id_of((train, test)) == id_of({"train": train, "test": test})


def test_a_frame_and_its_labels_are_a_table_and_are_paired_by_position():
    frame = pd.DataFrame({"mass": VECTORS[:, 0], "site": ["north", "south"] * 30})
    data = loaded((frame, pd.Series(Y, index=range(59, -1, -1))))
    expected = loaded(frame.assign(label=Y))
    assert data.feature_names == expected.feature_names
    assert torch.equal(data.test.inputs, expected.test.inputs)
    assert len(loaded(((frame[:51], Y[:51]), (frame[51:], Y[51:]))).test) == 9


def test_an_image_folder_keeps_its_class_names_and_its_files_stay_on_disk(tmp_path):
    folder = ImageFolder(write_folder(tmp_path / "photos", X, Y))
    expected = loaded(tmp_path / "photos")
    for dataset in (folder, Subset(folder, range(60))):
        data = loaded(dataset)
        assert data.classes == expected.classes
        assert list(data.test.inputs.paths) == list(expected.test.inputs.paths)
    assert isinstance(folder[0][0], Image.Image)
    assert loaded(ImageFolder(folder.root, transforms.ToTensor())).classes == expected.classes
    reversed_labels = ImageFolder(folder.root, target_transform=lambda label: 2 - label)
    assert loaded(reversed_labels).classes == ("0", "1", "2")


def test_a_saved_model_scores_a_dataset_as_its_run_did(tmp_path):
    whole = ImageFolder(write_folder(tmp_path / "photos", X, Y), transforms.ToTensor())
    train, test = Subset(whole, range(0, 60, 2)), Subset(whole, range(1, 60, 2))
    run = hnnlib.run(dataset=(train, test), results_dir=tmp_path, save_model=True, **PLAIN)
    model = hnnlib.load(run.model_path)
    assert 100 * model.score(test) == pytest.approx(run.metrics["accuracy"])
    assert model.predict(test) == model.predict(torch.stack([x for x, _ in test]))


def test_pictures_of_many_sizes_are_read_as_their_files_would_be(tmp_path):
    x = [each[: 5 + n % 4] for n, each in enumerate(X)]
    folder = ImageFolder(write_folder(tmp_path / "photos", x, Y))
    data = loaded(Made(folder.__getitem__), data_dir=tmp_path)
    rows = torch.arange(len(data.test))
    assert torch.equal(data.test.read(rows), loaded(folder.root).test.read(rows))


@pytest.mark.slow
def test_a_grid_reads_a_dataset_once_and_its_workers_get_the_samples(tmp_path):
    dataset, seeds = Made(lambda n: (VECTORS[n], Y[n])), [{"seed": 0}, {"seed": 1}]
    runs = hnnlib.run_grid(seeds, workers=2, dataset=dataset, results_dir=tmp_path, **PLAIN)
    assert dataset.reads < 2 * len(dataset)
    alone = hnnlib.run(dataset=(VECTORS, Y), seed=1, results_dir=tmp_path / "alone", **PLAIN)
    assert (runs[1].id, runs[1].metrics) == (alone.id, pytest.approx(alone.metrics))


def test_a_dataset_too_large_for_memory_is_refused_from_its_first_samples():
    dataset = Made(lambda n: (torch.zeros(3, 224, 224), n % 2), 1_000_000)
    with pytest.raises(DataError, match="over 16 GiB"):
        loaded(dataset)
    assert dataset.reads < 100


FLIP = transforms.RandomHorizontalFlip()


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ((X, Y[:-1]), "60 samples, but 59 labels"),
        ((X, [*"ab" * 29, "a", None]), "Label 59 is missing"),
        ((X, pd.array([*Y[1:], None], "Int64")), r"y_train\[59\] = nan"),
        ((X, VECTORS[:, 0]), "not a whole number"),
        ((np.ma.masked_equal(VECTORS, VECTORS[3, 2]), Y), "is not a finite"),
        ((X[:0], Y[:0]), "no samples"),
        ((X, Y, X, Y), "This tuple is not a data set"),
        (X, "This ndarray is not a data set"),
        (("train.csv", "test.csv"), "This tuple is not a data set"),
        ({"x": X, "y": Y}, "not train, val and test"),
        (DataLoader(Streamed()), r"its `\.dataset`"),
        ((pd.DataFrame({"label": Y}), Y), "has a column 'label'"),
        (Made(lambda n: X[n]), "must be pairs"),
        (Made(lambda n: (X[n], Y[n], n)), "tuple of 3 items"),
        (Made(lambda n: (X[n, : 7 + n % 2], Y[n])), r"\(7, 8, 3\) and \(8, 8, 3\)"),
        (Made(lambda n: (FLIP(Image.fromarray(X[n])), Y[n])), "Remove its random transforms"),
    ],
)
def test_what_is_no_labelled_data_is_explained(dataset, message):
    with pytest.raises(DataError, match=message):
        loaded(dataset)


def test_numbers_in_an_array_of_objects_are_numbers():
    plain, boxed = (make_plan({"dataset": (x, Y)}) for x in (VECTORS, VECTORS.astype(object)))
    assert plain.id == boxed.id


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (scipy.sparse.csr_matrix(VECTORS), "sparse"),
        (torch.tensor(VECTORS).to_sparse(), "sparse"),
        (np.where(VECTORS > 9, np.finfo("f4").min, VECTORS).astype("f4"), "marks no data"),
    ],
)
def test_inputs_that_cannot_be_trained_on_are_explained(x, message):
    with pytest.raises(DataError, match=message):
        make_plan({"dataset": (x, Y)})
