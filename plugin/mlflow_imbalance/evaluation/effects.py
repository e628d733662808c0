"""Paired differences on shared resamples, and which of them stand out among several."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from mlflow_imbalance.evaluation.chance import SIGNIFICANCE
from mlflow_imbalance.model.arrays import Floats

Finding = Literal["better", "worse", "unclear", "slight"]


@dataclass(frozen=True)
class Effect:
    """A change in a metric. The intervals of a family of effects hold together at 95%."""

    value: float
    low: float
    high: float
    finding: Finding


def paired_effect(gain: float, draws: Floats, sign: int, family: int) -> Effect:
    """`gain` and its bootstrap `draws` are signed so that higher is better.

    A few dozen draws cannot place a far percentile, but they do give a standard error. The
    level is Bonferroni's: of a dozen useless corrections, one often passes a plain 95% test.
    """
    draws = draws[np.isfinite(draws)]
    if len(draws) < 2:
        return Effect(sign * gain, sign * gain, sign * gain, "unclear")
    margin = float(stdtrit(len(draws) - 1, 1 - SIGNIFICANCE / 2 / family) * draws.std(ddof=1))
    finding: Finding = (
        "unclear" if abs(gain) <= margin + 1e-9 else "better" if gain > 0 else "worse"
    )
    return Effect(sign * gain, sign * gain - margin, sign * gain + margin, finding)
