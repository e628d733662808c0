from types import SimpleNamespace

import numpy as np
import pytest
from labels import outcomes_of
from scipy.special import expit, logit, ndtr
from scipy.stats import binomtest

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.constraints import Constraint
from mlflow_imbalance.decision.guarantees import (
    ConstraintCheck,
    Guarantee,
    empirical_threshold,
    guaranteed_threshold,
)
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.threshold_set import BinomialBound
from mlflow_imbalance.model.rules import Cost, Costs, ThresholdRule

SHIFT, SHARE = 2.0, 0.1
PRIOR = logit(SHARE) - SHIFT**2 / 2
RECALL, PRECISION, FPR = (
    Constraint("recall", 0.9),
    Constraint("precision", 0.5),
    Constraint("fpr", 0.05),
)


def draw(random, rows, copies=1):
    y = (random.random(rows) < SHARE).astype(int)
    probability = expit(PRIOR + SHIFT * (random.normal(size=rows) + SHIFT * y))
    group = np.repeat(np.arange(rows), copies)
    outcomes = Outcomes(y[group], 2, np.ones(len(group)), group if copies > 1 else None)
    return outcomes, probability[group]


def truth(guarantee):
    threshold = (logit(guarantee.rule.threshold) - PRIOR) / SHIFT
    recall, fpr = ndtr(SHIFT - threshold), ndtr(-threshold)
    alerts = SHARE * recall + (1 - SHARE) * fpr
    return {
        "recall": recall,
        "fpr": fpr,
        "alert_rate": alerts,
        "precision": SHARE * recall / alerts,
    }


def holds(guarantee):
    return not any(
        c.constraint.shortfall(truth(guarantee)[c.constraint.metric]) for c in guarantee.checks
    )


def simulate(policy, repeats=300, copies=1):
    random = np.random.default_rng(0)
    return [
        guaranteed_threshold(policy, *draw(random, 2000, copies), *draw(random, 1000, copies))
        for _ in range(repeats)
    ]


@pytest.mark.parametrize(
    ("threshold_metric", "constraints"),
    [
        ("precision", [RECALL]),
        ("recall", [FPR]),
        ("recall", [Constraint("alert_rate", 0.1)]),
        ("recall", [PRECISION]),
        ("recall", [Constraint("precision", 0.3), Constraint("fpr", 0.02)]),
        ("recall", [PRECISION, Constraint("recall", 0.3)]),
        ("cost", [Constraint("precision", 0.25), Constraint("recall", 0.7)]),
        ("cost", [Constraint("precision", 0.2)]),
    ],
)
def test_constraints_hold_on_new_data_as_often_as_guaranteed(threshold_metric, constraints):
    policy = Policy(
        threshold_metric=threshold_metric,
        costs=Costs(Cost(1), Cost(2)),
        constraints=tuple(constraints),
        confidence=0.95,
    )
    guarantees = simulate(policy)
    assert np.mean([holds(guarantee) for guarantee in guarantees]) >= 0.92
    assert np.mean([guarantee.met for guarantee in guarantees]) >= 0.9


def test_an_empirical_threshold_misses_a_minimum_recall_about_half_the_time():
    random, policy = (
        np.random.default_rng(0),
        Policy(threshold_metric="precision", constraints=(RECALL,)),
    )
    guarantees = [empirical_threshold(policy, *draw(random, 1000)) for _ in range(200)]
    assert 0.3 < np.mean([holds(guarantee) for guarantee in guarantees]) < 0.65


def test_copies_of_a_row_in_one_group_count_once():
    guarantees = simulate(
        Policy(threshold_metric="precision", constraints=(RECALL,), confidence=0.95), 200, copies=6
    )
    assert np.mean([holds(guarantee) for guarantee in guarantees]) >= 0.92
    assert np.mean([truth(guarantee)["recall"] for guarantee in guarantees]) < 0.96


def test_a_constraint_that_the_cheapest_threshold_meets_leaves_it_alone():
    policy = Policy(
        threshold_metric="cost", costs=Costs(Cost(1), Cost(1)), constraints=(FPR,), confidence=0.9
    )
    assert {guarantee.rule.threshold for guarantee in simulate(policy, 10)} == {0.5}


def test_constraints_that_exclude_each_other_are_never_guaranteed():
    guarantees = simulate(
        Policy(threshold_metric="precision", constraints=(RECALL, FPR), confidence=0.9), 30
    )
    assert not any(guarantee.met for guarantee in guarantees)


def test_the_bound_is_clopper_and_pearsons():
    outcomes, predicted = outcomes_of(np.ones(60)), np.arange(60) >= 4
    exact = binomtest(56, 60, alternative="greater").proportion_ci(0.95).low
    assert BinomialBound(RECALL, 0.05).evaluate(outcomes, predicted) == pytest.approx(
        (56 / 60, exact)
    )


def test_the_rows_said_to_be_needed_are_just_enough():
    needed = RECALL.rows_needed(0.05)
    passes = [
        BinomialBound(RECALL, 0.05).holds_at(outcomes_of(np.ones(rows)), np.ones(rows, dtype=bool))
        for rows in (needed - 1, needed)
    ]
    assert (needed, passes) == (29, [False, True])


@pytest.mark.parametrize(
    ("met", "confidence", "validated", "expected"),
    [
        (True, 0.9, 0.95, "With 90% confidence, the constraint recall ≥ 0.9 holds on new data"),
        (True, 0.0, 0.95, "but it is not guaranteed (--confidence 0)"),
        (False, 0.9, 0.95, "may still hold. To show it, add rows or lower --confidence."),
        (False, 0.9, 0.5, "is NOT met: it could not be guaranteed with 90% confidence."),
        (False, 0.0, 0.5, "gives recall 0.5 in cross-validation. Loosen the constraint"),
    ],
)
def test_the_text_says_what_is_guaranteed(met, confidence, validated, expected):
    check = ConstraintCheck(RECALL, validated, 0.4 if confidence else None, met, validated)
    guarantee = Guarantee(ThresholdRule(0.5), [check], confidence, rows=100)
    text = guarantee.describe(SimpleNamespace(time=None, group=None))
    assert expected in text
    assert ("holds" in text) == (met and confidence > 0)
