"""What a model would decide at each of a few hundred thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.costs import unit_costs
from mlflow_imbalance.decision.cuts import Cuts, ratio
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.thresholds import confusion
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.one_class import against_the_rest
from mlflow_imbalance.model.arrays import Floats
from mlflow_imbalance.model.rules import Costs

STEPS = 100


@dataclass(frozen=True)
class Tallies:
    """Weighted counts and the cost per row, for each of some rules."""

    tp: Floats
    fp: Floats
    cost: Floats
    positives: float
    negatives: float

    @property
    def rows(self) -> float:
        return self.positives + self.negatives

    @property
    def prevalence(self) -> float:
        return self.positives / self.rows

    @property
    def precision(self) -> Floats:
        return ratio(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> Floats:
        return ratio(self.tp, self.positives)

    @property
    def fpr(self) -> Floats:
        return ratio(self.fp, self.negatives)

    @property
    def alert_rate(self) -> Floats:
        return (self.tp + self.fp) / self.rows

    @property
    def lift(self) -> Floats:
        return ratio(self.precision, self.prevalence)


@dataclass(frozen=True)
class Sweep:
    """`thresholds` rise from flagging all rows to flagging none. `own` is the model's rule."""

    thresholds: Floats
    at: Tallies
    own: Tallies

    def net_benefit(self) -> tuple[Floats, Floats, Floats]:
        """Vickers and Elkin's decision curve: thresholds, the model, and flagging every row."""
        inside = (self.thresholds > 0) & (self.thresholds < 1)
        thresholds, at = self.thresholds[inside], self.at
        odds = thresholds / (1 - thresholds)
        model, everyone = at.tp[inside] - odds * at.fp[inside], at.positives - odds * at.negatives
        return thresholds, model / at.rows, everyone / at.rows


def sweep(
    outcomes: Outcomes, prediction: Prediction, policy: Policy, k: int, marks: Sequence[float] = ()
) -> Sweep:
    """Class k against the rest. `marks` are thresholds that must be among those tried."""
    costs = policy.costs if isinstance(policy.costs, Costs) else unit_costs(2)
    assert isinstance(costs, Costs)
    weight = policy.weights(outcomes)
    outcomes, prediction = against_the_rest(outcomes, prediction, k)
    y, amounts = outcomes.y, outcomes.amounts
    cuts = Cuts(prediction.probability, y, weight)
    thresholds = np.union1d(telling_thresholds(cuts), marks)
    at = cuts.index_of(thresholds)

    def cost_of(decision: np.ndarray) -> float:
        return float(np.average(costs.incurred(y, decision, amounts), weights=weight))

    saved = cuts.accumulate(weight * costs.gain(y * 1.0, amounts))[at] / weight.sum()
    (tn, fp), (fn, tp) = confusion(outcomes, prediction.decision, weight)
    false_alerts = np.maximum(cuts.flagged[at] - cuts.tp[at], 0)
    own_cost = np.array([cost_of(prediction.decision)])
    return Sweep(
        thresholds,
        Tallies(cuts.tp[at], false_alerts, cost_of(np.zeros_like(y)) - saved, tp + fn, tn + fp),
        Tallies(np.array([tp]), np.array([fp]), own_cost, tp + fn, tn + fp),
    )


def telling_thresholds(cuts: Cuts) -> Floats:
    """Even steps in recall, in the share of rows flagged, and in its logarithm."""
    last, shares = len(cuts.levels), np.linspace(0, 1, STEPS + 1)
    chosen = [
        np.searchsorted(cuts.recall, shares),
        np.searchsorted(cuts.alert_rate, shares[::2]),
        np.geomspace(1, last, STEPS).round().astype(np.int64),
        np.array([0, last]),
    ]
    return np.array(
        [cuts.threshold(cut) for cut in np.unique(np.concatenate(chosen).clip(0, last)).tolist()]
    )
