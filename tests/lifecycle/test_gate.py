import numpy as np
import pandas as pd
import pytest

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.production.alias_history import AliasMove, rollback_targets
from mlflow_imbalance.production.classifiers import ModelOutput
from mlflow_imbalance.production.eval_set import EvalOptions, evaluate_outputs, make_eval_set
from mlflow_imbalance.production.gate import (
    CHALLENGER,
    CHAMPION,
    GateCriteria,
    PairedComparison,
    parse_bounds,
    run_gate,
)
from support import gaussian_table, true_probability

TABLE = gaussian_table(2000, 0.1)
TRUTH = true_probability(TABLE, 0.1)
NOISE = np.random.default_rng(1).permutation(TRUTH)


def at_threshold(probability, threshold, kind="probabilities"):
    return ModelOutput(Prediction(probability, (probability >= threshold).astype(int)), kind)


def at_recall(probability, recall):
    return at_threshold(probability, np.quantile(probability[TABLE["target"] == 1], 1 - recall))


def gate_result(challenger, champion=None, margin=0.0, floors=(), **options):
    eval_set = make_eval_set(
        Source("t", TABLE), None, EvalOptions.parse({"target": "target", **options})
    )
    outputs = {CHALLENGER: challenger} | ({CHAMPION: champion} if champion else {})
    return run_gate(evaluate_outputs(eval_set, outputs), GateCriteria(margin, parse_bounds(floors)))


def test_each_model_is_evaluated_by_its_own_rule_and_the_difference_is_money():
    found = gate_result(
        at_threshold(TRUTH, 1 / 21), at_threshold(TRUTH, 0.5), cost_fp=1, cost_fn=20
    )
    y = TABLE["target"].to_numpy()
    totals = [
        ((t <= TRUTH) & (y == 0)).sum() + 20 * ((t > TRUTH) & (y == 1)).sum() for t in (1 / 21, 0.5)
    ]
    assert (found.passed, found.verdict) == (True, "better")
    assert found.comparison.as_dict()["total_difference"] == pytest.approx(totals[0] - totals[1])
    assert (
        gate_result(
            at_threshold(TRUTH, 0.5), at_threshold(TRUTH, 1 / 21), cost_fp=1, cost_fn=20
        ).verdict
        == "worse"
    )


def test_the_confidence_bound_must_be_within_the_margin():
    jittered = TRUTH * np.exp(np.random.default_rng(0).normal(0, 0.3, len(TRUTH)))
    models = at_threshold(jittered / jittered.max(), 0.2), at_threshold(TRUTH, 0.2)
    plain = gate_result(*models)
    assert not plain.passed
    assert not gate_result(*models, margin=-plain.comparison.difference + 0.001).passed
    assert gate_result(*models, margin=-plain.comparison.low + 0.001).passed


def test_only_a_significant_violation_fails_a_constraint():
    assert gate_result(at_recall(TRUTH, 0.77), min_recall=0.8).passed
    broken = gate_result(at_recall(TRUTH, 0.7), at_recall(TRUTH, 0.9), min_recall=0.8)
    assert not broken.passed
    assert "violates the constraint recall ≥ 0.8" in broken.reason


def test_a_champion_that_violates_a_constraint_loses_but_not_to_noise():
    assert gate_result(at_recall(TRUTH, 0.85), at_recall(TRUTH, 0.5), min_recall=0.8).passed
    assert not gate_result(at_recall(NOISE, 0.85), at_recall(TRUTH, 0.5), min_recall=0.8).passed


def test_a_first_model_must_beat_chance_and_the_baseline():
    assert "no better than chance" in gate_result(at_threshold(NOISE, 0.2)).reason
    assert gate_result(at_threshold(TRUTH, 1 / 51), cost_fp=1, cost_fn=50).passed
    timid = gate_result(at_threshold(TRUTH, 0.5), cost_fp=1, cost_fn=50)
    assert not timid.passed
    assert "costs no less than" in timid.reason


def test_a_first_model_that_saves_too_little_to_be_sure_passes_as_not_proven():
    found = gate_result(at_threshold(TRUTH, np.sort(TRUTH)[-3]), cost_fp=1, cost_fn=2)
    assert found.comparison.difference < 0 <= found.comparison.high
    assert (found.passed, found.verdict) == (True, "not proven")
    assert "costs less than the baseline, though not significantly" in found.reason


