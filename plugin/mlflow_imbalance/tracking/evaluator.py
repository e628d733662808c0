"""`mlflow.models.evaluate(..., evaluators="imbalance")`.

MLflow imports this module for every evaluation, so it imports little until it is asked for.
"""

from collections.abc import Mapping
from typing import Any

from mlflow.models.evaluation import EvaluationResult, ModelEvaluator

from mlflow_imbalance.tracking.mlflow_internals import evaluator_is_selected

OWN_KEYS = ("cost_", "min_recall", "min_precision", "max_fpr", "max_alert", "prevalence")


class ImbalanceEvaluator(ModelEvaluator):
    @classmethod
    def can_evaluate(
        cls, *, model_type: str | None, evaluator_config: Mapping[str, Any] | None, **kwargs: Any
    ) -> bool:
        """Accepts a classifier when this evaluator is named, or is given costs or limits."""
        configured = any(str(key).startswith(OWN_KEYS) for key in evaluator_config or {})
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

        return evaluate_dataset(
            model, dataset, dict(evaluator_config or {}), run_id, bool(model_id)
        )
