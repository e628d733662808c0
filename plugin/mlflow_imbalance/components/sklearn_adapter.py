"""Fits and scores any scikit-learn classifier as a learner."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from mlflow_imbalance.components.base import FitContext, Learner
from mlflow_imbalance.components.ranges import Params
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.scorers import LabelScorer, MarginScorer, ProbabilityScorer, Scorer

PROBE_ROWS = 200


@dataclass(frozen=True)
class Cloner:
    """Builds a clone of a user's estimator with a trial's parameters, seeding it if unseeded."""

    estimator: Any

    def __call__(self, params: Params, context: FitContext) -> Any:
        from sklearn.base import clone

        estimator = clone(self.estimator).set_params(**params)
        unseeded = [
            name
            for name, value in estimator.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        return estimator.set_params(**dict.fromkeys(unseeded, context.seed))


def wrap_estimator(estimator: Any) -> Learner:
    """Returns a user's scikit-learn estimator as a learner.

    A pipeline is given the columns as they are; a bare classifier, preprocessed features.
    """
    parts = [estimator, *estimator.get_params(deep=True).values()]
    return Learner(
        Cloner(estimator),
        view="raw" if any(hasattr(part, "steps") for part in parts) else "standard",
        gives_log_odds=hasattr(estimator, "predict_proba"),
    )


def weight_argument(estimator: Any) -> str | None:
    """Returns the name of the `fit` argument that takes row weights, or None."""
    from sklearn.utils.validation import has_fit_parameter

    if not hasattr(estimator, "steps"):
        return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None
    # A sampler inside the pipeline would change the rows but not their weights.
    if any(hasattr(step, "fit_resample") for _, step in estimator.steps):
        return None
    name, last = estimator.steps[-1]
    inner = weight_argument(last)
    return inner and f"{name}__{inner}"


def fit_weighted(estimator: Any, matrix: Any, y: Ints, weight: Floats | None, seed: int) -> None:
    """Fits an estimator. One that takes no weights gets rows drawn in proportion to them."""
    if weight is None:
        estimator.fit(matrix, y)
    elif argument := weight_argument(estimator):
        estimator.fit(matrix, y, **{argument: weight})
    else:
        drawn = np.random.default_rng(seed).choice(len(y), len(y), p=weight / weight.sum())
        rows = np.concatenate([drawn, np.unique(y, return_index=True)[1]])
        estimator.fit(getattr(matrix, "iloc", matrix)[rows], y[rows])


def export_classifier(estimator: Any, matrix: Any, classes: int) -> Scorer:
    """Wraps a fitted classifier in a scorer that uses the finest score that it offers."""
    has_margin = hasattr(estimator, "decision_function")
    if not hasattr(estimator, "predict_proba"):
        return MarginScorer(estimator) if has_margin else LabelScorer(estimator, classes)
    if has_margin:
        probe = getattr(matrix, "iloc", matrix)[:PROBE_ROWS]
        probability, margin = estimator.predict_proba(probe), estimator.decision_function(probe)
        implied = expit(np.outer(margin, [-1, 1])) if margin.ndim == 1 else softmax(margin, axis=1)
        # Where the margin is the log-odds, it still ranks rows whose probability rounds to 1.
        if implied.shape == probability.shape and np.allclose(implied, probability, atol=1e-6):
            return MarginScorer(estimator)
    return ProbabilityScorer(estimator, probability_floor(estimator, matrix))


def probability_floor(estimator: Any, matrix: Any) -> float:
    """Returns what to add to probabilities before taking logs: more where they count votes."""
    probability = estimator.predict_proba(getattr(matrix, "iloc", matrix)[:PROBE_ROWS])
    votes = (probability == 0).any() or len(np.unique(probability)) < len(probability) / 2
    return 2e-3 if votes else 1e-12
