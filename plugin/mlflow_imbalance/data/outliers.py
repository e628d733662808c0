"""Tells a column's usual values from far outliers, such as 99999999 for "not known"."""

import numpy as np

from mlflow_imbalance.model.arrays import Floats

# Far outliers begin at a value this many times as far from the middle as the one before it.
JUMP = 20
# Many different values in many rows are a second mode, and no outliers.
FEW_CODES, RARE = 5, 0.01


def usual_range(numbers: Floats) -> tuple[float, float, float]:
    """The least and greatest values that are no far outliers, and a typical distance among them.

    Each distinct value counts once, since a code for "not known" may fill most of the rows.
    """
    distinct = np.unique(numbers[np.isfinite(numbers)])
    if len(distinct) < 2:
        only = float(distinct[0]) if len(distinct) else 0.0
        return only, only, 1.0
    middle = (len(distinct) - 1) // 2
    with np.errstate(over="ignore"):
        distance = np.abs(distinct - distinct[middle])
        rising = np.sort(distance)[max(middle, 1) :]
        jumps = np.flatnonzero(rising[1:] > JUMP * rising[:-1])
    for jump in jumps:
        usual = distinct[distance <= rising[jump]]
        beyond = np.count_nonzero((numbers < usual[0]) | (numbers > usual[-1]))
        if len(distinct) - len(usual) <= FEW_CODES or beyond <= RARE * len(numbers):
            return float(usual[0]), float(usual[-1]), float(rising[0])
    return float(distinct[0]), float(distinct[-1]), float(rising[0])
