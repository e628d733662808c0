import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labels import outcomes_of
from scipy.special import expit, logit
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.metric_properties import METRICS, metric_name
from mlflow_imbalance.decision.policy import Objective, Policy
from mlflow_imbalance.decision.thresholds import confusion_matrix
from mlflow_imbalance.evaluation.bootstrap import bootstrap
from mlflow_imbalance.evaluation.calibration import calibration_metrics
from mlflow_imbalance.evaluation.curves import Curves, classification_report
from mlflow_imbalance.evaluation.metrics import Metrics, Prediction
from mlflow_imbalance.evaluation.subgroups import break_down, subgroup_metrics
from mlflow_imbalance.model.rules import Cost, Costs
from mlflow_imbalance.production.gate import parse_bounds
from support import gaussian_table, search

PER_ROW = Costs(Cost(2), Cost(0.75, "amount"), Cost(-1), Cost(0.1))


@st.composite
def cases(draw, classes=(2, 2, 3, 4)):
    """Outcomes and a prediction, with or without ties and weights."""
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    count, rows = draw(st.sampled_from(classes)), draw(st.integers(12, 80))
    y = np.append(np.arange(count), random.choice(count, rows - count))
    mass = random.integers(1, draw(st.sampled_from([2, 4, 10**6])), (rows, count))
    probability = mass / mass.sum(axis=1, keepdims=True)
    weight = random.uniform(0.1, 5, rows) if draw(st.booleans()) else np.ones(rows)
    decision = random.choice(draw(st.integers(1, count)), rows)
    outcomes = Outcomes(y, count, weight, amounts={"amount": random.lognormal(2, 1, rows)})
    return outcomes, Prediction(probability[:, 1] if count == 2 else probability, decision)


def by_scikit_learn(outcomes, prediction):
    y, p, decision = outcomes.y, prediction.probability, prediction.decision
    weighted, binary = {"sample_weight": outcomes.weight}, outcomes.classes == 2
    averaged = {"average": "binary" if binary else "macro", "zero_division": 0, **weighted}
    one_hot = y if binary else np.eye(outcomes.classes)[y]
    return {
        "average_precision": sk.average_precision_score(one_hot, p, **weighted),
        "roc_auc": sk.roc_auc_score(one_hot, p, **weighted),
        "log_loss": sk.log_loss(y, p, **weighted),
        "brier": sk.brier_score_loss(y, p, **weighted),
        "precision": sk.precision_score(y, decision, **averaged),
        "recall": sk.recall_score(y, decision, **averaged),
        "f1": sk.f1_score(y, decision, **averaged),
        "f_beta": sk.fbeta_score(y, decision, beta=3, **averaged),
        "balanced_accuracy": sk.balanced_accuracy_score(y, decision, **weighted),
        "accuracy": sk.accuracy_score(y, decision, **weighted),
        "cost": sk.zero_one_loss(y, decision, **weighted),
    }


@given(cases())
def test_metrics_equal_scikit_learns(case):
    ours = Metrics(*case, Policy(Objective("f_beta"), beta=3)).values()
    expected = by_scikit_learn(*case)
    assert {name: ours[name] for name in expected} == pytest.approx(expected)


@given(cases(classes=[2]))
def test_a_stated_prevalence_is_a_reweighting(case):
    outcomes, prediction = case
    weight = outcomes.weight * (np.array([0.99, 0.01]) / outcomes.shares)[outcomes.y]
    moved = Metrics(outcomes, prediction, Policy(prevalence=0.01)).values()
    assert moved == pytest.approx(
        Metrics(Outcomes(outcomes.y, 2, weight), prediction, Policy()).values()
    )


@given(cases(classes=[2]))
def test_cost_and_savings_add_up_all_four_cells(case):
    outcomes, prediction = case

    def paid(decisions):
        rows = zip(outcomes.y, decisions, outcomes.amounts["amount"], strict=True)
        each = [[[0.1, 2], [0.75 * amount, -1]][y][flag] for y, flag, amount in rows]
        return np.average(each, weights=outcomes.weight)

    ours = Metrics(outcomes, prediction, Policy(costs=PER_ROW)).values()
    trivial = min(paid([flag] * len(outcomes)) for flag in (0, 1))
    assert ours["cost"] == pytest.approx(paid(prediction.decision))
    assert ours["savings"] == pytest.approx(trivial - ours["cost"])


@given(cases(), st.sampled_from([None, 0.02]))
def test_resampled_metrics_equal_those_of_the_resampled_rows(case, prevalence):
    outcomes, prediction = case
    policy = Policy(costs=PER_ROW, prevalence=prevalence) if outcomes.classes == 2 else Policy()
    resamples = bootstrap(outcomes, 3, seed=1)
    drawn = Metrics(outcomes, prediction, policy, resamples)
    for index, counts in enumerate(resamples.counts):
        rows = np.repeat(np.arange(len(outcomes)), counts[resamples.unit_of_row].astype(int))
        explicit = Metrics(outcomes.take(rows), prediction.take(rows), policy).values()
        assert {n: drawn[n][index] for n in explicit} == pytest.approx(explicit, nan_ok=True)


