"""What the chapters conclude from runs whose results are chosen here."""

import math
import re
from collections import defaultdict

import pytest
from support import miniatures
from support.made_up_runs import made_up_run

from hnnbook.chapters import (
    Chapter,
    Results,
    causes,
    classification,
    clipping,
    curvature,
    from_scratch,
    full_scale,
    long_tail,
    long_tail_tables,
    overhead,
    plain_head,
    poster_claims,
    scoreboard,
    tuned_tables,
)
from hnnbook.evidence import comparison, paired, roles
from hnnbook.evidence.measures import ACCURACY, SHARPNESS
from hnnbook.evidence.verdicts import NOT_TESTED, Finding
from hnnbook.studies import causes_study, full_scale_study, plain_head_study, poster_study
from hnnbook.studies.arms import Task
from hnnbook.studies.classification_study import (
    DELTA_CONTROLS,
    convergence,
    hyperbolicity,
    perturbed,
)
from hnnbook.studies.controls import HEADS, compared, head_arm, with_unmoved
from hnnbook.studies.long_tail_study import main_published_cell
from hnnlib.experiments.executors import grids

BIRDS = Task("birds", {})
NOISE = (0.0, 0.1, -0.1)


def results_of(arms, outcome):
    """`outcome` gives a run's test accuracy, and any other results and diagnostics."""
    pairs = []
    for arm in arms:
        for seed in arm.task.seeds:
            accuracy, others, diagnostics = outcome(arm.settings, seed)
            fields = {"diagnostics": diagnostics}
            run = made_up_run(accuracy, seed=seed, fields=fields, **{"lr": 0.1} | arm.settings)
            if run.results:
                run.results.update({"val_accuracy": 50.0} | others)
            pairs.append((arm, run))
    return Results.of(pairs)


def verdicts(found):
    return [finding.verdict for finding in found]


def test_a_gain_that_is_sams_alone_fails_the_control():
    def outcome(run, seed):
        accuracy = {"sgd": 70, "sam": 75, "paper": 72, "learned": 75}[run["method"]] + 3 * seed
        return accuracy + NOISE[seed] * (run["method"] in ("paper", "learned")), {}, {}

    results = results_of(compared([BIRDS]), outcome)
    assert verdicts(paired.findings(results, roles.same_head)) == ["holds", "holds"]
    for claim in comparison.control_claims(results, "Table 3", "Here"):
        assert verdicts(claim.findings) == ["does not hold", "inconclusive"]
        assert claim.findings[0].figure.startswith("-3.00 ± 0.25 points, as the mean of 2 cases")


def test_the_control_is_chosen_on_balanced_validation_accuracy_and_never_on_the_test_set():
    def outcome(run, _):
        c = run.get("c")
        validation = {"val_accuracy": 50 + (c == 0.01), "val_balanced_accuracy": 40 + (c == 0.1)}
        return 60 + 9 * (c == 1), validation, {}

    results = results_of(compared([BIRDS]), outcome)
    assert set(roles.playing(results, "birds", ("clipped", "sam")).initial_c) == {0.1}
    assert set(roles.playing(results, "birds", roles.never_moved("hnn")).initial_c) == {0.01}
    assert "Clipped HNN + SAM | 60.00 ± 0.00" in comparison.arms_table(results).text


