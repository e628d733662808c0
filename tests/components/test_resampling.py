import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import ADASYN
from sklearn.base import BaseEstimator, ClassifierMixin

from mlflow_imbalance.components.resamplers import RESAMPLERS, AdasynWherePossible
from mlflow_imbalance.components.search_space import Choice, TrialConfig
from mlflow_imbalance.components.subsampling import per_class_cap
from mlflow_imbalance.data.features import Source
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.problem import define_problem
from mlflow_imbalance.settings import Settings
from support import gaussian_table, search

NAMES = [name for name in RESAMPLERS if name != "none"]
SYNTHETIC = [name for name in NAMES if "k_neighbors" in RESAMPLERS[name].settings]


def only(resampler, **more):
    return {"learners": ["logistic"], "resamplers": resampler, **more}


def fold_data_for(table, space, **options):
    options = {"target": "target", "test_size": 0, "search_space": space, **options}
    return FoldData.of(define_problem(Settings.parse(options), Source("table", table)))


def first_fold(data, resampler="none", cap=None, **params):
    wanted = TrialConfig(
        Choice("logistic", {}), resampler=Choice(resampler, params), max_negatives=cap
    )
    return data.training_sample(0, data.space.nearest(wanted), data.encoder(0), None)


@pytest.mark.parametrize("name", SYNTHETIC)
def test_neighbour_counts_shrink_to_fit_few_positives(name):
    space = only({name: {"k_neighbors": 10}})
    fitted = search(gaussian_table(300, 0.04), search_space=space)
    assert fitted.cv_results_["state"] == ["complete"]


@pytest.mark.parametrize("name", NAMES)
def test_no_validation_row_reaches_training(name):
    data = fold_data_for(gaussian_table(300, 0.04), only(name))
    validation = data.inputs.numbers[data.rows(0)[1]]
    assert not np.isin(first_fold(data, name).inputs.numbers, validation).any()


def test_adasyn_leaves_cleanly_separated_classes_as_they_are():
    fitted = search(
        gaussian_table(500, 0.06, shift=50).drop(columns=["x1", "x2", "x3", "x4"]),
        search_space=only("adasyn"),
    )
    assert fitted.metrics_["test/average_precision"] == 1


@pytest.mark.parametrize(("shift", "wanted"), [(50, 200), (0, 31)], ids=["apart", "one more row"])
def test_adasyn_refuses_in_the_words_that_are_looked_for(shift, wanted):
    y = np.arange(330) < 30
    matrix = np.random.default_rng(0).normal(size=(len(y), 2)) + shift * y[:, None]
    with pytest.raises((RuntimeError, ValueError)) as refusal:
        ADASYN(sampling_strategy={1: wanted}, random_state=0).fit_resample(matrix, y.astype(int))
    assert str(refusal.value).startswith(AdasynWherePossible.NOTHING_TO_DO)


def test_ratios_below_the_present_one_are_never_proposed():
    space = only({"smote": {"ratio": {"low": 0.01, "high": 0.5}}, "over": {"ratio": 0.05}})
    fitted = search(gaussian_table(500, 0.2), search_space=space, trials=8, sampler="random")

    assert set(fitted.cv_results_["state"]) <= {"complete", "pruned"}
    assert set(fitted.cv_results_["param_resampler"]) == {"smote"}
    assert min(fitted.cv_results_["param_resampler.ratio"]) > 0.25
    assert any("over" in warning for warning in fitted.warnings_)


@pytest.mark.parametrize("name", [name for name in NAMES if RESAMPLERS[name].meets_ratio])
def test_the_ratio_is_met(name):
    sample = first_fold(fold_data_for(gaussian_table(1000, 0.05), only(name)), name, ratio=0.5)
    negatives, positives = np.bincount(sample.y)
    assert positives / negatives == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("name", SYNTHETIC)
@pytest.mark.parametrize("with_numbers", [False, True])
def test_no_category_is_invented(name, with_numbers):
    table, random = gaussian_table(400, 0.1, shift=1), np.random.default_rng(0)
    # Levels are coded in sorted order, so a mixture of "a" and "c" would come out as "b".
    of_positives, of_negatives = random.choice(["a", "c"], 400), random.choice(list("abc"), 400)
    table["kind"] = np.where(table["target"], of_positives, of_negatives)
    table["region"] = random.choice([*"pqrstu", None], 400)
    table.loc[::7, "x1"] = np.nan
    data = fold_data_for(table if with_numbers else table[["kind", "region", "target"]], only(name))
    sample = first_fold(data, name, ratio=1.0)

    levels = data.schema.levels["kind"]
    assert (sample.y == 1).sum() > 32
    assert set(sample.inputs.codes[sample.y == 1, 0]) == {levels["a"], levels["c"]}
    assert np.isnan(sample.inputs.numbers[sample.y == 1]).any() == with_numbers


