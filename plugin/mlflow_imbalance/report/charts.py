"""The report's charts, from numbers that are already computed."""

from collections.abc import Mapping, Sequence

import numpy as np

from mlflow_imbalance.decision.policy import Objective
from mlflow_imbalance.evaluation.calibration import reliability_bands
from mlflow_imbalance.evaluation.curves import Sweep
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.report.context import LeaderboardRow, ModelContext, Rows
from mlflow_imbalance.report.findings import quoted
from mlflow_imbalance.report.svg import Axis, Chart, Series, spanning
from mlflow_imbalance.report.text import capital, title

RARE = 0.1
RECALL = Axis("Recall: share caught", percent=True)


def model_charts(model: ModelContext) -> dict[str, Chart]:
    return ranking_charts(model) | threshold_charts(model) | reliability_charts(model)


def named_sweeps(model: ModelContext) -> list[tuple[str, Sweep]]:
    """One line for each set of rows, or for each of several classes."""
    if not model.binary:
        return [(model.labels[k], each) for k, each in model.shown.sweeps.items()]
    return [(f"{capital(rows.name)} rows", rows.sweeps[1]) for rows in row_sets(model)]


def row_sets(model: ModelContext) -> list[Rows]:
    return [model.shown] if model.tuning is model.shown else [model.shown, model.tuning]


def traced(sweeps: Sequence[tuple[str, Sweep]], x: str, y: str) -> list[Series]:
    lines = []
    for colour, (name, each) in enumerate(sweeps):
        # Precision and lift mean nothing where nothing is flagged.
        defined = (each.at.alert_rate > 0) | (y == "recall")
        point = (getattr(each.own, x)[0], getattr(each.own, y)[0])
        xs, ys = (getattr(each.at, axis)[defined] for axis in (x, y))
        lines.append(Series(name, xs, ys, colour, point=point if each.own.alert_rate[0] else None))
    return lines


def decade_below(value: float) -> float:
    return float(10.0 ** np.floor(np.log10(np.clip(value, 1e-9, 0.1))))


def share_axis(name: str, least: float, prevalence: float) -> Axis:
    """Rare events happen in the first hundredth of a linear axis."""
    rare = prevalence < RARE
    return Axis(name, decade_below(least) if rare else 0.0, log=rare, percent=True)


def ranking_charts(model: ModelContext) -> dict[str, Chart]:
    sweeps = named_sweeps(model)
    prevalence = sweeps[0][1].at.prevalence
    subject = f" for {quoted(model.labels[1])}" if model.binary else ", each class against the rest"
    chance = "Chance" if model.binary else f"Chance for {sweeps[0][0]}"
    flagged = share_axis("Share of rows flagged", prevalence / 2, prevalence)
    shares, lifts = (
        np.append(flagged.low, np.geomspace(flagged.low or 1, 1, 40)),
        traced(sweeps, "alert_rate", "lift"),
    )
    off_curve = ", which also weighs each row's costs" * bool(model.policy.row_costs)
    highest = 1.05 * max(1.0, *(each.y.max() for each in lifts))
    return {
        "precision_recall": Chart(
            f"Precision and recall{subject}",
            RECALL,
            Axis("Precision: share of alerts that are right", percent=True),
            [*traced(sweeps, "recall", "precision"), Series(chance, [0, 1], [prevalence] * 2)],
            f"Catching more means more false alerts. The dot is the model's own rule{off_curve}.",
        ),
        "roc": Chart(
            f"ROC{subject}",
            Axis("False-positive rate", percent=True),
            RECALL,
            [*traced(sweeps, "fpr", "recall"), Series("Chance", [0, 1], [0, 1])],
            "With rare events this looks good even when most alerts are false.",
        ),
        "gain": Chart(
            f"Gain{subject}",
            flagged,
            RECALL,
            [*traced(sweeps, "alert_rate", "recall"), Series("Chance", shares, shares)],
            "How many are caught by reviewing the highest-scoring rows.",
        ),
        "lift": Chart(
            f"Lift{subject}",
            flagged,
            Axis(
                "Times better than chance", 0 if model.binary else 1, highest, log=not model.binary
            ),
            [*lifts, Series("Chance", [flagged.low, 1], [1, 1])],
            "How much richer in cases those rows are than rows picked at random.",
        ),
    }