def test_eq_132_is_judged_in_each_setting_apart():
    def outcome(run, seed):
        kinds = {"imbalance": 2, "noise": 5, "shots": 7}
        gain = next((kinds[name] for name in kinds if name in run), -8) + NOISE[seed]
        added = {"sam": 1 + 3 * (run.get("c") == 2), "paper": gain}.get(run["method"], 0)
        return 50 + added, {"val_accuracy": 50 + added}, {}

    others = [{"imbalance": 100}, {"noise": 0.4}, {"shots": 1}]
    tasks = [BIRDS, *(Task(str(settings), settings) for settings in others)]
    every = results_of([arm for task in tasks for arm in causes_study.walk(task)], outcome)
    found = [(c.source, c.findings[0].figure[:5]) for c in causes.claims({"every task": every})]
    own = {"Table 4": "+2.00", "Table 3": "-8.00", "Table 7": "+5.00", "Table 8": "+7.00"}
    assert dict(found[:4]) == own
    assert [figure for _, figure in found[4:8]] == ["+1.00", "+1.00", "-2.00", "-0.25"]
    shown = tuned_tables.against_rivals(every, causes_study.PRINTED).text
    assert "| +2.00 ± 0.25 | +1.00 ± 0.25 | +1.00 ± 0.25 | -2.00 ± 0.25" in shown


def test_the_plain_head_is_set_against_its_own_baseline_and_controls():
    def outcome(run, seed):
        with_sam = {None: 9, 0: 1, 0.01: 2, 0.1: 4, 1: 0}[run.get("c")]
        learned = {"paper": 7 + NOISE[seed], "learned": 3 + NOISE[seed]}
        accuracy = 50 + ({"sam": with_sam} | learned).get(run["method"], 0)
        return accuracy, {"val_accuracy": accuracy}, {}

    every = results_of(plain_head_study.walk(Task("birds", {"imbalance": 100})), outcome)
    on_tails, balanced, noisy, *controls = plain_head.claims({"every task": every})
    assert on_tails.statement.endswith("beats a plain HNN on long tails")
    assert balanced.findings == noisy.findings == (NOT_TESTED,)
    figures = [claim.findings[0].figure[:5] for claim in (on_tails, *controls)]
    assert figures == ["+7.00", "+6.00", "+5.00", "+3.00", "-2.00", "+2.00", "-1.00"]
    shown = tuned_tables.against_rivals(every, causes_study.PRINTED).text
    assert "Over a plain HNN | Over the flat control | Over SAM at c = 0.01" in shown
    assert "| +7.00 ± 0.25 | +6.00 ± 0.25 | +5.00 ± 0.25 | +3.00 ± 0.25" in shown


def test_a_trained_networks_verdicts_have_its_scale_and_each_heads_own_rivals():
    def outcome(run, seed):
        fixed = {0: 3, 1: 1, 0.01: 2, 0.1: 4}.get(run.get("c"), 0) * (run["method"] == "sam")
        learned = {"paper": 7 + NOISE[seed], "learned": 6 + NOISE[seed]}
        accuracy = 50 + learned.get(run["method"], fixed)
        return accuracy, {"val_accuracy": accuracy}, {}

    task = Task("birds", {"backbone": "convnet"})
    walks = {"clipped": causes_study.walk(task), "hnn": plain_head_study.walk(task)}
    claims = from_scratch.claims({head: results_of(arms, outcome) for head, arms in walks.items()})
    figures = [float(claim.findings[0].figure[:5]) for claim in claims]
    assert figures == [7, 4, 6, 3, 3, 7, 4, 5, 3, 2]
    assert {claim.level for claim in claims} == {"network"}


def test_the_flat_control_is_judged_where_a_table_has_it():
    def outcome(run, seed):
        fixed = 2 * (run.get("c") == 0) + 3 * (run.get("c") == 0.1)
        return 50 + (7 + NOISE[seed] if run["method"] == "learned" else fixed), {}, {}

    arms = compared([BIRDS])
    flat = [head_arm(BIRDS, head, "sam", 0.0) for head in HEADS]
    without, whole = (
        comparison.control_claims(results_of(each, outcome), "Table 3", "Here")
        for each in (arms, arms + flat)
    )
    assert [claim.statement for claim in whole[:-1]] == [claim.statement for claim in without]
    assert whole[-1].statement.endswith("c = 0") and whole[-1].findings[1].figure[:5] == "+5.00"


