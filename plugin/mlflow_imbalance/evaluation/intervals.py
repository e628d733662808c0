"""95% intervals for metrics, and for differences between two models on the same rows."""

import warnings
from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.metrics import Measures, Prediction
from mlflow_imbalance.evaluation.resamples import bootstrap
from mlflow_imbalance.model.arrays import Flags, Floats

REPEATS = 1000
# Each resample calls the user's function, or holds a matrix for every class.
COSTLY_REPEATS = 300
Z = 1.959964

Interval = tuple[float, float]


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


def percentiles(draws: Floats) -> Interval:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # All NaN.
        low, high = np.nanquantile(draws, [0.025, 0.975])
    return float(low), float(high)


def denominators(outcomes: Outcomes, prediction: Prediction) -> dict[str, Flags]:
    """For each metric that is a plain proportion, the rows that it is a share of."""
    everything = np.ones(len(outcomes), dtype=bool)
    if outcomes.classes > 2:
        return {"accuracy": everything}
    return {
        "accuracy": everything,
        "alert_rate": everything,
        "precision": prediction.decision == 1,
        "recall": outcomes.y == 1,
        "fpr": outcomes.y == 0,
    }


def repeats_for(outcomes: Outcomes, policy: Policy) -> int:
    return COSTLY_REPEATS if policy.objective.function or outcomes.classes > 2 else REPEATS


def intervals(
    outcomes: Outcomes, prediction: Prediction, policy: Policy, seed: int = 0
) -> dict[str, Interval]:
    """Wilson's for proportions of independent, unweighted rows; otherwise a bootstrap."""
    point = Measures(outcomes, prediction, policy).values()
    resamples = bootstrap(outcomes, repeats_for(outcomes, policy), seed)
    drawn = Measures(outcomes, prediction, policy, resamples)
    found = {name: percentiles(drawn[name]) for name in point}
    weight = policy.weights(outcomes)
    for name, rows in denominators(outcomes, prediction).items():
        counted = weight[rows]
        effective = counted.sum() ** 2 / (counted @ counted) if len(counted) else 0
        low, high = wilson(point[name], effective)
        if not outcomes.independent or (len(counted) and np.ptp(counted) > 0):
            # A bootstrap of "all 12 were caught" never varies, so it is widened to Wilson's.
            low, high = min(low, found[name][0]), max(high, found[name][1])
        found[name] = low, high
    return found


def paired_difference(
    outcomes: Outcomes,
    first: Prediction,
    second: Prediction,
    policy: Policy,
    metric: str,
    seed: int = 0,
) -> Difference:
    resamples = bootstrap(outcomes, repeats_for(outcomes, policy), seed)
    point, draws = (
        Measures(outcomes, first, policy, drawn)[metric]
        - Measures(outcomes, second, policy, drawn)[metric]
        for drawn in (None, resamples)
    )
    return Difference(float(point[0]), *percentiles(draws), draws[~np.isnan(draws)])
