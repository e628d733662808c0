"""The portfolio, the fit cache, pruning, the blend and the budget."""

import json
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

from mlflow_imbalance.components.search_space import Choice, TrialConfig
from mlflow_imbalance.data.features import Source
from mlflow_imbalance.search.budget import Budget
from mlflow_imbalance.search.cross_validation import RankKey
from mlflow_imbalance.search.fitting import FitStats, FoldFit, fit_trial
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.portfolio import plan
from mlflow_imbalance.search.problem import define_problem
from mlflow_imbalance.search.selection import is_clearly_worse
from mlflow_imbalance.search.trials import Trial, run_trial
from mlflow_imbalance.settings import Settings
from support import gaussian_table, search


def problem_for(table, **options):
    return define_problem(Settings.parse({"target": "target", **options}), Source("table", table))


class OneColumn(ClassifierMixin, BaseEstimator):
    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        return X[:, self.column]


def by_column(columns):
    return {"learners": {"one": {"use": OneColumn(), "column": list(columns)}}}


@pytest.mark.parametrize("rows", [1000, 60_000])
def test_the_portfolio_starts_plain_covers_every_learner_and_reserves_pairs(rows):
    data = FoldData.of(problem_for(gaussian_table(rows, 0.03)))
    starts, pairs = plan(data)

    assert (starts[0].class_weight.name, starts[0].resampler.name) == ("none", "none")
    assert starts[0].max_negatives == (5000 if rows > 10_000 else None)
    assert {each.learner.name for each in starts} == set(data.space.entries["learner"])
    assert {each.resampler.name for each in pairs} == set(data.space.entries["resampler"])
    assert all(each.learner == starts[0].learner for each in pairs)


class Counted(LogisticRegression):
    fits = 0

    def fit(self, X, y, sample_weight=None):
        Counted.fits += 1
        return super().fit(X, y, sample_weight)


def test_equivalent_trials_share_one_fit_and_log_loss_breaks_their_tie():
    space = {
        "learners": {"own": {"use": Counted()}},
        "class_weights": ["none", "balanced"],
        "resamplers": {"over": {"ratio": 1}},
        "calibrations": ["isotonic", "sigmoid", "none"],
    }
    Counted.fits = 0
    fitted = search(gaussian_table(1000, 0.05), search_space=space, sampler="grid", trials=20)
    trials = pd.DataFrame(fitted.cv_results_)

    assert len(trials) == 6
    assert Counted.fits == 5 + 1, "one for each fold, and the refit"
    assert trials["average_precision"].nunique() == 1
    assert trials.sort_values("rank")["log_loss"].is_monotonic_increasing


def test_trials_far_behind_the_best_are_pruned_unless_that_is_switched_off():
    options = {"search_space": by_column(range(5)), "sampler": "grid", "trials": 5}
    table = gaussian_table(3000, 0.05, shift=2)

    assert search(table, **options).cv_results_["state"][2:] == ["pruned"] * 3
    assert search(table, no_prune=True, **options).cv_results_["state"] == ["complete"] * 5


def test_all_folds_stop_at_one_stage():
    data = FoldData.of(problem_for(gaussian_table(1500, 0.1)))
    config = data.space.nearest(TrialConfig(Choice("lightgbm", {})))
    fit = fit_trial(data, config, None)
    models = fit.models.load()

    assert len({model.scorer.booster.num_trees() for model in models}) == 1
    assert fit.stats.stages < FoldFit(data, config, 0).iterative.last_stage
    served = [m.score(data.inputs.take(data.rows(m.fold)[1]), {}) for m in models]
    np.testing.assert_allclose(fit.scores, np.concatenate(served), atol=1e-4)


def two_signals(seed):
    table = gaussian_table(4000, 0.05, seed=seed)
    return table.assign(x1=table["x1"] + 1.5 * table["target"])


def test_a_blend_of_complementary_trials_is_served_and_is_as_good_as_it_says():
    options = {"search_space": by_column([0, 1]), "sampler": "grid", "trials": 2, "test_size": 0}
    blended = search(two_signals(0), **options)
    single = search(two_signals(0), no_blend=True, **options)
    new = pd.concat([two_signals(seed) for seed in range(1, 6)])
    blended_ap, single_ap = (
        average_precision_score(new["target"], each.predict_proba(new.drop(columns="target"))[:, 1])
        for each in (blended, single)
    )

    assert (len(blended.predictor_.members), len(single.predictor_.members)) == (2, 1)
    assert blended_ap > single_ap + 0.15
    assert blended.metrics_["cv/average_precision"] == pytest.approx(blended_ap, abs=0.06)