@pytest.mark.parametrize("name", NAMES)
def test_weights_stay_with_their_rows(name):
    table = gaussian_table(600, 0.1, shift=1)
    heavy = np.arange(600) % 2 == 0
    # The two halves lie far apart, so a synthetic row clearly belongs to one of them.
    table = table.assign(
        w=np.where(heavy, 5.0, 1.0), **{f"far{i}": 100.0 * heavy for i in range(9)}
    )
    sample = first_fold(fold_data_for(table, only(name), weight="w"), name)
    np.testing.assert_array_equal(sample.weight, np.where(sample.inputs.numbers[:, -1] > 50, 5, 1))


class Recorder(ClassifierMixin, BaseEstimator):
    seen = []  # noqa: RUF012

    def fit(self, X, y, sample_weight=None):
        self.classes_ = np.unique(y)
        self.seen.append(np.bincount(y, sample_weight))
        return self

    def decision_function(self, X):
        return X[:, 0]


@pytest.mark.parametrize(("class_weight", "learners_share"), [("none", 0.25), ("balanced", 0.5)])
def test_row_weights_reach_everything_and_class_weights_only_the_learner(
    class_weight, learners_share
):
    table = gaussian_table(2000, 0.1)
    table["w"] = np.where(table["target"], 3.0, 1.0)
    Recorder.seen.clear()
    space = {"learners": {"own": {"use": Recorder()}}, "class_weights": [class_weight]}
    fitted = search(table, search_space=space, weight="w")

    assert [totals[1] / totals.sum() for totals in Recorder.seen] == pytest.approx(
        [learners_share] * (5 + 1)
    )
    served = fitted.predict_proba(table.drop(columns="target"))[:, 1]
    assert np.average(served, weights=table["w"]) == pytest.approx(0.25, abs=0.015)
    assert fitted.metrics_["baseline/average_precision"] == pytest.approx(0.25)


def test_subsampling_keeps_all_positives_the_prior_and_the_hard_negatives():
    data = fold_data_for(gaussian_table(20_000, 0.01, shift=3), only("none", max_negatives=1000))
    sample = first_fold(data, cap=1000)
    rows = data.rows(0)[0]
    natural, x0 = data.outcomes.y[rows], data.inputs.numbers[rows, 0]

    assert np.bincount(sample.y).tolist() == [1000, natural.sum()]
    np.testing.assert_allclose(np.bincount(sample.y, sample.weight), np.bincount(natural))
    hard = x0[(natural == 0) & (x0 > 2.5)]
    assert np.isin(hard, sample.inputs.numbers[:, 0]).mean() > 0.9


@pytest.mark.parametrize("learner", ["logistic", "random_forest", "lightgbm"])
def test_subsampling_does_not_move_uncalibrated_probabilities(learner):
    table = gaussian_table(12_000, 0.02)
    settings = {"min_samples_leaf": 20, "n_estimators": 20} if learner == "random_forest" else {}
    space = {"learners": {learner: settings}, "calibrations": ["none"], "max_negatives": 1500}
    fitted = search(table, search_space=space, cv=3)
    new = gaussian_table(12_000, 0.02, seed=1).drop(columns="target")
    assert fitted.predict_proba(new)[:, 1].mean() == pytest.approx(0.02, abs=0.005)


@pytest.mark.parametrize(
    ("counts", "total", "cap"),
    [([10, 1000], 100, 90), ([500, 1000], 100, 50), ([5, 40, 900], 100, 55)],
)
def test_a_row_limit_is_taken_from_the_commonest_classes(counts, total, cap):
    assert per_class_cap(np.array(counts), total) == cap


def test_text_is_resampled_and_stays_sparse():
    random = np.random.default_rng(0)
    y = np.arange(300) % 10 == 0
    words = [[f"w{i}" for i in random.integers(60, size=12)] + ["prize"] * int(hit) for hit in y]
    table = pd.DataFrame({"note": [" ".join(each) for each in words], "target": y})
    sample = first_fold(
        fold_data_for(table, only("smote"), kinds={"note": "text"}), "smote", ratio=1.0
    )

    assert sample.inputs.sparse.format == "csr"
    assert len(np.unique(sample.inputs.sparse[sample.y == 1].toarray(), axis=0)) > 100
