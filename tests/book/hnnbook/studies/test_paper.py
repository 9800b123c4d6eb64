import csv
from importlib.resources import files

import pytest
from support import miniatures

from hnnbook.studies import paper
from hnnlib.errors import SettingsError
from hnnlib.experiments.planning.plan import Sources
from hnnlib.experiments.planning.settings import Settings
from hnnlib.experiments.runner import checked_plan

DATASETS = {"CIFAR10-LT": "cifar10", "CIFAR100-LT": "cifar100"}
OBJECTIVES = {"CE": "ce", "DRW": "drw", "LDAM": "ldam", "GCL": "gcl", "GL-Mixture": "glmc"}


def published(number):
    with (files("hnnbook.published") / f"table_{number:02}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def stated(experiment, name, **where):
    return {
        recipe.stated[name]
        for recipe in paper.recipes(experiment)
        if where.items() <= recipe.settings.items()
    }


def test_table_2_is_the_published_one():
    names = {"learning_rate": "lr", "rho_hat": "rho"}
    for row in published(2):
        where = {"dataset": DATASETS[row["dataset"]], "objective": OBJECTIVES[row["method"]]}
        assert stated("long_tail", names[row["hyperparameter"]], **where) == {float(row["value"])}


def test_the_sweeps_are_the_published_ones():
    for number, dataset in [(9, "tiered_imagenet"), (10, "cifar10")]:
        fixed = {float(row["curvature"]) for row in published(number) if row["method"] != "Ours"}
        assert stated("fixed_curvature", "c", dataset=dataset) == fixed
    assert stated("sam_radius", "rho") == {float(row["rho_hat"]) for row in published(11)}
    periods = {run["learner_options"]["every"] for run in paper.runs("inner_iterations")}
    assert periods == {int(row["inner_iterations"]) for row in published(12)}


def test_a_run_is_repeated_five_times_where_its_table_has_a_deviation():
    for number, experiment, names in [
        (3, "classification", {"CIFAR10": "cifar10", "ImageNet": "imagenet"}),
        (8, "few_shot", {"mini-ImageNet": "mini_imagenet"}),
    ]:
        for row in published(number):
            if row["method"] == "Ours+C-HNNs" and row["dataset"] in names:
                runs = paper.runs(experiment, dataset=names[row["dataset"]])
                assert len({run["seed"] for run in runs}) == (5 if row["std"] else 1)


def test_imagenets_rate_falls_every_30_epochs():
    for run in paper.runs("classification", dataset="imagenet"):
        assert [run["epochs"] * share for share in run["milestones"]] == pytest.approx([30, 60])


@pytest.mark.parametrize("experiment", paper.EXPERIMENTS)
def test_every_recipe_is_valid_distinct_and_leaves_nothing_to_a_rule(tmp_path, experiment):
    miniatures.every_set(tmp_path)
    automatic = {name for name, field in Settings.model_fields.items() if field.default is None}
    recipes, sources, ids = paper.recipes(experiment), Sources(), set()
    for recipe in recipes:
        plan = checked_plan(recipe.settings | {"data_dir": tmp_path}, sources)
        ids.add(plan.id)
        filled = {name for name in automatic if getattr(plan.settings, name) is not None}
        assert filled <= recipe.settings.keys()
        assert not recipe.stated.keys() & recipe.chosen.keys()
        assert {"weight_decay", "momentum", "clip"} <= recipe.chosen.keys()
    assert len(ids) == len(recipes)


def test_keywords_select_runs():
    runs = paper.runs("classification", backbone="wrn28_2", method="paper", objective="ce")
    assert len(runs) == 2 * 2 * 5  # data sets, heads, seeds
    runs[0]["learner_options"]["every"] = 7
    assert runs[1]["learner_options"]["every"] == 2


def test_a_selection_of_nothing_is_explained():
    with pytest.raises(SettingsError, match="Did you mean 'long_tail'"):
        paper.runs("longtail")
    with pytest.raises(SettingsError, match="Did you mean 'dataset'"):
        paper.runs("few_shot", datset="mini_imagenet")
    with pytest.raises(SettingsError, match=r"shots=2, only 1, 5\. Keywords select"):
        paper.runs("few_shot", shots=2)
