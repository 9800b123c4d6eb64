import shutil
import tempfile

import pytest
from support.doomed import on_full_disk
from support.small_runs import pictures, small, substance, write_folder, write_npz

import hnnlib
from hnnlib.errors import DataError, RecordError, SettingsError
from hnnlib.experiments import runner
from hnnlib.experiments.training import loop

X, Y = pictures()
LEARNED = {"geometry": "clipped", "method": "learned", "learner_options": {"every": 2}}


def written(settings):
    return sorted(p.suffix for p in settings["results_dir"].rglob("*.*") if p.suffix)


def assert_same_model(found, expected):
    assert hnnlib.load(found).predict_proba(X).equal(hnnlib.load(expected).predict_proba(X))


def before_first_step(monkeypatch, action):
    step, actions = loop.StageTrainer.step, [action]

    def stepping(*arguments):
        while actions:
            actions.pop()()
        return step(*arguments)

    monkeypatch.setattr(loop.StageTrainer, "step", stepping)


@pytest.fixture(scope="module")
def untroubled(tmp_path_factory):
    return hnnlib.run(**small(tmp_path_factory.mktemp("untroubled"), save_model=True))


def assert_trained_as(run, untroubled):
    assert (run.id, run.metrics, run.curves) == (
        untroubled.id,
        untroubled.metrics,
        untroubled.curves,
    )


@pytest.mark.parametrize("name", ["models", "checkpoints"])
def test_a_folder_that_cannot_be_written_is_found_before_training(tmp_path, monkeypatch, name):
    monkeypatch.delattr(runner, "train")
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / name).touch()
    with pytest.raises(SettingsError, match=f"{name}: Not a directory. Nothing was trained"):
        hnnlib.run(**small(tmp_path, save_model=True))


@pytest.mark.slow
@pytest.mark.parametrize(("size", "what"), [(20_000, "a model of .* bytes"), (100, "the record")])
def test_a_disk_without_room_is_found_before_training(tmp_path, size, what):
    with pytest.raises(SettingsError, match=f"{what} to .*: File too large. Nothing was trained"):
        on_full_disk(size, hnnlib.run, from_start=True, **small(tmp_path, save_model=True))


@pytest.mark.slow
def test_a_disk_that_fills_up_leaves_the_record_and_hands_the_model_back(tmp_path, untroubled):
    settings = small(tmp_path, save_model=True, checkpoint_seconds=0)
    run, said = on_full_disk(20_000, hnnlib.run, **settings)
    assert_trained_as(run, untroubled)
    assert said[0].startswith("Cannot write a checkpoint") and "File too large" in said[0]
    assert len(run.write_errors) == 1 and run.write_errors[0] in said
    assert "File too large" in run.write_errors[0]
    assert run.model_path is None and written(settings) == [".json"]
    assert_same_model(run.model_bytes, untroubled.model_path)


@pytest.mark.slow
def test_a_grid_hands_back_runs_that_it_could_not_record(tmp_path, untroubled):
    settings = small(tmp_path)
    (run,), said = on_full_disk(100, hnnlib.run_grid, [{}], **settings)
    assert_trained_as(run, untroubled)
    assert "1 of 1 runs" in said[-1] and "the record" in said[-1] and "File too large" in said[-1]
    assert written(settings) == []