@pytest.mark.parametrize(("options", "rule"), [({}, "Adam's"), ({"descent": True}, "Eq. 132's")])
def test_a_table_names_the_step_rule_that_its_runs_had(options, rule):
    arm = head_arm(BIRDS, "clipped", "paper").changed(learner_options=options)
    shown = classification.table_3(results_of([arm], lambda *_: (50, {}, {}))).text
    assert f"the paper's method with {rule} steps" in shown


def test_a_mean_that_one_task_carries_is_also_given_without_it():
    def outcome(run, seed):
        return (
            50 + ({"a": 0, "b": -1, "c": 10}[run["dataset"]] + NOISE[seed]) * run.get("c", 0),
            {},
            {},
        )

    arms = [arm for name in "abc" for arm in causes_study.walk(Task(name, {"dataset": name}))]
    claims = causes.claims({"every task": results_of(arms, outcome)})
    (figure,) = (c.findings[0].figure for c in claims if c.statement.startswith("c = 1 beats"))
    assert figure.startswith("+3.00 ± 0.25") and figure.endswith("the most: -0.50 ± 0.25")


def test_the_long_tails_of_one_objective_are_left_out_together():
    def outcome(run, seed):
        gain = {"glmc": 3, "ce": -4, "drw": 1}[run["objective"]] + NOISE[seed]
        return 50 + gain * run.get("c", 0), {}, {}

    cells = [("glmc", 50), ("glmc", 100), ("ce", 50), ("drw", 50)]
    tasks = [Task(f"{name} {n}", {"objective": name, "imbalance": n}) for name, n in cells]
    arms = [arm for task in tasks for arm in causes_study.walk(task)]
    claims = causes.claims({"every task": results_of(arms, outcome)})
    (figure,) = (c.findings[0].figure for c in claims if c.statement.startswith("c = 1 beats"))
    assert figure.endswith("Without GL-Mixture, which weighs the most: -1.50 ± 0.25")


def test_the_learners_margin_is_from_the_fixed_c_that_validation_prefers():
    def outcome(run, _):
        fixed = run["c"] if run["method"] == "sam" else None
        return {0: 53, 1: 57, None: 52}[fixed], {"val_accuracy": 60 if fixed == 0 else 50}, {}

    walk = results_of(causes_study.walk(BIRDS), outcome)
    shown = tuned_tables.against_rivals(walk, causes_study.LEARNED).text
    assert "| -1.00 ± 0.00 | -5.00 ± 0.00 | -1.00 ± 0.00 |" in shown


def test_a_learners_table_has_the_rate_and_the_step_that_each_task_ran_with():
    *others, printed = (arm.changed(lr=0.4) for arm in causes_study.walk(BIRDS))
    shortened = causes_study.remedies(printed)[0]
    walk = results_of([*others, shortened], lambda *_: (50, {}, {}))
    assert tuned_tables.against_rivals(walk, causes_study.PRINTED).text.endswith("| 0.4 (0.01)")
    assert tuned_tables.against_rivals(walk, causes_study.LEARNED).text.endswith("| 0.4")


def test_a_lost_run_or_diagnostic_is_counted_and_never_averaged():
    def outcome(run, seed):
        learned = run["method"] == "learned"
        curve = {"radii": [0.1], "sharpness": [(1 if learned else 4) + NOISE[seed]]}
        failed = run["method"] == "paper" and seed == 0
        lost = learned and run["geometry"] == "hnn" and seed == 1
        return None if lost else 60, {}, {"sharpness": {"error": "nan"} if failed else curve}

    results = results_of(compared([BIRDS]), outcome)
    printed, ours = paired.findings(results, roles.same_head, SHARPNESS)
    assert (printed.verdict, printed.figure) == ("no verdict", "could not be measured")
    assert ours.verdict == "no verdict"
    assert ours.figure.startswith("0.249 times") and ours.figure.endswith("1 for, 1 not measured")
    assert "Learned c, unclipped | 1 of 3 lost" in comparison.arms_table(results).text


