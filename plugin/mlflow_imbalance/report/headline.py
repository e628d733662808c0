"""The figures that sum a model up."""

from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.model.rules import Cut, probability_threshold


def shown_metrics(policy: Policy) -> list[str]:
    names = [policy.objective.metric, "average_precision", "precision", "recall"]
    names += ["cost", "savings"] if policy.costs else ["f1"]
    names += [limit.metric for limit in policy.limits]
    names += ["precision_at_k", "ranked_precision", "ranked_recall", "ranked_savings"]
    return list(dict.fromkeys(names))


def rule_metrics(predictor: Predictor) -> dict[str, float]:
    threshold = probability_threshold(predictor.rule)
    if threshold is not None:
        return {"threshold": threshold}
    return {"gain_threshold": predictor.rule.threshold} if isinstance(predictor.rule, Cut) else {}
