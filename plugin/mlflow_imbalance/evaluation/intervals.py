"""95% intervals for metrics, and for differences between two models on the same rows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import ndtr, stdtrit

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.metric_properties import (
    ERROR_PSEUDO_COUNT,
    METRICS,
    RANKING_PSEUDO_COUNT,
)
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import ranked_decision
from mlflow_imbalance.evaluation.bootstrap import Resamples, bootstrap, stratified_from
from mlflow_imbalance.evaluation.metrics import Metrics, Prediction
from mlflow_imbalance.evaluation.permutation_test import SIGNIFICANCE
from mlflow_imbalance.evaluation.pseudo_counts import (
    weight_ratio,
    with_pseudo_counts,
    with_top_negative,
)
from mlflow_imbalance.model.array_types import Flags, Floats

REPEATS = 1000
# Each resample calls the user's function, or holds a matrix for every class.
COSTLY_REPEATS = 300
Z = 1.959964
# A class that lies in fewer units than this would widen every interval to its extremes.
FEWEST_UNITS = 5

Interval = tuple[float, float]

Finding = Literal["better", "worse", "unclear", "slight"]


@dataclass(frozen=True)
class Difference:
    """First minus second. `draws` are its bootstrap values, for one-sided bounds."""

    value: float
    low: float
    high: float
    draws: Floats


def wilson(share: float, rows: float) -> Interval:
    if rows == 0:
        return 0.0, 1.0
    centre = (share + Z**2 / (2 * rows)) / (1 + Z**2 / rows)
    half = Z * np.sqrt(share * (1 - share) / rows + (Z / (2 * rows)) ** 2) / (1 + Z**2 / rows)
    return max(float(centre - half), 0.0), min(float(centre + half), 1.0)


def percentiles(draws: Floats, tail: float = 0.025) -> Interval:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # All NaN.
        low, high = np.nanquantile(draws, [tail, 1 - tail])
    return float(low), float(high)


def expanded_tail(outcomes: Outcomes, resamples: Resamples, tail: float = 0.025) -> float:
    """Hesterberg's expansion: percentiles are too narrow when few units hold the rare class."""
    rarest = np.where(outcomes.counts > 0, outcomes.counts, np.inf).argmin()
    units = max(len(np.unique(resamples.unit_of_row[outcomes.y == rarest])), FEWEST_UNITS)
    return float(ndtr(np.sqrt(units / (units - 1)) * stdtrit(units - 1, tail)))


def hull(*several: Interval) -> Interval:
    lows, highs = zip(*several, strict=True)
    return float(np.fmin.reduce(lows)), float(np.fmax.reduce(highs))


def resamplings(
    outcomes: Outcomes, policy: Policy, seed: int, table_rows: int | None
) -> list[Resamples]:
    """Groups cut across blocks of time, so rows that have both are resampled both ways."""
    repeats = COSTLY_REPEATS if policy.objective.function or outcomes.classes > 2 else REPEATS
    drawn = bootstrap(outcomes, repeats, seed)
    if outcomes.group is not None and outcomes.time is not None:
        return [drawn, bootstrap(replace(outcomes, time=None), repeats, seed)]
    return [drawn if table_rows is None else stratified_from(table_rows, outcomes, drawn)]


def bootstrap_intervals(measures: Metrics, resamples: Resamples, seed: int) -> dict[str, Interval]:
    outcomes, prediction, policy = measures.outcomes, measures.prediction, measures.policy
    drawn = dict.fromkeys(measures.names(), Metrics(outcomes, prediction, policy, resamples))
    for worth in (RANKING_PSEUDO_COUNT, ERROR_PSEUDO_COUNT):
        rows, predicted, extended = with_pseudo_counts(outcomes, prediction, resamples, worth, seed)
        surprised = Metrics(rows, predicted, policy, extended)
        drawn |= {name: surprised for name in drawn if METRICS[name].pseudo_count == worth}
    tail = expanded_tail(outcomes, resamples)
    found = {name: percentiles(each[name], tail) for name, each in drawn.items()}
    if (negative_weight := weight_ratio(outcomes, policy)) > 1:
        worth = RANKING_PSEUDO_COUNT * (1 - 1 / negative_weight)
        rows, predicted, extended = with_top_negative(outcomes, prediction, resamples, worth, seed)
        topped = Metrics(rows, predicted, policy, extended).average_precision
        found["average_precision"] = hull(found["average_precision"], percentiles(topped, tail))
    return found


