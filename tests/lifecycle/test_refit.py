"""The served model learns every row that it may, and no metric comes from rows that it learnt."""

import shutil
from dataclasses import replace

import mlflow
import numpy as np
import pandas as pd
import pytest
from lifecycle.tables import NEW, TABLE, predictions
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline

from mlflow_imbalance import ImbalancedSearchCV
from mlflow_imbalance.search import final_model
from mlflow_imbalance.tracking.model_loading import StoredModel
from support import LOGISTIC, gaussian_table, search, true_probability

pytestmark = pytest.mark.usefixtures("no_new_process")
# It scores its own training rows perfectly, so any use of them shows.
MEMORISER = {"learners": {"extra_trees": {"min_samples_leaf": 1, "n_estimators": 30}}}


class RowRecorder(ClassifierMixin, BaseEstimator):
    """Notes the `row` numbers of each fit, and scores by x0."""

    fits = []  # noqa: RUF012

    def fit(self, X, y):
        self.fits.append(set(X["row"]))
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        return X["x0"].to_numpy()


def rows_fitted(table, test_data=None, **options):
    """Returns the study, the rows that its trial was fitted on, and the rows of its last fit."""
    RowRecorder.fits.clear()
    X = table.drop(columns="target").assign(row=np.arange(len(table)))
    fitted = ImbalancedSearchCV(
        make_pipeline("passthrough", RowRecorder()), trials=1, n_jobs=1, track=False, **options
    )
    fitted.fit(X, table["target"], test_data=test_data)
    return fitted, set().union(*RowRecorder.fits[:-1]), RowRecorder.fits[-1]


def held_out(uri, table=TABLE):
    return table.iloc[StoredModel(uri).classifier.metadata.held_out_rows]


@pytest.fixture
def study(cli, file):
    def run(*options):
        arguments = "--target", "target", "--search-space", "fast", "--trials", 2, "--folds", 2
        answer = cli("tune", file(TABLE), *arguments, "--jobs", 1, *options)
        assert answer.status == 0, answer.err
        return answer

    return run


def test_the_test_metrics_are_the_tested_models_and_the_summary_says_so(store):
    fitted = search(TABLE, search_space=MEMORISER, track=True)
    test = held_out(fitted.model_uri_)
    served, tested = (
        average_precision_score(test["target"], predictions(uri, test)["probability"])
        for uri in (fitted.model_uri_, fitted.tested_model_uri_)
    )
    assert tested == pytest.approx(fitted.metrics_["test/average_precision"])
    assert tested < 0.7 < 0.99 < served
    assert [len(member.models) for member in fitted.predictor_.members] == [1]
    sentence = "trained on 1,200 rows. The served model is its refit on 1,500 rows."
    assert sentence in fitted.summary_
    assert sentence in mlflow.artifacts.load_text(f"runs:/{fitted.run_id_}/report.html")
    tags = store.get_run(fitted.run_id_).data.tags
    assert tags["imbalance.tested_model_uri"] == fitted.tested_model_uri_


@pytest.mark.slow
def test_no_refit_serves_the_tested_model_and_may_be_added_on_resuming(study, cli):
    first = study("--json").json
    assert first["model_uri"] != first["tested_model_uri"]
    second = cli("tune", "--resume", first["run_id"], "--no-refit", "--json").json
    assert second["model_uri"] == second["tested_model_uri"]
    assert second["metrics"] == pytest.approx(first["metrics"])
    before, after = (
        predictions(uri, NEW) for uri in (first["tested_model_uri"], second["model_uri"])
    )
    pd.testing.assert_frame_equal(before, after)


