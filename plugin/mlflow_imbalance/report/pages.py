"""Builds the self-contained HTML report, of a study or of any classifier on given rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.cost_sensitivity import cost_scenarios
from mlflow_imbalance.evaluation.rates import FEW_ROWS, class_results
from mlflow_imbalance.evaluation.subgroups import COMPARED_RATES, Breakdown
from mlflow_imbalance.report import findings
from mlflow_imbalance.report.chart_spec import Chart
from mlflow_imbalance.report.charts import history_chart, report_charts
from mlflow_imbalance.report.context import ModelContext, StudyContext
from mlflow_imbalance.report.templating import render


def report_page(
    model: ModelContext, breakdowns: Sequence[Breakdown], study: StudyContext | None = None
) -> bytes:
    """Returns the report as HTML. Without `study`, it has no sections about the search."""
    rows, tuning = model.reported, model.tuning
    page = render(
        "page.html",
        model=model,
        study=study,
        findings=findings,
        charts=report_charts(model),
        classes=model.binary or class_results(rows.outcomes, rows.prediction, model.policy),
        slider=slider_data(model),
        scenarios=cost_scenarios(tuning.outcomes, tuning.prediction, model.policy),
        breakdowns=breakdowns,
        rates=COMPARED_RATES,
        few_rows=FEW_ROWS,
        history=study and history_chart(study.leaderboard, model.policy.objective),
    )
    return page.encode(errors="replace")


def slider_data(model: ModelContext) -> list[dict[str, Any]]:
    """Returns each class's counts at each step of the slider, so that no row is in the page."""
    threshold, data = model.tuning.threshold, []
    for k, curves in model.tuning.rarest_curves.items():
        own = [] if threshold is None else [threshold]
        thresholds = np.union1d(curves.informative_thresholds(), own)
        counts = curves.counts_at(thresholds)
        start = np.abs(counts.alert_rate - curves.operating_point.alert_rate).argmin()
        data.append(
            {
                "label": model.labels[k],
                "other": model.labels[0] if model.binary else "another class",
                "positives": counts.positives,
                "negatives": counts.negatives,
                "thresholds": thresholds.tolist(),
                "start": int(start if threshold is None else thresholds.searchsorted(threshold)),
                "tp": counts.tp.tolist(),
                "fp": counts.fp.tolist(),
                "cost": curves.cost_at(thresholds).tolist(),
            }
        )
    return data


@dataclass(frozen=True, repr=False)
class Overview:
    """Holds the summary and the charts with which a fitted estimator displays itself."""

    name: str
    sentences: Sequence[str]
    warnings: Sequence[str]
    metrics: Sequence[findings.MetricDisplay]
    charts: Mapping[str, Chart]
    links: Mapping[str, str]

    def plot(self, name: str = "precision_recall") -> Chart:
        if name not in self.charts:
            raise InputError(f"There is no plot {name!r}. Choose {', '.join(self.charts)}.")
        return self.charts[name]

    def _repr_html_(self) -> str:
        return render("notebook.html", overview=self)

    def __repr__(self) -> str:
        return "\n".join([f"Chosen: {self.name}.", *self.sentences, *self.warnings])
