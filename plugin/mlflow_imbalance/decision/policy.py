"""The objective, costs and constraints of a study, checked against its table."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.periods import parse_period
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.decision.constraints import AlertCapacity, Constraint, read_constraints
from mlflow_imbalance.decision.costs import read_costs, unit_costs
from mlflow_imbalance.decision.metric_properties import METRICS, SHORT_NAMES
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.imports import import_object
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.rules import CostMatrix, Costs
from mlflow_imbalance.settings import DecisionOptions, flag_name, options_with


@dataclass(frozen=True)
class Objective:
    """`metric` is its name among the logged metrics; "custom" calls `function`."""

    metric: str
    function: Callable[..., float] | None = None

    @property
    def sign(self) -> int:
        """Multiplying by it makes higher better."""
        return METRICS[self.metric].sign


def read_objective(
    options: DecisionOptions, has_costs: bool, constraints: tuple[Constraint, ...]
) -> Objective:
    name = options.objective
    if isinstance(name, str) and ":" in name:
        name = import_object("--objective", name)
    if callable(name):
        return Objective("custom", name)
    if name is None:
        name = "cost" if has_costs else left_free(options, constraints) or "ap"
    choices = [*SHORT_NAMES, *(key for key, metric in METRICS.items() if metric.objective)]
    if name not in choices:
        raise InputError(
            f"--objective is {name!r}. Choose {', '.join(choices)} or module:function."
        )
    if name == "cost" and not has_costs:
        raise InputError("--objective cost needs --cost-fp and --cost-fn, or a --cost-matrix.")
    if name == "precision_at_k" and options.k is None:
        raise InputError("--objective precision_at_k needs --k, the number of alerts.")
    if name in ("precision", "recall") and not opposed(name, options, constraints):
        other = "--min-recall" if name == "precision" else "--min-precision or --max-fpr"
        raise InputError(f"--objective {name} is trivial to maximise alone. Add {other}.")
    if options.max_alerts is not None and name in ("cost", "recall"):
        return Objective(f"ranked_{name}")
    return Objective(SHORT_NAMES.get(str(name), str(name)))


def require_callable(function: Callable[..., float], weighted: bool) -> None:
    try:
        inspect.signature(function).bind(0, 0, **({"sample_weight": 0} if weighted else {}))
    except TypeError:
        arguments = "y_true, probability" + ", sample_weight" * weighted
        raise InputError(
            f"--objective must be a function of ({arguments}) that returns a number, where "
            "higher is better." + " Weights come from --weight or --prevalence." * weighted
        ) from None


def opposed(name: str, options: DecisionOptions, constraints: tuple[Constraint, ...]) -> bool:
    if name == "precision":
        return options.min_recall is not None
    return options.max_alerts is not None or any(
        constraint.metric != "recall" for constraint in constraints
    )


def left_free(options: DecisionOptions, constraints: tuple[Constraint, ...]) -> str | None:
    if options.min_recall is not None and options.min_precision is None:
        return "precision"
    return "recall" if opposed("recall", options, constraints) else None


@dataclass(frozen=True)
class Policy:
    """How a model is judged, and how its rule is chosen.

    Attributes
    ----------
    threshold_metric : The metric that the threshold is chosen for.
    top_share : The share of rows that precision at K looks at.
    """

    objective: Objective = Objective("average_precision")
    threshold_metric: str = "f1"
    costs: Costs | CostMatrix | None = None
    empirical_costs: bool = False
    constraints: tuple[Constraint, ...] = ()
    confidence: float = 0.0
    capacity: AlertCapacity | None = None
    prevalence: float | None = None
    beta: float = 2.0
    top_share: float | None = None

    @property
    def row_costs(self) -> Costs | None:
        """The costs, when each row is decided by its own."""
        if self.threshold_metric == "cost" and isinstance(self.costs, Costs) and self.costs.columns:
            return self.costs
        return None

    @property
    def has_guarantee(self) -> bool:
        return bool(self.constraints) and self.confidence > 0

    @property
    def risk_per_constraint(self) -> float:
        return (1 - self.confidence) / len(self.constraints)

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
    costs, constraints = read_costs(options, roles.labels), read_constraints(options)
    objective = read_objective(options, costs is not None, constraints)
    if objective.function is not None:
        require_callable(objective.function, bool(roles.weight or options.prevalence))
    threshold_metric = objective.metric.removeprefix("ranked_")
    if not METRICS[threshold_metric].sets_threshold:
        threshold_metric = "cost" if costs is not None else left_free(options, constraints) or "f1"
    if options.k is not None and options.k > rows_for_k:
        raise InputError(f"--k is {options.k}, but it counts among {rows_for_k} rows. Lower it.")
    if options.confidence > 0:
        refuse_invalid_guarantees(options, constraints, roles)
    return Policy(
        objective,
        threshold_metric,
        costs,
        options.cost_threshold == "empirical",
        constraints,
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


def refuse_invalid_guarantees(
    options: DecisionOptions, constraints: tuple[Constraint, ...], roles: Roles
) -> None:
    for constraint in constraints:
        depends_on_prevalence = constraint.metric in ("precision", "alert_rate")
        if roles.weight is not None:
            cause = "with --weight: the binomial bound counts rows, not weights"
        elif options.prevalence is not None and depends_on_prevalence:
            cause = "with --prevalence: the table's rows are not drawn at that rate"
        elif constraint.tolerated == 0:
            cause = "by any number of rows"
        else:
            continue
        raise InputError(
            f"{constraint.option} cannot be promised {cause}. --confidence 0 gives the plain "
            "threshold, with no promise."
        )


def read_capacity(options: DecisionOptions, roles: Roles) -> AlertCapacity | None:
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
    return AlertCapacity(options.max_alerts, period)
