"""Tune, calibrate, compare and promote classifiers of rare events with MLflow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mlflow_imbalance.errors import InputError

if TYPE_CHECKING:
    from mlflow_imbalance.api import compare, evaluate, history, promote, retune, rollback
    from mlflow_imbalance.estimator import ImbalancedSearchCV

__version__ = "0.2.0"
__all__ = [
    "ImbalancedSearchCV",
    "InputError",
    "compare",
    "evaluate",
    "history",
    "promote",
    "retune",
    "rollback",
]


def __getattr__(name: str) -> Any:
    # Imported on demand: scikit-learn and MLflow take seconds, and `--help` needs neither.
    if name in __all__:
        module = "estimator" if name == "ImbalancedSearchCV" else "api"
        return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
