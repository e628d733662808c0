"""Ways in which calibrated studies of rare events have gone wrong, on tables of known truth."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from mlflow_imbalance import ImbalancedSearchCV
from mlflow_imbalance.components.resamplers import RESAMPLERS
from support import LOGISTIC, gaussian_table, search


def features(table):
    return table.drop(columns="target")


def test_resampling_noise_does_not_leak_into_validation():
    space = {
        "learners": {"random_forest": {"n_estimators": 20}},
        "resamplers": {"smote": {"ratio": 1}},
    }
    found = search(gaussian_table(1000, 0.05, shift=0), search_space=space, test_size=0)
    assert found.metrics_["cv/average_precision"] == pytest.approx(0.05, abs=0.03)


REBALANCED = [
    *({"resamplers": name} for name in RESAMPLERS if name != "none"),
    {"class_weights": "balanced"},
    {"class_weights": "ratio"},
    {"class_weights": "balanced", "calibrations": "isotonic"},
    {"resamplers": {"smote": {"ratio": 1}}, "calibrations": "beta"},
    {"resamplers": {"over": {"ratio": 1}}, "calibrations": "none"},
]


@pytest.mark.slow
@pytest.mark.parametrize("rebalancing", REBALANCED, ids=str)
def test_served_probabilities_have_the_tables_own_share(rebalancing):
    table = gaussian_table(4000, 0.03)
    found = search(table, search_space=LOGISTIC | rebalancing, cv=3)
    assert found.predict_proba(features(table))[:, 1].mean() == pytest.approx(0.03, abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"min_recall": 0.5}], ids=["f1", "guaranteed"])
def test_test_labels_choose_nothing(options):
    train, test = gaussian_table(1200, 0.1), gaussian_table(400, 0.1, seed=1)
    study = {"search_space": "linear", "trials": 4, "cv": 3, "n_jobs": 1, "track": False}
    honest, shuffled = (
        ImbalancedSearchCV(**study, **options).fit(
            features(train), train["target"], test_data=(features(test), labels)
        )
        for labels in (test["target"], np.random.default_rng(0).permutation(test["target"]))
    )
    assert honest.best_params_ == shuffled.best_params_
    assert honest.threshold_ == shuffled.threshold_
    assert (honest.predict_proba(features(test)) == shuffled.predict_proba(features(test))).all()
    key = "test/average_precision"
    assert honest.metrics_[key] > 2 * shuffled.metrics_[key]


# A refit's rows tie only by rounding. Averaging five calibrated folds reorders a few close rows.
@pytest.mark.parametrize(("no_refit", "ties", "tolerance"), [(False, 2, 1e-5), (True, 0, 0.01)])
def test_isotonic_calibration_keeps_the_ranking(no_refit, ties, tolerance):
    table, new = gaussian_table(2000, 0.03), gaussian_table(8000, 0.03, seed=1)
    plain, isotonic = (
        search(table, search_space=LOGISTIC | {"calibrations": name}, no_refit=no_refit)
        for name in ("none", "isotonic")
    )
    assert isotonic.metrics_["cv/average_precision"] == plain.metrics_["cv/average_precision"]
    served = [each.predict_proba(features(new))[:, 1] for each in (plain, isotonic)]
    assert len(np.unique(served[1])) >= len(new) - ties
    assert average_precision_score(new["target"], served[1]) == pytest.approx(
        average_precision_score(new["target"], served[0]), abs=tolerance
    )


@pytest.mark.parametrize(
    ("negative", "positive"), [("ok", "fraud"), (False, True), (1, 0), (True, False), ("1", "0")]
)
def test_the_spelling_of_labels_changes_nothing(negative, positive):
    table = gaussian_table(600, 0.08)
    relabelled = table.assign(target=table["target"].map({0: negative, 1: positive}))
    plain, found = search(table), search(relabelled)
    assert found.metrics_ == plain.metrics_
    is_positive = plain.predict(features(table)) == 1
    expected = [positive if each else negative for each in is_positive]
    assert found.predict(features(table)).tolist() == expected
    column = found.classes_.tolist().index(positive)
    np.testing.assert_array_equal(
        found.predict_proba(features(table))[:, column], plain.predict_proba(features(table))[:, 1]
    )


@pytest.mark.slow
def test_the_seed_alone_fixes_the_model():
    table = gaussian_table(500, 0.1)
    first, again, other = (
        search(
            table, search_space="linear", sampler="random", trials=3, cv=3, random_state=seed
        ).predict_proba(features(table))
        for seed in (7, 7, 8)
    )
    assert (first == again).all()
    assert (first != other).any()
