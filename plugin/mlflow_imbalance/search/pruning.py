"""Stops a trial whose first folds are clearly behind the best trial's on the same rows."""

import numpy as np

from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.bootstrap import bootstrap
from mlflow_imbalance.evaluation.metrics import Metrics, Prediction
from mlflow_imbalance.model.calibration import against_rest
from mlflow_imbalance.search.fold_data import FoldData, Scores

FOLDS_BEFORE_PRUNING = 2
RESAMPLES = 60
# The share of resamples in which the trial must be behind, on AP and on AUC.
CONFIDENCE = 0.9
AP_MARGIN = 0.01


class TrialPruned(Exception):
    """Signals that a trial was pruned, and carries the metrics of the folds that were fitted."""

    def __init__(self, metrics: dict[str, float]) -> None:
        super().__init__(metrics)
        self.metrics = metrics


def prune_if_behind(data: FoldData, scores: Scores, best_scores: Scores) -> None:
    """Raises `TrialPruned` if a paired bootstrap puts `scores` clearly behind the best trial's.

    Unless the objective is AP, the trial must also be behind on AUC, because low costs and high
    recall depend on the far end of the ranking.
    """
    outcomes = data.oof_outcomes.take(np.arange(len(scores)))
    resamples = bootstrap(outcomes, RESAMPLES, data.seed)

    def metrics_of(raw: Scores, resampled: bool) -> Metrics:
        ranking = raw.astype(np.float64) if raw.ndim == 1 else against_rest(raw.astype(np.float64))
        prediction = Prediction(data.poolable(ranking), outcomes.y)
        return Metrics(outcomes, prediction, Policy(), resamples if resampled else None)

    own = metrics_of(scores, resampled=True)
    best = metrics_of(best_scores[: len(scores)], resampled=True)
    behind = np.mean(own.average_precision + AP_MARGIN < best.average_precision) >= CONFIDENCE
    by_ap = data.policy.objective.metric == "average_precision"
    if behind and (by_ap or np.mean(own.roc_auc < best.roc_auc) >= CONFIDENCE):
        partial = metrics_of(scores, resampled=False)
        raise TrialPruned({k: float(partial[k][0]) for k in ("average_precision", "roc_auc")})
