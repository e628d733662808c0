from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import pairwise_distances
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from mlflow_imbalance.components.base import FitContext
from mlflow_imbalance.components.boosting import MAX_SPARSE_COLUMNS, coarsen_columns
from mlflow_imbalance.components.forests import FORESTS, export_forest
from mlflow_imbalance.components.preprocessing import sparse_statistics
from mlflow_imbalance.components.registry import LEARNERS
from mlflow_imbalance.components.svm import RbfSvc, export_svc
from mlflow_imbalance.model.scorers import (
    MANY_ROWS,
    DenseLayersScorer,
    LightGbmScorer,
    from_probabilities,
)
from mlflow_imbalance.model.serialization import serialize
from support import gaussian_table, search

TABLE = gaussian_table(400, 0.2)
X, Y = TABLE.drop(columns="target").to_numpy(), TABLE["target"].to_numpy()
THREE_CLASSES = Y + Y * (X[:, 1] > 0)


def fitted_and_stored(name, matrix, y):
    learner = LEARNERS[name]
    if learner.requires:
        pytest.importorskip(learner.requires)
    params = {setting: domain.default for setting, domain in learner.settings.items()}
    params |= {setting: 7 for setting in ("n_estimators", "iterations") if setting in params}
    fitted = learner.build(params, FitContext(np.bincount(y), (), matrix.shape[1], 0))
    stored = serialize(learner.export(fitted.fit(matrix, y), matrix))
    assert not stored.pickles
    return fitted, stored.load()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("y", [Y, THREE_CLASSES])
