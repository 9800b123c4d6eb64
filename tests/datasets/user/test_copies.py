"""Copies of a sample stay on one side of the splits that a run makes."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support.small_runs import PLAIN, pictures, write_folder

import hnnlib
from hnnlib.datasets.splits import stratified_indices
from hnnlib.datasets.user import load_path
from hnnlib.errors import DataError
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.training.views import load_data

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(256, size=(40, 4, 4), dtype=np.uint8).repeat(3, 0)
ROWS, Y = PIXELS.reshape(120, 16), (np.arange(40) % 2).repeat(3)

IMAGES, LABELS = pictures(45)


def table(folder):
    return pd.DataFrame(ROWS).assign(sample_id=np.arange(120), label=Y)


def categories(folder):
    return pd.DataFrame(np.array(list("uvw"))[ROWS % 3]).assign(label=Y)


def table_with_a_test_split(folder):
    return table(folder).assign(split=["train"] * 96 + ["test"] * 24)


def arrays(folder):
    np.savez(folder / "a.npz", x=PIXELS, y=Y)
    return folder / "a.npz"


def files(folder):
    for number, (pixels, label) in enumerate(zip(PIXELS, Y, strict=True)):
        (folder / str(label)).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{label}/{number}.{['png', 'bmp'][number % 2]}")
    return folder


def listed_files(folder):
    paths = sorted(files(folder).glob("*/*"), key=lambda path: int(path.stem))
    return pd.DataFrame({"path": np.repeat(paths[::3], 3), "label": Y})


@pytest.mark.parametrize(
    "write", [listed_files, table, categories, table_with_a_test_split, arrays, files]
)
def test_no_sample_is_in_two_splits(tmp_path, write):
    settings = {"backbone": "mlp", "image_size": 4, "device": "cpu"}
    data, _ = load_data(make_plan({"dataset": write(tmp_path)} | settings), torch.device("cpu"))
    splits = [split.read(torch.arange(len(split))) for split in (data.train, data.val, data.test)]
    assert [len(split) for split in splits] == [90, 6, 24]
    assert sum(len(split.unique(dim=0)) for split in splits) == 40
    assert any("Copies of a sample are kept" in note for note in data.notes)


@pytest.mark.parametrize("write", [table, categories])
@pytest.mark.parametrize("other", ["val", "test"])
def test_a_user_s_held_out_rows_leave_the_training_split(tmp_path, write, other):
    split = np.where(np.arange(120) < 96, "train", "test").astype(object)
    split[[0, 3]] = other
    data = load_path(write(tmp_path).assign(split=split), image_size=4)
    assert len(data.train) == 90 and "validation rows: 4 in all" in " ".join(data.notes)
    assert len(data.test) + len(data.val or ()) == 26 and data.revision


def test_one_set_of_rows_cannot_be_both_splits():
    with pytest.raises(DataError, match="Every training row of '0', '1'"):
        make_plan({"dataset": ((ROWS, Y), (ROWS, Y))})


def test_rows_that_two_splits_share_by_chance_stay():
    frame = pd.DataFrame({"age": RNG.integers(18, 70, 900), "sex": RNG.integers(2, size=900)})
    frame = frame.assign(label=frame.age > 40, split=["train", "train", "test"] * 300)
    assert len(load_path(frame, image_size=4).train) == 600


def test_a_zero_s_sign_hides_no_copy():
    frame = pd.DataFrame(ROWS).assign(zero=[0.0, -0.0] * 60, label=Y)
    assert "same split. The data has 80." in " ".join(load_path(frame, image_size=4).notes)


def test_rows_that_are_alike_by_chance_are_no_copies():
    frame = pd.DataFrame({"deck": RNG.choice(list("uvw"), 300), "sex": RNG.integers(2, size=300)})
    data = load_path(frame.assign(label=np.arange(300) % 2), image_size=4)
    assert len(data.test) == 60 and len(data.train.inputs.unique(dim=0)) == 6


def test_a_large_group_and_every_class_stay_in_training():
    labels, copies = torch.tensor([0] * 60 + [1]), torch.tensor([0] * 40 + [*range(1, 21), 20])
    for seed in range(20):
        kept, held_out = stratified_indices(labels, 0.2, seed, copies)
        assert 9 <= len(held_out) <= 12 and {0, 60} <= set(kept.tolist())


def test_classes_of_nothing_but_copies_cannot_be_split(tmp_path):
    np.savez(tmp_path / "a.npz", x=PIXELS[:6], y=Y[:6])
    with pytest.raises(DataError, match="each class repeats one sample"):
        load_path(tmp_path / "a.npz", image_size=4)


def test_a_test_image_leaves_the_training_folder_and_the_run_gets_another_id(tmp_path):
    write_folder(tmp_path / "train", IMAGES[:30], LABELS[:30])
    write_folder(tmp_path / "test", IMAGES[30:], LABELS[30:])
    assert (
        make_plan({"dataset": tmp_path}).data_fingerprint
        == load_path(tmp_path, image_size=4).fingerprint
    )
    Image.fromarray(IMAGES[30]).save(tmp_path / "train" / "class 0" / "again.bmp")
    plan = make_plan({"dataset": tmp_path})
    data = plan.source.load(plan.request)
    assert (len(data.train), len(data.test)) == (30, 15)
    assert data.notes[-1].endswith("has too: 'class 0/again.bmp'.")
    assert plan.data_fingerprint != load_path(tmp_path, image_size=4).fingerprint


def test_arrays_that_overlap_train_as_they_would_apart(tmp_path):
    def run(**rows):
        splits = {name: (IMAGES[each], LABELS[each]) for name, each in rows.items()}
        return hnnlib.run(dataset=splits, results_dir=tmp_path, recompute=True, **PLAIN)

    apart = run(train=np.r_[:27], val=np.r_[27:36], test=np.r_[36:45])
    with pytest.warns(UserWarning, match="Left out of the (val|train) split"):
        overlapping = run(train=np.r_[:45], val=np.r_[27:39], test=np.r_[36:45])
    assert overlapping.metrics == apart.metrics


def test_testing_on_the_training_images_is_refused():
    with pytest.raises(DataError, match="Every training image of '0', '1', '2'"):
        make_plan({"dataset": ((IMAGES, LABELS), (IMAGES, LABELS))})
