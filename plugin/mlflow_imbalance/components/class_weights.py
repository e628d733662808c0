"""Class weights. They reach learners as row weights, which every learner honours alike."""

import numpy as np

from mlflow_imbalance.components.base import ClassWeight
from mlflow_imbalance.components.ranges import Number, Params
from mlflow_imbalance.model.array_types import Floats


def equal(params: Params, totals: Floats) -> Floats:
    return np.ones(len(totals))


def balanced(params: Params, totals: Floats) -> Floats:
    return totals.max() / totals


def by_ratio(params: Params, totals: Floats) -> Floats:
    """The rarest class weighs `ratio` times the commonest; others lie between by rarity."""
    rarity = np.log(totals.max() / totals)
    if rarity.max() == 0:
        rarity[-1] = 1
    return params["ratio"] ** (rarity / rarity.max())


CLASS_WEIGHTS = {
    "none": ClassWeight(equal),
    "balanced": ClassWeight(balanced),
    "ratio": ClassWeight(by_ratio, {"ratio": Number(4.0, 1.5, 30.0, log=True, least=1e-6)}),
}
