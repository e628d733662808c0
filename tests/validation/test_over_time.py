"""A base rate that swings must not flatten the ranking, blind the search or distort its score."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import spearmanr

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.search.base_rates import expected_shares
from support import gaussian_table, search

BENCHMARK = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "base_rates.py")
SWINGS = ["drifting", "swinging", "bursting"]


def stream(scenario, seed):
    random = np.random.default_rng(seed)
    features, y = BENCHMARK["draw"](random, BENCHMARK[scenario](random))
    return features.assign(target=y)


@pytest.mark.parametrize("options", [{}, BENCHMARK["COSTS"]], ids=["ap", "cost"])
@pytest.mark.parametrize("scenario", SWINGS)
def test_the_better_learner_wins_and_its_probabilities_rank(scenario, options):
    found = BENCHMARK["studies"](BENCHMARK[scenario], 5, **options)
    assert found["better learner won"].all()
    assert found["AUC"].mean() > 0.72
    assert found["spread"].min() > 2
    assert found["correction"].max() < 0.2


@pytest.mark.parametrize("calibration", ["sigmoid", "beta"])
@pytest.mark.parametrize("seed", range(3))
def test_served_probabilities_keep_the_learners_ranking_after_bursts(calibration, seed):
    table = stream("bursting", seed)
    space = {"learners": ["logistic"], "calibrations": [calibration]}
    predictor = search(table, time="time", drop=["day"], search_space=space).predictor_
    inputs = predictor.schema.read(table)
    raw = predictor.members[0].models[0].score(inputs, {})
    assert spearmanr(raw, predictor.probability(inputs).round(6)).statistic > 0.999


def test_a_model_whose_training_ends_in_a_burst_does_not_predict_every_later_row_positive():
    random, effects = np.random.default_rng(0), np.zeros(120)
    effects[-3:] = 5
    features, y = BENCHMARK["draw"](random, effects)
    space = {"learners": {"lightgbm": {"learning_rate": 0.15, "num_leaves": 8}}}
    fitted = search(
        features.assign(target=y),
        time="time",
        test_size=0,
        search_space=space,
        cost_fp=1,
        cost_fn=10,
    )
    later, _ = BENCHMARK["draw"](random, np.zeros(30), 120)
    assert fitted.predict(later).mean() < 0.3


def test_a_change_that_the_features_foresee_keeps_its_true_probabilities():
    random = np.random.default_rng(0)
    x = random.normal(size=30_000) + np.sin(np.arange(30_000) / 2500)
    truth = expit(-3.5 + 1.2 * x)
    table = pd.DataFrame(
        {"x": x, "time": np.arange(len(x)), "target": random.random(len(x)) < truth}
    )
    found = search(table, time="time").predict_proba(table)[:, 1]
    assert np.abs(np.log(found / truth)).mean() < 0.15


def test_several_classes_over_bursts():
    table = stream("bursting", 0)
    labels = table["target"].astype(int).mask(table["x3"] + table["x0"] > 2, 2)
    space = {"learners": ["logistic", "lightgbm"], "calibrations": ["temperature", "sigmoid"]}
    fitted = search(table.assign(target=labels), time="time", search_space=space, trials=4)
    assert fitted.metrics_["test/roc_auc"] > 0.8
    assert fitted.metrics_["test/log_loss"] < fitted.metrics_["baseline/log_loss"]


@pytest.mark.parametrize(
    ("rates", "expected"),
    [([0.02] * 9 + [0.5] + [0.02] * 2, 0.06), (np.linspace(0.01, 0.12, 12), 0.095)],
    ids=["a burst", "a drift"],
)
def test_the_expected_base_rate_follows_a_drift_but_not_a_burst(rates, expected):
    y = (np.random.default_rng(0).random(60_000) < np.repeat(rates, 5000)).astype(np.int64)
    outcomes = Outcomes(y, 2, np.ones(len(y)), time=np.arange(len(y), dtype=float))
    assert expected_shares(outcomes, np.arange(len(y)))[1] == pytest.approx(expected, rel=0.05)


def test_uncalibrated_scores_are_served_where_every_listed_calibrator_is_clearly_worse():
    from mlflow_imbalance.components.base import Calibrator
    from mlflow_imbalance.model.calibration import Sigmoid

    space = {
        "learners": ["logistic"],
        "calibrations": {"off": {"use": Calibrator(lambda *_: Sigmoid(1, 3))}},
    }
    assert (
        search(gaussian_table(1000, 0.1), search_space=space).best_params_["calibration"] == "none"
    )


def hourly(rows=4000):
    random = np.random.default_rng(0)
    at = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        np.sort(random.integers(24 * 90, size=rows)), "h"
    )
    risky = (at.hour >= 18) & (at.day_of_week >= 4)
    labels = random.random(rows) < np.where(risky, 0.6, 0.03)
    return pd.DataFrame({"at": at, "route": random.choice(["a", "b"], rows), "target": labels})


def test_the_hour_and_weekday_of_the_time_are_features_and_later_rows_are_no_copies():
    fitted = search(hourly(), time="at", search_space={"learners": ["lightgbm"]})
    assert fitted.metrics_["test/average_precision"] > 0.4
    assert "the hour and weekday" in fitted.summary_
    assert fitted.warnings_ == []
    next_year = hourly().assign(at=lambda table: table["at"] + pd.Timedelta(weeks=52))
    np.testing.assert_array_equal(fitted.predict_proba(next_year), fitted.predict_proba(hourly()))


def test_a_dropped_time_orders_the_rows_and_is_not_needed_to_predict():
    fitted = search(hourly(), time="at", drop=["at"])
    assert len(fitted.predict(hourly()[["route"]])) == 4000
    assert not any("copies" in warning for warning in fitted.warnings_)


@pytest.fixture
def flights(real_data):
    return pd.read_parquet(real_data / "features" / "flights_cancelled.parquet")


@pytest.mark.real_data
def test_trials_on_stormy_flights_are_told_apart(flights):
    table = flights[flights["month"] <= 4].sample(20_000, random_state=0)
    fitted = search(
        table, search_space="default", trials=5, time="time_hour", gap="1D", cost_fp=1, cost_fn=20
    )
    assert np.ptp(fitted.cv_results_["cost"]) > 0.02
    assert max(fitted.cv_results_["alert_rate"]) < 0.5
    assert fitted.metrics_["cv/savings"] > 0
    assert fitted.best_score_ < 1.25 * fitted.metrics_["cv/cost"]


@pytest.mark.real_data
def test_a_model_of_stormy_flights_varies_and_retune_reports_its_alerts(cli, flights):
    flights[flights["month"] <= 4].sample(20_000, random_state=0).to_csv("spring.csv", index=False)
    flights[flights["month"] == 5].to_csv("may.csv", index=False)
    options = ["--time=time_hour", "--drop=month,day,flight", "--search-space=fast", "--trials=3"]
    study = cli("tune", "spring.csv", "--target=target", *options, "--json").json
    retuned = cli("retune", study["run_id"], "--cost-fp=1", "--cost-fn=25", "--json").json
    assert cli("predict", retuned["model_uri"], "may.csv", "--output=scores.csv").status == 0
    scores = pd.read_csv("scores.csv")
    assert scores["probability"].quantile(0.9) > 1.5 * scores["probability"].quantile(0.1)
    assert scores["prediction"].mean() == pytest.approx(
        retuned["metrics"]["tuning/alert_rate"], abs=0.15
    )


def test_an_uninformative_time_is_no_feature_unless_it_is_asked_for():
    table = gaussian_table(4000, 0.1).assign(at=hourly()["at"])
    assert "at" not in search(table, time="at").predictor_.input_names
    assert "at" in search(table, time="at", kinds={"at": "date"}).predictor_.input_names


@pytest.mark.parametrize("last_price", [126.0, 0.0])
def test_a_measurement_that_drifts_keeps_its_real_effect(last_price):
    random, time = np.random.default_rng(0), np.arange(8000)
    price = 100 + 30 * time / len(time) + 4 * random.normal(size=len(time))
    truth = expit(-3 + 0.08 * (price - 115))
    table = pd.DataFrame({"price": price, "time": time, "target": random.random(len(time)) < truth})
    table.loc[6399, "price"] = last_price
    found = search(table, time="time").predict_proba(table[6400:])[:, 1]
    assert found.mean() == pytest.approx(truth[6400:].mean(), rel=0.25)
