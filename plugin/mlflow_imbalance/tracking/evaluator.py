"""Provides the evaluator for `mlflow.models.evaluate(..., evaluators="imbalance")`.

MLflow imports this module for every evaluation, so it imports little until it is used.
"""

from collections.abc import Mapping
from typing import Any

from mlflow.models.evaluation import EvaluationResult, ModelEvaluator

from mlflow_imbalance.tracking.mlflow_internals import evaluator_is_selected

CONFIG_PREFIXES = ("cost_", "min_recall", "min_precision", "max_fpr", "max_alert", "prevalence")


class ImbalanceEvaluator(ModelEvaluator):
    """Adds this package's metrics and report to an MLflow evaluation."""

    @classmethod
    def can_evaluate(
        cls, *, model_type: str | None, evaluator_config: Mapping[str, Any] | None, **kwargs: Any
    ) -> bool:
        """Accepts a classifier when this evaluator is named, or is given costs or constraints."""
        configured = any(str(key).startswith(CONFIG_PREFIXES) for key in evaluator_config or {})
        return model_type == "classifier" and (configured or evaluator_is_selected())

    def evaluate(
        self,
        *,
        dataset: Any,
        run_id: str,
        evaluator_config: Mapping[str, Any] | None,
        model: Any = None,
        model_id: str | None = None,
        **kwargs: Any,
    ) -> EvaluationResult:
        from mlflow_imbalance.tracking.evaluator_logging import evaluate_dataset

        config = dict(evaluator_config or {})
        return evaluate_dataset(model, dataset, config, run_id, bool(model_id))