@pytest.mark.parametrize(
    ("floor", "passes"),
    [
        ("ap=0.2", True),
        ("recall>=0.99", False),
        ("brier=0.01", False),
        ("ece=0.1", True),
        ("brier<=0.2", True),
    ],
)
def test_floors(floor, passes):
    assert gate_result(at_threshold(TRUTH, 0.2), floors=[floor]).passed == passes


@pytest.mark.parametrize("floor", ["recall", "recal=0.5", "recall<=0.5", "recall=high"])
def test_a_malformed_floor_is_refused(floor):
    with pytest.raises(InputError, match="--floor"):
        gate_result(at_threshold(TRUTH, 0.2), floors=[floor])


def test_a_champion_with_only_labels_is_not_beaten_by_its_own_scores():
    found = gate_result(at_threshold(TRUTH, 0.2), at_threshold((TRUTH >= 0.2) * 1.0, 0.5, "labels"))
    assert (found.passed, found.comparison.metric, found.comparison.difference) == (False, "f1", 0)
    assert "average_precision" not in found.metrics[CHAMPION]


def test_too_few_positives_prove_nothing():
    few = pd.concat([TABLE[TABLE["target"] == 0], TABLE[TABLE["target"] == 1].head(9)])
    eval_set = make_eval_set(Source("t", few), None, EvalOptions(target="target"))
    outputs = {
        CHALLENGER: at_threshold(eval_set.outcomes.y * 1.0, 0.5),
        CHAMPION: at_threshold(NOISE[few.index], 0.5),
    }
    found = run_gate(evaluate_outputs(eval_set, outputs), GateCriteria())
    assert not found.passed
    assert "Supply --data" in found.reason


@pytest.mark.parametrize(
    ("steps", "current", "expected"),
    [
        ("1 2 3", 3, [2, 1]),
        ("1 2 3 <2", 2, [1]),
        ("1 2 3 <2 4", 4, [2, 1]),
        ("1 2 <1", 1, []),
        ("1 2 1 <2", 2, [1]),
        ("1 2", 7, [2, 1]),
        ("1 2", None, [2, 1]),
    ],
)
def test_where_rollbacks_lead(steps, current, expected):
    moves, previous = [], None
    for step in steps.split():
        action = "rolled back" if "<" in step else "promoted"
        moves.append(AliasMove("now", "my model", "a", action, int(step[-1]), previous, "r"))
        previous = int(step[-1])
    assert rollback_targets(moves, current) == expected


@pytest.mark.parametrize("alerts", [0, 3])
def test_predicting_almost_no_positives_does_not_fix_a_violated_constraint(alerts):
    weak = (TRUTH + 3 * NOISE) / 4
    timid = at_threshold(weak, np.sort(weak)[::-1][alerts] + 1e-12)
    found = gate_result(timid, at_recall(TRUTH, 0.6), min_precision=0.7)
    assert (found.passed, found.verdict) == (False, "worse")


def test_a_first_model_cannot_meet_a_constraint_by_predicting_no_positives():
    assert "predicts no positives" in gate_result(at_threshold(TRUTH, 2), min_precision=0.7).reason


@pytest.mark.parametrize(
    ("metric", "values", "change", "bounds"),
    [
        ("f1", (0.05, 0.02, 0.08), "F1 is higher by 0.050", "by at least 0.020 and at most 0.080"),
        (
            "f1",
            (-0.05, -0.08, -0.02),
            "F1 is lower by 0.050",
            "by at least 0.020 and at most 0.080",
        ),
        (
            "f1",
            (0.01, -0.02, 0.04),
            "F1 is higher by 0.010",
            "between 0.020 lower and 0.040 higher",
        ),
        ("cost", (0, 0, 0), "Cost per row is the same", "between 0 lower and 0 higher"),
    ],
)
def test_a_difference_is_put_in_words(metric, values, change, bounds):
    expected = f"{change} (one-sided 95% confidence bounds: {bounds})."
    assert str(PairedComparison(metric, *values, total_weight=2000)) == expected


def test_a_difference_in_cost_is_also_given_as_a_total():
    text = str(PairedComparison("cost", -0.074, -0.12, -0.03, total_weight=2000))
    assert text.startswith("Cost per row is lower by 0.074 (")
    assert text.endswith("Summed over the rows, that difference is 148.")
