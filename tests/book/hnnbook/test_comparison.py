"""Comparisons and tables, on made-up runs."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from hnnbook import drawing
from hnnbook.claims import Claim
from hnnbook.comparison import BEST_FIXED_C, compare
from hnnbook.run_table import largest_first
from hnnbook.tables import beside_published, mean_over_seeds, wide


def runs_of(case="birds", **methods):
    """A list of accuracies for each method. A word in it is the status of a run that has none."""
    return pd.DataFrame(
        {"case": case, "method": method, "seed": seed, "control": method == "control"}
        | ({"status": value} if isinstance(value, str) else {"status": "completed"})
        | dict.fromkeys(["accuracy", "val_accuracy"], np.nan if isinstance(value, str) else value)
        for method, values in methods.items()
        for seed, value in enumerate(values)
    )


def test_a_gain_is_the_paired_t_interval_of_each_seeds_mean_over_cases():
    (a, b), (c, d) = np.random.default_rng(0).uniform(50, 60, (2, 2, 4))
    runs = pd.concat([runs_of("one", new=a, old=b), runs_of("two", new=c, old=d)])
    found = compare(runs.sample(frac=1, random_state=0), "new", "old").interval
    expected = stats.ttest_rel((a + c) / 2, (b + d) / 2).confidence_interval()
    assert (found.low, found.high) == approx(tuple(expected))
    ratio = compare(runs, "new", "old", ratio=True)
    assert ratio.mean == approx(stats.gmean(np.concatenate([a / b, c / d])))


@pytest.mark.parametrize(
    ("gains", "of_a_gain", "of_no_difference"),
    [
        ([2.0, 2.1, 1.9], "agrees", "disagrees"),
        ([0.10, 0.11, 0.09], "disagrees", "agrees"),
        ([-2.0, -2.1, -1.9], "disagrees", "disagrees"),
        ([3.0, -1.0, 1.0], "unclear", "unclear"),
        ([5.0], "unclear", "unclear"),
    ],
)
def test_a_clear_refutation_and_a_noisy_result_have_other_verdicts(
    gains, of_a_gain, of_no_difference
):
    runs = runs_of(new=[50 + gain for gain in gains], old=[50.0] * len(gains))
    found = compare(runs, "new", "old")
    assert (found.verdict(), found.verdict(0)) == (of_a_gain, of_no_difference)
    assert compare(runs, "old", "new").verdict(-1) == of_a_gain


def test_a_lost_run_is_never_averaged_away():
    sound = runs_of("one", new=[52.0, 52.1, 51.9], old=[50.0] * 3)
    runs = pd.concat([sound, runs_of("two", new=[90.0, 90.0, "diverged"], old=[50.0] * 3)])
    found = compare(runs, "new", "old")
    assert (found.mean, found.verdict()) == (approx(2), "unclear") and "1 lost" in str(found)
    assert mean_over_seeds(runs, ["case", "method"])["two", "new"] == "1 of 3 diverged"


def test_unfinished_runs_leave_the_seeds_that_are_paired():
    runs = runs_of(new=[53.0, 99.0], old=[50.0, "not yet run"], late=["not yet run"] * 2)
    assert str(compare(runs, "new", "old")) == "+3.00"
    assert compare(runs, "new", "late").verdict() == "not tested"
    assert list(mean_over_seeds(runs, ["method"]))[1:] == ["50.00", "not yet run"]


def test_the_best_fixed_c_is_chosen_on_validation_data():
    runs = runs_of(**{"new": [50.0], "c = 0": [49.0], "c = 1": [60.0]})
    runs["val_accuracy"] = [0.0, 2.0, 1.0]
    assert compare(runs, "new", BEST_FIXED_C).mean == 1
    assert compare(runs[:2], "new", BEST_FIXED_C).verdict() == "not tested", "one c is no sweep"


@pytest.mark.parametrize("unfinished", [[48.0, 99.0], ["not yet run", 99.0]])
def test_a_seed_that_the_other_values_of_c_lack_does_not_choose_the_best(unfinished):
    sweep = {"c = 0": unfinished, "c = 1": [49.0, "not yet run"], "c = 4": [47.0, "not yet run"]}
    assert compare(runs_of(new=[50.0, 50.0], **sweep), "new", BEST_FIXED_C).mean == 1


def test_our_number_stands_beside_the_published_one_of_its_own_cell():
    runs = runs_of(HNNs=[1.0, 2.0, 3.0]).assign(data="CIFAR-10", network="ResNet18")
    table = wide(
        beside_published(mean_over_seeds(runs, ["data", "method", "network"]), 3), "network"
    )
    assert table.loc["CIFAR-10, HNNs", "ResNet18"] == "2.00 ± 2.48 (93.83 ± 0.09)"
    assert table.loc["CIFAR-10, HNNs", "WideResNet28-2"] == "(88.82 ± 0.51)"
    assert table.loc["ImageNet, HNNs", "PyramidNet110"] == ""


def test_a_users_text_stays_text_on_the_page_and_in_tex(tmp_path):
    name = "<b>$5 & 10%_a"
    table = pd.DataFrame({name: ["1.0 ± 0.5"]}, [name])
    assert "<b>" not in drawing.styled(table).to_html()
    drawing.export(table, "A caption.", tmp_path / "table")
    assert r"<b>\$5 \& 10\%\_a & 1.0 $\pm$ 0.5" in (tmp_path / "table.tex").read_text("utf-8")
    assert pd.read_csv(tmp_path / "table.csv", index_col=0).to_dict() == table.to_dict()


@pytest.mark.parametrize(
    ("second", "cases"), [("not yet run", ["first", "small"]), (1.0, ["first", "second"])]
)
def test_the_papers_scale_leads_and_replaces_the_small_models_once_it_is_whole(second, cases):
    large = [runs_of("first", row=[1.0], control=["not yet run"]), runs_of("second", row=[second])]
    shown = largest_first(pd.concat(large, ignore_index=True), runs_of("small", row=[1.0]))
    assert list(shown.case.unique()) == cases


def test_runs_of_two_scales_or_tasks_never_share_a_cell():
    large, small = (runs_of(case, SGD=[1.0]).assign(scale=case, data="x") for case in ("a", "b"))
    both = pd.concat([large, small])
    assert list(mean_over_seeds(both, ["method", "data"]).index.levels[0]) == ["SGD", "SGD (b)"]
    alike = mean_over_seeds(both.assign(scale="a"), ["method"])
    assert list(alike.index.levels[0]) == ["SGD (a)", "SGD (b)"]


@pytest.mark.parametrize(("samples", "verdict"), [(24, "unclear"), (1000, "agrees")])
def test_seeds_that_tie_on_a_tiny_test_set_give_no_verdict(samples, verdict):
    record = SimpleNamespace(data={"sizes": {"test": samples}})
    runs = runs_of(new=[54.0, 54.0], old=[50.0, 50.0]).assign(scale="other data", record=record)
    assert Claim("table3", "It gains", "+1", "new", "old").test(runs).verdict == verdict
