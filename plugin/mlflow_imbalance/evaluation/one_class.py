"""Looks at several classes one at a time."""

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.evaluation.metrics import Prediction


def against_the_rest(
    outcomes: Outcomes, prediction: Prediction, k: int
) -> tuple[Outcomes, Prediction]:
    """Class k as the positive of two. Two classes stay as they are."""
    if outcomes.classes == 2:
        return outcomes, prediction
    y, decision = ((each == k).astype(np.int64) for each in (outcomes.y, prediction.decision))
    return (
        Outcomes(y, 2, outcomes.weight, outcomes.group, outcomes.time),
        Prediction(prediction.probability[:, k], decision),
    )


def rarest_first(outcomes: Outcomes) -> list[int]:
    """The classes to show against the rest: the positive one, or all that have rows."""
    if outcomes.classes == 2:
        return [1]
    counts = outcomes.counts
    return [int(k) for k in np.argsort(counts, kind="stable") if counts[k]]
