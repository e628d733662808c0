"""Everything that the user said about decisions, checked against the table."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.periods import parse_period
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.decision.costs import read_costs, unit_costs
from mlflow_imbalance.decision.limits import Capacity, Limit, read_limits
from mlflow_imbalance.decision.metric_properties import METRICS
from mlflow_imbalance.decision.objectives import (
    Objective,
    left_free,
    read_objective,
    require_callable,
)
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.arrays import Floats
from mlflow_imbalance.model.rules import CostMatrix, Costs
from mlflow_imbalance.settings import DecisionOptions, flag_name, options_with


@dataclass(frozen=True)
class Policy:
    """How a model is judged, and how its rule is chosen.

    Attributes
    ----------
    aim : The metric that the threshold is chosen for.
    top_share : The share of rows that precision at K looks at.
    """

    objective: Objective = Objective("average_precision")  # noqa: RUF009 (frozen)
    aim: str = "f1"
    costs: Costs | CostMatrix | None = None
    empirical_costs: bool = False
    limits: tuple[Limit, ...] = ()
    confidence: float = 0.0
    capacity: Capacity | None = None
    prevalence: float | None = None
    beta: float = 2.0
    top_share: float | None = None

    @property
    def row_costs(self) -> Costs | None:
        """The costs, when each row is decided by its own."""
        if self.aim == "cost" and isinstance(self.costs, Costs) and self.costs.columns:
            return self.costs
        return None

    @property
    def promises(self) -> bool:
        return bool(self.limits) and self.confidence > 0

    @property
    def risk_per_limit(self) -> float:
        return (1 - self.confidence) / len(self.limits)

    def costs_or_errors(self, classes: int) -> Costs | CostMatrix:
        return self.costs or unit_costs(classes)

    def weights(self, outcomes: Outcomes) -> Floats:
        """Row weights under which positives have the stated prevalence."""
        if self.prevalence is None:
            return outcomes.weight
        wanted = np.array([1 - self.prevalence, self.prevalence])
        return outcomes.weight * wanted[outcomes.y] / outcomes.shares[outcomes.y]

    def shares(self, outcomes: Outcomes) -> Floats:
        """Of each class, under those weights."""
        return replace(outcomes, weight=self.weights(outcomes)).shares

    def prior_shift(self, outcomes: Outcomes) -> float:
        if self.prevalence is None:
            return 0.0
        negative, positive = outcomes.shares
        return float(np.log(self.prevalence / (1 - self.prevalence) * negative / positive))


def make_policy(options: DecisionOptions, roles: Roles, rows_for_k: int) -> Policy:
    """`rows_for_k` is the number of rows among which `--k` counts alerts."""
    if len(roles.labels) > 2:
        refuse_two_class_options(options, roles.labels)
    costs, limits = read_costs(options, roles.labels), read_limits(options)
    objective = read_objective(options, costs is not None, limits)
    if objective.function is not None:
        require_callable(objective.function, bool(roles.weight or options.prevalence))
    aim = objective.metric.removeprefix("ranked_")
    if not METRICS[aim].sets_threshold:
        aim = "cost" if costs is not None else left_free(options, limits) or "f1"
    if options.k is not None and options.k > rows_for_k:
        raise InputError(f"--k is {options.k}, but it counts among {rows_for_k} rows. Lower it.")
    if options.confidence > 0:
        refuse_invalid_promises(options, limits, roles)
    return Policy(
        objective,
        aim,
        costs,
        options.cost_threshold == "empirical",
        limits,
        options.confidence,
        read_capacity(options, roles),
        options.prevalence,
        options.beta,
        None if options.k is None else options.k / rows_for_k,
    )


def refuse_two_class_options(options: DecisionOptions, labels: tuple[Any, ...]) -> None:
    for name in options_with("two_classes"):
        if getattr(options, name) is not None:
            raise InputError(
                f"{flag_name(name)} needs two classes, and the target has {len(labels)}. "
                "Name the one to find with --positive."
            )


def refuse_invalid_promises(
    options: DecisionOptions, limits: tuple[Limit, ...], roles: Roles
) -> None:
    for limit in limits:
        depends_on_prevalence = limit.metric in ("precision", "alert_rate")
        if roles.weight is not None:
            cause = "with --weight: the binomial bound counts rows, not weights"
        elif options.prevalence is not None and depends_on_prevalence:
            cause = "with --prevalence: the table's rows are not drawn at that rate"
        elif limit.tolerated == 0:
            cause = "by any number of rows"
        else:
            continue
        raise InputError(
            f"{limit.option} cannot be promised {cause}. --confidence 0 gives the plain "
            "threshold, with no promise."
        )


def read_capacity(options: DecisionOptions, roles: Roles) -> Capacity | None:
    if options.max_alerts is None and options.per is None:
        return None
    if options.max_alerts is None or options.per is None:
        raise InputError("--max-alerts and --per go together, as in --max-alerts 50 --per day.")
    if roles.weight or roles.group or options.prevalence:
        raise InputError(
            "--max-alerts counts among all of a period's rows, and with --weight, --group or "
            "--prevalence the rows judged are only a sample of them. Use --max-alert-rate."
        )
    period = parse_period("--per", options.per, roles.time)
    if period.length == 0:
        raise InputError("--per must be longer than 0.")
    return Capacity(options.max_alerts, period)
