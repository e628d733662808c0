"""Stops a trial whose first folds are clearly behind the best trial's on the same rows."""

import numpy as np
from numpy.typing import NDArray

from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.metrics import Measures, Prediction
from mlflow_imbalance.evaluation.resamples import bootstrap
from mlflow_imbalance.model.calibration import against_rest
from mlflow_imbalance.search.workbench import Workbench

FOLDS_BEFORE_PRUNING = 2
RESAMPLES = 60
# The share of resamples in which the trial must be behind, on AP and on AUC.
SURE = 0.9
LEAST_GAP = 0.01


class Hopeless(Exception):
    """Carries the metrics of the folds that were fitted."""

    def __init__(self, metrics: dict[str, float]) -> None:
        super().__init__(metrics)
        self.metrics = metrics


def check_hope(bench: Workbench, scores: NDArray[np.float32], rival: NDArray[np.float32]) -> None:
    """Low costs and high recall depend on the far end of the ranking, so AUC has a say too."""
    outcomes = bench.scored.take(np.arange(len(scores)))
    resamples = bootstrap(outcomes, RESAMPLES, bench.seed)

    def ranked(raw: NDArray[np.float32], drawn: bool) -> Measures:
        ranking = raw.astype(np.float64) if raw.ndim == 1 else against_rest(raw.astype(np.float64))
        prediction = Prediction(bench.ranking(ranking), outcomes.y)
        return Measures(outcomes, prediction, Policy(), resamples if drawn else None)

    own, best = ranked(scores, drawn=True), ranked(rival[: len(scores)], drawn=True)
    behind = np.mean(own.average_precision + LEAST_GAP < best.average_precision) >= SURE
    by_ap = bench.policy.objective.metric == "average_precision"
    if behind and (by_ap or np.mean(own.roc_auc < best.roc_auc) >= SURE):
        partial = ranked(scores, drawn=False)
        raise Hopeless({name: float(partial[name][0]) for name in ("average_precision", "roc_auc")})
