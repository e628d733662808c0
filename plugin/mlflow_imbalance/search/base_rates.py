"""Corrects for a base rate (the share of positives) that changes over time.

In a time series, each validation fold has its own base rate, and its model's scores reflect the
base rate of earlier rows. After a burst of positives the scores are high and the positives few, so
pooling the folds' scores as they are can flatten, or even reverse, the relation between score and
label. A changing base rate could then pass for skill, or hide it.

Three corrections prevent that. Each model's scores are shifted to match a known base rate
(`fitting.base_rate_shifts`), calibrators are fitted under `base_rate_weights`, and ranking metrics
use `fold_ranks`.
"""

from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.components.calibrators import bin_scores, fit_logistic
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.thresholds import safe_divide
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.schema import Inputs

REFERENCE_ROWS, MIN_RECENT_ROWS = 1000, 5
# A column is a clock if it has this rank correlation with time and almost never reverses.
MIN_CORRELATION, MAX_REVERSALS, LATEST_ROWS = 0.8, 0.02, 15
# Over this many blocks, a constant base rate reaches this rank correlation in 4% of samples.
TREND_BLOCKS, MIN_TREND = 12, 0.6


def in_time_order(outcomes: Outcomes, rows: Ints) -> Ints:
    """Sorts row positions by time, or by position if there is no time column."""
    if outcomes.time is None:
        return np.sort(rows)
    return rows[np.argsort(outcomes.time[rows], kind="stable")]


def expected_shares(outcomes: Outcomes, rows: Ints) -> Floats:
    """Returns the class shares to expect in the rows that come after `rows`.

    Bursts come and go, so these are normally the shares of all the rows. If a share rises or falls
    steadily from block to block, they are those of the later half.
    """
    ordered = outcomes.take(in_time_order(outcomes, rows))
    block = np.arange(len(rows)) * TREND_BLOCKS // len(rows)
    by_block = pd.crosstab(block, ordered.y, ordered.weight, aggfunc="sum", normalize="index")
    recent = ordered.take(block >= TREND_BLOCKS // 2)
    drifts = np.abs(trend(by_block)).max() >= MIN_TREND and recent.counts.min() >= MIN_RECENT_ROWS
    return (recent if drifts else ordered).shares


def trend(columns: pd.DataFrame) -> Floats:
    """Returns each column's rank correlation with the order of the rows."""
    ranks, order = columns.rank().to_numpy(), np.linspace(-1, 1, len(columns))
    ranks = np.nan_to_num(ranks - (columns.count().to_numpy() + 1) / 2)
    return safe_divide(order @ ranks, np.linalg.norm(order) * np.linalg.norm(ranks, axis=0))


def scores_for_prior(shares: Floats) -> Any:
    """Returns the raw scores of a model that knows only the class shares."""
    logs = np.log(shares)
    return logs[1] - logs[0] if len(logs) == 2 else logs


def reference_rows(outcomes: Outcomes, earliest: Ints) -> Ints:
    """Returns a sample of majority-class rows on which to compare the folds' models.

    `earliest` are the first fold's training rows, on which every fold's model was trained.
    """
    y = outcomes.y[earliest]
    rows = earliest[y == np.bincount(y).argmax()]
    return rows[:: len(rows) // REFERENCE_ROWS + 1]


def with_latest_time(inputs: Inputs, rows: Ints, ordered: Ints) -> Inputs:
    """Returns the inputs of `rows`, with clock columns set as in the last `ordered` rows.

    A clock column, such as the month, moves with time. A model treats all later rows as if they had
    the last value that it saw, so this shows how it will score them.
    """
    sample = pd.DataFrame(inputs.numbers[ordered[:: len(ordered) // REFERENCE_ROWS + 1]])
    direction = trend(sample)
    # A measurement that merely drifts, such as a price, has a real effect, and is left alone.
    reversals = (sample.diff() * np.sign(direction) < 0).mean().to_numpy()
    clocks = np.flatnonzero((np.abs(direction) >= MIN_CORRELATION) & (reversals <= MAX_REVERSALS))
    latest, moved = inputs.take(ordered[-LATEST_ROWS:]), inputs.take(rows)
    moved.numbers[:, clocks] = pd.DataFrame(latest.numbers[:, clocks]).median()
    return moved


def upper_half_mean(scores: Floats) -> Any:
    """Returns the mean of the upper half of the scores, where a threshold will lie."""
    if scores.ndim == 2:
        scores = scores - scores[:, [scores.mean(axis=0).argmax()]]
    return np.sort(scores, axis=0)[len(scores) // 2 :].mean(axis=0)


def base_rate_weights(
    outcomes: Outcomes, fold_ids: Ints, shares: Floats, scores: Floats | None = None
) -> Floats:
    """Returns row weights that give the classes `shares`, and equal odds in every fold.

    With `scores`, the odds are made equal at equal scores, so a change in base rate that the model
    predicted is kept.
    """
    y, weight = outcomes.y, outcomes.weight.copy()
    common = int(outcomes.counts.argmax())
    for k in np.flatnonzero(outcomes.counts).tolist():
        if k != common:
            rows = np.flatnonzero((y == k) | (y == common))
            odds = np.zeros(len(rows)) if scores is None else log_odds_of(scores[rows], k, common)
            offsets = fold_intercepts(odds, y[rows] == k, outcomes.weight[rows], fold_ids[rows])
            weight[y == k] *= np.exp(-offsets[fold_ids[y == k]])
    totals = np.bincount(y, weight, outcomes.classes)
    return weight * shares[y] * outcomes.weight.sum() / totals[y]


def log_odds_of(scores: Floats, k: int, against: int) -> Floats:
    """Returns the log-odds of class `k` against another, from binary or multiclass scores."""
    if scores.ndim == 1:
        return scores if k == 1 else -scores
    return scores[:, k] - scores[:, against]


def fold_intercepts(score: Floats, positive: np.ndarray, weight: Floats, fold_ids: Ints) -> Floats:
    """Returns each fold's centred intercept in a logistic regression with one shared slope.

    A fold with only one class gets 0. If the slope comes out negative, it is fixed at 0.
    """
    offsets = np.zeros(fold_ids.max() + 1)
    mixed = [k for k in np.unique(fold_ids) if 0 < positive[fold_ids == k].mean() < 1]
    if len(mixed) < 2:
        return offsets
    masks = (fold_ids == k for k in mixed)
    bins = [bin_scores(score[rows], positive[rows], weight[rows]) for rows in masks]
    mean_score, share, mass = map(np.concatenate, zip(*bins, strict=True))
    indicators = np.repeat(np.eye(len(mixed))[:, 1:], [len(each[0]) for each in bins], axis=0)
    fitted = fit_logistic(np.column_stack([indicators, mean_score]), share, mass)
    if fitted[-2] < 0:
        fitted = fit_logistic(indicators, share, mass)
    offsets[mixed[1:]] = fitted[: len(mixed) - 1]
    offsets[mixed] -= offsets[mixed].mean()
    return offsets


def fold_ranks(fold_ids: Ints, scores: Floats) -> Floats:
    """Returns each score's rank within its fold, scaled to (0, 1). No label is used."""
    ranks = pd.DataFrame(scores).groupby(fold_ids).rank().to_numpy()
    return ((ranks - 0.5) / np.bincount(fold_ids)[fold_ids, None]).reshape(scores.shape)
