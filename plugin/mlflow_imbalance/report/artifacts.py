"""What a run shows of a model: figures, the classification report, and curves as metrics."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.costs import bayes_threshold
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.curves import Curves, classification_report, curves
from mlflow_imbalance.evaluation.metrics import Metrics, Prediction
from mlflow_imbalance.evaluation.multiclass import rarest_first
from mlflow_imbalance.model.rules import Costs, Rule, probability_threshold
from mlflow_imbalance.report.png import Frame, draw_figures
from mlflow_imbalance.report.style import plain

RECALL_PERCENTS = np.arange(5, 101, 5)
FPR_PERCENTS = np.array([0, 1, 2, 3, 5, 10, 15, 25, 50, 75, 100])
COST_POINTS = 12

Series = Mapping[int, float]


@dataclass(frozen=True)
class Artifacts:
    """Artifact contents by file name, and metric values by name and step."""

    files: Mapping[str, bytes]
    series: Mapping[str, Series]


def make_artifacts(
    outcomes: Outcomes,
    prediction: Prediction,
    policy: Policy,
    rule: Rule | None,
    labels: Sequence[Any],
) -> Artifacts:
    """`rule` is None for another tool's model, whose threshold is not known."""
    drawn = curves(outcomes, prediction, policy, probability_threshold(rule) if rule else None)
    frame = frame_for(outcomes, policy, labels)
    report = classification_report(drawn.confusion, labels)
    matrix = {"labels": list(map(str, labels)), "true_by_predicted": drawn.confusion.tolist()}
    files = {
        **draw_figures(drawn, frame),
        "classification_report.txt": report_text(report).encode(),
        "classification_report.json": json.dumps(report, indent=1).encode(),
        "confusion_matrix.json": json.dumps(matrix).encode(),
    }
    return Artifacts(files, curve_series(drawn, frame, outcomes))


def frame_for(outcomes: Outcomes, policy: Policy, labels: Sequence[Any]) -> Frame:
    shares = policy.shares(outcomes)
    if outcomes.classes == 2:
        perfect = Metrics(outcomes, Prediction(outcomes.y * 1.0, outcomes.y), policy)
        prevalence, least, trivial = shares[1], perfect.cost[0], perfect.constant_costs.min()
    else:
        prevalence, least, trivial = shares[shares > 0].min(), 0.0, min(shares.max(), 0.5)
    lowest = prevalence / 10
    if isinstance(policy.costs, Costs) and not policy.costs.columns:
        lowest = min(lowest, bayes_threshold(policy.costs) / 3)
    span = (trivial - least) or 1.0
    return Frame(
        labels=tuple(map(plain, labels)),
        prevalence=float(prevalence),
        lowest_probability=float(10 ** np.floor(np.log10(lowest))),
        cost_range=(float(least), float(least + 1.6 * span)),
        trivial_cost=float(trivial),
        has_costs=policy.costs is not None,
    )


def curve_series(drawn: Curves, frame: Frame, outcomes: Outcomes) -> dict[str, Series]:
    """Of the positive class, or the rarest of several. Steps are percents where they can be."""
    each = drawn.classes[0 if outcomes.classes == 2 else rarest_first(outcomes)[0]]
    at_recall = np.searchsorted(each.precision_recall.x, RECALL_PERCENTS / 100 - 1e-9)
    precision = each.precision_recall.y[at_recall.clip(max=len(each.precision_recall.y) - 1)]
    thresholds = np.geomspace(frame.lowest_probability, 0.9, COST_POINTS)
    series = {
        "precision": (RECALL_PERCENTS, precision),
        "roc": (FPR_PERCENTS, np.interp(FPR_PERCENTS / 100, each.roc.x, each.roc.y)),
        "threshold": (np.arange(COST_POINTS), thresholds),
        "cost": (np.arange(COST_POINTS), np.interp(thresholds, each.cost.x, each.cost.y)),
        "predicted": (np.arange(len(each.reliability.x)), each.reliability.x),
        "observed": (np.arange(len(each.reliability.x)), each.reliability.y),
    }
    return {
        f"curve/{name}": dict(zip(steps.tolist(), values.tolist(), strict=True))
        for name, (steps, values) in series.items()
    }


def report_text(report: Mapping[str, Any]) -> str:
    width = max(map(len, report))
    lines = [f"{'':>{width}}  precision     recall   f1-score    support"]
    for name, row in report.items():
        if name != "accuracy":
            scores = "".join(f"{row[key]:11.3f}" for key in ("precision", "recall", "f1-score"))
            lines += [""] * (name == "macro avg") + [
                f"{name:>{width}}{scores}{row['support']:11.0f}"
            ]
    return "\n".join(lines) + "\n"
