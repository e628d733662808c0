"""Fits calibration maps on out-of-fold scores, at the natural prevalence."""

import numpy as np
from scipy.optimize import isotonic_regression, minimize
from scipy.special import expit, log_softmax

from mlflow_imbalance.components.base import Calibrator
from mlflow_imbalance.model.arrays import Floats, Ints
from mlflow_imbalance.model.calibration import (
    Beta,
    EachClass,
    Isotonic,
    KeepsRanking,
    ScoreMap,
    Sigmoid,
    Temperature,
    against_rest,
    beta_terms,
)

SCORE_BINS = 1024
NEWTON_STEPS = 50


def calibrate(calibrator: Calibrator, score: Floats, y: Ints, weight: Floats) -> ScoreMap:
    if score.ndim == 1:
        return KeepsRanking(calibrator.fit(score, y, weight))
    if calibrator.fit_several is not None:
        return calibrator.fit_several(score, y, weight)
    each = enumerate(against_rest(score).T)
    return EachClass([calibrate(calibrator, s, (y == k).astype(np.int64), weight) for k, s in each])


def summarise(score: Floats, y: Ints, weight: Floats) -> tuple[Floats, Floats, Floats]:
    """Mean score, share of positives and weight of narrow score bins, in rising order.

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


def logistic_loss(logit: Floats, share: Floats, mass: Floats) -> float:
    return float(mass @ (np.logaddexp(0, logit) - share * logit))


def fit_logistic(terms: Floats, share: Floats, mass: Floats) -> Floats:
    """Slopes, then the intercept, by damped Newton steps."""
    centre = mass @ terms / mass.sum()
    design = np.column_stack([terms - centre, np.ones(len(terms))])
    prior = mass @ share / mass.sum()
    fitted = np.append(np.zeros(terms.shape[1]), np.log(prior / (1 - prior)))
    loss = logistic_loss(design @ fitted, share, mass)
    for _ in range(NEWTON_STEPS):
        probability = expit(design @ fitted)
        gradient = design.T @ (mass * (probability - share))
        curvature = (design.T * (mass * probability * (1 - probability))) @ design
        step = np.linalg.solve(curvature + 1e-9 * np.eye(len(fitted)), gradient)
        if step @ gradient < 1e-8:
            break
        while (tried := logistic_loss(design @ (fitted - step), share, mass)) > loss:
            step /= 2
        fitted, loss = fitted - step, tried
    return np.append(fitted[:-1], fitted[-1] - fitted[:-1] @ centre)


def fit_rising(terms: Floats, share: Floats, mass: Floats) -> Floats:
    """As `fit_logistic`, but a term whose slope would be negative is left out."""
    used = np.ones(terms.shape[1] + 1, dtype=bool)
    while True:
        fitted = np.zeros(len(used))
        fitted[used] = fit_logistic(terms[:, used[:-1]], share, mass)
        if fitted[:-1].min() >= 0:
            return fitted
        used[fitted[:-1].argmin()] = False


def fit_none(score: Floats, y: Ints, weight: Floats) -> ScoreMap:
    """Fold models have already undone the shift in prior from weights and resampling."""
    return Sigmoid() if score.ndim == 1 else Temperature(1.0, np.zeros(score.shape[1]))


def fit_sigmoid(score: Floats, y: Ints, weight: Floats) -> Sigmoid:
    score, share, mass = summarise(score, y, weight)
    return Sigmoid(*fit_rising(score[:, None], share, mass).tolist())


def fit_beta(score: Floats, y: Ints, weight: Floats) -> Beta:
    score, share, mass = summarise(score, y, weight)
    return Beta(*fit_rising(np.column_stack(beta_terms(score)), share, mass).tolist())


def fit_isotonic(score: Floats, y: Ints, weight: Floats) -> Isotonic:
    score, share, mass = summarise(score, y, weight)
    fitted = isotonic_regression(share, weights=mass)
    ends = np.unique(np.concatenate([fitted.blocks[:-1], fitted.blocks[1:] - 1]))
    return Isotonic(score[ends], fitted.x[ends])


def fit_temperature(logits: Floats, y: Ints, weight: Floats) -> Temperature:
    """The biases matter: a temperature alone cannot undo class weights."""
    rows, classes = logits.shape
    share = weight / weight.sum()
    # Worth a small part of one row: enough to keep a class with no rows here finite.
    ridge = 0.05 / rows

    def loss_and_gradient(fitted: Floats) -> tuple[float, Floats]:
        logs = log_softmax((1 + fitted[0]) * logits + fitted[1:], axis=1)
        error = np.exp(logs)
        error[np.arange(rows), y] -= 1
        error *= share[:, None]
        gradient = np.append(np.vdot(error, logits), error.sum(axis=0))
        loss = -share @ logs[np.arange(rows), y] + ridge * fitted @ fitted
        return loss, gradient + 2 * ridge * fitted

    bounds = [(-1, None)] + [(None, None)] * classes
    start = np.zeros(classes + 1)
    fitted = minimize(loss_and_gradient, start, jac=True, bounds=bounds, tol=1e-6).x
    return Temperature(1 + fitted[0], fitted[1:])


CALIBRATORS = {
    "none": Calibrator(fit_none, fit_none),
    "sigmoid": Calibrator(fit_sigmoid),
    "beta": Calibrator(fit_beta),
    "isotonic": Calibrator(fit_isotonic),
    # For two classes, a temperature with a bias is the sigmoid.
    "temperature": Calibrator(fit_sigmoid, fit_temperature),
}