def test_a_task_with_one_seed_is_shown_but_not_pooled_with_those_that_have_more():
    def outcome(run, seed):
        gain = 50 if run.get("dataset") == "imagenet" else 2 + NOISE[seed]
        return 20 + gain * (run["method"] == "learned"), {}, {}

    once = Task("ImageNet", {"dataset": "imagenet"}, seeds=(0,))
    results = results_of(compared([BIRDS, once]), outcome)
    _, ours = paired.findings(results, roles.same_head, heads=["hnn"])
    assert (ours.verdict, ours.figure) == ("holds", "+2.00 ± 0.25 points")
    assert "Learned c | 22.00 ± 0.25 (0.25) | 70.00 (0.25)" in comparison.arms_table(results).text
    assert results.scale.endswith("1 to 3 seeds.")


def test_a_control_that_diverged_at_any_c_gives_no_win():
    def outcome(run, seed):
        lost = (run["method"], run.get("c"), seed) == ("sam", 1.0, 1)
        return None if lost else 50 + (5 + NOISE[seed]) * (run["method"] == "learned"), {}, {}

    results = results_of(compared([BIRDS]), outcome)
    found = [paired.findings(results, roles.best_fixed_c, heads=[h])[1] for h in HEADS]
    assert verdicts(found) == ["holds", "no verdict"]


def test_unlike_fits_and_a_flat_end_are_said_and_withhold_a_verdict_on_attacks():
    def outcome(run, seed):
        plain = run["geometry"] == "hnn"
        attacked = {name: [10 + 9 * plain + NOISE[seed] * plain] for name in ("fgsm", "pgd")}
        return 50, {"train_accuracy": 97 - 48 * plain, "c": 1e-4}, {"attacks": attacked}

    results = results_of(compared([BIRDS]), outcome)
    _, ours = paired.findings(results, roles.flat, heads=["hnn"])
    assert ours.figure.endswith("unalike, by up to 48 points. c ended below 0.001")
    assert "unalike: by 48 points on birds" in comparison.arms_table(results).text
    claims = poster_claims.claims(defaultdict(lambda: Results.of([]), attacks=results))
    (claim,) = (claim for claim in claims if claim.statement.startswith("So does a plain"))
    assert claim.findings[0].verdict == "no verdict"
    assert claim.findings[0].figure.startswith("+9.00 ± 0.25")


def test_a_gain_of_clipping_that_the_flat_head_shares_is_not_the_balls():
    def outcome(run, seed):
        accuracy = {"euclidean": 60, "hnn": 40, "clipped": 70}[run["geometry"]]
        flat = run["c"] == 0
        return accuracy + 2 * (run["method"] == "sam") + flat * (1 + NOISE[seed]), {}, {}

    heads = poster_study.heads([BIRDS])
    parts = {"heads": heads, "heads' controls": poster_study.controls(heads)}
    parts = {name: results_of(arms, outcome) for name, arms in parts.items()}
    for run in parts["heads"].runs:
        run.details["per_class_accuracy"] = [40.0, 60.0]
    claims = poster_claims.claims(defaultdict(lambda: Results.of([]), parts))
    found = [c.findings[0] for c in claims if c.is_control and c.statement.startswith("On bench")]
    assert [finding.figure[:6] for finding in found] == ["+30.00", "+8.00 ", "-1.00 "]
    assert found[2].verdict == "does not hold"


@pytest.mark.parametrize(
    ("changes", "level"),
    [
        ({}, "paper"),
        ({"epochs": 70}, "network"),
        ({"train_size": 500}, "network"),
        ({"backbone": "frozen:resnet18.a1_in1k"}, "features"),
    ],
)
def test_a_run_is_at_the_papers_scale_only_if_nothing_was_cut(changes, level):
    arms = [arm.changed(**changes) for arm in compared([main_published_cell()])]
    assert results_of(arms, lambda *_: (50, {}, {})).level == level
    assert results_of(compared([BIRDS]), lambda *_: (50, {}, {})).level == "network"


