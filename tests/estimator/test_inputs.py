"""What `fit` takes: containers, text, several classes, and the user's own models and folds."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import average_precision_score
from sklearn.model_selection import (
    KFold,
    PredefinedSplit,
    RepeatedStratifiedKFold,
    StratifiedGroupKFold,
    TimeSeriesSplit,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from mlflow_imbalance import ImbalancedSearchCV, InputError
from support import LOGISTIC, gaussian_table

TABLE = gaussian_table(500, 0.15, shift=2.5)
X, Y = TABLE.drop(columns="target"), TABLE["target"]


def quick(estimator=None, **options):
    defaults = {"search_space": LOGISTIC, "trials": 1, "cv": 3, "n_jobs": 1, "track": False}
    return ImbalancedSearchCV(estimator, **defaults | options)


def messages(y):
    random = np.random.default_rng(0)
    common = "see you at the station after lunch tomorrow with my sister and her dog".split()  # noqa: SIM905
    return [" ".join([*random.choice(common, 7), *["prize"] * label]) for label in y]


@pytest.mark.parametrize(
    "container",
    [
        np.asarray,
        pl.from_pandas,
        lambda frame: frame.to_numpy().tolist(),
        lambda frame: frame.set_axis(range(1000, 500, -1)),
        lambda frame: frame.set_axis([7, 5, 3, 2, 1], axis=1),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    ],
    ids=["numpy", "polars", "lists", "another index", "numbered columns", "arrow"],
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_every_dense_container_gives_the_same_model(container):
    expected = quick().fit(X, Y).predict_proba(X)
    found = quick().fit(container(X), pl.Series(Y))
    np.testing.assert_allclose(found.predict_proba(container(X)), expected)
    np.testing.assert_allclose(found.predict_proba(X.to_numpy()), expected)


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix])
def test_sparse_matrices(container):
    space = LOGISTIC | {"resamplers": "smote"}
    found = quick(search_space=space).fit(container(X), Y, groups=np.arange(500) // 2)
    assert found.score(container(X), Y) > 0.8
    np.testing.assert_allclose(found.predict_proba(X.to_numpy()), found.predict_proba(container(X)))


def test_named_columns_are_found_by_name():
    found = quick().fit(X, Y)
    assert (found.predict_proba(TABLE.iloc[:, ::-1]) == found.predict_proba(X)).all()
    with pytest.raises(InputError, match="lacks the column 'x3'"):
        found.predict(X.drop(columns="x3"))


def test_text_alone_or_beside_other_columns():
    named = quick().fit(pd.Series(messages(Y), name="message"), Y)
    assert named.predict(messages([1, 0])).tolist() == [1, 0]
    noise = gaussian_table(500, 0.15, shift=0).drop(columns="target")
    for table in (messages(Y), noise.assign(note=messages(Y))):
        assert quick().fit(table, Y).metrics_["test/average_precision"] > 0.95


def species():
    y = np.random.default_rng(0).choice(["wren", "owl", "crow"], 600, p=[0.8, 0.06, 0.14])
    table = gaussian_table(600, 0.5, shift=0).drop(columns="target")
    return table.assign(x0=table["x0"] + 3 * (y == "owl"), x1=table["x1"] + 3 * (y == "crow")), y


def test_several_classes_get_calibrated_columns_in_sorted_order():
    table, y = species()
    found = quick(search_space=LOGISTIC | {"class_weights": "balanced"}).fit(table, y)
    truth, probability = pd.get_dummies(y), found.predict_proba(table)
    assert found.classes_.tolist() == ["crow", "owl", "wren"]
    np.testing.assert_allclose(probability.sum(axis=1), 1)
    np.testing.assert_allclose(probability.mean(axis=0), truth.mean(), atol=0.015)
    assert found.score(table, y) == pytest.approx(average_precision_score(truth, probability))
    assert (found.predict(table) == y).mean() > 0.9


def test_a_cost_matrix_picks_the_least_expected_cost():
    table, y = species()
    labels = ["wren", "crow", "owl"]
    costs = pd.DataFrame([[0, 1, 1], [3, 0, 2], [40, 20, 0]], labels, labels)
    found = quick(cost_matrix=costs).fit(table, y)
    expected = found.predict_proba(table) @ costs.loc[found.classes_, found.classes_].to_numpy()
    assert (found.predict(table) == found.classes_[expected.argmin(axis=1)]).all()


def test_one_class_against_the_rest():
    table, y = species()
    found = quick(pos_label="owl").fit(table, y)
    assert found.classes_.tolist() == ["not owl", "owl"]
    expected = average_precision_score(y == "owl", found.predict_proba(table)[:, 1])
    assert found.score(table, y) == pytest.approx(expected)


class OnlyLabels(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        return self

    def predict(self, X):
        return (X[:, 0] > 1).astype(int)


@pytest.mark.parametrize(
    "estimator",
    [LogisticRegression(), LinearSVC(), RidgeClassifier(), KNeighborsClassifier(15), OnlyLabels()],
    ids=lambda estimator: type(estimator).__name__,
)
def test_any_classifier_is_weighted_and_calibrated(estimator):
    found = quick(estimator, search_space=LOGISTIC | {"class_weights": "balanced"}).fit(X, Y)
    assert found.metrics_["cv/average_precision"] > 0.5
    assert found.predict_proba(X)[:, 1].mean() == pytest.approx(0.15, abs=0.02)
    assert not hasattr(estimator, "n_features_in_")


@pytest.mark.parametrize("resampler", ["none", "under", "smote"])
def test_a_pipeline_gets_the_columns_as_they_are(resampler):
    table = X.assign(city=np.tile(["Oslo", "Rome"], 250), note=messages(Y))
    prepare = make_column_transformer(
        (StandardScaler(), ["x1"]), (OneHotEncoder(), ["city"]), (TfidfVectorizer(), "note")
    )
    pipeline = make_pipeline(prepare, LogisticRegression())
    found = quick(pipeline, search_space=LOGISTIC | {"resamplers": resampler}).fit(table, Y)
    assert found.score(table, Y) > 0.95


def test_a_pipeline_for_bare_texts():
    pipeline = make_pipeline(TfidfVectorizer(), LinearSVC())
    assert quick(pipeline).fit(messages(Y), Y).score(messages(Y), Y) > 0.95


def first_column(array):
    return array[:, :1]


def test_a_pipeline_that_is_given_an_array_gets_an_array():
    pipeline = make_pipeline(FunctionTransformer(first_column), LogisticRegression())
    assert quick(pipeline).fit(X.to_numpy(), Y).score(X.to_numpy(), Y) > 0.8


@pytest.mark.parametrize(
    "values", [(0.01, 0.1), {"low": 0.01, "high": 0.1}, stats.loguniform(0.01, 0.1)], ids=type
)
def test_parameter_ranges_are_searched(values):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    ranges = {"logisticregression__C": values}
    found = quick(pipeline, param_distributions=ranges, trials=2, sampler="grid").fit(X, Y)
    tried = set(found.cv_results_["param_learner.logisticregression__C"])
    assert len(tried) == 2
    assert all(0.01 <= value <= 0.1 for value in tried)


def test_a_space_file_names_a_classifier_by_import_path(tmp_path):
    (space := tmp_path / "space.yaml").write_text(
        "learners: {bayes: {use: 'sklearn.naive_bayes:GaussianNB', var_smoothing: [0.001]}}"
    )
    found = quick(search_space=space).fit(X, Y)
    assert found.best_params_["learner.var_smoothing"] == 0.001
    assert found.metrics_["cv/average_precision"] > 0.7


GROUPS = np.arange(500) // 5
FIXED = list(KFold(3).split(X))
FORWARD = list(TimeSeriesSplit(3).split(X))


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({"cv": RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=0)}, {}),
        ({"cv": StratifiedGroupKFold(3)}, {"groups": GROUPS}),
        ({"cv": PredefinedSplit(GROUPS % 3)}, {"groups": GROUPS}),
        ({"cv": FIXED, "test_size": 0}, {}),
        ({"cv": FORWARD, "test_size": 0}, {}),
        ({"cv": TimeSeriesSplit(3), "time": "x4"}, {}),
        ({"cv": TimeSeriesSplit(3)}, {"test_data": (X[:100], Y[:100])}),
    ],
)
def test_the_users_own_folds(options, arguments):
    assert quick(**options).fit(X, Y, **arguments).metrics_["cv/average_precision"] > 0.7


def test_time_series_split_holds_out_the_last_rows():
    found = quick(cv=TimeSeriesSplit(3, gap=10), no_refit=True).fit(X, Y)
    assert found.metrics_["test/average_precision"] == pytest.approx(found.score(X[400:], Y[400:]))


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"cv": KFold(3, shuffle=True, random_state=0)}, {"groups": GROUPS}, "group on both sides"),
        ({"cv": KFold(3), "time": "x4"}, {}, "not later"),
        ({"cv": FIXED}, {}, "test_size=0"),
        ({"cv": FIXED[:1], "test_size": 0}, {}, "at least two splits"),
        ({"cv": [(GROUPS, GROUPS)], "test_size": 0}, {}, "also trains on"),
        ({"cv": FORWARD, "test_size": 0, "min_recall": 0.5}, {}, "time="),
        ({"group": "x4"}, {"groups": GROUPS}, "not both"),
        ({}, {"groups": GROUPS, "test_data": (X, Y)}, "columns of both tables"),
        ({}, {"sample_weight": np.zeros(500)}, "weight of zero"),
        ({"param_distributions": {"C": [1]}}, {}, "needs an estimator"),
        ({"estimator": LinearSVC(), "param_distributions": {"c": [1]}}, {}, "no setting 'c'"),
        ({"estimator": LinearSVC(), "param_distributions": {"C": stats.expon()}}, {}, "loguniform"),
    ],
)
def test_what_would_mislead_is_refused(options, arguments, message):
    with pytest.raises(InputError, match=message):
        quick(**options).fit(X, Y, **arguments)
