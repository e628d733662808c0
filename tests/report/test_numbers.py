"""The report's numbers, against scikit-learn and known truth."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labels import outcomes_of
from mlflow.utils.validation import _validate_metric_name
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix, precision_score, recall_score

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.cost_sensitivity import cost_scenarios
from mlflow_imbalance.evaluation.curves import Curves
from mlflow_imbalance.evaluation.intervals import paired_effect
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.rates import class_results
from mlflow_imbalance.evaluation.subgroups import (
    assign_subgroups,
    break_down,
    safe_keys,
    subgroup_metrics,
)
from mlflow_imbalance.model.rules import Cost, Costs
from mlflow_imbalance.report.chart_spec import padded_axis
from mlflow_imbalance.report.text import percent, signed
from support import gaussian_table, true_probability


def scored(rows=3000, share=0.1, seed=0):
    table = gaussian_table(rows, share, seed=seed)
    probability = true_probability(table, share)
    return table["target"].to_numpy(), Prediction(probability, (probability >= 0.2).astype(int))


def test_the_counts_and_costs_equal_deciding_at_each_threshold():
    y, prediction = scored()
    weight, amount = np.random.default_rng(0).lognormal(size=(2, len(y)))
    policy = Policy(costs=Costs(Cost(2.0), Cost(9.0, "amount"), Cost(1.0)))
    curves = Curves(Outcomes(y, 2, weight, amounts={"amount": amount}), prediction, policy, 1)
    thresholds = curves.informative_thresholds()
    counts, costs = curves.counts_at(thresholds), curves.cost_at(thresholds)
    assert counts.alert_rate[[0, -1]] == pytest.approx([1, 0])
    for step in range(0, len(thresholds), 15):
        alerts = prediction.probability >= thresholds[step]
        _, fp, _, tp = confusion_matrix(y, alerts, sample_weight=weight).ravel()
        paid = np.where(alerts, np.where(y, 1, 2), y * 9 * amount)
        found = counts.tp[step], counts.fp[step], costs[step]
        assert found == pytest.approx((tp, fp, np.average(paid, weights=weight)))


def test_net_benefit_is_true_less_false_positives_at_the_odds():
    y, prediction = scored()
    model, everyone = Curves(outcomes_of(y), prediction, Policy(), 1).net_benefit(np.array([0.2]))
    _, fp, _, tp = confusion_matrix(y, prediction.decision).ravel()
    assert model[0] == pytest.approx((tp - fp / 4) / len(y))
    assert everyone[0] == pytest.approx(0.1 - 0.9 / 4)


def test_other_costs_move_the_threshold_as_bayes_says():
    y, prediction = scored(20_000)
    found = cost_scenarios(
        outcomes_of(y), prediction, Policy(threshold_metric="cost", costs=Costs(Cost(1), Cost(4)))
    )
    assert [each.threshold for each in found] == pytest.approx(
        [1 / (1 + 4 * factor) for factor in (0.1, 0.5, 1, 2, 10)]
    )
    assert [each.cost < each.cost_unchanged for each in found] == [True, True, False, True, True]
    assert found[2].changed == 0


def test_no_alert_is_raised_once_a_false_negative_costs_less_than_a_review():
    y, prediction = scored()
    policy = Policy(threshold_metric="cost", costs=Costs(fp=Cost(1), fn=Cost(8), tp=Cost(3)))
    cheap = cost_scenarios(outcomes_of(y), prediction, policy)[0]
    assert (cheap.threshold, cheap.recall, cheap.cost) == pytest.approx((1, 0, 0.1 * 0.8))
    _, fp, fn, tp = confusion_matrix(y, prediction.decision).ravel()
    assert cheap.cost_unchanged == pytest.approx((fp + 0.8 * fn + 3 * tp) / len(y))


def test_a_dozen_useless_methods_seldom_include_a_finding():
    random = np.random.default_rng(0)
    families = [
        [paired_effect(random.normal(), random.normal(size=50), 1, 12).finding for _ in range(12)]
        for _ in range(400)
    ]
    assert np.mean([set(findings) != {"unclear"} for findings in families]) < 0.08
    saving = paired_effect(5.0, random.normal(size=50), -1, 12)
    assert (saving.finding, saving.value) == ("better", -5.0)
    assert saving.low < -5 < saving.high < 0


def test_subgroup_metrics_equal_scikit_learns():
    y, prediction = scored()
    sex = np.random.default_rng(1).choice(["F", "M"], len(y))
    metrics = subgroup_metrics(break_down({"sex": sex}, outcomes_of(y), prediction, Policy()))
    recalls = []
    for name in "FM":
        truth, decided = y[sex == name], prediction.decision[sex == name]
        tn, fp, fn, tp = confusion_matrix(truth, decided).ravel()
        recalls.append(recall_score(truth, decided))
        expected = {
            "precision": precision_score(truth, decided),
            "recall": recalls[-1],
            "recall_low": binomtest(tp, tp + fn).proportion_ci(method="wilson").low,
            "fpr": fp / (fp + tn),
            "selection_rate": decided.mean(),
            "observed": truth.mean(),
            "predicted": prediction.probability[sex == name].mean(),
        }
        assert {k: metrics[f"subgroup/sex/{name}/{k}"] for k in expected} == pytest.approx(expected)
    assert metrics["subgroup/sex/recall_gap"] == pytest.approx(np.ptp(recalls))


def test_the_largest_disparity_among_equal_groups_is_seldom_called_real():
    called = []
    for seed in range(60):
        y, prediction = scored(2000, 0.2, seed)
        groups = {"g": np.arange(len(y)) % 8}
        metrics = subgroup_metrics(break_down(groups, outcomes_of(y), prediction, Policy()))
        called.append(metrics["subgroup/g/recall_gap_low"] > 0)
    assert np.mean(called) <= 0.1


def test_a_noisy_small_group_does_not_hide_a_significant_disparity_between_large_ones():
    names = np.repeat(["a", "b", "c", "d", "tiny"], [5000, 5000, 20, 20, 3])
    decision = np.concatenate(
        [np.arange(n) < k for n, k in ((5000, 2500), (5000, 2000), (20, 12), (20, 7), (3, 0))]
    )
    prediction = Prediction(decision * 0.9, decision.astype(int))
    outcomes = outcomes_of(np.ones(len(names)))
    (found,) = break_down({"g": names}, outcomes, prediction, Policy())
    pairs = [
        (g.higher.name, g.lower.name) for rate, g in found.notable_disparities() if rate == "recall"
    ]
    assert pairs == [("c", "d"), ("a", "b")]
    metrics = subgroup_metrics([found])
    assert metrics["subgroup/g/recall_gap_low"] > 0.05
    assert "subgroup/g/tiny/precision" not in metrics


def test_copies_of_one_customer_do_not_narrow_a_subgroups_interval():
    y, prediction = scored(600, 0.3)

    def width(copies):
        rows = np.repeat(np.arange(len(y)), copies)
        outcomes = Outcomes(y[rows], 2, np.ones(len(rows)), group=rows)
        (found,) = break_down({"g": rows % 2}, outcomes, prediction.take(rows), Policy())
        return np.ptp(found.groups[0].rates["recall"].interval())

    assert width(10) == pytest.approx(width(1), rel=0.25)


def test_many_numbers_become_bands_and_rare_names_are_pooled():
    of_row, names = assign_subgroups(pd.Series([*range(100), None]))
    assert names == ["0 to 19", "20 to 39", "40 to 59", "60 to 79", "80 to 99", "(missing)"]
    assert np.bincount(of_row).tolist() == [20] * 5 + [1]
    of_row, names = assign_subgroups(["big"] * 9 + [f"shop {i}" for i in range(30)] + [None])
    assert (names[0], names[-2:], len(names)) == ("big", ["(12 others)", "(missing)"], 21)
    assert assign_subgroups([None, None])[1] == ["(missing)"]


@given(st.lists(st.text() | st.sampled_from(["a", "A", "a b", "a_b", "..", "a/"]), unique=True))
def test_any_names_give_distinct_keys_that_mlflow_accepts(names):
    keys = safe_keys(names)
    assert len({key.casefold() for key in keys}) == len(names)
    for key in keys:
        _validate_metric_name(f"test/subgroup/{key}/{key}/selection_rate_high")


def test_each_class_is_scored_as_scikit_learn_does():
    random = np.random.default_rng(0)
    y, decision = random.choice(3, (2, 500), p=[0.6, 0.1, 0.3])
    found = class_results(outcomes_of(y), Prediction(np.eye(3)[decision], decision), Policy())
    for rate, score in (("recall", recall_score), ("precision", precision_score)):
        expected = score(y, decision, average=None)[[1, 2, 0]]
        assert [getattr(each, rate).value for each in found] == pytest.approx(expected)
    assert [each.confused_with for each in found] == [0, 0, 2]


def test_rounding_never_claims_all_or_none():
    shares = (0, 0.00002, 0.5, 0.99996, 1)
    assert list(map(percent, shares)) == ["0%", "0.0020%", "50.0%", "99.9960%", "100%"]
    assert list(map(signed, (0.0, -0.00004, 0.25))) == ["0", "−0.00004", "+0.250"]


@given(st.lists(st.floats(-1e12, 1e12, allow_subnormal=False), min_size=1, max_size=3))
def test_an_axis_has_a_few_ticks_whatever_it_spans(values):
    assert 1 <= len(padded_axis("", values).ticks()) <= 7


def test_a_small_group_that_is_clearly_missed_counts_in_the_disparity():
    region = np.repeat(["a", "b", "c"], [200, 200, 19])
    caught = np.where(region == "c", 0, np.arange(419) % 4 > 0)
    outcomes = outcomes_of(np.append(np.ones(419), 0))
    prediction = Prediction(np.full(420, 0.5), np.append(caught, 0))
    found = break_down({"region": np.append(region, "a")}, outcomes, prediction, Policy())
    assert subgroup_metrics(found)["subgroup/region/recall_gap"] == pytest.approx(0.75)
