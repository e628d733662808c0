"""Each decision option, from the table to the model that is served."""

import io

import mlflow
import numpy as np
import pandas as pd
import pytest
import yaml

from mlflow_imbalance.errors import InputError
from support import LOGISTIC, gaussian_table, search, true_probability

DAYS = 60


def payments(rows=3000, seed=0):
    random, table = np.random.default_rng(seed), gaussian_table(rows, 0.08, 2, seed)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(DAYS, size=rows), "D")
    return table.assign(amount=random.lognormal(3, 1.2, rows).round(2), day=day)


def three_classes():
    table = gaussian_table(1500, 0.08, 2)
    return table.assign(
        target=np.select([table.target == 1, table.x1 > 1], ["rare", "few"], "most")
    )


TABLE, NEW = payments().drop(columns="day"), payments(20_000, seed=1).drop(columns="day")


def on_new_rows(found):
    predicted, y = found.predict(NEW) == 1, NEW["target"].to_numpy() == 1
    return {
        "recall": predicted[y].mean(),
        "precision": y[predicted].mean(),
        "fpr": predicted[~y].mean(),
        "alert_rate": predicted.mean(),
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost_fp": 1, "cost_fn": 5, "cost_tp": 6}, r"--cost-fn \(5\) must be more than"),
        ({"cost_fp": 0, "cost_fn": "amount"}, r"--cost-fp \(0\) must be more than"),
        ({"cost_fp": 1}, "need --cost-fn too"),
        ({"cost_fp": 1, "cost_fn": "inf"}, "must be finite"),
        ({"cost_fp": 1, "cost_fn": "2*amont"}, "Did you mean 'amount'"),
        ({"cost_matrix": [[1, 0], [5, 0]]}, "cheaper than a correct prediction"),
        ({"cost_matrix": [[0, 0], [5, 0]]}, "nothing to decide"),
        ({"cost_matrix": [["a", 1], [5, 0]]}, "2 by 2 finite numbers"),
        ({"min_recall": 1.5}, "--min-recall is 1.5"),
        ({"min_recall": 1.0}, "by any number of rows. Use --confidence 0"),
        ({"min_recall": 0.99}, "at least 460 positives .* there are 192.*--confidence 0"),
        ({"min_recall": 0.8, "weight": "amount"}, "cannot be guaranteed with --weight"),
        ({"min_precision": 0.5, "prevalence": 0.01}, "cannot be guaranteed with --prevalence"),
        ({"max_alert_rate": 0.1, "prevalence": 0.01}, "cannot be guaranteed with --prevalence"),
        ({"max_alerts": 5, "per": "day"}, "--per needs --time"),
        ({"objective": "recall"}, "trivial to maximise alone"),
        ({"objective": "cost"}, "needs --cost-fp and --cost-fn"),
        ({"objective": lambda model, X, y: 0}, r"function of \(y_true, probability\)"),
        ({"objective": lambda y, p: 0, "prevalence": 0.01}, "probability, sample_weight"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        search(TABLE, **options)


@pytest.mark.parametrize(("otherwise", "above"), [(0.0, 0), (np.nan, 0), (0.0, 40)])
def test_a_cost_known_only_for_positives_is_refused(otherwise, above):
    known = (TABLE["target"] == 1) & (TABLE["amount"] > above)
    table = TABLE.assign(loss=TABLE["amount"].where(known, otherwise))
    with pytest.raises(InputError, match="gives away the label"):
        search(table, cost_fp=1, cost_fn="loss")


def test_a_cost_column_of_two_prices_is_not_taken_for_a_leak():
    table = TABLE.assign(fee=np.where((TABLE["target"] == 1) | (TABLE["x1"] > 0.2), 20, 200))
    assert search(table, cost_fp=1, cost_fn="fee").metrics_["test/savings"] > 0


def test_a_very_costly_false_negative_gives_a_very_low_threshold():
    assert search(TABLE, cost_fp=1, cost_fn=5000).threshold_ == pytest.approx(1 / 5001)


def test_a_gain_is_a_negative_cost():
    as_loss = search(TABLE, cost_fp=5, cost_fn="amount")
    as_gain = search(TABLE, cost_fp=5, cost_tp="-amount")
    assert np.array_equal(as_gain.predict(NEW), as_loss.predict(NEW))
    assert as_gain.metrics_["test/cost"] < 0
    assert as_gain.metrics_["test/savings"] == pytest.approx(as_loss.metrics_["test/savings"])


def test_costs_are_only_reported_when_the_objective_sets_its_own_threshold():
    found = search(TABLE, cost_fp=5, cost_fn="amount", objective="f1")
    assert found.threshold_ == search(TABLE, objective="f1").threshold_
    assert found.metrics_["test/savings"] > 0


def test_a_ranking_objective_still_decides_by_each_rows_costs():
    found = search(TABLE, cost_fp=5, cost_fn="amount", objective="ap")
    p = found.predict_proba(NEW)[:, 1]
    assert np.array_equal(found.predict(NEW), p * NEW["amount"] > (1 - p) * 5)


@pytest.mark.parametrize(
    ("option", "bound", "free"),
    [
        ("min_recall", 0.8, "precision"),
        ("min_precision", 0.4, "recall"),
        ("max_fpr", 0.05, "recall"),
        ("max_alert_rate", 0.1, "recall"),
    ],
)
def test_a_constraint_holds_on_new_rows_and_the_rest_is_optimised(option, bound, free):
    found = search(TABLE, confidence=0.95, **{option: bound})
    reached = on_new_rows(found)[option[4:]]
    assert bound <= reached < 1.5 * bound if "min" in option else bound / 2 < reached <= bound
    assert found.limits_["met"]
    assert f"cv/{free}_corrected" in found.metrics_
    assert "With 95% confidence" in found.summary_


@pytest.mark.parametrize("confidence", [0, 0.9])
def test_a_constraint_out_of_reach_is_reported_as_not_met(confidence):
    found = search(gaussian_table(3000, 0.08, 0.5), min_precision=0.8, confidence=confidence)
    assert not found.limits_["met"]
    assert any("NOT met" in text and "nearest" in text for text in found.warnings_)
    assert "within the constraint" not in found.summary_
    assert "holds" not in found.summary_


def test_no_confidence_holds_no_rows_back_and_guarantees_nothing():
    found = search(TABLE, min_recall=0.99, confidence=0, weight="amount")
    assert "it is not guaranteed" in found.summary_
    assert found.limits_["checks"][0]["assured"] is None


def test_drift_that_breaks_a_guarantee_is_pointed_out():
    table = payments()
    table.loc[table["day"] > table["day"].quantile(0.8), "x0"] -= 1.5
    found = search(table, time="day", min_recall=0.7)
    assert "drift" in found.limits_["text"]
    assert any("clearly miss the constraint recall" in text for text in found.warnings_)


def test_a_constraint_that_loses_money_is_pointed_out():
    found = search(TABLE, cost_fp=50, cost_fn="amount", min_recall=0.9)
    assert any("more per row than the baseline" in text for text in found.warnings_)


def test_a_stated_prevalence_moves_probabilities_decisions_and_figures():
    found = search(gaussian_table(4000, 0.3), prevalence=0.02, cost_fp=1, cost_fn=10)
    real = gaussian_table(50_000, 0.02, seed=1)
    probability, predicted = found.predict_proba(real)[:, 1], found.predict(real) == 1
    assert np.abs(probability - true_probability(real, 0.02)).mean() < 0.004
    low, high = (found.metrics_[f"test/precision_{end}"] for end in ("low", "high"))
    assert low < real["target"][predicted].mean() < high < 0.5
    assert found.metrics_["baseline/average_precision"] == pytest.approx(0.02)
    assert "prevalence of 2%" in found.summary_


def test_too_few_negatives_for_a_prevalence_are_pointed_out():
    assert any("is optimistic" in text for text in search(TABLE, prevalence=1e-4).warnings_)
    assert search(TABLE, prevalence=0.05).warnings_ == []


def test_capacity_figures_say_what_they_assume():
    found = search(payments(), time="day", max_alerts=3, per="day")
    assert found.metrics_["test/alert_rate"] == pytest.approx(3 * DAYS / 3000, rel=0.4)
    assert 0 < found.metrics_["test/overflow_share"] < 1
    assert "recall, ranking each period" in found.summary_
    assert "fixed threshold, which raises more alerts" in found.summary_


def test_beta_and_k_move_the_threshold():
    for_recall, for_precision = (search(TABLE, objective="f_beta", beta=beta) for beta in (3, 0.3))
    assert for_recall.threshold_ < 0.2 < 0.4 < for_precision.threshold_
    top = search(TABLE, objective="precision_at_k", k=30)
    assert on_new_rows(top)["alert_rate"] == pytest.approx(30 / 600, rel=0.2)


def test_a_function_steers_the_search_and_never_meets_a_constant():
    def flatness(y, probability):
        assert np.ptp(probability) > 0
        return -probability.std()

    logistic = {"use": "sklearn.linear_model:LogisticRegression", "C": [1e-4, 1]}
    space = {"learners": {"own": logistic}, "calibrations": ["none"]}
    found = search(TABLE, objective=flatness, search_space=space, sampler="grid", trials=2)
    assert found.best_params_["learner.C"] == 1e-4
    assert found.metrics_["baseline/custom"] == pytest.approx(0, abs=1e-6)


def test_the_best_of_many_trials_on_noise_is_not_reported_as_a_gain():
    tree = {"use": "sklearn.tree:DecisionTreeClassifier", "min_samples_leaf": list(range(5, 30))}
    space = {"learners": {"tree": {**tree, "max_features": 1}}, "calibrations": ["sigmoid"]}
    options = {"search_space": space, "trials": 20, "sampler": "random", "no_prune": True}
    found = search(gaussian_table(600, 0.1, 0), test_size=0, **options)
    assert found.best_score_ < found.metrics_["cv/average_precision"] - 0.005
    assert found.metrics_["cv/average_precision_corrected_low"] < 0.1
    assert any("no better than chance" in text for text in found.warnings_)
    assert "There is no test set, so all metrics" in found.summary_


@pytest.fixture
def tune(cli, tmp_path):
    (tmp_path / "space.yaml").write_text(yaml.safe_dump(LOGISTIC))

    def run(table, options):
        table.to_csv("table.csv", index=False)
        usual = "table.csv --target target --search-space space.yaml --trials 1 --json"
        answer = cli("tune", *usual.split(), *options.split())
        assert answer.status == 0, answer.err
        return answer.json, mlflow.pyfunc.load_model(answer.json["model_uri"])

    return run


@pytest.mark.slow
def test_per_row_costs_and_capacity_travel_in_the_served_model(tune, cli):
    costs = "--cost-fp 5 --cost-tp 5 --cost-fn 0.75*amount --drop amount"
    study, model = tune(payments(), f"{costs} --time day --max-alerts 14 --per week")
    served = model.predict(NEW)
    gain = served["probability"] * 0.75 * NEW["amount"] - 5
    assert study["threshold"] is None
    assert study["metrics"]["gain_threshold"] > 0
    assert np.array_equal(served["prediction"], gain >= study["metrics"]["gain_threshold"])
    NEW.to_csv("new.csv", index=False)
    top = pd.read_csv(io.StringIO(cli("predict", study["model_uri"], "new.csv", "--top", 9).out))
    assert (top["row"] - 1).tolist() == gain.nlargest(9).index.tolist()


@pytest.mark.slow
def test_a_guaranteed_threshold_and_a_prevalence_travel_in_the_served_model(tune):
    study, model = tune(TABLE, "--min-recall 0.8 --confidence 0.95 --prevalence 0.01")
    served = model.predict(NEW)
    assert np.array_equal(served["prediction"], served["probability"] >= study["threshold"])
    assert served["prediction"][NEW["target"] == 1].mean() >= 0.8
    means = served["probability"].groupby(NEW["target"]).mean()
    assert means @ [0.99, 0.01] == pytest.approx(0.01, abs=0.002)


@pytest.mark.slow
def test_a_cost_matrix_file_is_read_by_its_labels_and_served(tune, tmp_path):
    (tmp_path / "costs.csv").write_text(",rare,most,few\nfew,1,3,0\nrare,0,20,5\nmost,1,0,1\n")
    table = three_classes()
    study, model = tune(table, "--cost-matrix costs.csv")
    served, costs = model.predict(table), pd.read_csv("costs.csv", index_col=0)
    expected = served[[f"probability_{label}" for label in costs.index]].to_numpy() @ costs
    assert served["prediction"].tolist() == expected.idxmin(axis=1).tolist()
    assert study["metrics"]["test/savings"] > 0


@pytest.mark.parametrize("text", ["true,1,0\n1,0,9\n0,1,0\n", ";0;1\n0;0;1,0\n1;9,0;0\n"])
def test_a_two_class_cost_matrix_is_the_four_cells(text, tmp_path):
    (tmp_path / "costs.csv").write_text(text)
    assert search(TABLE, cost_matrix=tmp_path / "costs.csv").threshold_ == pytest.approx(0.1)


def test_a_multiclass_model_without_costs_does_not_neglect_the_rare_class():
    table = three_classes()
    found = search(table, objective="balanced_accuracy")
    rare = table[table["target"] == "rare"]
    likeliest = found.classes_[found.predict_proba(rare).argmax(axis=1)]
    assert (found.predict(rare) == "rare").mean() > (likeliest == "rare").mean() + 0.15
    with pytest.raises(InputError, match="--min-recall needs two classes"):
        search(table, min_recall=0.5)