@pytest.mark.parametrize(
    "name", [*sorted(set(FORESTS) - {"isolation_forest"}), "xgboost", "catboost"]
)
def test_stored_trees_score_as_their_library_does(name, y, form):
    fitted, scorer = fitted_and_stored(name, form(X), y)
    rows = form(np.vstack([X, gaussian_table(3000, 0.2, seed=1).to_numpy()[:, :-1]]))
    expected = from_probabilities(fitted.predict_proba(rows), scorer.floor)
    np.testing.assert_allclose(scorer(rows), expected, atol=1e-12)
    np.testing.assert_allclose(scorer(rows[:1]), expected[:1], atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_a_stored_isolation_forest_scores_as_scikit_learns_does(form):
    fitted, scorer = fitted_and_stored("isolation_forest", form(X), Y)
    np.testing.assert_allclose(scorer(form(X)), -fitted.forest.score_samples(form(X)), atol=1e-12)


def test_values_at_and_beside_each_threshold_go_the_way_that_scikit_learn_sends_them():
    forest = ExtraTreesClassifier(5, random_state=0).fit(X[:, :1], Y)
    at = np.concatenate([each.tree_.threshold for each in forest.estimators_]).astype(np.float32)
    rows = np.concatenate([at, np.nextafter(at, -np.inf), np.nextafter(at, np.inf)])[:, None]
    totals = export_forest(forest, X[:, :1]).trees.total(rows)
    np.testing.assert_array_equal(totals / 5, forest.predict_proba(rows))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("y", [Y, THREE_CLASSES])
def test_the_kernel_product_scores_as_libsvm_does(form, y):
    weight = 1 + np.arange(len(y)) % 3
    machine = RbfSvc({"C": 2.0, "gamma": 1.5}, None).fit(form(X), y, weight)
    svc = SVC(C=2.0, gamma=1.5 / X.var(axis=0).sum(), tol=1e-2)
    expected = [svc.fit(X, y == k, weight).decision_function(X) for k in range(y.max() + 1)]
    expected = expected[1] if len(expected) == 2 else np.column_stack(expected)
    np.testing.assert_allclose(machine.scorer(form(X)), expected, atol=1e-9)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("y", [Y, THREE_CLASSES])
def test_a_stored_svc_follows_the_exact_one_and_holds_no_row(form, y):
    repeated, labels = np.tile(X, (5, 1)), np.tile(y, 5)
    machine = RbfSvc({"C": 0.2, "gamma": 1.0}, None).fit(form(repeated), labels)
    stored, new = (
        export_svc(machine, form(repeated)),
        gaussian_table(500, 0.2, seed=1).to_numpy()[:, :-1],
    )
    assert np.corrcoef(stored(form(new)).ravel(), machine.scorer(form(new)).ravel())[0, 1] > 0.95
    assert pairwise_distances(stored.support, X).min() > 0.05


def test_the_forward_pass_scores_as_the_network_does():
    network = MLPClassifier((8, 8), max_iter=5, random_state=0).fit(X, Y)
    expected = from_probabilities(network.predict_proba(X), 0)
    np.testing.assert_allclose(DenseLayersScorer(network.coefs_, network.intercepts_)(X), expected)


def test_term_weights_equal_scikit_learns():
    counts = sparse.csr_matrix(np.random.default_rng(0).poisson(0.4, (60, 25)).astype(float))
    ours = sparse_statistics(counts, is_text=True).weighted(counts)
    theirs = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
    np.testing.assert_allclose(ours.toarray(), theirs.toarray())


def test_boosting_does_not_collapse_on_very_rare_positives():
    table = gaussian_table(40_000, 0.002, shift=4)
    fitted = search(table, search_space={"learners": ["lightgbm"]}, cv=3)
    assert fitted.metrics_["cv/average_precision"] > 0.7


@pytest.mark.real_data
def test_default_boosting_holds_up_on_card_fraud(card_fraud):
    table = pd.read_csv(card_fraud).rename(columns={"Class": "target"})
    fitted = search(table, search_space={"learners": ["lightgbm"]}, cv=3)
    assert fitted.metrics_["test/average_precision"] > 0.76


@pytest.mark.parametrize("y", [Y, THREE_CLASSES])
def test_a_booster_scores_many_rows_as_lightgbm_does_from_several_threads(y):
    booster = LGBMClassifier(n_estimators=200, verbosity=-1, n_jobs=1).fit(X, y).booster_
    many, scorer = (
        np.tile(X, (MANY_ROWS // len(X), 1)),
        LightGbmScorer(booster.model_to_string().encode()),
    )
    expected, stored = booster.predict(many, raw_score=True), serialize(scorer).arrays
    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(scorer, [many] * 8):
            np.testing.assert_allclose(scores, expected, atol=1e-12)
    assert serialize(scorer).arrays == stored


def test_boosting_keeps_the_informative_words_among_thousands():
    random = np.random.default_rng(0)
    y = (random.random(3000) < 0.1).astype(int)
    words = random.integers(3000, size=(3000, 12)).astype(str).astype(object)
    words[y == 1, 0] = random.choice([f"sign{n}" for n in range(10)], y.sum())
    table = pd.DataFrame({"note": [" ".join(row) for row in words], "target": y})
    space = {"learners": {"lightgbm": {"min_child_samples": 5, "learning_rate": 0.3}}}
    fitted = search(table, search_space=space, cv=2, kinds={"note": "text"})
    model = fitted.predictor_.members[0].models[0]

    assert model.scorer.booster.num_feature() > 2 * MAX_SPARSE_COLUMNS
    assert fitted.metrics_["test/average_precision"] > 0.98


@pytest.mark.parametrize("size", [0.001, -0.001])
def test_a_sparse_column_is_binned_despite_its_scale_outliers_and_missing_values(size):
    y = np.arange(2000) % 20 == 0
    noise = sparse.random(len(y), 3 * MAX_SPARSE_COLUMNS, density=0.005, rng=0)
    informative = size * y * (np.arange(len(y)) < 1500)
    informative[1:4] = 1
    missing = np.where(np.arange(len(y)) % 7, 1.0, np.nan)
    matrix = sparse.hstack([np.column_stack([informative, missing]), noise], format="csr")
    coarse = coarsen_columns(matrix, y.astype(int))

    np.testing.assert_array_equal(np.sign(coarse[:, 0].toarray().ravel()), np.sign(informative))
    np.testing.assert_array_equal(coarse[:, 1].toarray().ravel(), missing)
    assert np.count_nonzero(coarse.getnnz(axis=0)) == MAX_SPARSE_COLUMNS + 1