@pytest.mark.parametrize("options", [{}, {"group": "id"}, {"time": "id", "gap": 20}])
def test_the_refit_learns_every_row(options):
    table = TABLE.assign(id=np.arange(len(TABLE)) // 3)
    _, by_trial, by_refit = rows_fitted(table, **options)
    assert len(by_trial) < 0.82 * len(TABLE)
    assert len(by_refit) == len(TABLE)


def test_a_test_file_is_never_learnt_so_the_refit_itself_is_tested():
    X, y = NEW.drop(columns="target").assign(row=-1), NEW["target"]
    fitted, _, by_refit = rows_fitted(TABLE, (X, y))
    assert by_refit == set(range(len(TABLE)))
    forest = ImbalancedSearchCV(search_space=MEMORISER, trials=1, n_jobs=1, track=False)
    forest.fit(TABLE.drop(columns="target"), TABLE["target"], test_data=(X.drop(columns="row"), y))
    assert [len(member.models) for member in forest.predictor_.members] == [1]
    assert forest.score(X, y) == pytest.approx(forest.metrics_["test/average_precision"])
    assert "tested model" not in fitted.summary_


@pytest.mark.parametrize("options", [{}, {"group": "id"}, {"time": "id", "gap": 20}])
def test_the_rows_that_prove_a_constraint_fit_nothing_and_set_the_refits_threshold(options):
    table = gaussian_table(4000, 0.1).assign(id=np.arange(4000) // 2)
    fitted, by_trial, by_refit = rows_fitted(table, min_recall=0.7, **options)
    unused = table.drop(index=list(by_refit))
    assert by_trial < by_refit
    if "time" in options:
        assert unused["id"].min() > table["id"][list(by_refit)].max()
        unused = unused[unused["id"] > table["id"][list(by_refit)].max() + 20]
    assert f"set on {len(unused):,} rows" in fitted.limits_["text"]
    assert "Each has its own threshold" in fitted.summary_
    alerts = fitted.predict(unused.assign(row=0))[unused["target"] == 1]
    assert alerts.mean() == pytest.approx(fitted.limits_["checks"][0]["observed"])


def test_without_enough_late_positives_for_its_guarantee_the_tested_model_is_served():
    table = gaussian_table(3000, 0.1).assign(day=np.arange(3000))
    late = table["day"] >= 1500
    table.loc[late & (table["target"].cumsum() % 7 > 0), "target"] = 0
    fitted = search(table, time="day", min_recall=0.92)
    assert any("served without a refit" in warning for warning in fitted.warnings_)
    assert "tested model" not in fitted.summary_


class FailsOnAllRows(RowRecorder):
    def fit(self, X, y):
        if len(y) == len(TABLE):
            raise MemoryError("no room")
        self.classes_ = np.unique(y)
        return self


def test_a_failed_refit_leaves_the_tested_model_and_a_warning():
    fitted = search(
        TABLE, estimator=make_pipeline("passthrough", FailsOnAllRows()), search_space="default"
    )
    assert "without a refit, which failed: MemoryError: no room" in fitted.summary_
    assert len(fitted.predictor_.members[0].models) == 5


@pytest.mark.parametrize(
    "learner", ["logistic", "lightgbm", "random_forest", "svc", "mlp", "balanced_random_forest"]
)
def test_the_refit_is_calibrated_when_its_negatives_are_subsampled(learner):
    table, new = gaussian_table(6000, 0.04, shift=2), gaussian_table(20_000, 0.04, 2, seed=1)
    space = {"learners": {learner: {}}, "calibrations": ["sigmoid"], "max_negatives": [600]}
    probability = search(table, search_space=space, cv=3).predict_proba(new)[:, 1]
    truth = true_probability(new, 0.04, shift=2)
    assert probability.mean() == pytest.approx(0.04, rel=0.12)
    alerts = probability > 0.1
    assert probability[alerts].mean() == pytest.approx(truth[alerts].mean(), rel=0.2)


@pytest.mark.parametrize("learner", ["logistic", "lightgbm"])
@pytest.mark.parametrize("seed", range(2))
def test_over_time_the_refit_is_calibrated_to_the_newer_base_rate(learner, seed):
    random, day = np.random.default_rng(seed), np.arange(12_000)
    x0 = random.normal(size=len(day))
    odds = 1.5 * x0 - 5 + 2.5 * day / len(day)
    table = pd.DataFrame({"x0": x0, "day": day, "target": random.random(len(day)) < expit(odds)})
    space = {"learners": {learner: {}}, "calibrations": ["sigmoid"]}
    refit, tested = (
        search(table, search_space=space, time="day", no_refit=each).predict_proba(table)[:, 1]
        for each in (False, True)
    )
    assert refit.mean() == pytest.approx(table["target"][6000:].mean(), rel=0.15)
    assert refit.mean() > 1.2 * tested.mean()


def test_rows_that_only_the_refit_has_learnt_are_scored_by_the_tested_model(
    train, cli, file, tmp_path
):
    uri = train(TABLE, search_space=MEMORISER)
    stored, test = StoredModel(uri), held_out(uri)
    copy = shutil.copytree(stored.folder, tmp_path / "copied")
    scores = [stored.classifier.tested.predict(test), stored.classifier.predict(NEW)]
    rows, probability = pd.concat([test, NEW]), pd.concat(scores)["probability"]

    found = cli("evaluate", copy, file(pd.concat([TABLE, NEW])), "--json").json
    assert (found["data"]["rows"], found["data"]["excluded"]) == (1800, 1200)
    expected = average_precision_score(rows["target"], probability)
    assert found["metrics"]["eval/average_precision"] == pytest.approx(expected)
    assert "300 of these rows may not be new to it" in found["warnings"][0]
    assert not cli("evaluate", uri, file(NEW), "--json").json["warnings"]
    everything = cli("evaluate", uri, file(TABLE), "--all-rows", "--json").json
    assert everything["metrics"]["eval/average_precision"] > 0.99
    assert any("1,500 of these are training rows" in each for each in everything["warnings"])


@pytest.mark.parametrize("digits", [6, 0])
def test_the_gate_and_compare_give_the_studys_own_test_metric(train, cli, name, digits):
    """Rounded to whole numbers, many rows repeat, and hashes cannot tell which were learnt."""
    table = TABLE.round(digits)[["x0", "x1", "x2", "target"]]
    uri, twin = (train(table, search_space=MEMORISER, no_refit=each) for each in (False, True))
    first, second = cli("compare", uri, twin, "--json").json["models"]
    assert first["metrics"] == second["metrics"]
    promoted = cli("promote", uri, "--name", name, "--json").json
    assert promoted["promoted"]
    assert promoted["metrics"]["challenger/average_precision"] == pytest.approx(
        first["metrics"]["average_precision"]
    )


@pytest.mark.parametrize("with_data", [False, True])
def test_a_retuned_refit_is_still_tested_on_rows_that_it_has_not_learnt(
    train, cli, file, name, with_data
):
    options = ["--cost-fp", 1, "--cost-fn", 9, *(["--data", file(NEW)] if with_data else [])]
    found = []
    for no_refit in (False, True):
        uri = train(TABLE, search_space=MEMORISER, no_refit=no_refit)
        retuned = cli("retune", uri, *options, "--json").json["model_uri"]
        found.append(cli("promote", retuned, "--name", f"{name}{no_refit}", "--json").json)
    assert found[0]["promoted"]
    assert found[0]["metrics"] == pytest.approx(found[1]["metrics"])


def test_retuning_on_the_studys_own_table_says_why_no_row_is_left(train, cli, file):
    answer = cli("retune", train(TABLE), "--data", file(TABLE))
    assert answer.status == 2
    assert "has also learnt its study's test set" in answer.err


@pytest.mark.parametrize(
    ("fault", "reason"),
    [({"prior_shift": 2.0}, "log loss is higher"), ({"members": None}, "correlate by only")],
)
def test_the_gate_refuses_a_refit_that_disagrees_with_the_tested_model(
    store, monkeypatch, name, fault, reason
):
    """The second refit is as good as the tested model, but relies on another column."""
    table = gaussian_table(3000, 0.1, shift=1)
    table["x1"] += table["target"]
    others = search(table.assign(x0=table["x2"] + 1e-3 * table["x3"])).predictor_.members
    table["x1"] -= table["target"] * (np.arange(3000) < 2400)
    refitted = final_model.refitted_model

    def faulty(*arguments):
        model = refitted(*arguments)
        changes = {"members": others} if "members" in fault else fault
        return replace(model, predictor=replace(model.predictor, **changes))

    monkeypatch.setattr(final_model, "refitted_model", faulty)
    with pytest.warns(UserWarning, match=f"refit disagrees with the tested model.*{reason}"):
        fitted = search(table.assign(day=np.arange(3000)), time="day", track=True, register=name)
    assert not fitted.promotion_.promoted


def coarse_table(columns, rows=3000, seed=0):
    """Has so few distinct rows that nearly all of them repeat."""
    table = gaussian_table(rows, 0.06, shift=0.5, seed=seed)
    return np.floor(table.iloc[:, :columns].clip(-1.5, 1.5)).assign(target=table["target"])


@pytest.mark.parametrize("columns", [3, 4])
def test_where_most_rows_repeat_the_refit_is_never_scored_on_its_test_rows(
    train, cli, file, columns
):
    table = coarse_table(columns)
    refit, tested = (train(table, search_space=MEMORISER, no_refit=each) for each in (False, True))
    rows = pd.concat([held_out(refit, table), coarse_table(columns, 1000, seed=1)])
    first, second = cli("compare", refit, tested, "--data", file(rows), "--json").json["models"]
    assert first["metrics"] == pytest.approx(second["metrics"], rel=0.01, abs=0.003)


def test_training_rows_that_only_the_refits_hashes_detect_are_left_out(train, cli, file):
    table = coarse_table(4)
    rows = pd.concat([table, coarse_table(4, 1500, seed=1)])
    found = cli("evaluate", train(table, search_space=MEMORISER), file(rows), "--json").json
    assert found["data"]["excluded"] >= 2300


def test_the_gate_also_tries_the_refits_own_threshold(store, monkeypatch, name, cli, file):
    refitted = final_model.refitted_model

    def stricter(*arguments):
        model = refitted(*arguments)
        rule = replace(model.predictor.rule, threshold=0.6)
        return replace(model, predictor=replace(model.predictor, rule=rule))

    monkeypatch.setattr(final_model, "refitted_model", stricter)
    table = gaussian_table(4000, 0.1, shift=2)
    fitted = search(table, min_precision=0.4, track=True)
    options = "--name", name, "--data", file(table), "--target", "target", "--floor", "recall=0.6"
    found = cli("promote", fitted.model_uri_, *options, "--json").json
    assert found["metrics"]["challenger/recall"] > 0.6
    assert not found["promoted"]
    assert "but not with the refit's. Its recall" in found["reason"]
    assert cli("promote", fitted.tested_model_uri_, *options).status == 0


@pytest.mark.parametrize("seed", range(3))
def test_target_rates_do_not_carry_a_late_burst_into_all_later_rows(seed):
    """Rare levels are known only late, so their frequencies tell a learner the period."""
    random, day = np.random.default_rng(seed), np.arange(8000)
    table = gaussian_table(8000, 0.05).drop(columns=["x2", "x3", "x4"]).assign(day=day)
    table["target"] |= (day >= 7200) & (random.random(8000) < 0.08)
    for column in ("shop", "till", "region"):
        table[column] = [f"{column} {each}" for each in random.integers(40, size=8000)]
    space = {"learners": {"lightgbm": {"learning_rate": 0.15}}, "features": ["rates"]}
    new = table[:3000].assign(shop=random.permutation(table["shop"][:3000]))
    probability = search(table, search_space=space, time="day").predict_proba(new)[:, 1]
    assert probability.mean() == pytest.approx(table["target"].mean(), rel=0.2)


@pytest.mark.slow
def test_the_refit_of_an_undersampled_trial_is_as_good_as_its_averaged_folds():
    def with_noise(rows, seed):
        noise = pd.DataFrame(np.random.default_rng(seed + 9).normal(size=(rows, 30)))
        return gaussian_table(rows, 0.03, seed=seed).join(noise.add_prefix("noise_"))

    new, space = with_noise(20_000, 99), LOGISTIC | {"resamplers": {"under": {"ratio": 1}}}

    def mean_ap(**options):
        fitted = (
            search(with_noise(3000, seed), search_space=space, **options) for seed in range(24)
        )
        return np.mean([each.score(new, new["target"]) for each in fitted])

    assert mean_ap() >= mean_ap(no_refit=True)
