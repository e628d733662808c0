"""What is reached with no model at all."""

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.metrics import Measures, Prediction
from mlflow_imbalance.evaluation.scorecard import scorecard
from mlflow_imbalance.model.arrays import Floats, Ints


def trivial_prediction(trained_on: Outcomes, judged: Outcomes, policy: Policy) -> Prediction:
    """The training share as every row's probability, and the best decision that ignores the row."""
    probability = np.tile(policy.shares(trained_on), (len(judged), 1))
    if judged.classes == 2:
        probability = probability[:, 1]
    decision = trivial_decision(judged, probability, policy)
    if policy.objective.function is None:
        return Prediction(probability, decision)
    # A user's function may break ties by row order, or fail on a constant.
    jitter = 1 - 1e-9 * np.random.default_rng(0).random(probability.shape)
    return Prediction(probability * jitter, decision, ranking=probability)


def trivial_decision(judged: Outcomes, probability: Floats, policy: Policy) -> Ints:
    rows = len(judged)
    if judged.classes > 2 or policy.aim == "cost":
        costs = Measures(judged, Prediction(probability, judged.y), policy).constant_costs
        return np.full(rows, costs.argmin())
    # Blind flags leave precision at the prevalence, so F1 and recall want all that are allowed.
    rates = [1.0, *(limit.bound for limit in policy.limits if not limit.is_floor)]
    floors = [limit.bound for limit in policy.limits if limit.metric == "precision"]
    rates += [0.0 for floor in floors if floor > probability[0]]
    if policy.capacity is not None and judged.time is not None:
        rates.append(policy.capacity.alert_rate(judged.time))
    # Spread evenly over each class, they give what random flags would on average.
    decision = np.empty(rows, dtype=np.int64)
    decision[np.argsort(judged.y, kind="stable")] = np.diff(
        np.round(np.arange(rows + 1) * min(rates))
    )
    return decision


def baseline_scorecard(trained_on: Outcomes, judged: Outcomes, policy: Policy) -> dict[str, float]:
    """Cost and accuracy are those of the constant answer that is best for each of them."""
    trivial = trivial_prediction(trained_on, judged, policy)
    card = scorecard(judged, trivial, policy)
    card["cost"] = float(Measures(judged, trivial, policy).constant_costs.min())
    card["accuracy"] = float(policy.shares(judged).max())
    card |= {name: 0.0 for name in ("savings", "savings_share") if name in card}
    return {name: value for name, value in card.items() if not name.startswith("calibration_")}
