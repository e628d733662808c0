import lightgbm
import mlflow
import numpy as np
import pandas as pd
import pytest
from lifecycle.tables import FEATURES, NEW, TABLE, blurred, predictions, saved_sklearn, worded
from mlflow.models import infer_signature
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import average_precision_score, recall_score
from sklearn.svm import LinearSVC

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.production.eval_set import EvalOptions, make_eval_set, run_model
from mlflow_imbalance.production.external_outputs import as_model_output, parse_outputs
from mlflow_imbalance.tracking.model_loading import StoredModel
from support import gaussian_table, true_probability

X, Y = TABLE[FEATURES], TABLE["target"]
TRUTH = true_probability(NEW, 0.1)


def eval_set_of(table, **options):
    return make_eval_set(Source("t", table), None, EvalOptions(target="target", **options))


def output_of(folder, table, **options):
    return run_model(eval_set_of(table, **options), StoredModel(str(folder)).classifier)


def test_evaluate_agrees_with_scikit_learn_and_logs_the_report(cli, store, file, tmp_path):
    fitted = LogisticRegression().fit(X, worded(TABLE)["target"])
    rows = worded(NEW).assign(branch=np.where(NEW["x1"] > 0, "north", "south"))
    options = ["--cost-fp", 1, "--cost-fn", 9, "--subgroups", "branch", "--json"]
    model = saved_sklearn(fitted, tmp_path / "theirs")
    found = cli("evaluate", model, file(rows), "--target", "target", *options).json
    metrics, alerts = found["metrics"], fitted.predict_proba(NEW[FEATURES])[:, 0] >= 0.1
    expected = average_precision_score(NEW["target"], fitted.predict_proba(NEW[FEATURES])[:, 0])
    assert metrics["eval/average_precision"] == pytest.approx(expected)
    assert metrics["eval/average_precision_low"] < expected < metrics["eval/average_precision_high"]
    assert metrics["eval/cost"] == pytest.approx(
        np.where(NEW["target"], 9 * ~alerts, alerts).mean()
    )
    assert "eval/subgroup/branch/north/recall" in store.get_run(found["run_id"]).data.metrics
    assert "report.html" in [each.path for each in store.list_artifacts(found["run_id"])]
    assert "training rows of the model are unknown" in found["warnings"][0]


@pytest.mark.slow
def test_a_native_model_is_not_evaluated_on_its_training_rows_unless_asked(cli, train, file):
    model, data = train(TABLE), file(TABLE)
    assert cli("evaluate", model, data, "--json").json["data"]["rows"] == 300
    found = cli("evaluate", model, data, "--all-rows", "--threshold", 0.05, "--json").json
    assert "optimistic" in found["warnings"][0]
    alerts = predictions(model, TABLE)["probability"] >= 0.05
    assert found["metrics"]["eval/recall"] == pytest.approx(recall_score(Y, alerts))
    assert "--all-rows" in cli("evaluate", train(TABLE, test_size=0), data).err


@pytest.mark.slow
def test_compare_tests_each_against_the_first(cli, train, file):
    weak = train(blurred(gaussian_table(1500, 0.1, seed=2)))
    twins = train(TABLE), train(TABLE, no_blend=True)
    found = cli("compare", *twins, weak, "--data", file(NEW), "--json").json
    assert [model.get("verdict") for model in found["models"]] == [None, "not proven", "worse"]
    expected = average_precision_score(NEW["target"], predictions(weak, NEW)["probability"])
    assert found["models"][2]["metrics"]["average_precision"] == pytest.approx(expected)
    assert "On 300 rows" in cli("compare", *twins).out
    assert cli("compare", weak).status == 2


def test_a_signature_gets_the_types_that_it_demands(tmp_path):
    def typed(table):
        return table[FEATURES].assign(
            x1=table["x1"].round(), x2=table["x2"].astype("float32"), x3=table["x3"] > 0
        )

    fitted = LogisticRegression().fit(typed(TABLE), Y)
    model = saved_sklearn(fitted, tmp_path / "m", signature=infer_signature(typed(TABLE)))
    as_read = (
        typed(NEW).astype({"x1": int, "x2": float, "x3": str}).assign(id=1, target=NEW["target"])
    )
    np.testing.assert_allclose(
        output_of(model, as_read).prediction.probability, fitted.predict_proba(typed(NEW))[:, 1]
    )
    with pytest.raises(InputError, match="'x4'"):
        output_of(model, as_read.drop(columns="x4"))


@pytest.mark.slow
def test_margins_rank_but_are_no_probabilities(cli, file, tmp_path):
    fitted = LinearSVC().fit(X.to_numpy(), Y)
    model = saved_sklearn(fitted, tmp_path / "m")
    metrics = cli("evaluate", model, file(NEW), "--target", "target", "--json").json["metrics"]
    margins = fitted.decision_function(NEW[FEATURES].to_numpy())
    assert metrics["eval/average_precision"] == pytest.approx(
        average_precision_score(NEW["target"], margins)
    )
    assert "eval/log_loss" not in metrics


@pytest.mark.slow
def test_a_booster_gives_probabilities_alone(tmp_path):
    booster = lightgbm.train(
        {"objective": "binary", "verbose": -1, "num_threads": 1}, lightgbm.Dataset(X, Y), 5
    )
    mlflow.lightgbm.save_model(booster, tmp_path / "m", pip_requirements=[])
    expected = booster.predict(NEW[FEATURES])
    for table, options, probability in (
        (worded(NEW).assign(id=1), {}, expected),
        (NEW, {"positive": 0}, 1 - expected),
    ):
        found = output_of(tmp_path / "m", table, **options)
        np.testing.assert_allclose(found.prediction.probability, probability)