def test_a_fall_in_sharpness_that_a_fixed_c_shares_is_not_the_learners():
    results = results_of(compared([BIRDS]), lambda *_: (50, {}, {}))
    for run in results.runs:
        end = {"sam": 0.6, "paper": 0.65, "learned": 0.3}.get(run.settings["method"], 0.36)
        run.curves.update(sharpness=[1.0, end])
    claims = classification.claims({"arms": results, "delta": Results.of([])})
    (claim,) = (claim for claim in claims if claim.source == "Figure 8")
    assert verdicts(claim.findings) == ["does not hold", "holds"]
    assert claim.findings[1].figure.startswith("0.5 times")


def test_convergence_is_judged_on_the_test_loss_and_against_sam_alone():
    def outcome(run, _):
        first = {"sgd": 7.0, "sam": 1.0, "paper": 3.0, "learned": 3.0}[run["method"]]
        return 50, {}, {"test_loss": {"loss": [first, 1.0]}}

    results, none = results_of(convergence([BIRDS]), outcome), Results.of([])
    one_rate = results_of(with_unmoved(convergence([BIRDS])), outcome)
    parts = {"arms": none, "watched": results, "one rate": one_rate, "delta": none}
    claims = classification.claims(parts)
    over_sgd, flat, over_sam = (c.findings[1] for c in claims if "converges faster" in c.statement)
    assert flat == NOT_TESTED  # only the book's tasks have c = 0
    assert over_sgd.verdict == "holds" and over_sgd.figure.startswith("0.5 times")
    assert over_sam.verdict == "does not hold" and over_sam.figure.startswith("2 times")
    assert "Test loss after each epoch" in classification.losses(results).markup


def test_a_gain_that_a_learners_rate_explains_fails_the_control_at_that_rate():
    def outcome(run, seed):
        own = {"sam": 0, "paper": 0, "learned": 2}[run["method"]]
        return 50 + 10 * run["lr"] + own + NOISE[seed] * (run["method"] != "sam"), {}, {}

    rates = {"sam": 0.1, "paper": 0.6, "learned": 1.2}
    arms = [head_arm(BIRDS, "clipped", method).changed(lr=lr) for method, lr in rates.items()]
    apart = paired.findings(results_of(arms, outcome), roles.never_moved)
    alike = paired.findings_at_one_rate(results_of(with_unmoved(arms), outcome), ACCURACY)
    assert [each.figure[:5] for each in (*apart, *alike)] == ["+5.00", "+13.0", "+0.00", "+2.00"]


def test_runs_that_did_not_watch_the_test_loss_show_their_validation_loss():
    results = results_of(compared([BIRDS]), lambda *_: (50, {}, {}))
    for run in results.runs:
        run.curves["val_nll"] = [2.0, 1.0]
    assert "Validation loss after each epoch" in classification.losses(results).markup


def test_delta_must_be_below_every_control():
    def outcome(_, seed):
        deltas = zip(("hyperbolicity", *DELTA_CONTROLS), (0.22, 0.29, 0.11, 0.2), strict=True)
        return 50, {}, {name: {"mean": value} for name, value in deltas}

    parts = {"arms": Results.of([]), "delta": results_of(hyperbolicity([BIRDS]), outcome)}
    (found,) = classification.claims(parts)[-1].findings
    assert found.verdict == "does not hold" and found.figure.startswith("2 times")


def full_scale_results(accuracies):
    """`accuracies` has those of each arm's seeds, by its name."""
    pairs = [
        (arm, made_up_run(accuracy, seed=seed, **arm.settings))
        for arm in full_scale_study.arms()
        for seed, accuracy in enumerate(accuracies.get(arm.name, []))
    ]
    for _, run in pairs:
        if run.results:
            run.results["train_accuracy"] = 90.0
    return Results.of(pairs)


