"""Asking for a run again, after an edit of the code or after an upgrade."""

import json
import shutil

import pytest
from support.small_runs import small

import hnnlib
from hnnlib.experiments.store import provenance, results_folder
from hnnlib.experiments.store.records import pack_records, read_record
from hnnlib.experiments.training import loop

HEAD = provenance.PACKAGE / "nn" / "head.py"
EDIT = ("bound = self.dim**-0.5", "bound = self.dim**-1")
REMARKS = [
    ("bound = self.dim**-0.5", "# Why.\n        bound = (self.dim ** -.5)"),
    ("def extra_repr(self) -> str:", 'def extra_repr(self) -> str:\n        """New."""'),
    ("The hyperbolic classifier that", "A classifier that"),
]


@pytest.fixture
def change(tmp_path, monkeypatch):
    """Changes the copy of the head that stands for hnnlib's code here."""
    assert HEAD in provenance._FILES
    copies = (tmp_path / f"head{number}.py" for number in range(99))

    def change(old="", new="", version="1.0", restart=True):
        source = HEAD.read_text("utf-8")
        assert old in source
        (copy := next(copies)).write_text(source.replace(old, new), "utf-8")
        monkeypatch.setattr(provenance, "_FILES", [copy])
        monkeypatch.setattr(provenance, "library_versions", lambda: {"hnnlib": version})
        if restart:
            monkeypatch.setattr(provenance, "_IMPORTED", [copy.read_bytes()])

    change()
    return change


@pytest.fixture
def steps(tmp_path, monkeypatch):
    """Asks for the run, which has 6 steps, and returns how many were taken."""

    def steps(stop_at=None, **changes):
        taken, step = [], loop.StageTrainer.step

        def counted(*arguments):
            taken.append(None)
            if len(taken) == stop_at:
                raise KeyboardInterrupt
            return step(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(loop.StageTrainer, "step", counted)
            hnnlib.run(**small(tmp_path, checkpoint_seconds=0, **changes))
        return len(taken)

    return steps


@pytest.mark.parametrize("recompute", [False, True])
def test_an_edit_trains_again_and_keeps_the_old_record_and_model(
    change, steps, tmp_path, recompute
):
    old = hnnlib.run(**small(tmp_path, save_model=True))
    path = tmp_path / "results" / f"{old.id}.json"
    record, model = read_record(path), old.model_path.read_bytes()
    change(*EDIT)
    with pytest.warns(UserWarning, match="code was edited.*superseded"):
        assert steps(recompute=recompute) == 6
    assert steps() == 0 and read_record(path) != record
    (kept,) = (tmp_path / "results" / "superseded").iterdir()
    assert read_record(kept / path.name) == record
    assert (kept / "models" / old.model_path.name).read_bytes() == model


def test_comments_docstrings_and_layout_are_no_edit(change, steps):
    assert steps() == 6
    for remark in REMARKS:
        for restart in (False, True):
            change(*remark, restart=restart)
            assert steps() == 0


def test_an_upgrade_is_no_edit_but_an_edit_after_it_is(change, steps):
    assert steps() == 6
    change(*EDIT, version="2.0")
    assert steps() == 0
    change("reshape(-1,", "reshape(-2,", version="2.0")
    assert steps() == 6


def test_an_edited_run_is_not_served_once_an_upgrade_has_undone_the_edit(change, steps):
    assert steps() == 6
    change(*EDIT)
    assert steps() == 6
    change(version="2.0")
    assert steps() == 6


def test_a_run_from_before_a_restart_does_not_pass_for_the_edited_codes(change, steps):
    assert steps() == 6
    for restart in (False, True):
        change(*EDIT, restart=restart)
        assert (steps(), steps()) == (6, 0)


def test_a_record_with_no_hash_of_its_code_is_served_until_an_edit(change, steps, tmp_path):
    assert steps() == 6
    (path,) = (tmp_path / "results").glob("*.json")
    fields = json.loads(path.read_bytes())
    del fields["provenance"]["code"]
    shutil.rmtree(path.parent), path.parent.mkdir()
    path.write_text(json.dumps(fields))
    assert steps() == 0
    change(*EDIT)
    assert steps() == 6


@pytest.mark.parametrize("packed", [False, True])
def test_a_published_record_is_served_after_an_edit(change, steps, tmp_path, monkeypatch, packed):
    digits, folder = {"dataset": "digits", "train_size": 50}, tmp_path / "results"
    run = hnnlib.run(**small(tmp_path, **digits))
    if packed:
        pack_records([run], folder)
        (folder / f"{run.id}.json").unlink()
    else:
        monkeypatch.setattr(results_folder, "published_results", lambda: folder)
    change(*EDIT)
    assert steps(**digits) == 0


@pytest.mark.parametrize(("changed", "left", "kept"), [(REMARKS[0], 3, 0), (EDIT, 6, 1)])
def test_a_checkpoint_is_resumed_only_by_its_code(change, steps, tmp_path, changed, left, kept):
    with pytest.raises(KeyboardInterrupt):
        steps(stop_at=5)
    change(*changed)
    assert steps() == left
    assert len(list(tmp_path.glob("results/superseded/*/checkpoints/*.safetensors"))) == kept
