"""Describes every chart once, for the report's SVG and for the PNG files of each run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.costs import bayes_threshold
from mlflow_imbalance.decision.policy import Objective, Policy
from mlflow_imbalance.evaluation.calibration import reliability_curve
from mlflow_imbalance.evaluation.curves import Curves
from mlflow_imbalance.model.rules import Costs
from mlflow_imbalance.report.chart_spec import Axis, Chart, Series, padded_axis
from mlflow_imbalance.report.context import LeaderboardRow, ModelContext, ScoredRows
from mlflow_imbalance.report.text import capital, quoted, title

# With more lines than this, the intervals of a reliability chart hide the lines.
MAX_LINES_WITH_INTERVALS = 3
RARE = 0.1
OPERATING_POINT = "The model's decisions"
RANKING_CAPTIONS = {
    "Precision and recall": "Higher recall comes with more false positives. The dot can lie off "
    "the curve when decisions use each row's costs, or each fold's own calibration and threshold.",
    "ROC": "With rare events this curve looks good even when most alerts are false.",
    "Gain": "The share of positives that is found by reviewing the highest-scoring rows.",
    "Lift": "How many times more positives those rows hold than rows picked at random.",
}

Lines = Mapping[str, Curves]


@dataclass(frozen=True)
class SharedAxes:
    """Holds what titles, axes and reference lines depend on, the same for all trials of a study.

    Attributes
    ----------
    subject : The end of a title, which says what class the chart is about.
    prevalence : The share of the positive class, or of the rarest class.
    baseline_cost : The cost per row of the best decision that is the same for every row.
    """

    binary: bool
    subject: str
    prevalence: float
    lowest_threshold: float
    cost_name: str
    cost_range: tuple[float, float]
    baseline_cost: float


def shared_axes(outcomes: Outcomes, policy: Policy, labels: Sequence[Any]) -> SharedAxes:
    """Returns the axes for any model on these rows. No prediction plays a part in them."""
    shares, y, weight = policy.shares(outcomes), outcomes.y, policy.weights(outcomes)
    if binary := outcomes.classes == 2:
        subject, prevalence = f" for {quoted(labels[1])}", shares[1]
        costs = policy.costs_or_unit_costs(2)
        perfect, *constant = (
            np.average(costs.incurred(y, decision, outcomes.amounts), weights=weight)
            for decision in (y, np.zeros_like(y), np.ones_like(y))
        )
        baseline = min(constant)
    else:
        subject, prevalence = ", each class against the rest", shares[shares > 0].min()
        perfect, baseline = 0.0, min(shares.max(), 0.5)
    lowest = prevalence / 10
    if isinstance(policy.costs, Costs) and not policy.costs.columns:
        lowest = min(lowest, bayes_threshold(policy.costs) / 3)
    name = "Cost" if isinstance(policy.costs, Costs) else "Errors"
    # With negative amounts, perfect predictions can cost more than the baseline.
    least = float(min(perfect, baseline))
    cost_range = least, least + 1.6 * float(abs(baseline - perfect) or 1.0)
    return SharedAxes(binary, subject, prevalence, decade_below(lowest), name, cost_range, baseline)


def run_charts(rows: ScoredRows, labels: Sequence[Any], axes: SharedAxes) -> dict[str, Chart]:
    """Returns the charts that a run logs as PNG files. The rarest class is the first series."""
    lines = {"The model": rows.curves[1]} if axes.binary else by_class(rows.curves, labels)
    series = reliability_series(lines, by_positives=True, threshold=rows.threshold)
    ranking, lowest = ranking_charts(lines, axes), axes.prevalence / 10 if axes.binary else 0.0
    return {
        "precision_recall": ranking["precision_recall"],
        "roc": ranking["roc"],
        "reliability": reliability_chart(f"Reliability{axes.subject}", series, lowest),
        "cost": cost_chart(lines, axes, rows.threshold),
    }


def by_class(curves: Mapping[int, Curves], labels: Sequence[Any]) -> Lines:
    return {str(labels[k]): each for k, each in curves.items()}


def decade_below(value: float) -> float:
    return float(10.0 ** np.floor(np.log10(np.clip(value, 1e-30, 0.1))))


def share_axis(name: str, lowest: float, rare: bool) -> Axis:
    """Returns an axis up to 100%. It is logarithmic for rare events, which crowd its start."""
    return Axis(name, decade_below(lowest), log=True) if rare else Axis(name)


def ranking_series(lines: Lines, x: str, y: str) -> list[Series]:
    """Returns a curve for each line. `x` and `y` name properties of `Counts`."""
    series = []
    for colour, (name, curves) in enumerate(lines.items()):
        # Precision and lift are undefined where there are no alerts.
        defined = (curves.ranking.alert_rate > 0) | (y == "recall")
        xs, ys = (getattr(curves.ranking, axis)[defined] for axis in (x, y))
        own = curves.operating_point
        point = (getattr(own, x), getattr(own, y)) if own.alert_rate or y == "recall" else None
        series.append(Series(name, xs, ys, colour, steps=y == "precision", point=point))
    return series


def ranking_charts(lines: Lines, axes: SharedAxes) -> dict[str, Chart]:
    """Describes the precision-recall, ROC, gain and lift charts."""
    rare, lowest = axes.prevalence < RARE, 0 if axes.binary else 1
    rate = share_axis("Share of rows predicted positive", axes.prevalence / 2, rare)
    highest = 1.05 * max(1.0, *(curves.ranking.lift.max() for curves in lines.values()))
    axis_of = {
        "recall": Axis("Recall: share of positives found"),
        "precision": Axis("Precision: share of alerts that are right"),
        "fpr": Axis("False-positive rate"),
        "alert_rate": rate,
        "lift": Axis("Times better than chance", lowest, highest, not axes.binary, percent=False),
    }

    def chart(name: str, x: str, y: str, chance: Series) -> Chart:
        series, caption = [*ranking_series(lines, x, y), chance], RANKING_CAPTIONS[name]
        return Chart(name + axes.subject, axis_of[x], axis_of[y], series, caption, OPERATING_POINT)

    of_rarest = "Chance" if axes.binary else f"Chance for {next(iter(lines))}"
    prevalence = Series(of_rarest, [0, 1], [axes.prevalence] * 2)
    return {
        "precision_recall": chart("Precision and recall", "recall", "precision", prevalence),
        "roc": chart("ROC", "fpr", "recall", Series("Chance", [0, 1], [0, 1])),
        "gain": chart("Gain", "alert_rate", "recall", Series("Chance", rate.grid(), rate.grid())),
        "lift": chart("Lift", "alert_rate", "lift", Series("Chance", [rate.low, 1], [1, 1])),
    }


def cost_chart(lines: Lines, axes: SharedAxes, threshold: float | None, colour: int = 0) -> Chart:
    """Describes cost by threshold, in colours from `colour` on.

    A decision rule that is not one threshold is a horizontal line instead of a dot.
    """
    x = share_axis("Threshold", axes.lowest_threshold, axes.lowest_threshold < RARE / 10)
    thresholds = x.grid() if threshold is None else np.union1d(x.grid(), threshold)
    series = [
        Series(name, thresholds, curves.cost_at(thresholds), k)
        for k, (name, curves) in enumerate(lines.items(), colour)
    ]
    if axes.binary:
        (curves,) = lines.values()
        if threshold is None:
            series.append(Series(OPERATING_POINT, [x.low, 1], [curves.own_cost] * 2, 3))
        else:
            series[0] = replace(series[0], point=(threshold, curves.own_cost))
        series.append(Series("Baseline", [x.low, 1], [axes.baseline_cost] * 2))
    return Chart(
        f"{axes.cost_name} by threshold{axes.subject}",
        x,
        Axis(f"{axes.cost_name} per row", *axes.cost_range, percent=False),
        series,
        "Where the curve is flat, the exact threshold hardly matters.",
        "" if threshold is None else OPERATING_POINT,
    )


def decision_curve_chart(name: str, curves: Curves, axes: SharedAxes, x: Axis) -> Chart:
    """Describes net benefit by threshold. It is undefined at 1, the end of the axis."""
    thresholds, highest = x.grid()[:-1], 1050 * axes.prevalence
    model, all_positive = curves.net_benefit(thresholds)
    return Chart(
        f"Decision curve{axes.subject}",
        x,
        Axis("Net benefit per 1,000 rows", -highest / 7, highest, percent=False),
        [
            Series(name, thresholds, 1000 * model, 1),
            Series("Always predict positive", thresholds, 1000 * all_positive, 2),
            Series("Never predict positive", [x.low, 1], [0, 0]),
        ],
        "Net benefit is true positives minus false positives, with each false positive weighted by "
        "the odds of the threshold. The model is worth using where it lies above both other lines.",
    )


def reliability_series(
    lines: Mapping[str, Curves | ScoredRows], by_positives: bool, threshold: float | None = None
) -> list[Series]:
    """Returns a reliability curve for each line, with the threshold marked on it if given."""
    series = []
    for colour, (name, rows) in enumerate(lines.items()):
        probability, y = rows.prediction.probability, rows.outcomes.y
        xs, ys, *ends = reliability_curve(probability, y, rows.weight, by_positives)
        interval = ends if len(lines) <= MAX_LINES_WITH_INTERVALS else []
        point = None if threshold is None else (threshold, np.interp(threshold, xs, ys))
        series.append(Series(name, xs, ys, colour, dots=True, interval=interval, point=point))
    return series


def reliability_chart(name: str, series: list[Series], lowest: float, caption: str = "") -> Chart:
    """Describes observed against predicted rates, on log scales unless `lowest` is zero."""
    x = share_axis("Predicted probability", lowest, rare=lowest > 0)
    diagonal = Series("Perfect calibration", [x.low, 1], [x.low, 1])
    point_name = "Threshold" if series[0].point else ""
    y = replace(x, title="Observed rate")
    return Chart(name, x, y, [*series, diagonal], caption, point_name)


def report_charts(model: ModelContext) -> dict[str, Chart]:
    """Returns the charts of the report, by the names that the estimator's `plot` takes."""
    row_sets = {f"{capital(rows.name)} rows": rows for rows in (model.reported, model.tuning)}
    axes = shared_axes(model.reported.outcomes, model.policy, model.labels)
    if model.binary:
        lines: Lines = {name: rows.curves[1] for name, rows in row_sets.items()}
    else:
        lines = by_class(model.reported.rarest_curves, model.labels)
    reliability = reliability_charts(model, row_sets, axes)
    return ranking_charts(lines, axes) | threshold_charts(model) | reliability


