"""A figure's legend shows the marks that the figure has."""

import numpy as np
import pytest

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import choose_rule
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.model.rules import Cost, Costs
from mlflow_imbalance.report import png
from mlflow_imbalance.report.artifacts import make_artifacts


def legends(monkeypatch, miss):
    """For each figure's title, the marker of each entry."""
    found, render = {}, png.Sheet.render

    def noting(sheet, artists):
        if legend := sheet.axes.get_legend():
            marks = {line.get_label(): line.get_marker() for line in legend.legend_handles}
            found[sheet.axes.get_title("left").split()[0]] = marks
        return render(sheet, artists)

    monkeypatch.setattr(png.Sheet, "render", noting)
    random = np.random.default_rng(0)
    probability, amounts = random.random(200) ** 4, {"amount": 20 * random.random(200)}
    y = (random.random(200) < probability).astype(int)
    outcomes = Outcomes(y, 2, np.ones(200), amounts=amounts)
    policy = Policy(threshold_metric="cost", costs=Costs(Cost(1), miss))
    rule = choose_rule(policy, outcomes, probability).rule
    make_artifacts(
        outcomes, Prediction(probability, rule.decide(probability, amounts)), policy, rule, "ab"
    )
    return found


@pytest.mark.parametrize(
    ("miss", "on_cost", "on_reliability"), [(Cost(9), "o", "o"), (Cost(1, "amount"), "None", None)]
)
def test_only_a_threshold_is_a_dot_on_an_axis_of_probability(
    monkeypatch, miss, on_cost, on_reliability
):
    found = legends(monkeypatch, miss)
    assert found["Cost"][png.OWN_RULE] == on_cost
    assert found["Reliability"].get("Threshold") == on_reliability
    assert found["ROC"][png.OWN_RULE] == "o"