def test_the_full_scale_column_pairs_the_seeds_that_both_arms_have():
    accuracies = {"Clipped HNN": [41, 42, 40], "Learned c": [44, 45.1], "SAM at c = 1": [43]}
    results = full_scale_results(accuracies)
    assert [claim.verdicts[0] for claim in full_scale.claims(results)] == [
        NOT_TESTED,
        Finding("holds", "+3.05 ± 0.64 points"),
        NOT_TESTED,
        NOT_TESTED,
        Finding("no verdict", "+1.00 points, from one seed"),
        NOT_TESTED,
        Finding("no verdict", "+2.00 points, from one seed"),
    ]
    shown = full_scale.column(results).text
    assert "Learned c | — | 2 | 44.55 ± 6.99 (0.25)" in shown and "unalike" not in shown
    assert "Euclidean | DRW | 0 | not run [40.66]" in shown
    assert "DRW+C-HNNs | 3 | 41.00 ± 2.48 [41.29]" in shown
    assert results.scale.endswith(" 1 to 3 seeds.")
    assert full_scale.learning_gain(results) == []


def test_the_learners_gain_at_full_scale_is_given_with_its_range_over_the_seeds():
    def gain(*learned):
        results = full_scale_results({"Learned c": learned, "SAM at c = 1": [44, 43]})
        return " ".join(full_scale.learning_gain(results))

    assert gain(43.5, 45).endswith("is -0.50 to +2.00 points (verdict: inconclusive).")
    assert gain(46, 45.1).endswith("is +2.00 to +2.10 points (verdict: holds).")
    assert gain(46, None) == gain() == ""


def test_the_papers_claim_at_full_scale_stands_beside_sam_alone():
    accuracies = {"Clipped HNN": [41, 42], "Learned c": [44, 45.1], "SAM at c = 1": [45, 44]}
    assert full_scale.gains_over_sgd(full_scale_results(accuracies | {"Eq. 132": [50]})) == (
        "The paper reports +3.48 points over SGD. Here its printed method gains +9.00 in one seed "
        "(no verdict), hnnlib's learner gains +3.05 ± 0.64 (verdict: holds), and SAM alone, at "
        "c = 1, gains +3.00 ± 12.71 (verdict: inconclusive)."
    )
    assert "printed method has no verdict" in full_scale.gains_over_sgd(full_scale_results({}))


def test_a_collapse_of_eq_132_at_full_scale_is_named_with_its_epoch():
    results = full_scale_results({"Eq. 132": [1]})
    assert full_scale.collapses(results) == []
    results.runs[0].curves.update(val_accuracy=[10.0, 60.0, 2.0], c=[1.0, 0.04, 1e7])
    (sentence,) = full_scale.collapses(results)
    assert "in epoch 3: c is thrown from 0.04 to 1e+07" in sentence and "60% to 2%" in sentence


def test_a_euclidean_figure_is_repeated_only_within_two_points_of_it():
    sgd, sam, clipped, *_ = full_scale_study.arms()
    scores = [(sgd, 0, 42.0), (sgd, 1, 43.0), (sam, 0, 42.5), (clipped, 0, 41.0)]
    results = Results.of([(arm, made_up_run(a, seed=s, **arm.settings)) for arm, s, a in scores])
    assert full_scale.recipe_check(results) == [
        "With SGD, a Euclidean head scores 42.50% (2 seeds), within 2 points of the published "
        "40.66.",
        "With SAM, a Euclidean head scores 42.50% (1 seed), not within 2 points of the published "
        "44.6.",
    ]
    assert full_scale.clipped_scores(results) == [
        "A clipped head, with fewer images, scores 41.00% (1 seed) with SGD."
    ]
    assert full_scale.recipe_check(Results.of([])) + full_scale.clipped_scores(Results.of([])) == []


