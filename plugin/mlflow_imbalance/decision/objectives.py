"""What a study optimises."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

from mlflow_imbalance.decision.limits import Limit
from mlflow_imbalance.decision.metric_properties import METRICS, SHORT_NAMES
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.imports import import_object
from mlflow_imbalance.settings import DecisionOptions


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
    options: DecisionOptions, has_costs: bool, limits: tuple[Limit, ...]
) -> Objective:
    name = options.objective
    if isinstance(name, str) and ":" in name:
        name = import_object("--objective", name)
    if callable(name):
        return Objective("custom", name)
    if name is None:
        name = "cost" if has_costs else left_free(options, limits) or "ap"
    choices = [*SHORT_NAMES, *(key for key, metric in METRICS.items() if metric.objective)]
    if name not in choices:
        raise InputError(
            f"--objective is {name!r}. Choose {', '.join(choices)} or module:function."
        )
    if name == "cost" and not has_costs:
        raise InputError("--objective cost needs --cost-fp and --cost-fn, or a --cost-matrix.")
    if name == "precision_at_k" and options.k is None:
        raise InputError("--objective precision_at_k needs --k, the number of alerts.")
    if name in ("precision", "recall") and not opposed(name, options, limits):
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


def opposed(name: str, options: DecisionOptions, limits: tuple[Limit, ...]) -> bool:
    if name == "precision":
        return options.min_recall is not None
    return options.max_alerts is not None or any(limit.metric != "recall" for limit in limits)


def left_free(options: DecisionOptions, limits: tuple[Limit, ...]) -> str | None:
    if options.min_recall is not None and options.min_precision is None:
        return "precision"
    return "recall" if opposed("recall", options, limits) else None
