import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labels import outcomes_of

from mlflow_imbalance.components.calibrators import CALIBRATORS, calibrate
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.periods import Period
from mlflow_imbalance.decision.constraints import AlertCapacity, Constraint
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import choose_rule, ranked_decision
from mlflow_imbalance.evaluation.metrics import Metrics, Prediction
from mlflow_imbalance.model.rules import Cost, Costs

CONSTANT, PER_ROW = Costs(Cost(1), Cost(6), Cost(0.5)), Costs(Cost(2), Cost(1, "amount"), Cost(2))
POLICIES = [
    Policy(threshold_metric="f1"),
    Policy(threshold_metric="f1", prevalence=0.05),
    Policy(threshold_metric="f_beta", beta=0.5),
    Policy(threshold_metric="balanced_accuracy"),
    Policy(threshold_metric="cost", costs=CONSTANT, empirical_costs=True),
    Policy(threshold_metric="cost", costs=PER_ROW, empirical_costs=True),
    Policy(
        threshold_metric="cost",
        costs=PER_ROW,
        empirical_costs=True,
        constraints=(Constraint("alert_rate", 0.2),),
    ),
    Policy(threshold_metric="precision", constraints=(Constraint("recall", 0.7),)),
    Policy(threshold_metric="recall", constraints=(Constraint("fpr", 0.2),)),
    Policy(
        threshold_metric="recall",
        constraints=(Constraint("fpr", 0.3), Constraint("alert_rate", 0.25)),
    ),
]


def sample(seed, decimals=6, weighted=False, rows=40):
    random = np.random.default_rng(seed)
    probability = random.beta(1, 2, rows).round(decimals)
    y = np.append([0, 1], random.random(rows - 2) < probability[2:]).astype(int)
    weight = random.uniform(0.2, 3, rows) if weighted else np.ones(rows)
    return Outcomes(y, 2, weight, amounts={"amount": random.lognormal(2, 1, rows)}), probability


@pytest.mark.parametrize("policy", POLICIES)
@given(st.integers(0, 10**6), st.sampled_from([1, 6]), st.booleans())
def test_no_threshold_within_the_constraints_beats_the_chosen_one(policy, seed, decimals, weighted):
    outcomes, probability = sample(seed, decimals, weighted, rows=25)
    rule = choose_rule(policy, outcomes, probability).rule

    def score(decision):
        metrics = Metrics(outcomes, Prediction(probability, decision.astype(int)), policy)
        if any(
            constraint.shortfall(metrics[constraint.metric][0]) for constraint in policy.constraints
        ):
            return -np.inf
        return metrics[policy.threshold_metric][0] * (
            -1 if policy.threshold_metric == "cost" else 1
        )

    priority = rule.priority(probability, outcomes.amounts)
    best = max(score(priority >= threshold) for threshold in [*np.unique(priority), np.inf])
    assert score(rule.decide(probability, outcomes.amounts)) == pytest.approx(best)


@given(st.integers(0, 10**6))
def test_a_minimum_precision_takes_the_lowest_threshold_that_meets_it(seed):
    outcomes, probability = sample(seed, rows=200)
    policy = Policy(threshold_metric="recall", constraints=(Constraint("precision", 0.45),))
    chosen = choose_rule(policy, outcomes, probability)
    found = np.cumsum(outcomes.y[np.argsort(-probability)])[9:]
    met = found / np.arange(10, 201) >= 0.45
    assert (chosen.shortfall == 0) == met.any()
    if met.any():
        assert outcomes.y[probability >= chosen.rule.threshold].sum() == found[met].max()


def test_one_correct_alert_does_not_meet_a_minimum_precision():
    y = np.array([1] + [0, 0, 0, 1] * 30)
    policy = Policy(threshold_metric="recall", constraints=(Constraint("precision", 0.9),))
    assert choose_rule(policy, outcomes_of(y), np.linspace(1, 0, len(y))).shortfall > 0.4


@pytest.mark.parametrize("costs", [CONSTANT, PER_ROW])
def test_costs_predict_positive_exactly_when_that_is_expected_to_cost_less(costs):
    outcomes, p = sample(0, rows=500)
    rule = choose_rule(Policy(threshold_metric="cost", costs=costs), outcomes, p).rule
    fp, fn, tp = (cell.of(outcomes.amounts) for cell in (costs.fp, costs.fn, costs.tp))
    assert np.array_equal(rule.decide(p, outcomes.amounts), p * tp + (1 - p) * fp < p * fn)


@pytest.mark.parametrize("name", CALIBRATORS)
def test_saturated_scores_keep_their_ranking(name):
    y, raw = np.array([0, 0, 1, 1]), np.array([40.0, 41, 42, 43])
    probability = calibrate(CALIBRATORS[name], raw, y, np.ones(4))(raw)
    decision = choose_rule(Policy(), outcomes_of(y), probability).rule.decide(probability, {})
    metrics = Metrics(outcomes_of(y), Prediction(probability, decision), Policy())
    assert (metrics.average_precision[0], metrics.f1[0]) == (1, 1)


def test_a_partial_period_gets_its_share_of_the_capacity():
    capacity, time = AlertCapacity(4, Period("10", 10)), np.arange(5.0, 30)
    alerts = capacity.top_per_period(-time, time)
    assert time[alerts == 1].tolist() == [5, 6, 10, 11, 12, 13, 20, 21, 22, 23]
    assert capacity.overflow_share(alerts, time) == 0
    assert capacity.overflow_share((time < 15) * 1, time) == pytest.approx(1.5 / 2.5)


def test_ties_in_a_period_do_not_favour_the_rows_that_come_first():
    alerts = AlertCapacity(100, Period("1", 1)).top_per_period(np.ones(1000), np.zeros(1000))
    assert alerts.sum() == 100
    assert alerts[:100].sum() < 25


def test_reviewers_rank_by_gain_and_skip_losing_alerts():
    amounts = {"amount": np.array([1.0, 1000, 3, 2])}
    outcomes = Outcomes(np.array([1, 1, 0, 0]), 2, np.ones(4), None, np.zeros(4), amounts)
    policy = Policy(
        threshold_metric="cost", costs=PER_ROW, capacity=AlertCapacity(2, Period("1", 1))
    )
    decision = ranked_decision(policy, outcomes, np.array([0.9, 0.1, 0.5, 0.2]))
    assert decision.tolist() == [0, 1, 0, 0]
