"""The self-contained HTML report, of a study or of any classifier on given rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.classes import class_results
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.rates import FEW_ROWS
from mlflow_imbalance.evaluation.sensitivity import scenarios
from mlflow_imbalance.evaluation.subgroups import COMPARED, Breakdown, break_down
from mlflow_imbalance.evaluation.sweep import Tallies
from mlflow_imbalance.model.rules import Rule, probability_threshold
from mlflow_imbalance.report import findings
from mlflow_imbalance.report.charts import history_chart, model_charts
from mlflow_imbalance.report.facts import ModelFacts, Rows, StudyFacts
from mlflow_imbalance.report.rendering import render


def evaluation_page(
    name: str,
    outcomes: Outcomes,
    prediction: Prediction,
    policy: Policy,
    labels: Sequence[Any],
    metrics: Mapping[str, float],
    rule: Rule | None = None,
    subgroups: Mapping[str, Any] | None = None,
) -> bytes:
    """`metrics` have the prefix `test/`; `subgroups` maps a column to its values for these rows.

    `rule` is None for another tool's model, whose threshold is not known.
    """
    threshold = probability_threshold(rule) if rule else None
    rows = Rows("evaluated", outcomes, prediction, policy, threshold)
    model = ModelFacts(name, tuple(map(str, labels)), metrics, "test", rows, rows)
    return report_page(model, break_down(subgroups or {}, outcomes, prediction, policy))


def report_page(
    model: ModelFacts, breakdowns: Sequence[Breakdown], study: StudyFacts | None = None
) -> bytes:
    shown, tuning = model.shown, model.tuning
    page = render(
        "page.html",
        model=model,
        study=study,
        say=findings,
        charts=model_charts(model),
        classes=model.binary or class_results(shown.outcomes, shown.prediction, model.policy),
        slider=slider_data(model),
        scenarios=scenarios(tuning.outcomes, tuning.prediction, model.policy),
        breakdowns=breakdowns,
        rates=COMPARED,
        few_rows=FEW_ROWS,
        history=study and history_chart(study.entrants, model.policy.objective),
    )
    return page.encode(errors="replace")


def slider_data(model: ModelFacts) -> list[dict[str, Any]]:
    """Counts at each threshold, for each class that can be chosen. No single row is in the page."""

    def columns(tallies: Tallies) -> dict[str, list[float]]:
        return {name: getattr(tallies, name).tolist() for name in ("tp", "fp", "cost")}

    rows, data = model.tuning, []
    for k, swept in rows.sweeps.items():
        start = np.abs(swept.at.alert_rate - swept.own.alert_rate[0]).argmin()
        if rows.threshold is not None:
            start = np.searchsorted(swept.thresholds, rows.threshold)
        data.append(
            {
                "label": model.labels[k],
                "other": model.labels[0] if model.binary else "another class",
                "positives": swept.at.positives,
                "negatives": swept.at.negatives,
                "thresholds": swept.thresholds.tolist(),
                "start": int(start),
                **columns(swept.at),
            }
        )
    return data
