"""Lists the metrics: what each is called, which direction is better, and where it may be used."""

from dataclasses import dataclass
from typing import Literal

# A model that gives one of these also gives those before it.
Output = Literal["labels", "scores", "probabilities"]
# Set by simulation, for 95% coverage. See `evaluation/pseudo_counts.py`.
RANKING_PSEUDO_COUNT, ERROR_PSEUDO_COUNT = 0.25, 1.0


@dataclass(frozen=True)
class Metric:
    """Holds the properties of one metric.

    Attributes
    ----------
    title : Its name in a sentence.
    needs : The least informative model output that it can be computed from.
    sign : 1 if higher is better, and -1 if lower is. If neither is, 1 makes `--floor` a minimum.
    objective : Whether `--objective` takes it.
    sets_threshold : Whether, as the objective, it is also what the threshold is chosen for.
    ranks_only : Whether it depends only on the order of the scores, so calibration leaves it alone.
    baseline : Whether the baseline's value is worth showing. A precision or a recall alone is
        trivial to reach.
    pseudo_count : The weight, in rows, of the synthetic errors that its bootstrap adds. It is 0
        for a metric that selects its own rows and for a custom objective, which need whole rows.
    """

    title: str
    needs: Output
    sign: Literal[1, -1]
    objective: bool = False
    sets_threshold: bool = False
    ranks_only: bool = False
    baseline: bool = False
    pseudo_count: float = 0.0


def ranking_metric(title: str) -> Metric:
    """Describes an area under a curve over all thresholds."""
    return Metric(
        title,
        "scores",
        1,
        objective=True,
        ranks_only=True,
        baseline=True,
        pseudo_count=RANKING_PSEUDO_COUNT,
    )


def proper_score(title: str) -> Metric:
    """Describes a loss that the true probabilities minimise."""
    return Metric(
        title, "probabilities", -1, objective=True, baseline=True, pseudo_count=ERROR_PSEUDO_COUNT
    )


def confusion_metric(
    title: str, sign: Literal[1, -1], objective: bool = False, baseline: bool = False
) -> Metric:
    """Describes a function of the confusion matrix."""
    return Metric(
        title,
        "labels",
        sign,
        objective,
        sets_threshold=objective,
        baseline=baseline,
        pseudo_count=ERROR_PSEUDO_COUNT,
    )


METRICS = {
    "average_precision": ranking_metric("average precision"),
    "roc_auc": ranking_metric("ROC AUC"),
    "log_loss": proper_score("log loss"),
    "brier": proper_score("Brier score"),
    "cost": confusion_metric("cost per row", -1, objective=True, baseline=True),
    "f1": confusion_metric("F1", 1, objective=True, baseline=True),
    "f_beta": confusion_metric("F-beta", 1, objective=True, baseline=True),
    "balanced_accuracy": confusion_metric("balanced accuracy", 1, objective=True, baseline=True),
    "precision": confusion_metric("precision", 1, objective=True),
    "recall": confusion_metric("recall", 1, objective=True),
    "accuracy": confusion_metric("accuracy", 1),
    "fpr": confusion_metric("false-positive rate", -1),
    "alert_rate": confusion_metric("alert rate", -1),
    "savings": confusion_metric("savings per row", 1),
    "savings_share": Metric("savings share", "labels", 1),
    "custom": Metric("custom objective", "scores", 1, baseline=True),
    # With a fixed number of alerts.
    "precision_at_k": Metric(
        "precision at K",
        "scores",
        1,
        objective=True,
        sets_threshold=True,
        ranks_only=True,
        baseline=True,
    ),
    "ranked_precision": Metric("precision, ranking each period", "scores", 1),
    "ranked_recall": Metric("recall, ranking each period", "scores", 1, baseline=True),
    "ranked_cost": Metric("cost per row, ranking each period", "scores", -1, baseline=True),
    "ranked_savings": Metric("savings per row, ranking each period", "scores", 1),
    "overflow_share": Metric("overflow share", "labels", -1),
    # Of calibration.
    "ece": Metric("calibration error", "probabilities", -1),
    "calibration_slope": Metric("calibration slope", "probabilities", 1),
    "calibration_intercept": Metric("calibration intercept", "probabilities", 1),
    "brier_reliability": Metric("Brier reliability term", "probabilities", -1),
    "brier_resolution": Metric("Brier resolution term", "probabilities", 1),
    "brier_uncertainty": Metric("Brier uncertainty term", "probabilities", -1),
    "brier_within_bins": Metric("Brier within-bins term", "probabilities", -1),
    # Of subgroups.
    "rows": Metric("rows", "labels", 1),
    "selection_rate": Metric("selection rate", "labels", 1),
    "observed": Metric("observed rate", "labels", 1),
    "predicted": Metric("mean probability", "probabilities", 1),
    "precision_gap": Metric("difference in precision", "labels", -1),
    "recall_gap": Metric("difference in recall", "labels", -1),
    "fpr_gap": Metric("difference in false-positive rate", "labels", -1),
    "selection_rate_gap": Metric("difference in selection rate", "labels", -1),
}
SHORT_NAMES = {"ap": "average_precision"}


def metric_name(key: str) -> str:
    """Returns the metric that a logged key, such as subgroup/sex/Male/recall_low, is about."""
    return key.rpartition("/")[2].removesuffix("_low").removesuffix("_high")
