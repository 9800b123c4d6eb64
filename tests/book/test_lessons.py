"""The six lessons. nbval runs them as published, with their own assertions."""

import re

import nbformat
import pytest
import torch

from hnnbook import lessons
from hnnbook.commands.notebooks import BOOK
from hnnlib.errors import SettingsError

#: Each lesson's parameters, other values for all of them, and a sign that its code took those.
LESSONS = {
    "ball": (
        lessons.BallLesson,
        {"curvatures": "[0.2, 9]", "seed": 1},
        "list(lengths) == ['c = 0.2', 'c = 9']",
    ),
    "vanishing_gradients": (
        lessons.ClippingLesson,
        {"c": 0.25, "radius": 3, "seed": 1},
        "theirs.c == 0.25 and theirs.clip == 3",
    ),
    "sam": (
        lessons.SamLesson,
        {"rho": 0.1, "order": 0},
        "optimizer.rho == 0.1 and sn(torch.tensor([0.5, 0.0])) == 0.25",
    ),
    "hypergradient": (lessons.HypergradientLesson, {"c": 0.05, "seed": 1}, "c == 0.05 > 0 > truth"),
    "whole_method": (
        lessons.MethodLesson,
        {"c": 0.01, "rho": 0, "epochs": 1, "seed": 1},
        "list(fixed_history.c) == [0.01, 0.01]",
    ),
    "what_curvature_does": (
        lessons.ClippingLesson,
        {"c": 4, "radius": 0.75, "seed": 1},
        "math.isclose(g, math.sinh(3) / 3)",
    ),
}
#: So many characters of a line of code are in sight on a screen of 390 px.
PHONE_COLUMNS = 37


def cells(name):
    return nbformat.read(BOOK / f"{name}.ipynb", as_version=4).cells


def tags(cell):
    return cell.metadata.get("tags", [])


def execute(name, parameters):
    """As papermill does, but in this process, which has paid for the imports already."""
    injected = "# Parameters\n" + "".join(f"{k} = {v!r}\n" for k, v in parameters.items())
    namespace, dtype = {"In": [injected]}, torch.get_default_dtype()
    try:
        with torch.random.fork_rng([]):
            for cell in cells(name):
                if cell.cell_type == "code":
                    exec(f"{cell.source}\n{injected * ('parameters' in tags(cell))}", namespace)
        return namespace
    finally:
        torch.set_default_dtype(dtype)


@pytest.mark.parametrize("name", LESSONS)
def test_the_parameters_cell_holds_the_values_that_the_prose_describes(name):
    (cell,) = (cell for cell in cells(name) if "parameters" in tags(cell))
    values, model = {}, LESSONS[name][0]
    exec(cell.source, {}, values)
    assert values == model().model_dump()
    assert model(**values).caveat() is None


@pytest.mark.parametrize("name", LESSONS)
def test_every_exercise_has_a_folded_answer_and_a_folded_check(name):
    page = cells(name)
    start = next(i for i, cell in enumerate(page) if "## Exercises" in cell.source)
    questions, solutions = page[start::2], page[start + 1 :: 2]
    for number, (question, solution) in enumerate(zip(questions, solutions, strict=True), 1):
        assert f"**{number}.**" in question.source and "<details>" in question.source
        assert tags(solution) == ["hide-cell"]


@pytest.mark.parametrize("name", LESSONS)
def test_every_comment_fits_a_phone(name):
    code = "\n".join(cell.source for cell in cells(name) if cell.cell_type == "code")
    commented = re.findall(r"^.*# .*$", code, re.MULTILINE)
    assert [line for line in commented if len(line) > PHONE_COLUMNS] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_obeys_other_parameters_and_its_checks_still_hold(name):
    _, parameters, sign = LESSONS[name]
    namespace = execute(name, parameters)
    assert eval(sign, namespace)
    assert "not the lesson's own" in namespace["lesson"].caveat().text


@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_refuses_what_it_cannot_obey(name):
    with pytest.raises(SettingsError, match="Unknown parameter 'profile'"):
        execute(name, {"profile": "paper"})
    first = next(iter(LESSONS[name][1]))
    with pytest.raises(SettingsError, match=first):
        execute(name, {first: -1})


def test_a_radius_that_would_clip_nothing_is_refused():
    with pytest.raises(SettingsError, match="margin"):
        execute("what_curvature_does", {"c": 4, "radius": 2})
