import csv

import pytest
from support import miniatures

from hnnlib.errors import SettingsError
from hnnlib.experiments.folders import data_root
from hnnlib.experiments.plan import Sources
from hnnlib.experiments.profiles import paper
from hnnlib.experiments.runner import checked_plan
from hnnlib.experiments.settings import Settings

DATASETS = {"CIFAR10-LT": "cifar10", "CIFAR100-LT": "cifar100"}
OBJECTIVES = {"CE": "ce", "DRW": "drw", "LDAM": "ldam", "GCL": "gcl", "GL-Mixture": "glmc"}


def published(number):
    with (data_root() / "published" / f"table_{number:02}.csv").open(encoding="utf-8") as file:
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


@pytest.mark.parametrize(
    ("experiment", "where", "values"),
    [
        ("classification", {"dataset": "cifar10"}, (0.1, 128, 0.01)),
        ("classification", {"dataset": "cifar100"}, (0.1, 128, 0.005)),
        ("classification", {"dataset": "imagenet"}, (0.1, 256, 1e-4)),
        ("long_tail", {"dataset": "cifar10", "objective": "drw"}, (0.1, 64, 0.5)),
        ("long_tail", {"dataset": "imagenet_lt"}, (0.01, 256, 1e-4)),
        ("noisy_labels", {"objective": "emlc"}, (0.1, 512, 0.8)),
        ("noisy_labels", {"objective": "genkl"}, (0.001, 32, 0.02)),
        ("few_shot", {"dataset": "mini_imagenet"}, (0.1, 32, 0.01)),
        ("few_shot", {"dataset": "tiered_imagenet"}, (0.05, 32, 0.01)),
    ],
)
def test_section_7_1_is_marked_as_stated(experiment, where, values):
    for name, value in zip(("lr", "batch_size", "rho"), values, strict=True):
        assert stated(experiment, name, **where) == {value}


def test_the_sweeps_are_the_published_ones():
    for number, dataset in [(9, "tiered_imagenet"), (10, "cifar10")]:
        fixed = {float(row["curvature"]) for row in published(number) if row["method"] != "Ours"}
        assert stated("fixed_curvature", "c", dataset=dataset) == fixed
    assert stated("sam_radius", "rho") == {float(row["rho_hat"]) for row in published(11)}
    periods = {run["learner_options"]["every"] for run in paper.runs("inner_iterations")}
    assert periods == {int(row["inner_iterations"]) for row in published(12)}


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
