"""Computes 95% intervals for metrics, and for differences between two models on the same rows.

A bootstrap redraws only what it has seen: if all 50 positives were found, no resample has a false
negative. So each resample also gets a fraction of a misclassified row of each class. With half a
row each way, that is what Jeffreys' prior does for a proportion.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import ndtr, stdtrit

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.metric_properties import METRICS
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.threshold_set import denominators
from mlflow_imbalance.decision.thresholds import ranked_decision
from mlflow_imbalance.evaluation.bootstrap import Resamples, as_stratified, bootstrap
from mlflow_imbalance.evaluation.metrics import Metrics, Prediction
from mlflow_imbalance.evaluation.permutation_test import SIGNIFICANCE
from mlflow_imbalance.model.array_types import Floats, Mask

REPEATS = 1000
# Each resample calls the user's function, or holds a matrix for every class.
COSTLY_REPEATS = 300
Z = 1.959964
# With fewer units than this, Student's t would widen every interval to the extremes.
MIN_UNITS = 5

Interval = tuple[float, float]

Finding = Literal["better", "worse", "unclear", "slight"]

CANDIDATES = 200


@dataclass(frozen=True)
class Difference:
    """Holds one value of a metric minus another, with its interval."""

    value: float
    low: float
    high: float


def wilson(share: float, rows: float) -> Interval:
    """Returns Wilson's 95% interval for a proportion of `rows` rows."""
    if rows == 0:
        return 0.0, 1.0
    centre = (share + Z**2 / (2 * rows)) / (1 + Z**2 / rows)
    half = Z * np.sqrt(share * (1 - share) / rows + (Z / (2 * rows)) ** 2) / (1 + Z**2 / rows)
    return max(float(centre - half), 0.0), min(float(centre + half), 1.0)


def percentiles(draws: Floats, tail: float = 0.025) -> Interval:
    """Returns the interval that leaves `tail` of the draws beyond each end, ignoring NaN."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # All NaN.
        low, high = np.nanquantile(draws, [tail, 1 - tail])
    return float(low), float(high)


def expanded_tail(outcomes: Outcomes, resamples: Resamples, tail: float = 0.025) -> float:
    """Returns the smaller tail of Hesterberg's expanded percentile interval.

    Plain percentiles are too narrow when few units hold the rarest class.
    """
    rarest = np.where(outcomes.counts > 0, outcomes.counts, np.inf).argmin()
    units = max(len(np.unique(resamples.unit_of_row[outcomes.y == rarest])), MIN_UNITS)
    return float(ndtr(np.sqrt(units / (units - 1)) * stdtrit(units - 1, tail)))


def hull(*intervals: Interval) -> Interval:
    """Returns the smallest interval that contains all of these, ignoring NaN."""
    lows, highs = zip(*intervals, strict=True)
    return float(np.fmin.reduce(lows)), float(np.fmax.reduce(highs))


def draw_resamples(
    outcomes: Outcomes, policy: Policy, seed: int, table_rows: int | None
) -> list[Resamples]:
    """Returns one set of resamples, or two for rows that have both groups and times.

    Groups span blocks of time, so no single way of resampling keeps both together.
    """
    repeats = COSTLY_REPEATS if policy.objective.function or outcomes.classes > 2 else REPEATS
    drawn = bootstrap(outcomes, repeats, seed)
    if outcomes.group is not None and outcomes.time is not None:
        return [drawn, bootstrap(replace(outcomes, time=None), repeats, seed)]
    return [drawn if table_rows is None else as_stratified(table_rows, outcomes, drawn)]


def bootstrap_intervals(metrics: Metrics, resamples: Resamples, seed: int) -> dict[str, Interval]:
    """Returns each metric's expanded percentile interval, with its pseudo-counts added."""
    counts = {name: METRICS[name].pseudo_count for name in metrics.names()}
    # Metrics with the same pseudo-count share their resamples.
    drawn = {n: add_pseudo_counts(metrics, resamples, n, seed) for n in set(counts.values())}
    tail = expanded_tail(metrics.outcomes, resamples)
    result = {name: percentiles(drawn[count][name], tail) for name, count in counts.items()}
    if (negative_weight := weight_ratio(metrics.outcomes, metrics.policy)) > 1:
        count = counts["average_precision"] * (1 - 1 / negative_weight)
        draws = add_top_negative(metrics, resamples, count, seed).average_precision
        result["average_precision"] = hull(result["average_precision"], percentiles(draws, tail))
    return result


