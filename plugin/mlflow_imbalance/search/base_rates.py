"""Keeps a base rate that changes over time from passing for skill, or from hiding it.

Each forward fold has its own share of positives, and its own model, whose scores carry the share
that it was trained on. After a burst the scores are high and the positives few, so pooling the
folds as they are can flatten, or even reverse, the relation between score and label.
"""

import numpy as np
import pandas as pd

from mlflow_imbalance.components.calibrators import fit_logistic, summarise
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.model.arrays import Floats, Ints


def expected_shares(outcomes: Outcomes, known: Ints, scored: Ints) -> Floats:
    """The classes' shares to expect after the `known` rows, of which `scored` are the latest.

    The scored rows may be little more than one burst, so at least the later half counts.
    """
    when = known if outcomes.time is None else outcomes.time[known]
    rows = np.union1d(scored, known[when >= np.median(when)])
    return outcomes.take(rows).shares


def steady_weights(
    outcomes: Outcomes, period: Ints, shares: Floats, scores: Floats | None = None
) -> Floats:
    """Row weights under which classes have `shares`, and the same odds in every period.

    Given `scores`, the odds are the same at equal scores, so a change that they foresaw remains.
    """
    y, weight = outcomes.y, outcomes.weight.copy()
    common = int(outcomes.counts.argmax())
    for k in np.flatnonzero(outcomes.counts).tolist():
        if k != common:
            rows = np.flatnonzero((y == k) | (y == common))
            odds = np.zeros(len(rows)) if scores is None else log_odds_of(scores[rows], k, common)
            offsets = period_offsets(odds, y[rows] == k, outcomes.weight[rows], period[rows])
            weight[y == k] *= np.exp(-offsets[period[y == k]])
    totals = np.bincount(y, weight, outcomes.classes)
    return weight * shares[y] * outcomes.weight.sum() / totals[y]


def log_odds_of(scores: Floats, k: int, against: int) -> Floats:
    if scores.ndim == 1:
        return scores if k == 1 else -scores
    return scores[:, k] - scores[:, against]


def period_offsets(score: Floats, positive: np.ndarray, weight: Floats, period: Ints) -> Floats:
    """Each period's intercept, in a logistic regression with one slope for all of them."""
    offsets = np.zeros(period.max() + 1)
    mixed = [p for p in np.unique(period) if 0 < positive[period == p].mean() < 1]
    if len(mixed) < 2:
        return offsets
    bins = [
        summarise(score[period == p], positive[period == p], weight[period == p]) for p in mixed
    ]
    mean_score, share, mass = map(np.concatenate, zip(*bins, strict=True))
    later = np.repeat(np.eye(len(mixed))[:, 1:], [len(each[0]) for each in bins], axis=0)
    fitted = fit_logistic(np.column_stack([later, mean_score]), share, mass)
    if fitted[-2] < 0:
        fitted = fit_logistic(later, share, mass)
    offsets[mixed[1:]] = fitted[: len(mixed) - 1]
    offsets[mixed] -= offsets[mixed].mean()
    return offsets


def ranks_within(period: Ints, scores: Floats) -> Floats:
    """Each score as a share of its period's rows. No label is used."""
    ranks = pd.DataFrame(scores).groupby(period).rank().to_numpy()
    return ((ranks - 0.5) / np.bincount(period)[period, None]).reshape(scores.shape)
