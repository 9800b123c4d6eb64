import numpy as np
import pytest
from PIL import Image
from support.small_runs import PLAIN, pictures, write_folder

import hnnlib
from hnnlib.datasets.user import load_path
from hnnlib.errors import DataError
from hnnlib.experiments.planning.plan import make_plan

X, Y = pictures(45)


def test_a_test_image_leaves_the_training_folder_and_the_run_gets_another_id(tmp_path):
    write_folder(tmp_path / "train", X[:30], Y[:30])
    write_folder(tmp_path / "test", X[30:], Y[30:])
    assert (
        make_plan({"dataset": tmp_path}).data_fingerprint
        == load_path(tmp_path, image_size=4).fingerprint
    )
    Image.fromarray(X[30]).save(tmp_path / "train" / "class 0" / "again.bmp")
    plan = make_plan({"dataset": tmp_path})
    data = plan.source.load(plan.request)
    assert (len(data.train), len(data.test)) == (30, 15)
    assert data.notes[-1].endswith("has too: 'class 0/again.bmp'.")
    assert plan.data_fingerprint != load_path(tmp_path, image_size=4).fingerprint


def test_arrays_that_overlap_train_as_they_would_apart(tmp_path):
    def run(**rows):
        splits = {name: (X[each], Y[each]) for name, each in rows.items()}
        return hnnlib.run(dataset=splits, results_dir=tmp_path, recompute=True, **PLAIN)

    apart = run(train=np.r_[:27], val=np.r_[27:36], test=np.r_[36:45])
    with pytest.warns(UserWarning, match="Left out of the (val|train) split"):
        overlapping = run(train=np.r_[:45], val=np.r_[27:39], test=np.r_[36:45])
    assert overlapping.metrics == apart.metrics


def test_testing_on_the_training_images_is_refused():
    with pytest.raises(DataError, match="Every training image of '0', '1', '2'"):
        make_plan({"dataset": ((X, Y), (X, Y))})
