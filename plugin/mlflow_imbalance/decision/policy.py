"""Builds a study's policy: its objective, costs and constraints, checked against its table."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace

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
    """Names the metric that trials are compared on. The metric "custom" calls `function`."""

    metric: str
    function: Callable[..., float] | None = None

    @property
    def sign(self) -> int:
        """Returns 1 or -1, whichever makes higher better when the metric is multiplied by it."""
        return METRICS[self.metric].sign


def read_objective(options: DecisionOptions, has_costs: bool) -> Objective:
    """Returns the objective that the options name, or the default for their costs and bounds."""
    name = options.objective
    if isinstance(name, str) and ":" in name:
        name = import_object("--objective", name)
    if callable(name):
        return Objective("custom", name)
    if name is None:
        name = "cost" if has_costs else metric_left_to_maximise(options) or "ap"
    choices = [*SHORT_NAMES, *(key for key, metric in METRICS.items() if metric.can_be_objective)]
    if name not in choices:
        raise InputError(
            f"--objective is {name!r}. Choose {', '.join(choices)} or module:function."
        )
    if name == "cost" and not has_costs:
        raise InputError("--objective cost needs --cost-fp and --cost-fn, or a --cost-matrix.")
    if name == "precision_at_k" and options.k is None:
        raise InputError("--objective precision_at_k needs --k, the number of alerts.")
    if name in ("precision", "recall") and not has_trade_off(name, options):
        other = "--min-recall" if name == "precision" else "--min-precision or --max-fpr"
        raise InputError(f"--objective {name} is trivial to maximise alone. Add {other}.")
    if options.max_alerts is not None and name in ("cost", "recall"):
        return Objective(f"ranked_{name}")
    return Objective(SHORT_NAMES.get(str(name), str(name)))


def check_signature(function: Callable[..., float], weighted: bool) -> None:
    """Rejects a custom objective that cannot be called with the arguments that it will get."""
    try:
        inspect.signature(function).bind(0, 0, **({"sample_weight": 0} if weighted else {}))
    except TypeError:
        arguments = "y_true, probability, sample_weight" if weighted else "y_true, probability"
        reason = " It needs sample_weight because of --weight or --prevalence." if weighted else ""
        raise InputError(
            f"--objective must be a function of ({arguments}) that returns a number, where "
            f"higher is better.{reason}"
        ) from None


def has_trade_off(name: str, options: DecisionOptions) -> bool:
    """Returns whether a constraint keeps "precision" or "recall" from being trivial to maximise."""
    if name == "precision":
        return options.min_recall is not None
    bounds = options.min_precision, options.max_fpr, options.max_alert_rate, options.max_alerts
    return any(bound is not None for bound in bounds)


def metric_left_to_maximise(options: DecisionOptions) -> str | None:
    """Returns "precision" or "recall", whichever the constraints leave to maximise, or None."""
    if options.min_recall is not None and options.min_precision is None:
        return "precision"
    return "recall" if has_trade_off("recall", options) else None


@dataclass(frozen=True)
class Policy:
    """Says how a model is scored, and how its decision rule is chosen.

    Attributes
    ----------
    threshold_metric : The metric that the threshold is chosen for.
    empirical_costs : Whether to take the cheapest threshold observed, not the Bayes threshold.
    confidence : The confidence with which the constraints must hold; 0 for no guarantee.
    prevalence : The share of positives in production, if the table's share is different.
    top_share : K as a share of the rows, for precision at K.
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
        """Returns the costs if each row is decided by its own costs, and otherwise None."""
        if self.threshold_metric == "cost" and isinstance(self.costs, Costs) and self.costs.columns:
            return self.costs
        return None

    @property
    def has_guarantee(self) -> bool:
        return bool(self.constraints) and self.confidence > 0

    @property
    def alpha_per_constraint(self) -> float:
        """Returns each constraint's equal share of 1 - confidence (Bonferroni's correction)."""
        return (1 - self.confidence) / len(self.constraints)

    def constraints_on(self, outcomes: Outcomes) -> list[Constraint]:
        """Returns the constraints, with any capacity as a maximum alert rate on these rows."""
        if self.capacity is None or outcomes.time is None:
            return list(self.constraints)
        capacity = Constraint("alert_rate", self.capacity.alert_rate(outcomes.time))
        return [*self.constraints, capacity]

    def costs_or_unit_costs(self, classes: int) -> Costs | CostMatrix:
        """Returns the stated costs, or else a cost of 1 for every error."""
        return self.costs or unit_costs(classes)

    def weights(self, outcomes: Outcomes) -> Floats:
        """Returns row weights under which the positives have the stated prevalence."""
        if self.prevalence is None:
            return outcomes.weight
        stated = np.array([1 - self.prevalence, self.prevalence])
        return outcomes.weight * stated[outcomes.y] / outcomes.shares[outcomes.y]

    def shares(self, outcomes: Outcomes) -> Floats:
        """Returns the share of each class, at the stated prevalence."""
        return replace(outcomes, weight=self.weights(outcomes)).shares

    def prior_shift(self, outcomes: Outcomes) -> float:
        """Returns what to add to log-odds to move from these rows' prevalence to the stated one."""
        if self.prevalence is None:
            return 0.0
        negative, positive = outcomes.shares
        return float(np.log(self.prevalence / (1 - self.prevalence) * negative / positive))


