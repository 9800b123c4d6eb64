"""The pages of the published runs."""

import json
import re
import shlex

import notebooks
import pytest
import run_pages
from bs4 import BeautifulSoup

import hnnlib
from hnnbook.evidence.run_sheets import command
from hnnbook.studies.tuning import TRIAL_SEED
from hnnlib.__main__ import main
from hnnlib.experiments.folders import published_results
from hnnlib.experiments.planning.plan import make_plan

SHEETS = run_pages.published_sheets


def test_every_record_has_one_place_and_every_arm_a_heading_of_its_own():
    ids = [run.id for sheet in SHEETS() for runs in sheet.arms for run in runs]
    assert sorted(ids) == sorted(path.stem for path in published_results().glob("*.json"))
    assert len({sheet.name for sheet in SHEETS()}) == len(SHEETS())
    for sheet in SHEETS():
        assert len(set(map(sheet.heading, sheet.arms))) == len(sheet.arms), sheet.title


def test_no_arms_mean_includes_the_trial_that_chose_it():
    seeds = [{run.settings["seed"] for run in runs} for sheet in SHEETS() for runs in sheet.arms]
    assert {len(each) for each in seeds if TRIAL_SEED in each} == {1}


def test_every_arms_command_asks_for_its_run(tmp_path, monkeypatch):
    asked = []

    def plan_only(**settings):
        asked.append(make_plan(settings | {"data_dir": tmp_path}))
        return first

    monkeypatch.setattr(hnnlib, "run", plan_only)
    firsts = [runs[0] for sheet in SHEETS() for runs in sheet.arms]
    first = next(run for run in firsts if run.status == "completed")
    for run in firsts:
        main(shlex.split(command(run))[3:])
    assert [plan.id for plan in asked] == [run.id for run in firsts]
    assert [set(p.execution.diagnostics) for p in asked] == [set(r.diagnostics) for r in firsts]
    assert all(plan.execution.recompute for plan in asked)


@pytest.mark.parametrize("status", ["completed", "diverged"])
def test_an_arm_shows_its_records_values(status):
    arms = ((sheet, runs) for sheet in SHEETS() for runs in sheet.arms if len(runs) > 1)
    sheet, runs = next(arm for arm in arms if {r.status for r in arm[1]} == {"completed", status})
    page = BeautifulSoup(sheet.section(runs).markup, "html.parser")
    rows = {
        row.th.text: [cell.text for cell in row.select("td")] for row in page.select("tbody tr")
    }
    for column, link in enumerate(page.select("td a")):
        record = json.loads((published_results() / link["href"].split("/")[1]).read_bytes())
        assert page.find(id=record["id"]) and rows["Hardware"][column] in json.dumps(record)
        if lost := record["divergence"]:
            assert (
                f"Seed {record['settings']['seed']} diverged. At step {lost['step']}" in page.text
            )
        else:
            assert rows["Test accuracy (%)"][column] == f"{record['results']['accuracy']:.2f}"
    assert column == len(runs) - 1


def test_a_marked_figure_becomes_a_link_to_its_arm():
    sheet = SHEETS()[0]
    name = sheet.arms[-1][0].id
    assert run_pages.linked(f'<span data-run="{name}" title="a">1</span>', "manual/gpu") == (
        f'<a href="../runs/{sheet.name}.html#{name}" title="a">1</a>'
    )


def test_every_figure_that_a_notebook_marks_has_a_published_record():
    text = "".join(path.read_text("utf-8") for path in notebooks.BOOK.glob("*.ipynb"))
    marked = set(re.findall(r'data-run=\\"(\w+)', text))
    assert marked and marked <= set(run_pages.places())