def threshold_charts(model: ModelContext) -> dict[str, Chart]:
    """Describes the rarest class on the tuning rows, since a threshold can be read off these."""
    rows, name = model.tuning, f"{capital(model.tuning.name)} rows"
    k, curves = next(iter(rows.curves.items()))
    policy = model.policy if model.binary else Policy()
    axes = shared_axes(curves.outcomes, policy, ["", model.labels[k]])
    # No other model shares these axes, so they widen to show this one's own threshold and cost.
    costs = padded_axis("", [*axes.cost_range, curves.own_cost])
    lowest = min(axes.lowest_threshold, max(rows.threshold or 1, 1e-9) / 3)
    axes = replace(axes, lowest_threshold=lowest, cost_range=(costs.low, costs.high))
    cost = cost_chart({name: curves}, axes, rows.threshold, colour=1)
    return {"cost": cost, "decision_curve": decision_curve_chart(name, curves, axes, cost.x)}


def reliability_charts(
    model: ModelContext, row_sets: dict[str, ScoredRows], axes: SharedAxes
) -> dict[str, Chart]:
    """Describes the calibration of each set of rows, and of the tuning rows before calibrating."""
    prediction, raw = model.tuning.prediction, model.uncalibrated
    if raw is not None and not np.allclose(raw, prediction.probability):
        uncalibrated = replace(model.tuning, prediction=replace(prediction, probability=raw))
        row_sets = {**row_sets, "Validation rows, uncalibrated": uncalibrated}

    def chart(name: str, by_positives: bool, caption: str) -> Chart:
        series = reliability_series(row_sets, by_positives)
        # Far below one positive among all rows, nothing can be observed.
        lowest = max(min(each.x.min() for each in series), 0.1 / len(model.reported.outcomes))
        return reliability_chart(name, series, lowest if model.binary else 0.0, caption)

    caption = "Ten bins of equally many rows, with 95% intervals. The diagonal is ideal."
    if not model.binary:
        return {"reliability": chart("Reliability of the most probable class", False, caption)}
    caption += " A bin with no positives sits on the bottom edge."
    detail = "Bins of equally many expected positives, which show the top bin in more detail."
    return {
        "reliability": chart(f"Reliability{axes.subject}", False, caption),
        "reliability_of_alerts": chart("Reliability among the highest scores", True, detail),
    }


def history_chart(leaderboard: Sequence[LeaderboardRow], objective: Objective) -> Chart:
    """Describes each trial's score by learner, and the best so far that meets the constraints."""
    trials = sorted((e for e in leaderboard if e.number is not None), key=lambda e: e.number or 0)
    numbers, values = np.array([[each.number, each.objective] for each in trials]).T
    learners = np.array([each.learner for each in trials])
    series = [
        Series(name, numbers[learners == name], values[learners == name], k, line=False, dots=True)
        for k, name in enumerate(dict.fromkeys(learners.tolist()))
    ]
    feasible = np.array([not each.misses_constraints for each in trials])
    best = objective.sign * np.maximum.accumulate(objective.sign * values[feasible])
    steps = Series("Best so far", np.repeat(numbers[feasible], 2)[1:], np.repeat(best, 2)[:-1])
    return Chart(
        "Search history",
        Axis("Trial", -0.5, numbers.max() + 0.5, percent=False, integer=True),
        padded_axis(capital(title(objective.metric)), values),
        [*series, steps],
        f"Cross-validated. {'Higher' if objective.sign > 0 else 'Lower'} is better.",
    )
