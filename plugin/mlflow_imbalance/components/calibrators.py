"""Fits calibration maps on out-of-fold scores, at the natural prevalence."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit, logit

from mlflow_imbalance.components.base import Calibrator
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.calibration import (
    Beta,
    CalibrationMap,
    Isotonic,
    OneVsRest,
    Sigmoid,
    StrictlyIncreasing,
    Temperature,
    against_rest,
    beta_terms,
)

SCORE_BINS = 1024
NEWTON_STEPS = 50
Expansion = tuple[float, Floats, Floats]
"""A loss, its gradient and its curvature."""


def calibrate(calibrator: Calibrator, score: Floats, y: Ints, weight: Floats) -> CalibrationMap:
    """Fits a calibration map on binary or multiclass scores. A binary map keeps their ranking."""
    if score.ndim == 1:
        fitted = calibrator.fit(score, y, weight)
        if calibrator.fit is not fit_none:
            fitted = steepen_if_flat(fitted, score, y, weight)
        return StrictlyIncreasing(fitted)
    if calibrator.fit_several is not None:
        return calibrator.fit_several(score, y, weight)
    each = enumerate(against_rest(score).T)
    return OneVsRest([calibrate(calibrator, s, (y == k).astype(np.int64), weight) for k, s in each])


def min_slope(score: Floats, y: Ints) -> float:
    """Returns the standard error of a logistic slope at zero, capped at 1.

    These rows cannot tell a smaller slope from none.
    """
    information = score.var() * y.sum() * (1 - y.mean())
    return float(min(information**-0.5, 1.0)) if information > 0 else 0.0


def steepen_if_flat(
    fitted: CalibrationMap, score: Floats, y: Ints, weight: Floats
) -> CalibrationMap:
    """Returns `fitted`, or a sigmoid with the minimum slope if `fitted` is flatter.

    Scores that happen to be uninformative on the calibration rows must not leave all new rows with
    one probability.
    """
    # One extreme score would otherwise dominate the variance.
    clipped = np.clip(score, *np.quantile(score, [0.01, 0.99]))
    slope, share = min_slope(clipped, y), np.average(y, weights=weight)
    if slope == 0 or not 0 < share < 1:
        return fitted
    flattest = Sigmoid(slope, float(logit(share) - slope * np.average(clipped, weights=weight)))
    sample = np.append(np.arange(0, len(score), len(score) // SCORE_BINS + 1), score.argmax())
    return fitted if fitted(score[sample]).std() >= flattest(clipped[sample]).std() else flattest


def bin_scores(score: Floats, y: Ints, weight: Floats) -> tuple[Floats, Floats, Floats]:
    """Returns the mean score, share of positives and weight of narrow score bins, in rising order.

    A fit then costs the same for any number of rows. Labels are smoothed as Platt did, so that
    cleanly separated classes do not give probabilities of exactly 0 or 1.
    """
    squashed = np.arcsinh(score)
    lowest = squashed.min()
    bins = ((squashed - lowest) * (SCORE_BINS / ((squashed.max() - lowest) or 1))).astype(np.int64)
    weight = weight / weight.mean()
    mass, positive = np.bincount(bins, weight), np.bincount(bins, weight * y)
    used = mass > 0
    mean_score = np.bincount(bins, weight * score)[used] / mass[used]
    mass, positive = mass[used], positive[used]
    # About one row's weight moves each way, so the mean stays put however rows are weighted.
    positive_rows = y.sum()
    moved = min(positive.sum() / (positive_rows + 2), mass.sum() / (len(y) + 2) * 2)
    negative = mass - positive
    smoothed = positive * (1 - moved / (positive.sum() or 1))
    smoothed += negative * min(moved / (negative.sum() or 1), 0.5)
    return mean_score, np.clip(smoothed / mass, 1e-12, 1 - 1e-12), mass


def newton_minimize(start: Floats, expansion: Callable[[Floats], Expansion]) -> Floats:
    """Minimises a convex loss by damped Newton steps.

    SciPy's methods spend longer on checks than this takes.
    """
    fitted, (loss, gradient, curvature) = start, expansion(start)
    for _ in range(NEWTON_STEPS):
        step = np.linalg.solve(curvature + 1e-9 * np.eye(len(fitted)), gradient)
        if step @ gradient < 1e-8:
            break
        while (tried := expansion(fitted - step))[0] > loss:
            step /= 2
        fitted, (loss, gradient, curvature) = fitted - step, tried
    return fitted


def fit_logistic(terms: Floats, share: Floats, mass: Floats) -> Floats:
    """Fits a weighted logistic regression on shares. Returns the slopes, then the intercept."""
    centre = mass @ terms / mass.sum()
    design = np.column_stack([terms - centre, np.ones(len(terms))])

    def expansion(fitted: Floats) -> Expansion:
        odds = design @ fitted
        probability = expit(odds)
        return (
            float(mass @ (np.logaddexp(0, odds) - share * odds)),
            design.T @ (mass * (probability - share)),
            (design.T * (mass * probability * (1 - probability))) @ design,
        )

    prior = mass @ share / mass.sum()
    start = np.append(np.zeros(terms.shape[1]), np.log(prior / (1 - prior)))
    fitted = newton_minimize(start, expansion)
    return np.append(fitted[:-1], fitted[-1] - fitted[:-1] @ centre)


def fit_nonnegative(terms: Floats, share: Floats, mass: Floats) -> Floats:
    """Fits as `fit_logistic` does, but leaves out any term whose slope would be negative."""
    used = np.ones(terms.shape[1] + 1, dtype=bool)
    while True:
        fitted = np.zeros(len(used))
        fitted[used] = fit_logistic(terms[:, used[:-1]], share, mass)
        if fitted[:-1].min() >= 0:
            return fitted
        used[fitted[:-1].argmin()] = False


def fit_none(score: Floats, y: Ints, weight: Floats) -> CalibrationMap:
    """Returns the identity calibration. Fold models already undo the prior shift of rebalancing."""
    return Sigmoid() if score.ndim == 1 else Temperature(1.0, np.zeros(score.shape[1]))


def fit_sigmoid(score: Floats, y: Ints, weight: Floats) -> Sigmoid:
    score, share, mass = bin_scores(score, y, weight)
    return Sigmoid(*fit_nonnegative(score[:, None], share, mass).tolist())


def fit_beta(score: Floats, y: Ints, weight: Floats) -> Beta:
    score, share, mass = bin_scores(score, y, weight)
    return Beta(*fit_nonnegative(np.column_stack(beta_terms(score)), share, mass).tolist())


def fit_isotonic(score: Floats, y: Ints, weight: Floats) -> Isotonic:
    score, share, mass = bin_scores(score, y, weight)
    fitted = isotonic_regression(share, weights=mass)
    ends = np.unique(np.concatenate([fitted.blocks[:-1], fitted.blocks[1:] - 1]))
    return Isotonic(score[ends], fitted.x[ends])


def fit_temperature(logits: Floats, y: Ints, weight: Floats) -> Temperature:
    """Fits temperature scaling with a bias for each class, which class weights make necessary."""
    rows, classes = logits.shape
    share = weight / weight.sum()
    # The penalty weighs a fraction of one row: enough to keep an absent class's bias finite.
    ridge = 0.05 / rows
    # Classes come first, since NumPy sums quickly only along a long axis.
    below_top = np.ascontiguousarray((logits - logits.max(axis=1, keepdims=True)).T)
    observed = np.append(share @ below_top[y, np.arange(rows)], np.bincount(y, share, classes))

    def expansion(fitted: Floats) -> Expansion:
        scaled = (1 + fitted[0]) * below_top + fitted[1:, None]
        top = scaled.max(axis=0)
        probability = np.exp(scaled - top)
        total = probability.sum(axis=0)
        probability /= total
        moments = probability * below_top
        means = np.vstack([moments.sum(axis=0), probability])
        expected = means @ share
        second = np.diag(expected)
        second[0, 0] = (moments * below_top).sum(axis=0) @ share
        second[0, 1:] = second[1:, 0] = moments @ share
        loss = share @ (np.log(total) + top) - observed[0] - observed @ fitted
        return (
            loss + ridge * fitted @ fitted,
            expected - observed + 2 * ridge * fitted,
            second - (means * share) @ means.T + 2 * ridge * np.eye(len(fitted)),
        )

    fitted = newton_minimize(np.zeros(classes + 1), expansion)
    common = np.bincount(y).argmax()
    if 1 + fitted[0] < (slope := min_slope(against_rest(logits)[:, common], y != common)):
        # Scores that point the wrong way get a small positive slope, and are never reversed.
        return Temperature(slope, np.log(observed[1:] + ridge) - slope * (below_top @ share))
    return Temperature(1 + fitted[0], fitted[1:])


CALIBRATORS = {
    "none": Calibrator(fit_none, fit_none),
    "sigmoid": Calibrator(fit_sigmoid),
    "beta": Calibrator(fit_beta),
    "isotonic": Calibrator(fit_isotonic),
    # For two classes, a temperature with a bias is the sigmoid.
    "temperature": Calibrator(fit_sigmoid, fit_temperature),
}
