"""Lists the metrics: what each is called, which direction is better, and where it may be used."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

# A model that gives one of these also gives those before it.
Output = Literal["labels", "scores", "probabilities"]
# Set by simulation, for 95% coverage. See `evaluation/intervals.py`.
RANKING_PSEUDO_COUNT, ERROR_PSEUDO_COUNT = 0.25, 1.0


@dataclass(frozen=True)
class MetricSpec:
    """Holds the properties of one metric.

    Attributes
    ----------
    title : Its name in a sentence.
    needs : The least informative model output that it can be computed from.
    sign : 1 if higher is better, and -1 if lower is. If neither is, 1 makes `--floor` a minimum.
    can_be_objective : Whether `--objective` takes it.
    sets_threshold : Whether, as the objective, it is also what the threshold is chosen for.
    ranks_only : Whether it depends only on the order of the scores, so calibration leaves it alone.
    shows_baseline : Whether the baseline's value is worth showing. A precision or a recall alone is
        trivial to reach.
    pseudo_count : The weight, in rows, of the synthetic errors that its bootstrap adds. It is 0
        for a metric that selects its own rows and for a custom objective, which need whole rows.
    """

    title: str
    needs: Output
    sign: Literal[1, -1]
    can_be_objective: bool = False
    sets_threshold: bool = False
    ranks_only: bool = False
    shows_baseline: bool = False
    pseudo_count: float = 0.0


objective = partial(MetricSpec, can_be_objective=True, shows_baseline=True)
# An area under a curve over all thresholds.
curve_area = partial(objective, ranks_only=True, pseudo_count=RANKING_PSEUDO_COUNT)
# A loss that the true probabilities minimise.
proper_score = partial(objective, pseudo_count=ERROR_PSEUDO_COUNT)
# A function of the confusion matrix. As the objective, it also sets the threshold.
confusion_metric = partial(MetricSpec, pseudo_count=ERROR_PSEUDO_COUNT)
confusion_objective = partial(objective, sets_threshold=True, pseudo_count=ERROR_PSEUDO_COUNT)

METRICS = {
    "average_precision": curve_area("average precision", "scores", 1),
    "roc_auc": curve_area("ROC AUC", "scores", 1),
    "log_loss": proper_score("log loss", "probabilities", -1),
    "brier": proper_score("Brier score", "probabilities", -1),
    "cost": confusion_objective("cost per row", "labels", -1),
    "f1": confusion_objective("F1", "labels", 1),
    "f_beta": confusion_objective("F-beta", "labels", 1),
    "balanced_accuracy": confusion_objective("balanced accuracy", "labels", 1),
    "precision": confusion_objective("precision", "labels", 1, shows_baseline=False),
    "recall": confusion_objective("recall", "labels", 1, shows_baseline=False),
    "accuracy": confusion_metric("accuracy", "labels", 1),
    "fpr": confusion_metric("false-positive rate", "labels", -1),
    "alert_rate": confusion_metric("alert rate", "labels", -1),
    "savings": confusion_metric("savings per row", "labels", 1),
    "savings_share": MetricSpec("savings share", "labels", 1),
    "custom": MetricSpec("custom objective", "scores", 1, shows_baseline=True),
    # With a fixed number of alerts.
    "precision_at_k": objective(
        "precision at K", "scores", 1, sets_threshold=True, ranks_only=True
    ),
    "ranked_precision": MetricSpec("precision, ranking each period", "scores", 1),
    "ranked_recall": MetricSpec("recall, ranking each period", "scores", 1, shows_baseline=True),
    "ranked_cost": MetricSpec(
        "cost per row, ranking each period", "scores", -1, shows_baseline=True
    ),
    "ranked_savings": MetricSpec("savings per row, ranking each period", "scores", 1),
    "overflow_share": MetricSpec("overflow share", "labels", -1),
    # Of calibration.
    "ece": MetricSpec("calibration error", "probabilities", -1),
    "calibration_slope": MetricSpec("calibration slope", "probabilities", 1),
    "calibration_intercept": MetricSpec("calibration intercept", "probabilities", 1),
    "brier_reliability": MetricSpec("Brier reliability term", "probabilities", -1),
    "brier_resolution": MetricSpec("Brier resolution term", "probabilities", 1),
    "brier_uncertainty": MetricSpec("Brier uncertainty term", "probabilities", -1),
    "brier_within_bins": MetricSpec("Brier within-bins term", "probabilities", -1),
    # Of subgroups.
    "rows": MetricSpec("rows", "labels", 1),
    "selection_rate": MetricSpec("selection rate", "labels", 1),
    "observed": MetricSpec("observed rate", "labels", 1),
    "predicted": MetricSpec("mean probability", "probabilities", 1),
    "precision_gap": MetricSpec("difference in precision", "labels", -1),
    "recall_gap": MetricSpec("difference in recall", "labels", -1),
    "fpr_gap": MetricSpec("difference in false-positive rate", "labels", -1),
    "selection_rate_gap": MetricSpec("difference in selection rate", "labels", -1),
}
SHORT_NAMES = {"ap": "average_precision"}


def metric_name(key: str) -> str:
    """Returns the metric that a logged key, such as subgroup/sex/Male/recall_low, is about."""
    return key.rpartition("/")[2].removesuffix("_low").removesuffix("_high")