def test_on_noise_the_blend_is_served_and_its_score_is_at_chance():
    options = {"sampler": "grid", "trials": 5, "test_size": 0, "no_prune": True}
    tables = [gaussian_table(800, 0.1, shift=0, seed=seed) for seed in range(6)]
    studies = [search(each, search_space=by_column(range(5)), **options) for each in tables]
    blends = [each for each in studies if len(each.predictor_.members) > 1]
    scores = [each.metrics_["cv/average_precision"] for each in blends]
    assert len(blends) >= 3
    assert np.mean(scores) == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize(
    ("gain", "shortfall", "expected"),
    [
        (0.01, 0.1, False),
        (-0.015, 0.1, False),
        (-0.03, 0.1, True),
        (0.1, 0.2, True),
        (-1, 0, False),
    ],
)
def test_a_blend_is_clearly_worse_beyond_the_noise_or_by_constraints(gain, shortfall, expected):
    draws, noise = np.linspace(0.4, 0.6, 50), np.resize([-0.01, 0.01], 50)
    single = RankKey(0.5, 0.1, 0.3, draws, draws, draws)
    blend = replace(single, score=0.5 + gain, shortfall=shortfall, in_bag=draws + gain + noise)
    assert is_clearly_worse(blend, single) == expected


def test_the_budget_waits_for_one_model_then_keeps_time_to_score_the_held_out_rows():
    problem = problem_for(gaussian_table(1000, 0.1), time_budget=1000)
    data = FoldData.of(problem)
    config = data.space.nearest(TrialConfig(Choice("logistic", {})))
    cv_result = run_trial(data, config, None, None, None).cv_result
    quick = Trial(0, config, "", "complete", 0, 1.1, cv_result, FitStats([], [], None, 1.0, 0.0))
    slow = replace(quick, stats=replace(quick.stats, scoring_seconds_per_row=1.0))

    overdue = Budget(problem, time.time() - 2000)
    assert overdue.allows(0)
    overdue.observe(quick)
    assert not overdue.allows(1)

    budgets = [Budget(problem, time.time()) for _ in range(2)]
    for budget, trial in zip(budgets, (quick, slow), strict=True):
        budget.observe(trial)
    assert budgets[0].closing_seconds() < 5
    assert budgets[1].closing_seconds() > budgets[0].closing_seconds() + 1


def test_a_forest_on_noise_stays_small():
    data = FoldData.of(problem_for(gaussian_table(6000, 0.3, shift=0), folds=2))
    config = data.space.nearest(TrialConfig(Choice("extra_trees", {"min_samples_leaf": 1})))
    stored = fit_trial(data, config, None).models
    assert (len(stored.arrays) + len(json.dumps(stored.document))) / 2 * 5 < 5.5e6


def test_paired_resamplers_still_change_the_rows_of_a_subsampled_table():
    data = FoldData.of(problem_for(gaussian_table(50_000, 0.05)))
    starts, pairs = plan(data)
    plain = np.bincount(data.training_sample(0, starts[0], data.encoder(0), None).y)
    for config in pairs:
        if config.resampler.name in ("under", "over", "smote"):
            counts = np.bincount(data.training_sample(0, config, data.encoder(0), None).y)
            assert counts[1] / counts[0] > 1.5 * plain[1] / plain[0]


def test_a_hard_negative_sample_is_regularised_like_the_whole_table():
    data = FoldData.of(problem_for(gaussian_table(60_000, 0.004), test_size=0))
    learner = Choice("logistic", {"C": 0.01, "scaling": "standard"})
    config = data.space.nearest(TrialConfig(learner, max_negatives=5000))
    subsampled, rows = FoldFit(data, config, 0), data.rows(0)[0]
    matrix = data.encoder(0).encode(data.inputs.take(rows), "standard")
    whole = LogisticRegression(C=0.01).fit(matrix, data.outcomes.y[rows])

    assert subsampled.counts_after[0] == 5000
    assert subsampled.scorer.weights[0][0, 0] == pytest.approx(whole.coef_[0, 0], rel=0.05)


@pytest.mark.parametrize("learner", ["balanced_random_forest", "balanced_bagging"])
def test_a_learner_that_balances_itself_learns_alike_when_a_whole_class_is_weighted(learner):
    table = gaussian_table(1500, 0.1)
    plain = FoldData.of(problem_for(table))
    weighted = FoldData.of(problem_for(table.assign(w=100 - 99 * table["target"]), weight="w"))
    config = plain.space.nearest(TrialConfig(Choice(learner, {"n_estimators": 40})))
    shift = FoldFit(weighted, config, 0).scores(1) - FoldFit(plain, config, 0).scores(1)

    np.testing.assert_allclose(shift, -np.log(100), atol=1e-4)