def test_bundled_rows_and_coarse_levels_barely_move_a_resampled_ranking():
    random = np.random.default_rng(0)
    y = (random.random(30_000) < 0.2).astype(int)
    score = random.normal(size=len(y)) + y
    resamples = bootstrap(outcomes_of(y), 2, seed=0)
    drawn = Metrics(outcomes_of(y), Prediction(score, y), Policy(), resamples)
    weight = resamples.counts[0, resamples.unit_of_row]
    exact = sk.average_precision_score(y, score, sample_weight=weight)
    assert drawn.average_precision[0] == pytest.approx(exact, abs=3e-4)
    exact = sk.roc_auc_score(y, score, sample_weight=weight)
    assert drawn.roc_auc[0] == pytest.approx(exact, abs=3e-4)


def test_precision_at_k_counts_rows_tied_at_the_threshold_in_part():
    y, score = np.array([1, 0, 1, 0, 0, 0]), np.array([0.9, 0.8, 0.5, 0.5, 0.1, 0.1])
    measures = Metrics(outcomes_of(y), Prediction(score, y), Policy(top_share=3 / 6))
    assert measures.precision_at_k[0] == pytest.approx(1.5 / 3)


@given(cases())
def test_the_classification_report_equals_scikit_learns(case):
    outcomes, prediction = case
    cells = confusion_matrix(outcomes, prediction.decision, outcomes.weight)
    expected = sk.classification_report(
        outcomes.y,
        prediction.decision,
        sample_weight=outcomes.weight,
        output_dict=True,
        zero_division=0,
    )
    ours = classification_report(cells, range(outcomes.classes))
    assert ours.keys() == expected.keys()
    assert all(ours[name] == pytest.approx(row) for name, row in expected.items())


def lies_on(xs, ys, x, y):
    close = np.isclose(xs[:, None], x) & np.isclose(ys[:, None], y)
    return close.any(axis=1).all()


@given(cases())
def test_every_point_of_a_curve_is_one_of_scikit_learns(case):
    outcomes, prediction = case
    columns = prediction.probability.reshape(len(outcomes), -1).T
    labels = [1] if outcomes.classes == 2 else range(outcomes.classes)
    for label, score in zip(labels, columns, strict=True):
        ours = Curves(outcomes, prediction, Policy(), label).ranking
        y, options = outcomes.y == label, {"sample_weight": outcomes.weight}
        precision, recall, _ = sk.precision_recall_curve(y, score, **options)
        fpr, tpr, _ = sk.roc_curve(y, score, drop_intermediate=False, **options)
        assert lies_on(ours.recall[1:], ours.precision[1:], recall, precision)
        assert lies_on(ours.fpr, ours.recall, fpr, tpr)
        assert ours.recall[-1] == pytest.approx(1)


@given(cases(classes=[2]))
def test_the_cost_curve_is_the_cost_at_each_threshold(case):
    outcomes, prediction = case
    thresholds = np.linspace(0, 1, 21)
    costs = Curves(outcomes, prediction, Policy(costs=PER_ROW), 1).cost_at(thresholds)
    for threshold, cost in zip(thresholds, costs, strict=True):
        paid = PER_ROW.incurred(outcomes.y, prediction.probability >= threshold, outcomes.amounts)
        assert cost == pytest.approx(np.average(paid, weights=outcomes.weight))


def test_calibration_figures_of_an_overconfident_model():
    random = np.random.default_rng(0)
    truth = random.normal(-3, 1.5, 20_000)
    y, said = (random.random(len(truth)) < expit(truth)).astype(int), expit(2 * truth + 1)
    ours = calibration_metrics(said, y, np.ones(len(y)))
    line = LogisticRegression(C=np.inf).fit(logit(said)[:, None], y)
    assert ours["calibration_slope"] == pytest.approx(line.coef_.item(), abs=0.005)
    assert ours["calibration_intercept"] == pytest.approx(line.intercept_.item(), abs=0.01)
    disparities = (y - said)[np.argsort(said)].reshape(10, -1).mean(axis=1)
    assert ours["ece"] == pytest.approx(np.abs(disparities).mean())
    assert ours["brier_reliability"] == pytest.approx((disparities**2).mean())
    parts = ours["brier_reliability"] - ours["brier_resolution"] + ours["brier_uncertainty"]
    assert parts + ours["brier_within_bins"] == pytest.approx(sk.brier_score_loss(y, said))


@pytest.mark.parametrize(
    ("floor", "sign"),
    [
        ("ap", 1),
        ("recall_low", 1),
        ("ece", -1),
        ("brier_reliability", -1),
        ("ranked_cost_high", -1),
        ("subgroup/sex/recall_gap", -1),
        ("subgroup/sex/Male/fpr", -1),
    ],
)
def test_a_floor_rejects_the_worse_values(floor, sign):
    assert parse_bounds([f"{floor}=0.1"])[0].sign == sign


def test_the_table_has_every_logged_metric_and_no_other():
    table = gaussian_table(1500, 0.1).assign(day=np.arange(1500) // 50, sex=["f", "m"] * 750)
    options = {"cost_fp": 1, "cost_fn": 9, "time": "day", "max_alerts": 5, "per": 1, "k": 10}
    logged = [
        search(table, **options).metrics_,
        search(table, objective="f_beta").metrics_,
        search(table, objective=lambda y, p: float(y @ p)).metrics_,
    ]
    names = {metric_name(key) for each in logged for key in each if key.startswith("test/")}
    outcomes = Outcomes(table["target"].to_numpy(), 2, np.ones(1500))
    chance = Prediction(np.linspace(0, 1, 1500), np.arange(1500) // 750)
    by_sex = subgroup_metrics(break_down({"sex": table["sex"]}, outcomes, chance, Policy()))
    names |= set(map(metric_name, by_sex))
    assert {name for name in names if not name.endswith("_minus_baseline")} == METRICS.keys()