def test_the_full_scale_page_tells_its_arms_apart_and_says_how_they_fitted():
    pairs = [(arm, made_up_run(**arm.settings)) for arm in full_scale_study.arms()]
    for number, (_, run) in enumerate(pairs):
        run.results.update(train_accuracy=99.0 - 2 * number, few_accuracy=10.0 + number)
    results = Results.of(pairs)
    assert "unalike: by 12 points" in full_scale.column(results).text
    assert re.search(r"SAM at c = 0 \|.*\| 15.00\n", full_scale.by_class_size(results).text)
    assert len(set(full_scale._COLOURS.values())) == len(pairs)
    assert "Learned √c against the epoch" in full_scale.curves(results).markup
    assert "Learned √c against" not in full_scale.curves(Results.of(pairs[:4])).markup


def test_a_comma_in_the_datas_name_stays_part_of_it():
    tasks = [Task(name, {}).showing(shots=1) for name in ("birds, 2024", "birds, 2025")]
    results = results_of(compared(tasks), lambda *_: (50, {}, {}))
    assert list(comparison.headings(results).values()) == ["birds, 2024", "birds, 2025"]


def test_a_section_with_no_completed_run_says_why():
    results = results_of(compared([BIRDS]), lambda *_: (None, {}, {}))
    assert "the training loss was nan" in comparison.gains(results).markup
    assert comparison.gains(Results.of([])).text == "These parameters give this section no runs."


def test_a_lost_run_is_named_by_its_arm_and_seed():
    def outcome(run, seed):
        return None if (run["method"], run.get("c"), seed) == ("sam", 1.0, 2) else 50, {}, {}

    shown = results_of(compared([BIRDS]), outcome).provenance().markup
    assert shown.count("Lost:") == 1
    assert ">Clipped HNN + SAM, c = 1, seed 2</span>: step 17" in shown


def test_arms_that_held_out_different_shares_give_the_range_of_their_sizes():
    results = results_of(compared([BIRDS]), lambda *_: (50, {}, {}))
    results.runs[4].data["sizes"].update(train=1200, val=0)
    assert "9 to 1,200 training, 0 to 3 validation and 200 test" in results.provenance().markup


def test_our_figure_shares_the_cell_of_the_papers_own():
    def outcome(run, _):
        return {"sgd": 10, "sam": 20, "paper": 30, "learned": 40}[run["method"]], {}, {}

    shown = long_tail_tables.tables(results_of(compared([main_published_cell()]), outcome)).text
    assert "Method | CIFAR100-LT 100\nDRW | 10.00 ± 0.00 [40.66]\n" in shown
    assert "DRW+C-HNNs+Ours | 30.00 ± 0.00 (0.25) [44.77]\n" in shown
    assert "DRW+C-HNNs+hnnlib | 40.00 ± 0.00 (0.25)\n" in shown
    assert shown.count("Backbone resnet32 on CIFAR-100: 9 training samples, 200 epochs") == 2


def test_another_network_gets_a_row_of_its_own_beside_the_papers():
    tasks = [Task(n, {"dataset": "cifar10", "backbone": n}) for n in ("resnet18", "convnet")]
    lines = classification.table_3(results_of(compared(tasks), lambda *_: (50, {}, {}))).text
    assert [line.split(" | ")[:2] for line in lines.splitlines()[2:6]] == [
        ["CIFAR10, ResNet18", "50.00 ± 0.00 [95.32 ± 0.13]"],
        ["CIFAR10, WideResNet28-2", "[94.81 ± 0.42]"],
        ["CIFAR10, PyramidNet110", "[96.19 ± 0.11]"],
        ["CIFAR10, convnet", "50.00 ± 0.00"],
    ]


