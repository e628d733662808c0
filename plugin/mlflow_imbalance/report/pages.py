"""The self-contained HTML report, of a study or of any classifier on given rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.cost_sensitivity import scenarios
from mlflow_imbalance.evaluation.curves import Tallies
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.multiclass import class_results
from mlflow_imbalance.evaluation.rates import FEW_ROWS
from mlflow_imbalance.evaluation.subgroups import COMPARED, Breakdown, break_down
from mlflow_imbalance.model.rules import Rule, probability_threshold
from mlflow_imbalance.report import findings
from mlflow_imbalance.report.charts import history_chart, model_charts
from mlflow_imbalance.report.context import LeaderboardRow, ModelContext, Rows, StudyContext
from mlflow_imbalance.report.svg import Chart
from mlflow_imbalance.report.templating import render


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
    model = ModelContext(name, tuple(map(str, labels)), metrics, "test", rows, rows)
    return report_page(model, break_down(subgroups or {}, outcomes, prediction, policy))


def report_page(
    model: ModelContext, breakdowns: Sequence[Breakdown], study: StudyContext | None = None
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
        history=study and history_chart(study.leaderboard, model.policy.objective),
    )
    return page.encode(errors="replace")


def slider_data(model: ModelContext) -> list[dict[str, Any]]:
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


@dataclass(frozen=True, repr=False)
class Overview:
    name: str
    sentences: Sequence[str]
    warnings: Sequence[str]
    cards: Sequence[findings.Card]
    charts: Mapping[str, Chart]
    links: Mapping[str, str]

    @classmethod
    def of(
        cls, model: ModelContext, leaderboard: Sequence[LeaderboardRow], links: Mapping[str, str]
    ) -> "Overview":
        sentences = [
            findings.outcome_sentence(model),
            findings.money_sentence(model),
            *model.notes,
            findings.optimism_sentence(model),
        ]
        charts = model_charts(model) | {
            "history": history_chart(leaderboard, model.policy.objective)
        }
        said = list(filter(None, sentences))
        return cls(model.name, said, model.warnings, findings.cards(model), charts, links)

    def plot(self, name: str = "precision_recall") -> Chart:
        if name not in self.charts:
            raise InputError(f"There is no plot {name!r}. Choose {', '.join(self.charts)}.")
        return self.charts[name]

    def _repr_html_(self) -> str:
        return render("notebook.html", overview=self)

    def __repr__(self) -> str:
        return "\n".join([f"Chosen: {self.name}.", *self.sentences, *self.warnings])