def denominators(outcomes: Outcomes, prediction: Prediction, policy: Policy) -> dict[str, Flags]:
    """For each metric that is a proportion, the rows that it is a share of."""
    everything = np.ones(len(outcomes), dtype=bool)
    if outcomes.classes > 2:
        return {"accuracy": everything}
    rows = {
        "accuracy": everything,
        "alert_rate": everything,
        "precision": prediction.decision == 1,
        "recall": outcomes.y == 1,
        "fpr": outcomes.y == 0,
    }
    if policy.top_share is not None:
        scores, weight = prediction.scores, policy.weights(outcomes)
        lowest = np.quantile(scores, 1 - policy.top_share, weights=weight, method="inverted_cdf")
        rows["precision_at_k"] = scores > lowest
    if (ranked := ranked_decision(policy, outcomes, prediction.probability)) is not None:
        rows |= {"ranked_precision": ranked == 1, "ranked_recall": outcomes.y == 1}
    return rows


def intervals(
    outcomes: Outcomes,
    prediction: Prediction,
    policy: Policy,
    seed: int = 0,
    table_rows: int | None = None,
) -> dict[str, Interval]:
    """Wilson's for proportions of independent, unweighted rows; otherwise a bootstrap.

    `table_rows` is the size of the table that these rows were split from by class, if they were.
    """
    measures = Metrics(outcomes, prediction, policy)
    point = measures.values()
    drawn = [
        bootstrap_intervals(measures, resamples, seed)
        for resamples in resamplings(outcomes, policy, seed, table_rows)
    ]
    found = {n: hull((v, v), *(each[n] for each in drawn)) for n, v in point.items()}
    weight = policy.weights(outcomes)
    for name, rows in denominators(outcomes, prediction, policy).items():
        counted = weight[rows]
        if len(counted) and np.ptp(counted) > 0 and METRICS[name].pseudo_count:
            continue
        ends = wilson(point[name], counted.sum() ** 2 / (counted @ counted) if len(counted) else 0)
        # Even if every row counted weighs the same, one that the model might have counted need not.
        binomial = np.ptp(weight) == 0 or (name in ("recall", "fpr") and not outcomes.is_weighted)
        found[name] = ends if binomial and outcomes.independent else hull(ends, found[name])
    return found


def paired_difference(
    outcomes: Outcomes,
    first: Prediction,
    second: Prediction,
    policy: Policy,
    metric: str,
    seed: int = 0,
    table_rows: int | None = None,
    tail: float = 0.025,
) -> Difference:
    """`tail` is the chance left beyond each end of the interval."""

    def gap(drawn: Resamples | None) -> Floats:
        one, other = (Metrics(outcomes, each, policy, drawn)[metric] for each in (first, second))
        return one - other

    value, found = float(gap(None)[0]), []
    for resamples in resamplings(outcomes, policy, seed, table_rows):
        draws = gap(resamples)
        ends = percentiles(draws, expanded_tail(outcomes, resamples, tail))
        found.append(Difference(value, *ends, draws[~np.isnan(draws)]))
    return max(found, key=lambda each: each.high - each.low)


@dataclass(frozen=True)
class Effect:
    """A change in a metric. The intervals of a family of effects hold together at 95%."""

    value: float
    low: float
    high: float
    finding: Finding


def paired_effect(gain: float, draws: Floats, sign: int, family: int) -> Effect:
    """`gain` and its bootstrap `draws` are signed so that higher is better.

    A few dozen draws cannot place a far percentile, but they do give a standard error. The
    level is Bonferroni's: of a dozen useless corrections, one often passes a plain 95% test.
    """
    draws = draws[np.isfinite(draws)]
    if len(draws) < 2:
        return Effect(sign * gain, sign * gain, sign * gain, "unclear")
    margin = float(stdtrit(len(draws) - 1, 1 - SIGNIFICANCE / 2 / family) * draws.std(ddof=1))
    finding: Finding = (
        "unclear" if abs(gain) <= margin + 1e-9 else "better" if gain > 0 else "worse"
    )
    return Effect(sign * gain, sign * gain - margin, sign * gain + margin, finding)


@dataclass(frozen=True)
class Ablation:
    """A class weight, resampler or calibrator, against none with all else the same.

    `pruned` counts its pairs that were stopped as hopeless, and so are not in `effect`.
    """

    kind: str
    name: str
    learners: Sequence[str]
    pairs: int
    pruned: int
    without: float
    effect: Effect