def test_gains_at_two_ratios_are_paired_by_baseline():
    tasks = [
        BIRDS.showing(imbalance=ratio, objective=name)
        for ratio, name in [(200, "ce"), (200, "drw"), (100, "drw"), (100, "ce"), (100, "gcl")]
    ]

    def outcome(run, seed):
        gain = {"ce": 1, "drw": 5, "gcl": 40}[run["objective"]] + run["imbalance"] / 100
        return 50 + {"learned": gain, "paper": -gain}.get(run["method"], 0) + seed, {}, {}

    parts = dict.fromkeys(("scratch", "spectra"), Results.of([]))
    claims = long_tail.claims(parts | {"arms": results_of(compared(tasks), outcome)})
    (claim,) = (claim for claim in claims if claim.statement.startswith("Its gain is larger"))
    assert verdicts(claim.findings) == ["does not hold", "holds"]
    assert claim.findings[1].figure == "+1.00 ± 0.00 points, as the mean of 4 cases. Singly: 4 for"


@pytest.mark.parametrize(("sign", "verdict"), [(-1, "holds"), (1, "does not hold")])
def test_flatness_is_correlated_with_accuracy_across_curvatures(sign, verdict):
    def outcome(run, _):
        rise = 20 + math.log(run.get("c", 1))
        profile = {"fractions": [0, curvature.REACH], "loss": [1, 1 + rise]}
        return 50 + sign * rise, {}, {"profile": profile}

    parts = dict.fromkeys(("few_shot", "long_tail"), Results.of([]))
    claims = curvature.claims(parts | {"perturbed": results_of(perturbed(BIRDS), outcome)})
    assert verdicts(claims[1].findings) == [verdict]
    assert claims[1].findings[0].figure.startswith(f"{-sign:+.2f} ± 0.00")


def test_a_cost_is_judged_against_the_papers_highest():
    seconds = {"sgd": [1, 2, 1], "sam": [2, 4, 2], "paper": [8, 17, 8], "learned": [1.1, 2.2, 1.1]}
    peaks = {"sgd": 100, "sam": 100, "paper": 126, "learned": 124}
    network = {"dataset": "cifar10", "backbone": "resnet18", "batches": {"time": 2, "memory": 4}}
    time, memory = overhead.claims(
        {"networks": [network | {"seconds": seconds, "peak_bytes": peaks}]}
    )
    assert verdicts(time.findings) == verdicts(memory.findings) == ["does not hold", "holds"]
    assert [finding.figure for finding in time.findings] == ["8.17 times", "1.10 times"]


@pytest.mark.parametrize("page", [*scoreboard.EXPERIMENTS, "clipping"])
def test_a_claim_with_no_runs_is_not_tested(page):
    claims = scoreboard.EXPERIMENTS.get(page, poster_claims).claims(
        defaultdict(lambda: Results.of([]))
    )
    assert {f.verdict for claim in claims for f in claim.findings} == {"not tested at this scale"}


@pytest.mark.parametrize("page", [*scoreboard.EXPERIMENTS, "clipping"])
def test_the_paper_profile_asks_for_valid_runs(page, tmp_path, monkeypatch):
    def refuse(jobs, *_):
        return [job.failure(RuntimeError("no GPU")) for job in jobs.values()]

    miniatures.every_set(tmp_path)
    monkeypatch.setattr(grids, "_train", refuse)
    chapter = Chapter(profile="paper", seeds=0, data_dir=tmp_path, results_dir=tmp_path)
    with pytest.warns(RuntimeWarning, match="no GPU"):
        parts = scoreboard.EXPERIMENTS.get(page, clipping).load(chapter)
    backbones = {name for part in parts.values() for name in part.frame.get("backbone", [])}
    small = {name for name in backbones if name.startswith(("frozen", "convnet"))}
    # The paper has no experiment on hierarchies, so that page keeps its frozen features.
    assert backbones and small == (backbones if page == "hierarchies" else set())
    claims = scoreboard.EXPERIMENTS.get(page, poster_claims).claims(parts)
    found = {finding.verdict for claim in claims for finding in claim.findings}
    assert found <= {"no verdict", "not tested at this scale"}
