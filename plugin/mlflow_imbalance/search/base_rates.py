"""Keeps a base rate that changes over time from passing for skill, or from hiding it.

Each forward fold has its own share of positives, and its own model, whose scores carry the share
that it was trained on. After a burst the scores are high and the positives few, so pooling the
folds as they are can flatten, or even reverse, the relation between score and label.
"""

from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.components.calibrators import fit_logistic, summarise
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.threshold_curve import safe_divide
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.schema import Inputs

REFERENCE_ROWS, FEWEST_RECENT = 1000, 5
# A column tells the time if it has this rank correlation with it, and next to never turns back.
TELLS_TIME, MOST_REVERSALS, LATEST_ROWS = 0.8, 0.02, 15
# A steady base rate reaches this rank correlation over so many blocks one time in twenty-five.
TREND_BLOCKS, CLEAR_TREND = 12, 0.6


def in_time_order(outcomes: Outcomes, rows: Ints) -> Ints:
    return (
        np.sort(rows)
        if outcomes.time is None
        else rows[np.argsort(outcomes.time[rows], kind="stable")]
    )


def expected_shares(outcomes: Outcomes, known: Ints) -> Floats:
    """The classes' shares to expect after the `known` rows.

    Bursts come and go, so all the rows count. Only where a share rises or falls from block to
    block is it taken from the later half.
    """
    ordered = outcomes.take(in_time_order(outcomes, known))
    block = np.arange(len(known)) * TREND_BLOCKS // len(known)
    by_block = pd.crosstab(block, ordered.y, ordered.weight, aggfunc="sum", normalize="index")
    recent = ordered.take(block >= TREND_BLOCKS // 2)
    drifts = np.abs(trend(by_block)).max() >= CLEAR_TREND and recent.counts.min() >= FEWEST_RECENT
    return (recent if drifts else ordered).shares


def trend(columns: pd.DataFrame) -> Floats:
    """Each column's rank correlation with the order of the rows."""
    ranks, order = columns.rank().to_numpy(), np.linspace(-1, 1, len(columns))
    ranks = np.nan_to_num(ranks - (columns.count().to_numpy() + 1) / 2)
    return safe_divide(order @ ranks, np.linalg.norm(order) * np.linalg.norm(ranks, axis=0))


def as_level(shares: Floats) -> Any:
    """The raw scores of a model that knows only the classes' shares."""
    logs = np.log(shares)
    return logs[1] - logs[0] if len(logs) == 2 else logs


def reference_rows(outcomes: Outcomes, earliest: Ints) -> Ints:
    """Rows of the commonest class that every fold's model has learnt from."""
    y = outcomes.y[earliest]
    rows = earliest[y == np.bincount(y).argmax()]
    return rows[:: len(rows) // REFERENCE_ROWS + 1]


def as_if_latest(inputs: Inputs, rows: Ints, ordered: Ints) -> Inputs:
    """Some rows, with the columns that tell the time as the last `ordered` rows have them.

    Given a column such as the month, a model takes all later rows for that last month's.
    """
    some = pd.DataFrame(inputs.numbers[ordered[:: len(ordered) // REFERENCE_ROWS + 1]])
    direction = trend(some)
    # A measurement that merely drifts, such as a price, has a real effect, and is left alone.
    reversals = (some.diff() * np.sign(direction) < 0).mean().to_numpy()
    tells_time = np.flatnonzero((np.abs(direction) >= TELLS_TIME) & (reversals <= MOST_REVERSALS))
    latest, moved = inputs.take(ordered[-LATEST_ROWS:]), inputs.take(rows)
    moved.numbers[:, tells_time] = pd.DataFrame(latest.numbers[:, tells_time]).median()
    return moved


def score_level(scores: Floats) -> Any:
    """How high a model scores: the mean of the upper half, which is where its cut will be."""
    if scores.ndim == 2:
        scores = scores - scores[:, [scores.mean(axis=0).argmax()]]
    return np.sort(scores, axis=0)[len(scores) // 2 :].mean(axis=0)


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
