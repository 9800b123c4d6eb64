"""From a definition and the parameters to a list of runs."""

import pandas as pd
import pytest
import torch

import hnnlib
from hnnbook import names, published
from hnnbook.answers import answer
from hnnbook.chapter import Chapter
from hnnbook.experiments import COSTS, ITEMS
from hnnbook.listing import Parameters, list_runs, refuse_varied_settings, require_tasks
from hnnlib.errors import SettingsError
from hnnlib.experiments.planning.plan import make_plan
from hnnlib.experiments.planning.validation import validate


def runs_of(item, **parameters):
    return list_runs(ITEMS[item].experiment, Parameters(**parameters))


def test_the_paper_profile_has_every_cell_of_table_4_with_table_2s_values():
    own = [run for run in runs_of("table4", profile="paper", seeds=0) if not run.is_control]
    stated = published.table(2).set_index(["data", "method", "hyperparameter"]).value.to_dict()
    cells = set()
    for run in own:
        data, baseline = names.data(run.settings), names.baseline(run.settings["objective"])
        assert run.task.stated["lr"] == stated[data, baseline, "learning_rate"]
        assert run.task.stated["rho"] == stated[data, baseline, "rho_hat"]
        cells.add((data, run.settings["imbalance"], baseline, run.method))
    table = published.table(4)[["data", "imbalance", "baseline", "method"]]
    assert cells == set(table.itertuples(index=False, name=None))


@pytest.mark.parametrize("item", [name for name in ITEMS if ITEMS[name].experiment.tuned])
def test_every_method_of_the_book_has_a_tuned_rate_and_other_data_has_none(item):
    assert all(run.is_tuned for run in runs_of(item))
    assert not any("lr" in run.settings for run in runs_of(item, dataset="digits"))


def test_the_papers_method_differs_from_sam_alone_only_in_its_steps_on_c():
    settings = {(run.case, run.method): run.settings for run in runs_of("table4", seeds=0)}
    for (case, method), own in settings.items():
        if method.startswith("Ours"):
            control = settings[case, method.replace("Ours", "SAM")]
            assert {k for k in own if own[k] != control.get(k)} == {"method", "learner_options"}


@pytest.mark.parametrize("parameters", [{}, {"profile": "paper"}, {"settings": {"clip": 0.5}}])
def test_the_flat_control_has_the_slope_of_the_curved_head(parameters):
    def slope(settings):
        options = {name: settings.get(name, 1.0) for name in ("c", "clip", "logit_scale")}
        head = hnnlib.HyperbolicHead(2, 1, **options)
        head.shift.data, head.normal.data = torch.zeros(1, 2), torch.tensor([[1.0, 0.0]])
        return float(head(torch.tensor([[1e-3, 5.0]])).detach())

    first = {run.method: run.settings for run in reversed(runs_of("table3", **parameters))}
    assert first["SAM+flat C-HNNs"]["c"] == 0
    assert slope(first["SAM+flat C-HNNs"]) == pytest.approx(slope(first["SAM+C-HNNs"]), rel=0.01)


def test_other_data_keeps_what_a_task_is_about_and_nothing_else():
    runs = runs_of("table7", dataset="~/my birds.csv", seeds="4, 7")
    assert {run.case for run in runs} == {"my birds.csv, EMLC", "my birds.csv, GenKL"}
    assert {(run.settings["noise"], run.settings["seed"]) for run in runs} == {(0.4, 4), (0.4, 7)}
    assert not any({"backbone", "train_size", "epochs"} & run.settings.keys() for run in runs)
    assert runs_of("table7", dataset="cifar10", profile="paper")[0].settings["epochs"] == 5


def test_a_readers_settings_and_methods_join_the_definition():
    wide = {"geometry": "clipped", "method": "sam", "rho": 0.5}
    given = Parameters(settings={"lr": 0.7, "learner_options": {"lr": 0.2}}, only="100 FEATURES")
    runs = {
        r.method: r for r in list_runs(ITEMS["table3"].experiment.adding({"Wide": wide}), given)
    }
    assert runs["Ours+HNNs"].settings["learner_options"] == {"every": 2, "lr": 0.2}
    assert wide.items() <= runs["Wide"].settings.items() and runs["Wide"].is_control
    assert {(run.settings["lr"], run.is_tuned) for run in runs.values()} == {(0.7, False)}