def test_a_model_whose_folder_is_lost_goes_elsewhere(tmp_path, monkeypatch, untroubled):
    models = tmp_path / "results" / "models"
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before_first_step(monkeypatch, lambda: (shutil.rmtree(models), models.touch()))
    with pytest.warns(RuntimeWarning, match="Cannot write the model .* instead"):
        run = hnnlib.run(**small(tmp_path, save_model=True, checkpoint_seconds=0))
    assert_same_model(run.model_path, untroubled.model_path)
    models.unlink()
    monkeypatch.delattr(loop.StageTrainer, "step")  # the last checkpoint was kept
    again = hnnlib.run(**small(tmp_path, save_model=True))
    assert again.model_path.parent == models and again.write_errors == ()
    assert_same_model(again.model_path, untroubled.model_path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[:-9],
        lambda b: b[:-1] + bytes([b[-1] ^ 1]),
        lambda b: b.replace(b'"F32"', b'"I32"', 1),
    ],
    ids=["empty", "truncated", "one bit", "type"],
)
def test_a_damaged_model_is_never_returned(tmp_path, untroubled, damage):
    settings = small(tmp_path, save_model=True)
    shutil.copytree(untroubled.model_path.parents[1], settings["results_dir"])
    path = hnnlib.run(**settings).model_path
    path.write_bytes(damage(path.read_bytes()))
    for asked in ({}, {"save_model": False, "diagnostics": ["sharpness"]}):
        with pytest.raises(RecordError, match=f"{path.name} is damaged"):
            hnnlib.run(**settings | asked)
    with pytest.warns(RuntimeWarning, match="is damaged"):
        assert hnnlib.run_grid([{}], **settings)[0].status == "failed"
    assert_same_model(hnnlib.run(**settings, recompute=True).model_path, untroubled.model_path)


def test_another_runs_model_is_not_returned(tmp_path, untroubled):
    settings = small(tmp_path, save_model=True, seed=1)
    shutil.copy(untroubled.model_path, hnnlib.run(**settings).model_path)
    with pytest.raises(RecordError, match=f"belongs to run {untroubled.id}"):
        hnnlib.run(**settings)


@pytest.mark.parametrize("when", ["training", "evaluated"])
def test_images_that_are_overwritten_during_a_run_leave_no_record(tmp_path, monkeypatch, when):
    folder = write_folder(tmp_path / "birds", X, Y)
    settings = small(tmp_path, dataset=folder, image_size=8, save_model=True)

    def overwrite():
        shutil.copy(folder / "class 1/001.png", folder / "class 0/000.png")

    if when == "training":
        before_first_step(monkeypatch, overwrite)
    else:
        final = runner.final_results
        monkeypatch.setattr(runner, "final_results", lambda o: (final(o), overwrite())[0])
    with pytest.raises(DataError, match=r"000\.png has changed since the run began"):
        hnnlib.run(**settings)
    assert ".json" not in written(settings)


@pytest.mark.parametrize(
    "changes",
    [
        {"backbone": "convnet"},
        {"objective": "gcl", "objective_options": {"classifier_epochs": 1}},
        {"objective": "protonet", "ways": 2, "queries": 2, "epoch_episodes": 4, "test_episodes": 2},
    ],
    ids=["convnet", "gcl", "protonet"],
)
def test_a_finished_runs_diagnostics_come_from_its_saved_model(tmp_path, monkeypatch, changes):
    write_npz(tmp_path, classes=6)
    settings, names = small(tmp_path, **LEARNED, **changes), ["sharpness", "embedding"]
    at_once = hnnlib.run(**settings | {"results_dir": tmp_path / "other"}, diagnostics=names)
    first = hnnlib.run(**settings, save_model=True)
    monkeypatch.delattr(runner, "train")
    assert hnnlib.dry_run([settings], diagnostics=names).entries[0].status == "recorded"
    hnnlib.run(**settings, diagnostics=names[:1])
    (later,) = hnnlib.run_grid([settings], diagnostics=names[1:])
    assert substance(later) == substance(at_once) and later.provenance == first.provenance
    first.model_path.unlink()
    assert hnnlib.run(**settings, diagnostics=names) == later


@pytest.mark.parametrize(
    ("saved", "name", "why"),
    [(True, "gradients", "must watch every epoch"), (False, "sharpness", "save_model=True")],
)
def test_a_run_that_must_train_again_for_a_diagnostic_says_why(tmp_path, saved, name, why):
    first = hnnlib.run(**small(tmp_path, save_model=saved))
    with pytest.warns(UserWarning, match=f"trained again, since .*{why}"):
        again = hnnlib.run(**small(tmp_path, diagnostics=[name]))
    assert again.metrics == first.metrics and list(again.diagnostics) == [name]