def proportions(outcomes: Outcomes, prediction: Prediction, policy: Policy) -> dict[str, Mask]:
    """Returns, for each metric that is a proportion, a mask of the rows that it is a share of."""
    all_rows = np.ones(len(outcomes), dtype=bool)
    if outcomes.classes > 2:
        return {"accuracy": all_rows}
    rows = {"accuracy": all_rows, **denominators(outcomes.y, prediction.decision == 1)}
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
    """Returns a 95% interval for each of the policy's metrics.

    Proportions of independent, unweighted rows get Wilson's interval, and the rest a bootstrap.

    `table_rows` is the size of the table that these rows were split from by class, if they were.
    """
    metrics = Metrics(outcomes, prediction, policy)
    point = metrics.values()
    drawn = [
        bootstrap_intervals(metrics, resamples, seed)
        for resamples in draw_resamples(outcomes, policy, seed, table_rows)
    ]
    result = {n: hull((v, v), *(each[n] for each in drawn)) for n, v in point.items()}
    weight = policy.weights(outcomes)
    for name, rows in proportions(outcomes, prediction, policy).items():
        counted = weight[rows]
        if len(counted) and np.ptp(counted) > 0 and METRICS[name].pseudo_count:
            continue
        ends = wilson(point[name], counted.sum() ** 2 / (counted @ counted) if len(counted) else 0)
        # Equal weights in the denominator are not enough if the model selects its rows.
        binomial = np.ptp(weight) == 0 or (name in ("recall", "fpr") and not outcomes.is_weighted)
        result[name] = ends if binomial and outcomes.independent else hull(ends, result[name])
    return result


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
    """Returns `first`'s metric minus `second`'s, with a paired bootstrap interval.

    `tail` is the probability beyond each end. If rows are resampled in two ways, the wider interval
    is used.
    """

    def difference(drawn: Resamples | None) -> Floats:
        one, other = (Metrics(outcomes, each, policy, drawn)[metric] for each in (first, second))
        return one - other

    value, result = float(difference(None)[0]), []
    for resamples in draw_resamples(outcomes, policy, seed, table_rows):
        ends = percentiles(difference(resamples), expanded_tail(outcomes, resamples, tail))
        result.append(Difference(value, *ends))
    return max(result, key=lambda each: each.high - each.low)


@dataclass(frozen=True)
class Effect(Difference):
    """Holds a change in a metric. The intervals of a family of effects have 95% joint coverage."""

    finding: Finding


def paired_effect(gain: float, draws: Floats, sign: int, family: int) -> Effect:
    """Returns the effect for a paired gain, as one of `family` comparisons.

    `gain` and its bootstrap `draws` are signed so that higher is better, and `sign` turns them back
    into the metric's direction. A few dozen draws cannot estimate an extreme percentile, but they
    do give a standard error. The level has Bonferroni's correction, because one of a dozen useless
    methods often passes a plain 95% test.
    """
    draws = draws[np.isfinite(draws)]
    if len(draws) < 2:
        return Effect(sign * gain, sign * gain, sign * gain, "unclear")
    margin = float(stdtrit(len(draws) - 1, 1 - SIGNIFICANCE / 2 / family) * draws.std(ddof=1))
    direction: Finding = "better" if gain > 0 else "worse"
    finding: Finding = "unclear" if abs(gain) <= margin + 1e-9 else direction
    return Effect(sign * gain, sign * gain - margin, sign * gain + margin, finding)


@dataclass(frozen=True)
class Ablation:
    """Compares a component, such as a resampler, with none, all else being equal.

    `control_value` is the metric without it. `pruned` counts the pairs of trials that were pruned,
    and so are not in `effect`.
    """

    kind: str
    name: str
    learners: Sequence[str]
    pairs: int
    pruned: int
    control_value: float
    effect: Effect


def weight_ratio(outcomes: Outcomes, policy: Policy) -> float:
    """Returns the mean weight of a negative row divided by that of a positive row."""
    if outcomes.classes > 2 or outcomes.counts.min() == 0:
        return 1.0
    negative, positive = np.bincount(outcomes.y, policy.weights(outcomes)) / outcomes.counts
    return float(negative / positive)


def add_top_negative(metrics: Metrics, resamples: Resamples, count: float, seed: int) -> Metrics:
    """Returns the resampled metrics with `count` of a negative that has the highest score.

    Where each negative represents many, the positives above the highest one seem to have a
    precision of 1 only because the negatives among them were not sampled.
    """
    outcomes, prediction, policy = metrics.outcomes, metrics.prediction, metrics.policy
    drawn = np.random.default_rng([seed, 2]).gamma(count, size=(len(resamples.counts), 1))
    rows, negatives = np.arange(len(outcomes)), np.flatnonzero(outcomes.y == 0)
    typical = negatives[np.argsort(outcomes.weight[negatives])[len(negatives) // 2]]
    prediction = prediction.take(np.append(rows, prediction.scores.argmax()))
    outcomes = outcomes.take(np.append(rows, typical))
    return Metrics(outcomes, prediction, policy, resamples.with_rows(drawn))


def add_pseudo_counts(metrics: Metrics, resamples: Resamples, count: float, seed: int) -> Metrics:
    """Returns the resampled metrics with synthetic errors, `count` rows per resample on average.

    Each has the label, weight and costs of a row of one class, and the prediction for a row of
    another.
    """
    outcomes, prediction, policy = metrics.outcomes, metrics.prediction, metrics.policy
    rng, present = np.random.default_rng([seed, 1]), np.flatnonzero(outcomes.counts)
    if count == 0 or len(present) < 2:
        return Metrics(outcomes, prediction, policy, resamples)
    repeats, per_class = len(resamples.counts), max(CANDIDATES // len(present), 1)
    label_rows, score_rows = [np.arange(len(outcomes))], [np.arange(len(outcomes))]
    counts = np.zeros((len(present), repeats, per_class))
    for label, drawn in zip(present, counts, strict=True):
        label_rows.append(rng.choice(np.flatnonzero(outcomes.y == label), per_class))
        score_rows.append(rng.choice(np.flatnonzero(outcomes.y != label), per_class))
        chosen = rng.integers(per_class, size=repeats)
        drawn[np.arange(repeats), chosen] = rng.gamma(count / len(present), size=repeats)
    outcomes = outcomes.take(np.concatenate(label_rows))
    prediction = prediction.take(np.concatenate(score_rows))
    return Metrics(outcomes, prediction, policy, resamples.with_rows(np.hstack(list(counts))))
