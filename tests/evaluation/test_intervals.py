from dataclasses import replace

import numpy as np
import pytest
from labels import outcomes_of
from scipy.special import expit, ndtr, ndtri
from scipy.stats import binomtest

from mlflow_imbalance.decision.constraints import Constraint
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.intervals import intervals, paired_difference
from mlflow_imbalance.evaluation.logged_metrics import baseline_metrics
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.permutation_test import permutation_p_value
from mlflow_imbalance.model.rules import Cost, Costs

COSTLY_FALSE_NEGATIVES = Policy(threshold_metric="cost", costs=Costs(Cost(1), Cost(50)))


def scored(shift, seed=0, rows=250, positives=50, threshold=1.0):
    y = (np.arange(rows) < positives).astype(int)
    x = np.random.default_rng(seed).normal(size=rows) + shift * y
    return outcomes_of(y), Prediction(expit(x), (x > threshold).astype(int))


def width(ends):
    return ends[1] - ends[0]


def test_proportions_of_independent_rows_get_wilsons_interval():
    outcomes, prediction = scored(1.5)
    found = intervals(outcomes, prediction, Policy())
    caught, alerts = prediction.decision[:50].sum(), prediction.decision.sum()
    for name, rows in (("recall", 50), ("precision", alerts)):
        assert found[name] == pytest.approx(binomtest(caught, rows).proportion_ci(method="wilson"))


def test_a_flawless_sample_is_not_taken_for_a_flawless_model():
    found = intervals(*scored(20, threshold=10), replace(COSTLY_FALSE_NEGATIVES, top_share=0.1))
    assert all(found[n][0] < 0.995 for n in ("average_precision", "roc_auc", "f1", "recall"))
    assert found["precision_at_k"][0] < 0.9
    assert found["cost"][0] == 0
    assert found["cost"][1] > 50 / 250


def test_no_false_positive_in_a_sample_says_little_of_precision_at_a_low_prevalence():
    assert intervals(*scored(20, threshold=10), Policy(prevalence=0.001))["precision"][0] < 0.2


def test_average_precision_is_covered_when_each_negative_represents_many():
    cuts = 2 + ndtri((np.arange(2000) + 0.5) / 2000)
    caught, false = 0.001 * ndtr(2 - cuts), 0.999 * ndtr(-cuts)
    truth = np.mean(caught / (caught + false))
    found = [intervals(*scored(2, seed), Policy(prevalence=0.001)) for seed in range(10)]
    assert all(low < truth < high for low, high in (each["average_precision"] for each in found))


@pytest.mark.slow
def test_intervals_cover_cost_and_auc_when_false_negatives_are_few():
    truth = {"cost": 0.2 * 50 * ndtr(-1.7) + 0.8 * ndtr(-0.8), "roc_auc": ndtr(2.5 / 2**0.5)}
    found = [
        intervals(*scored(2.5, s, threshold=0.8), COSTLY_FALSE_NEGATIVES, s, 10**9)
        for s in range(300)
    ]
    for name, value in truth.items():
        assert 0.92 <= np.mean([each[name][0] <= value <= each[name][1] for each in found]) <= 0.98


@pytest.mark.parametrize("role", ["group", "time", "both"])
def test_copies_of_a_row_do_not_narrow_an_interval(role):
    outcomes, prediction = scored(1.5)
    original = np.repeat(np.random.default_rng(0).permutation(250), 9)
    copied, in_order = outcomes.take(original), np.arange(len(original)) // 9
    roles = {
        "group": {"group": original},
        "time": {"time": in_order * 1.0},
        "both": {"group": original, "time": np.arange(len(original)) % 9 * 250.0 + in_order},
    }
    once = intervals(outcomes, prediction, Policy())
    often = intervals(replace(copied, **roles[role]), prediction.take(original), Policy())
    for name in ("average_precision", "recall"):
        assert width(often[name]) == pytest.approx(width(once[name]), rel=0.35)


def test_rows_split_off_by_class_have_the_tables_certainty_about_the_prevalence():
    outcomes, nothing_flagged = scored(1.0, threshold=99)
    own_file = intervals(outcomes, nothing_flagged, COSTLY_FALSE_NEGATIVES)["cost"]
    split_off = intervals(outcomes, nothing_flagged, COSTLY_FALSE_NEGATIVES, table_rows=1000)[
        "cost"
    ]
    assert width(split_off) == pytest.approx(width(own_file) / 2, rel=0.05)


def test_a_paired_interval_sees_a_small_steady_gain():
    outcomes, first = scored(1.5)
    second = replace(first, probability=first.probability - 0.02 * outcomes.y)
    gain = paired_difference(outcomes, first, second, Policy(), "roc_auc")
    assert 0 < gain.low < gain.value < gain.high < 0.05
    same = paired_difference(outcomes, first, first, Policy(), "roc_auc")
    assert (same.low, same.high) == (0, 0)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (Policy(), {"f1": 2 * 0.2 / 1.2, "accuracy": 0.8, "average_precision": 0.2}),
        (
            Policy(threshold_metric="recall", constraints=(Constraint("fpr", 0.1),)),
            {"recall": 0.1, "precision": 0.2},
        ),
        (
            Policy(threshold_metric="recall", constraints=(Constraint("precision", 0.5),)),
            {"recall": 0},
        ),
        (COSTLY_FALSE_NEGATIVES, {"cost": 0.8, "savings": 0}),
        (Policy(threshold_metric="f1", costs=Costs(Cost(1), Cost(2))), {"cost": 0.4, "savings": 0}),
    ],
)
def test_the_baseline_is_the_best_that_ignores_the_features(policy, expected):
    outcomes, _ = scored(0)
    card = baseline_metrics(outcomes, outcomes, policy)
    assert {name: card[name] for name in expected} == pytest.approx(expected)


def test_noise_that_runs_in_groups_is_not_taken_for_skill():
    original = np.repeat(np.arange(250), 6)
    fooled = []
    for seed in range(100):
        outcomes, prediction = scored(0, seed)
        grouped = replace(outcomes.take(original), group=original)
        fooled.append(permutation_p_value(grouped, prediction.probability[original], seed) <= 0.05)
    assert np.mean(fooled) <= 0.1


@pytest.mark.parametrize("roles", [{}, {"group": np.arange(250) % 5}, {"time": np.arange(250.0)}])
def test_real_skill_beats_chance_even_as_the_best_of_fifty(roles):
    outcomes, prediction = scored(2)
    rows = np.random.default_rng(0).permutation(250)
    mixed = replace(outcomes.take(rows), **roles)
    assert permutation_p_value(mixed, prediction.probability[rows], 0, tries=50) <= 0.05
