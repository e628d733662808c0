"""The estimator among scikit-learn's own tools, and in a process that has settings of its own."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, make_scorer
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_classifiers_train, parametrize_with_checks

from mlflow_imbalance import ImbalancedSearchCV
from support import LOGISTIC, gaussian_table, search

TABLE = gaussian_table(500, 0.1)
X, Y = TABLE.drop(columns="target"), TABLE["target"]
QUICK = ImbalancedSearchCV(search_space=LOGISTIC, trials=1, cv=2, n_jobs=1, track=False)
# The checks' tables have 10 to 30 rows, too few to hold any out.
CHECKED = clone(QUICK).set_params(test_size=0)
OTHER_FOLDS = "Copies of a row fall into several folds, and one weighted row into a single fold."
EXPECTED_FAILURES = {
    "check_fit2d_1feature": "Its rarer class has three rows, which a study refuses as too few.",
    "check_sample_weight_equivalence_on_dense_data": OTHER_FOLDS,
    "check_sample_weight_equivalence_on_sparse_data": OTHER_FOLDS,
}


@pytest.mark.slow
@parametrize_with_checks(
    [CHECKED], expected_failed_checks=lambda _: EXPECTED_FAILURES, xfail_strict=True
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_with_equal_costs_it_predicts_the_likeliest_class():
    class EqualCosts(ImbalancedSearchCV):
        def fit(self, X, y):
            labels = np.unique(y)
            self.cost_matrix = pd.DataFrame(1 - np.eye(len(labels)), labels, labels)
            return super().fit(X, y)

    check_classifiers_train("EqualCosts", EqualCosts(**CHECKED.get_params()))


def test_it_pickles_without_its_training_rows():
    small, large = (search(gaussian_table(rows, 0.1)) for rows in (500, 10_000))
    assert (pickle.loads(pickle.dumps(large)).predict_proba(X) == large.predict_proba(X)).all()
    # The charts' curves gain some points; a single column would add eight bytes a row.
    assert len(pickle.dumps(large)) - len(pickle.dumps(small)) < 4 * 9500
    assert not hasattr(clone(large), "classes_")


@pytest.mark.slow
def test_nested_in_a_pipeline_and_cross_validate_when_the_rare_class_is_zero():
    def rare_is(label):
        return make_scorer(
            average_precision_score, response_method="predict_proba", pos_label=label
        )

    pipeline = make_pipeline(StandardScaler(), QUICK)
    usual = cross_validate(pipeline, X, Y, cv=2, scoring="average_precision")["test_score"]
    for scoring in (None, rare_is(0)):
        flipped = cross_validate(pipeline, X, 1 - Y, cv=2, scoring=scoring, error_score="raise")
        np.testing.assert_allclose(flipped["test_score"], usual)
    assert 0.3 < usual.mean() < 0.7


def test_score_is_the_objective_and_higher_is_better():
    table = TABLE.assign(amount=np.arange(500.0) + 1)
    found = search(table, cost_fp=20, cost_fn="amount")
    flagged, weight = found.predict(table) == 1, np.arange(500) % 3
    cost = 20 * (flagged & (Y == 0)) + table["amount"] * (~flagged & (Y == 1))
    assert found.score(table, Y) == pytest.approx(-cost.mean())
    assert found.score(table, Y, weight) == pytest.approx(-np.average(cost, weights=weight))


def test_scikit_learns_global_configuration_does_not_reach_the_trials():
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    options = {"estimator": pipeline, "search_space": LOGISTIC | {"class_weights": "balanced"}}
    expected = search(TABLE, **options).predict_proba(X)
    with config_context(transform_output="pandas", enable_metadata_routing=True):
        assert (search(TABLE, **options).predict_proba(X) == expected).all()


def test_inside_an_active_run_the_study_is_its_child(store):
    with mlflow.start_run() as outer:
        found = search(TABLE, track=True)
        assert mlflow.active_run().info.run_id == outer.info.run_id
        assert store.get_run(outer.info.run_id).info.status == "RUNNING"
    assert store.get_run(found.run_id_).data.tags["mlflow.parentRunId"] == outer.info.run_id
    served = mlflow.pyfunc.load_model(found.model_uri_).predict(X)
    np.testing.assert_array_equal(served["probability"], found.predict_proba(X)[:, 1])
    assert found.study_.best_value == pytest.approx(found.cv_results_["average_precision"][0])


@pytest.mark.slow
def test_with_autologging_on_it_adds_no_runs_and_changes_no_global_state(store):
    script = Path(__file__).with_name("busy_process.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen["after"] == seen["before"]
    assert seen["runs_of_others"] == 0
    assert seen["runs_of_others_after_a_plain_fit"] == 1
