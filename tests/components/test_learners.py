import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.neural_network import MLPClassifier

from mlflow_imbalance.components.boosting import MAX_THIN_COLUMNS
from mlflow_imbalance.components.forests import export_forest
from mlflow_imbalance.components.preparation import sparse_statistics
from mlflow_imbalance.components.smooth import RbfMachine, export_svc
from mlflow_imbalance.model.scorers import BoosterScorer, NetworkScorer, from_probabilities
from support import gaussian_table, search

TABLE = gaussian_table(400, 0.2)
X, Y = TABLE.drop(columns="target").to_numpy(), TABLE["target"].to_numpy()


def test_bare_trees_score_as_their_forest_does():
    forest = RandomForestClassifier(20, min_samples_leaf=3, random_state=0).fit(X, Y)
    expected = forest.predict_proba(X)
    scorer = export_forest(forest)
    np.testing.assert_allclose(scorer(X), from_probabilities(expected, scorer.floor), atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_the_kernel_product_scores_as_libsvm_does(form):
    machine = RbfMachine({"C": 2.0, "gamma": 1.5}, None).fit(form(X), Y)
    expected = machine.svc.decision_function(form(X))
    np.testing.assert_allclose(export_svc(machine)(form(X)), expected, atol=1e-9)


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_the_forward_pass_scores_as_the_network_does():
    network = MLPClassifier((8, 8), max_iter=5, random_state=0).fit(X, Y)
    expected = from_probabilities(network.predict_proba(X), 0)
    np.testing.assert_allclose(NetworkScorer(network.coefs_, network.intercepts_)(X), expected)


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


@pytest.mark.parametrize("classes", [2, 3])
def test_a_booster_scores_many_rows_as_lightgbm_does(classes):
    y = Y + (classes == 3) * Y * (X[:, 1] > 0)
    booster = LGBMClassifier(n_estimators=150, verbosity=-1, n_jobs=1).fit(X, y).booster_
    many = np.tile(X, (2, 1))
    expected = booster.predict(many, raw_score=True)
    np.testing.assert_allclose(BoosterScorer(booster)(many), expected, atol=1e-12)


def test_boosting_keeps_the_telling_words_among_thousands():
    random = np.random.default_rng(0)
    y = (random.random(3000) < 0.1).astype(int)
    words = random.integers(3000, size=(3000, 12)).astype(str).astype(object)
    words[y == 1, 0] = random.choice([f"sign{n}" for n in range(10)], y.sum())
    table = pd.DataFrame({"note": [" ".join(row) for row in words], "target": y})
    space = {"learners": {"lightgbm": {"min_child_samples": 5, "learning_rate": 0.3}}}
    fitted = search(table, search_space=space, cv=2, kinds={"note": "text"})
    model = fitted.predictor_.members[0].models[0]

    assert model.scorer.booster.num_feature() > 2 * MAX_THIN_COLUMNS
    assert fitted.metrics_["test/average_precision"] > 0.98