@pytest.mark.parametrize(
    ("served", "kind"),
    [
        (np.where(TRUTH > 0.5, "fraud", "ok"), "labels"),
        ((TRUTH > 0.5).astype(int), "labels"),
        (TRUTH > 0.5, "labels"),
        (TRUTH[:, None], "probabilities"),
        (np.c_[1 - TRUTH, TRUTH], "probabilities"),
        (pd.DataFrame({"fraud": TRUTH, "ok": 1 - TRUTH}), "probabilities"),
        ({"prediction": np.where(TRUTH > 0.5, "fraud", "ok"), "score": TRUTH}, "probabilities"),
        (np.log(TRUTH / (1 - TRUTH)), "scores"),
    ],
)
def test_usual_outputs_are_understood(served, kind):
    eval_set = eval_set_of(worded(NEW))
    found = as_model_output(
        parse_outputs(served, eval_set.roles), eval_set.roles, eval_set.outcomes.y
    )
    assert found.kind == kind
    assert (found.prediction.decision == (TRUTH > 0.5)).all()


def test_a_model_that_predicts_no_positives_is_not_taken_for_the_opposite():
    eval_set = eval_set_of(NEW.assign(target=NEW["target"] + 1))
    outputs = parse_outputs(np.ones(len(NEW), dtype=int), eval_set.roles)
    assert not as_model_output(
        outputs, eval_set.roles, eval_set.outcomes.y
    ).prediction.decision.any()


@pytest.mark.slow
def test_numbers_are_read_with_the_decimal_mark_of_training(cli, train, tmp_path):
    def german(table, name, pattern):
        written = (table["x0"] * 900 + 9000).round().map(pattern.format)
        written = written.str.translate(str.maketrans(",.", ".,"))
        table[["target"]].assign(x0=written).to_csv(tmp_path / name, sep=";", index=False)
        return tmp_path / name

    model = train(german(TABLE, "old.csv", "{:,.2f}"))
    files = german(NEW, "plain.csv", "{:,.2f}"), german(NEW, "ambiguous.csv", "{:,.0f}")
    plain, ambiguous = (
        cli("retune", model, "--data", f, "--no-recalibrate", "--json").json for f in files
    )
    assert ambiguous["metrics"] == plain["metrics"]


def test_an_output_that_runs_the_other_way_is_refused():
    eval_set = eval_set_of(worded(NEW))
    with pytest.raises(InputError, match="high for the negative"):
        as_model_output(
            parse_outputs(1 - TRUTH, eval_set.roles), eval_set.roles, eval_set.outcomes.y
        )


def test_a_model_of_other_labels_is_refused(cli, train, file, tmp_path):
    fitted = LogisticRegression().fit(X, Y.map({0: "cat", 1: "dog"}))
    with pytest.raises(InputError, match="'cat'"):
        output_of(saved_sklearn(fitted, tmp_path / "m"), worded(NEW))
    answer = cli("compare", train(TABLE), train(worded(TABLE)), "--data", file(NEW))
    assert answer.status == 2
    assert "'fraud'" in answer.err


def test_a_regressor_is_said_to_give_no_probabilities(tmp_path):
    found = output_of(saved_sklearn(LinearRegression().fit(X, Y), tmp_path / "m"), NEW)
    assert found.kind == "scores"


def mlflow_evaluate(model, data=NEW, **options):
    return mlflow.models.evaluate(model, data, targets="target", model_type="classifier", **options)


@pytest.mark.slow
def test_the_evaluator_serves_an_external_model_a_native_one_and_a_column(store, train, tmp_path):
    fitted = LogisticRegression().fit(X, Y)
    theirs = fitted.predict_proba(NEW[FEATURES])[:, 1]
    ours = predictions(train(TABLE), NEW)["probability"]
    costs = {"cost_fp": 1, "cost_fn": 9}
    for probability, model, options in (
        (theirs, str(saved_sklearn(fitted, tmp_path / "m")), {"evaluator_config": costs}),
        (theirs, lambda rows: fitted.predict_proba(rows.to_numpy()), {}),
        (ours, train(TABLE), {"evaluator_config": {"pos_label": 1}}),
        (TRUTH, None, {"data": NEW.assign(p=TRUTH), "predictions": "p"}),
    ):
        with mlflow.start_run() as run:
            result = mlflow_evaluate(model, evaluators="imbalance", **options)
        expected = average_precision_score(NEW["target"], probability)
        assert result.metrics["eval/average_precision"] == pytest.approx(expected)
        logged = store.get_metric_history(run.info.run_id, "eval/average_precision")
        assert [each.value for each in logged] == [pytest.approx(expected)]
        assert "<html" in result.artifacts["imbalance/report.html"].content


@pytest.mark.slow
def test_the_evaluator_stays_out_of_calls_that_do_not_ask_for_it(store, tmp_path):
    model = str(saved_sklearn(LogisticRegression().fit(X, Y), tmp_path / "m"))
    quick = {"log_model_explainability": False, "pos_label": 1}
    usual = mlflow_evaluate(model, evaluator_config=quick)
    built_in = mlflow_evaluate(model, evaluators="default", evaluator_config=quick)
    assert (usual.metrics, set(usual.artifacts)) == (built_in.metrics, set(built_in.artifacts))
    both = mlflow_evaluate(model, evaluator_config={**quick, "cost_fp": 1, "cost_fn": 9})
    alerts = LogisticRegression().fit(X, Y).predict_proba(NEW[FEATURES])[:, 1] >= 0.1
    assert both.metrics["eval/recall"] == pytest.approx(recall_score(NEW["target"], alerts))
    assert both.metrics["recall_score"] == built_in.metrics["recall_score"]
