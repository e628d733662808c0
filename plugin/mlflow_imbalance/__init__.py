"""Tune, calibrate, compare and promote classifiers of rare events with MLflow."""

from typing import TYPE_CHECKING, Any

from mlflow_imbalance.errors import InputError

if TYPE_CHECKING:
    from mlflow_imbalance.estimator import ImbalancedSearchCV

__version__ = "0.2.0"
__all__ = ["ImbalancedSearchCV", "InputError"]


def __getattr__(name: str) -> Any:
    # Imported on demand: scikit-learn and MLflow take seconds, and `--help` needs neither.
    if name == "ImbalancedSearchCV":
        from mlflow_imbalance.estimator import ImbalancedSearchCV

        return ImbalancedSearchCV
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
