"""Defines the class weights. Learners get them as row weights, which all treat alike."""

import numpy as np

from mlflow_imbalance.components.base import ClassWeight
from mlflow_imbalance.components.ranges import Number, Params
from mlflow_imbalance.model.array_types import Floats


def equal(params: Params, totals: Floats) -> Floats:
    return np.ones(len(totals))


def balanced(params: Params, totals: Floats) -> Floats:
    return totals.max() / totals


def by_ratio(params: Params, totals: Floats) -> Floats:
    """Weights the rarest class `ratio` times the commonest, and others between by rarity."""
    rarity = np.log(totals.max() / totals)
    if rarity.max() == 0:
        rarity[-1] = 1
    return params["ratio"] ** (rarity / rarity.max())


CLASS_WEIGHTS = {
    "none": ClassWeight(equal),
    "balanced": ClassWeight(balanced),
    "ratio": ClassWeight(by_ratio, {"ratio": Number(4.0, 1.5, 30.0, log=True, least=1e-6)}),
}