def threshold_charts(model: ModelContext) -> dict[str, Chart]:
    """Of the tuning rows, since a threshold can be read off them."""
    rows = model.tuning
    k, swept = next(iter(rows.sweeps.items()))
    at, own_cost, label = swept.at, float(swept.own.cost[0]), quoted(model.labels[k])
    least_useful = min(at.prevalence, rows.threshold or 1)
    across = share_axis("Threshold on the probability", least_useful / 5, least_useful)
    lowest = across.low
    what = "Cost" if model.binary and model.policy.costs is not None else "Errors"
    trivial, least = min(at.cost[0], at.cost[-1]), min(at.cost.min(), own_cost)
    ceiling = max(trivial + 0.6 * (trivial - least or abs(trivial)), own_cost)
    point = None if rows.threshold is None else (rows.threshold, own_cost)
    costs = [
        Series(f"{capital(rows.name)} rows", swept.thresholds, at.cost, 1, point=point),
        Series("Best rule with no model", [lowest, 1], [trivial] * 2),
        *([] if point else [Series("The model's own rule", [lowest, 1], [own_cost] * 2, 2)]),
    ]
    thresholds, benefit, everyone = swept.net_benefit()
    return {
        "cost": Chart(
            f"{what} by threshold for {label}",
            across,
            spanning(f"{what} per row", [min(least, 0), ceiling]),
            costs,
            "Where the curve is flat, the exact threshold hardly matters.",
        ),
        "decision_curve": Chart(
            f"Decision curve for {label}",
            across,
            Axis("Net catches per 1,000 rows", -150 * at.prevalence, 1050 * at.prevalence),
            [
                Series(f"The model, on {rows.name} rows", thresholds, 1000 * benefit, 1),
                Series("Flag every row", thresholds, 1000 * everyone, 2),
                Series("Flag nothing", [lowest, 1], [0, 0]),
            ],
            "Catches minus false alerts, each weighed by the odds of the threshold. The model is "
            "worth using where it lies above both other lines.",
        ),
    }


def reliability_charts(model: ModelContext) -> dict[str, Chart]:
    lines = {f"{capital(r.name)} rows": (r, r.prediction.probability) for r in row_sets(model)}
    served = model.tuning.prediction.probability
    if model.uncalibrated is not None and not np.allclose(model.uncalibrated, served):
        lines["Validation rows, uncalibrated"] = model.tuning, model.uncalibrated
    if not model.binary:
        caption = "Ten bins of equally many rows, with 95% intervals."
        name = "Reliability of the likeliest class"
        return {"reliability": reliability_chart(name, lines, False, False, caption)}
    return {
        "reliability": reliability_chart(
            f"Reliability for {quoted(model.labels[1])}",
            lines,
            True,
            False,
            "Ten bins of equally many rows, with 95% intervals. On the diagonal, probabilities "
            "mean what they say. A bin with no case sits on the bottom edge.",
        ),
        "reliability_of_alerts": reliability_chart(
            "Reliability among the highest scores",
            lines,
            True,
            True,
            "Bins that each expect equally many cases, which opens up the top bin.",
        ),
    }


def reliability_chart(
    name: str, lines: Mapping[str, tuple[Rows, Floats]], log: bool, by_cases: bool, caption: str
) -> Chart:
    series = []
    for colour, (line, (rows, probability)) in enumerate(lines.items()):
        x, y, low, high = reliability_bands(probability, rows.outcomes.y, rows.weight, by_cases)
        series.append(Series(line, x, y, colour, line=False, dots=True, low=low, high=high))
    lowest = 0.0
    if log:
        rows = next(iter(lines.values()))[0]
        # Far below one case among all rows, nothing can be observed.
        least = max(min(each.x.min() for each in series), 0.1 / len(rows.outcomes))
        lowest = decade_below(least)
    return Chart(
        name,
        Axis("Predicted probability", lowest, log=log, percent=True),
        Axis("Observed share", lowest, log=log, percent=True),
        [*series, Series("Perfect", [lowest, 1], [lowest, 1])],
        caption,
    )


def history_chart(leaderboard: Sequence[LeaderboardRow], objective: Objective) -> Chart:
    trials = sorted((e for e in leaderboard if e.number is not None), key=lambda e: e.number or 0)
    numbers, values = np.array([[each.number, each.objective] for each in trials]).T
    learners = np.array([each.learner for each in trials])
    series = [
        Series(name, numbers[learners == name], values[learners == name], k, line=False, dots=True)
        for k, name in enumerate(dict.fromkeys(learners.tolist()))
    ]
    counted = np.array([not each.misses_constraints for each in trials])
    best = objective.sign * np.maximum.accumulate(objective.sign * values[counted])
    steps = Series("Best so far", np.repeat(numbers[counted], 2)[1:], np.repeat(best, 2)[:-1])
    return Chart(
        "Search history",
        Axis("Trial", -0.5, numbers.max() + 0.5, whole=True),
        spanning(capital(title(objective.metric)), values),
        [*series, steps],
        f"Cross-validated. {'Higher' if objective.sign > 0 else 'Lower'} is better.",
    )
