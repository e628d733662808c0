"""The charts show the logged numbers, and both renderers draw the same description."""

import numpy as np
import pytest
from reports import text_of
from sklearn.metrics import average_precision_score

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import choose_rule
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.model.rules import Cost, Costs
from mlflow_imbalance.report import png
from mlflow_imbalance.report.artifacts import make_artifacts
from mlflow_imbalance.report.charts import OPERATING_POINT, run_charts, shared_axes
from mlflow_imbalance.report.context import ScoredRows

FIXED, PER_ROW = Cost(9), Cost(1, "amount")


def validation_rows(false_negative=FIXED, seed=0, amount=20):
    """The same rows every time. The seed changes the model, which ranks by other scores."""
    random = np.random.default_rng(0)
    truth, amounts = random.random(200) ** 4, {"amount": amount * random.random(200)}
    outcomes = Outcomes((random.random(200) < truth).astype(int), 2, np.ones(200), amounts=amounts)
    probability, ranking = truth * np.random.default_rng(seed).uniform(0.3, 1, (2, 200))
    policy = Policy(threshold_metric="cost", costs=Costs(Cost(1), false_negative))
    rule = choose_rule(policy, outcomes, probability).rule
    prediction = Prediction(probability, rule.decide(probability, amounts), ranking)
    return ScoredRows("", outcomes, prediction, policy, rule)


def charts_of(rows):
    return run_charts(rows, "ab", shared_axes(rows.outcomes, rows.policy, "ab"))


def artifacts_of(rows):
    return make_artifacts(rows.outcomes, rows.prediction, rows.policy, rows.rule, "ab")


def png_legend(monkeypatch, chart):
    """The marker of each entry."""
    monkeypatch.setattr(png.Background, "render", lambda background, _: background.figure)
    (legend,) = png.draw_chart(chart).legends
    entries = zip(legend.texts, legend.legend_handles, strict=True)
    return {text.get_text(): line.get_marker() for text, line in entries}


@pytest.mark.parametrize(
    ("false_negative", "on_cost", "on_reliability"), [(FIXED, "o", "o"), (PER_ROW, "", None)]
)
def test_only_a_threshold_is_a_dot_on_an_axis_of_probability(
    monkeypatch, false_negative, on_cost, on_reliability
):
    charts = charts_of(validation_rows(false_negative))
    legends = {name: png_legend(monkeypatch, chart) for name, chart in charts.items()}
    assert legends["cost"][OPERATING_POINT] == on_cost
    assert legends["reliability"].get("Threshold") == on_reliability
    assert legends["roc"][OPERATING_POINT] == "o"
    for name, chart in charts.items():
        assert text_of(chart.svg()).endswith(" ".join(legends[name]))


def test_the_area_under_the_drawn_curve_is_the_average_precision_of_the_ranking():
    rows = validation_rows()
    chart = charts_of(rows)["precision_recall"]
    x, y = chart.vertices(chart.series[0])
    expected = average_precision_score(rows.outcomes.y, rows.prediction.ranking)
    assert np.diff(x) @ y[1:] == pytest.approx(expected)


def test_trials_share_their_axes_and_leave_no_trace_on_each_others_charts():
    first = artifacts_of(validation_rows(seed=1))
    backgrounds = png.chart_background.cache_info().misses
    assert artifacts_of(validation_rows(seed=2)).files["roc.png"] != first.files["roc.png"]
    assert png.chart_background.cache_info().misses == backgrounds
    assert artifacts_of(validation_rows(seed=1)) == first


def test_the_logged_cost_curve_is_the_cost_at_the_logged_thresholds():
    rows = validation_rows()
    series, y = artifacts_of(rows).series, rows.outcomes.y
    for step, threshold in series["curve/threshold"].items():
        cost = np.where(rows.prediction.probability >= threshold, 1 - y, 9 * y).mean()
        assert series["curve/cost"][step] == pytest.approx(cost)


def test_costs_are_drawn_when_perfect_predictions_cost_more_than_the_baseline():
    axis = charts_of(validation_rows(PER_ROW, amount=-20))["cost"].y
    assert axis.low < axis.high
    assert len(axis.ticks()) > 1
