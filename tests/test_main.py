import json

import pytest
from support.small_runs import small

import hnnlib
from hnnlib.__main__ import main
from hnnlib.errors import DivergedError, SettingsError


def test_it_trains_the_run_that_the_same_keywords_name(tmp_path, capsys):
    settings = small(tmp_path, backbone="none", dim=None)
    main([*(f"{name}={value}" for name, value in settings.items()), "milestones=0.5,0.75"])
    run = hnnlib.run(**settings, milestones=[0.5, 0.75])
    assert json.loads(capsys.readouterr().out) == {"id": run.id, "metrics": run.metrics}


@pytest.mark.filterwarnings("ignore:Run .* diverged")
def test_a_diverged_run_is_an_error(tmp_path):
    with pytest.raises(DivergedError):
        main([f"{name}={value}" for name, value in small(tmp_path, lr=1e12).items()])


@pytest.mark.parametrize("argument", ["epochs", "--epochs=5", "epoch=5"])
def test_a_wrong_argument_shows_the_right_one(argument):
    with pytest.raises(SettingsError, match=r"epochs=5,|Did you mean 'epochs'"):
        main([argument])


def test_help_lists_the_settings(capsys):
    main(["--help"])
    assert "checkpoint_seconds" in capsys.readouterr().out
