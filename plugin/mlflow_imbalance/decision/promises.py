"""What is promised of a model's limits, and what is not, in numbers and in words."""

from dataclasses import asdict, dataclass
from typing import Any

from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.decision.limits import Limit
from mlflow_imbalance.model.rules import Cut


@dataclass(frozen=True)
class LimitCheck:
    """How one limit fares at the model's cut, on the rows that set it.

    Attributes
    ----------
    assured : The one-sided bound. None when nothing is promised.
    validated : The metric on the cross-validated rows.
    """

    limit: Limit
    observed: float
    assured: float | None
    met: bool
    validated: float

    def describe(self, confidence: float) -> str:
        text = f"{self.limit.metric.replace('_', ' ')} {self.validated:.3g} in cross-validation"
        if self.assured is None:
            return text
        side = "at least" if self.limit.is_floor else "at most"
        return (
            f"{text}, and {self.observed:.3g} on the rows set aside ({side} {self.assured:.3g} "
            f"with {100 * confidence:g}% confidence)"
        )


@dataclass(frozen=True)
class Promise:
    rule: Cut
    checks: tuple[LimitCheck, ...]
    confidence: float
    rows: int

    @property
    def met(self) -> bool:
        return all(check.met for check in self.checks)

    def describe(self, roles: Roles) -> str:
        """Says what is promised, and what is not."""
        limits = " and ".join(str(check.limit) for check in self.checks)
        if not self.met:
            return self._describe_failure(limits)
        if self.confidence == 0:
            return (
                f"The limit {limits} is met on the rows that set the threshold. Nothing is "
                "promised: new rows miss such a limit about half the time."
            )
        text = f"With {100 * self.confidence:g}% confidence, {limits} holds for rows like these"
        text += f" (set on {self.rows:,} rows that neither fitted nor chose the model)."
        if roles.time is not None:
            text += (
                " That covers the period of those rows, taking them as independent. Nothing is "
                "promised about bursts, or drift after it."
            )
        if roles.group is not None:
            text += (
                " That covers rows pooled over new groups, not each group. The bound allows for "
                "how alike a group's rows are, so it is approximate."
            )
        return text

    def _describe_failure(self, limits: str) -> str:
        reached = "; ".join(check.describe(self.confidence) for check in self.checks)
        sure = f" with {100 * self.confidence:g}% confidence" * (self.confidence > 0)
        text = f"The limit {limits} is NOT met{sure}. The nearest that was reached: {reached}."
        if self.confidence > 0 and not any(c.limit.shortfall(c.validated) for c in self.checks):
            return f"{text} It may hold, but is not proved: add rows, or lower --confidence."
        return f"{text} Loosen the limit, or add features."

    def as_dict(self, roles: Roles) -> dict[str, Any]:
        return {
            "met": self.met,
            "confidence": self.confidence,
            "checks": [{**asdict(check), "limit": str(check.limit)} for check in self.checks],
            "text": self.describe(roles),
        }
