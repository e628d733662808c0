"""Outcomes for the tests that start from bare labels."""

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes


def outcomes_of(y):
    return Outcomes(np.asarray(y, dtype=np.int64), max(int(np.max(y)) + 1, 2), np.ones(len(y)))
