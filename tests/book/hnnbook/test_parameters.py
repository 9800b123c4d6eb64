from pathlib import Path

import pytest

from hnnbook.chapter import Chapter
from hnnbook.parameters import BOOK_RECORDS, NoParameters, read_parameters
from hnnbook.theory.workbench import InMemory
from hnnbook.training_report import Parameters
from hnnlib.errors import SettingsError


def after(*cells):
    """A notebook's globals once these cells have run."""
    namespace = {"In": list(cells)}
    exec("\n".join(cells), namespace)
    return namespace


@pytest.mark.parametrize(
    "line, message",
    [
        ("metod = 'sam'", "Did you mean 'method'"),
        ("method = 'lerned'", "Did you mean 'learned'"),
        ("epochs = 'ten'", "epochs='ten' is not valid"),
        ("compare = 'perhaps'", "compare='perhaps' is not valid"),
    ],
)
def test_a_bad_parameter_is_named(line, message):
    with pytest.raises(SettingsError, match=message):
        read_parameters(after(f"# Parameters\n{line}"), Parameters)


def test_other_variables_and_corrected_mistakes_are_no_error():
    namespace = after("# Parameters\nepoch = 2", "x = 1", "# Parameters\nepochs = 2", "y = 1")
    assert read_parameters(namespace, Parameters).epochs == 2


def test_a_chapter_takes_a_tables_options_as_the_training_notebook_does():
    cell = "# Parameters\nlabel_column = 'class'\nsheet = None\nsettings = '{\"epochs\": 1}'"
    assert read_parameters(after(cell), Chapter).settings == {"epochs": 1, "label_column": "class"}


def test_the_book_reads_only_its_own_records(monkeypatch):
    assert read_parameters({}, Parameters).save_model
    monkeypatch.setenv(BOOK_RECORDS, "published")
    parameters = read_parameters({"save_model": True}, Parameters)
    assert parameters.results_dir == Path("published")
    assert not parameters.save_model and not parameters.progress


@pytest.mark.parametrize("model", [NoParameters, InMemory])
@pytest.mark.parametrize("line", ["profile = 'paper'", "only = 'CIFAR'", "workers = 2"])
def test_a_parameter_that_would_change_nothing_is_refused(model, line):
    read_parameters(after("# Parameters"), model)
    with pytest.raises(SettingsError, match=line.split()[0]):
        read_parameters(after("# Parameters", f"# Parameters\n{line}"), model)