def make_policy(options: DecisionOptions, roles: Roles, rows_for_k: int) -> Policy:
    """Validates the decision options against the table's columns, and returns their policy.

    `rows_for_k` is the number of rows among which `--k` counts alerts.
    """
    if len(roles.labels) > 2:
        reject_binary_options(options, len(roles.labels))
    costs, constraints = read_costs(options, roles.labels), read_constraints(options)
    objective = read_objective(options, costs is not None)
    if objective.function is not None:
        check_signature(objective.function, bool(roles.weight or options.prevalence))
    threshold_metric = objective.metric.removeprefix("ranked_")
    if not METRICS[threshold_metric].sets_threshold:
        threshold_metric = "cost" if costs is not None else metric_left_to_maximise(options) or "f1"
    if options.k is not None and options.k > rows_for_k:
        raise InputError(f"--k is {options.k}, but only {rows_for_k} rows are ranked. Lower it.")
    if options.confidence > 0:
        reject_invalid_guarantees(options, roles)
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


def reject_binary_options(options: DecisionOptions, classes: int) -> None:
    for name in options_with("two_classes"):
        if getattr(options, name) is not None:
            raise InputError(
                f"{flag_name(name)} needs two classes, and the target has {classes}. "
                "Set one class against the rest with --positive."
            )


def reject_invalid_guarantees(options: DecisionOptions, roles: Roles) -> None:
    """Rejects constraints for which a binomial confidence bound is invalid or cannot be met."""
    for constraint in read_constraints(options):
        depends_on_prevalence = constraint.metric in ("precision", "alert_rate")
        if roles.weight is not None:
            cause = "with --weight: the confidence bound is valid only for unweighted rows"
        elif options.prevalence is not None and depends_on_prevalence:
            cause = "with --prevalence: the confidence bound needs rows sampled at that prevalence"
        elif constraint.max_error_rate == 0:
            cause = "by any number of rows"
        else:
            continue
        raise InputError(
            f"{constraint.option} cannot be guaranteed {cause}. Use --confidence 0 to choose the "
            "threshold without a guarantee."
        )


def read_capacity(options: DecisionOptions, roles: Roles) -> AlertCapacity | None:
    if options.max_alerts is None and options.per is None:
        return None
    if options.max_alerts is None or options.per is None:
        raise InputError("--max-alerts and --per go together, as in --max-alerts 50 --per day.")
    if roles.weight or roles.group or options.prevalence:
        raise InputError(
            "--max-alerts needs all the rows of each period, but with --weight, --group or "
            "--prevalence only a sample of them is evaluated. Use --max-alert-rate instead."
        )
    period = parse_period("--per", options.per, roles.time)
    if period.length == 0:
        raise InputError(f"--per is {options.per!r}, but it must be longer than 0.")
    return AlertCapacity(options.max_alerts, period)
