"""What a fitted search shows in a notebook. It holds text and curves, and no rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.report import findings
from mlflow_imbalance.report.charts import history_chart, model_charts
from mlflow_imbalance.report.facts import Entrant, ModelFacts
from mlflow_imbalance.report.rendering import render
from mlflow_imbalance.report.svg import Chart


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
        cls, model: ModelFacts, entrants: Sequence[Entrant], links: Mapping[str, str]
    ) -> "Overview":
        sentences = [
            findings.outcome_sentence(model),
            findings.money_sentence(model),
            *model.notes,
            findings.optimism_sentence(model),
        ]
        charts = model_charts(model) | {"history": history_chart(entrants, model.policy.objective)}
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
