"""Stops a trial whose first folds are clearly behind the best trial's on the same rows."""

import numpy as np
from numpy.typing import NDArray

from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.bootstrap import bootstrap
from mlflow_imbalance.evaluation.metrics import Metrics, Prediction
from mlflow_imbalance.model.calibration import against_rest
from mlflow_imbalance.search.fold_data import FoldData

FOLDS_BEFORE_PRUNING = 2
RESAMPLES = 60
# The share of resamples in which the trial must be behind, on AP and on AUC.
SURE = 0.9
LEAST_DIFFERENCE = 0.01


class TrialPruned(Exception):
    """Carries the metrics of the folds that were fitted."""

    def __init__(self, metrics: dict[str, float]) -> None:
        super().__init__(metrics)
        self.metrics = metrics


def prune_if_behind(
    fold_data: FoldData, scores: NDArray[np.float32], best_scores: NDArray[np.float32]
) -> None:
    """Low costs and high recall depend on the far end of the ranking, so AUC has a say too."""
    outcomes = fold_data.scored.take(np.arange(len(scores)))
    resamples = bootstrap(outcomes, RESAMPLES, fold_data.seed)

    def ranked(raw: NDArray[np.float32], drawn: bool) -> Metrics:
        ranking = raw.astype(np.float64) if raw.ndim == 1 else against_rest(raw.astype(np.float64))
        prediction = Prediction(fold_data.ranking(ranking), outcomes.y)
        return Metrics(outcomes, prediction, Policy(), resamples if drawn else None)

    own, best = ranked(scores, drawn=True), ranked(best_scores[: len(scores)], drawn=True)
    behind = np.mean(own.average_precision + LEAST_DIFFERENCE < best.average_precision) >= SURE
    by_ap = fold_data.policy.objective.metric == "average_precision"
    if behind and (by_ap or np.mean(own.roc_auc < best.roc_auc) >= SURE):
        partial = ranked(scores, drawn=False)
        raise TrialPruned(
            {name: float(partial[name][0]) for name in ("average_precision", "roc_auc")}
        )
