"""What is reached with no model at all, and whether a model does better."""

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.metrics import Measures, Prediction
from mlflow_imbalance.model.arrays import Flags, Floats

PERMUTATIONS = 1000
# With this many positives, a real effect shows in a sample as well as in all rows.
POSITIVES_TESTED = 1000
SIGNIFICANCE = 0.05


def trivial_prediction(trained_on: Outcomes, judged: Outcomes, policy: Policy) -> Prediction:
    """The training share as every row's probability, and the cheapest constant decision."""
    weight = policy.weights(trained_on)
    shares = np.bincount(trained_on.y, weight, trained_on.classes) / weight.sum()
    probability = np.tile(shares, (len(judged), 1))
    if judged.classes == 2:
        probability = probability[:, 1]
    costs = Measures(judged, Prediction(probability, judged.y), policy).constant_costs
    return Prediction(probability, np.full(len(judged), costs.argmin()))


def permutation_p_value(outcomes: Outcomes, scores: Floats, seed: int, tries: int = 1) -> float:
    """How often shuffled labels give an AP as high, allowing for the best of `tries` models.

    Where rows are grouped or timed, labels are rotated in that order, not shuffled, so that
    the clusters of positives which make chance look good survive.
    """
    if outcomes.classes > 2:
        present = np.flatnonzero(outcomes.counts)
        each = [
            one_class_p_value(outcomes, outcomes.y == k, scores[:, k], seed, tries * len(present))
            for k in present
        ]
        return min(each)
    return one_class_p_value(outcomes, outcomes.y == 1, scores, seed, tries)


def one_class_p_value(
    outcomes: Outcomes, positive: Flags, score: Floats, seed: int, tries: int
) -> float:
    random = np.random.default_rng(seed)
    keys = [key for key in (outcomes.group, outcomes.time) if key is not None]
    order = np.lexsort(keys) if keys else np.arange(len(score))
    order = order[random.random(len(order)) * positive.sum() < POSITIVES_TESTED]
    positive, score, rows = positive[order], score[order], len(order)
    rank = np.empty(rows)
    rank[np.lexsort((random.random(rows), -score))] = np.arange(1, rows + 1)
    places = np.flatnonzero(positive)

    def summed_precision(of: np.ndarray) -> float:
        return float(np.sum(np.arange(1, len(of) + 1) / np.sort(rank[of])))

    observed, matched = summed_precision(places), 0
    permutations = max(PERMUTATIONS, round(2 * tries / SIGNIFICANCE))
    for drawn in range(1, permutations + 1):
        if keys:
            moved = (places + random.integers(rows)) % rows
        else:
            moved = random.choice(rows, len(places), replace=False, shuffle=False)
        matched += summed_precision(moved) >= observed
        if matched == 50:  # Besag and Clifford: more draws would not make it significant.
            return min(tries * matched / drawn, 1.0)
    return min(tries * (matched + 1) / (permutations + 1), 1.0)
