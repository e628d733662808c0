"""`mlflow.models.evaluate(..., evaluators="imbalance")`.

MLflow imports this module for every evaluation, so it imports little until it is asked for.
"""

import inspect
from collections.abc import Mapping
from typing import Any

from mlflow.models.evaluation import EvaluationResult, ModelEvaluator

OWN_KEYS = ("cost_", "min_recall", "min_precision", "max_fpr", "max_alert", "prevalence")


class ImbalanceEvaluator(ModelEvaluator):
    @classmethod
    def can_evaluate(
        cls, *, model_type: str | None, evaluator_config: Mapping[str, Any] | None, **kwargs: Any
    ) -> bool:
        """Only when named, or given costs or limits.

        A call that names no evaluator offers itself to all that are installed, and MLflow does
        not say which kind of call this is. But it asks from `_evaluate` only those that were
        named or have already accepted.
        """
        frame = inspect.currentframe()
        named = bool(frame and frame.f_back and frame.f_back.f_code.co_name == "_evaluate")
        configured = any(str(key).startswith(OWN_KEYS) for key in evaluator_config or {})
        return model_type == "classifier" and (named or configured)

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
        from mlflow_imbalance.tracking.evaluation_log import evaluate_dataset

        return evaluate_dataset(
            model, dataset, dict(evaluator_config or {}), run_id, bool(model_id)
        )
