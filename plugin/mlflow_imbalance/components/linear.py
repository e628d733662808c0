"""Defines the logistic regression learner."""

from typing import Any

import numpy as np

from mlflow_imbalance.components.base import FitContext, Learner
from mlflow_imbalance.components.preprocessing import SCALING, scaling
from mlflow_imbalance.components.ranges import Number, Params
from mlflow_imbalance.model.scorers import DenseLayersScorer, Scorer

WIDE = 1000


def logistic(params: Params, context: FitContext) -> Any:
    from sklearn.linear_model import LogisticRegression

    # L-BFGS spends most of its time on its own history when there are many weights.
    solver = "newton-cg" if context.width > WIDE else "lbfgs"
    return LogisticRegression(C=params["C"], solver=solver, max_iter=300)


def export_logistic(fitted: Any, matrix: Any) -> Scorer:
    weights = fitted.coef_.T
    precision = np.float32 if len(weights) > WIDE else np.float64
    return DenseLayersScorer([np.ascontiguousarray(weights, precision)], [fitted.intercept_])


LOGISTIC_LEARNER = Learner(
    logistic,
    {"C": Number(1.0, 1e-3, 100.0, log=True, least=1e-9), **SCALING},
    view=scaling,
    export=export_logistic,
    weighs_rows=True,
)