@pytest.mark.parametrize(
    ("item", "settings"),
    [
        ("table3", {"c": 0.5}),
        ("table4", {"imbalance": 10}),
        ("table11", {"rho": 0.1}),
        ("table12", {"learner_options": {"every": 3}}),
        ("poster_dimension", {"dim": 3}),
    ],
)
def test_a_setting_that_tells_the_rows_apart_is_refused(item, settings):
    refuse_varied_settings(ITEMS["table3"].experiment, Parameters(settings={"rho": 0.1}))
    with pytest.raises(SettingsError, match="which this experiment varies"):
        refuse_varied_settings(ITEMS[item].experiment, Parameters(settings=settings))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"seeds": [1, 1]}, "each once"),
        ({"only": "("}, "regular expression"),
        ({"settings": {"seed": 1}}, "parameter seeds"),
        ({"profile": "papr"}, "Did you mean 'paper'"),
    ],
)
def test_a_faulty_parameter_is_named(values, message):
    with pytest.raises(SettingsError, match=message):
        validate(Parameters, values)


def test_a_pattern_that_finds_no_task_lists_them():
    experiments = [ITEMS[name].experiment for name in ("table3", *COSTS)]
    require_tasks(experiments, Parameters(profile="paper", only="CIFAR-100, resnet18"))
    with pytest.raises(SettingsError, match="They are: CIFAR-10 from scratch; "):
        require_tasks(experiments, Parameters(only="birds"))


def test_the_runs_on_the_papers_network_are_shared_by_its_table_and_its_figures():
    def ids(item):
        entries = list_runs(ITEMS[item].experiment, Parameters(profile="paper", only="100, DRW"))
        on_cifar100 = (entry for entry in entries if entry.settings["dataset"] == "cifar100")
        return {make_plan(entry.settings).id: entry.settings for entry in on_cifar100}

    known = ids("table4") | ids("sweep")
    for item in ("figure1", "figure2", "figure8", "figure9", "figure10"):
        assert ids(item) and ids(item).keys() <= known.keys()
    periods = {
        run["learner_options"]["every"] for run in known.values() if run["method"] == "paper"
    }
    assert periods == {10}


def test_a_chapter_trains_on_data_in_memory_and_shows_its_notes(tmp_path):
    x = torch.randn(90, 3)
    given = {"profile": "quick", "seeds": [0], "results_dir": tmp_path}
    for data in ((x, x.argmax(1)), torch.utils.data.TensorDataset(x, x.argmax(1))):
        chapter = Chapter(dataset=data, **given, settings={"epochs": 1})
        assert set(chapter.runs("table12").status) == {"completed"}
    frame = pd.DataFrame(x.numpy()).assign(label=x.argmax(1), id=range(90))
    chapter = Chapter(dataset=frame, **given, settings={"epochs": 1})
    assert "Left out, as row names: 'id'" in answer("hierarchies", chapter).text


def test_a_task_takes_bfloat16_only_if_that_keeps_its_radius():
    def precisions(fastest, **settings):
        given = Parameters(profile="paper", only="CIFAR-100-LT, ratio 100", settings=settings)
        runs = list_runs(ITEMS["table4"].experiment, given, fastest)
        return {(run.settings["objective"], run.settings["precision"]) for run in runs}

    wide = {(objective, "bfloat16") for objective in ("ce", "drw", "ldam", "gcl")}
    assert precisions("bfloat16") == wide | {("glmc", "tf32")}
    assert {each for _, each in precisions("tf32") | precisions("bfloat16", rho=0.001)} == {"tf32"}


def test_a_tasks_period_leaves_each_row_its_own_step_size():
    runs = runs_of("step_size", profile="paper", only="clipped", seeds=0)
    options = [run.settings["learner_options"] for run in runs if run.settings["method"] == "paper"]
    assert options == [{"every": 10, "lr": size} for size in (1e-3, 1e-4, 1e-2, 1e-1)]


@pytest.mark.parametrize("profile", ["cpu", "quick", "paper"])
def test_no_two_rows_of_an_item_are_the_same_run(profile):
    for item in ITEMS:
        rows = [run for run in runs_of(item, profile=profile, seeds=0) if not run.is_control]
        distinct = {(run.case, repr(sorted(run.settings.items()))) for run in rows}
        assert len(distinct) == len(rows), item
