"""Whether one model beats another on the same rows, by a paired bootstrap."""

from dataclasses import dataclass
from typing import Any, Literal

from mlflow_imbalance.decision.metric_properties import METRICS
from mlflow_imbalance.evaluation.chance import SIGNIFICANCE
from mlflow_imbalance.evaluation.intervals import paired_difference
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.production.exam import Exam
from mlflow_imbalance.report.wording import signed, title

Verdict = Literal["better", "not proven", "worse"]
# Below this the bootstrap is far surer than it should be.
FEWEST_TO_COMPARE = 10
# Two copies of one model differ by rounding at most.
NO_DIFFERENCE = 1e-9


@dataclass(frozen=True)
class Contest:
    """First minus second. `low` and `high` are each a one-sided bound."""

    metric: str
    difference: float
    low: float
    high: float
    total_weight: float
    risk: float = SIGNIFICANCE

    @property
    def gains(self) -> tuple[float, float]:
        """The least and the most by which the first is better."""
        least, most = sorted(METRICS[self.metric].sign * end for end in (self.low, self.high))
        return least, most

    @property
    def verdict(self) -> Verdict:
        least, most = self.gains
        if least > NO_DIFFERENCE:
            return "better"
        return "worse" if most < -NO_DIFFERENCE else "not proven"

    def describe(self) -> dict[str, Any]:
        ends = {"difference": self.difference, "low": self.low, "high": self.high}
        if self.metric.endswith("cost"):
            ends |= {f"total_{name}": value * self.total_weight for name, value in ends.items()}
        return {"verdict": self.verdict, "metric": self.metric, **ends}

    def __str__(self) -> str:
        value, low, high = map(signed, (self.difference, self.low, self.high))
        bounds = f"one-sided {100 * (1 - self.risk):.3g}% bounds: at least {low}, at most {high}"
        text = f"{title(self.metric)} {value} ({bounds})"
        if self.metric.endswith("cost"):
            text += f", or {signed(self.total_weight * self.difference)} over all these rows"
        return text


def contest(
    exam: Exam, first: Prediction, second: Prediction, metric: str, risk: float = SIGNIFICANCE
) -> Contest:
    gap = paired_difference(exam.outcomes, first, second, exam.policy, metric, tail=risk)
    return Contest(metric, gap.value, gap.low, gap.high, float(exam.outcomes.weight.sum()), risk)
