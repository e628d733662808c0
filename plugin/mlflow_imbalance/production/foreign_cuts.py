"""The cut by which another tool's model is judged.

scikit-learn predicts the likeliest class. Nobody chose that cut, and with rare positives it flags
next to nothing, so judging by it would refuse a model that is as good as its rival.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.costs import bayes_threshold
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.arrays import Floats
from mlflow_imbalance.model.calibration import shift_prior
from mlflow_imbalance.model.rules import CostMatrix, Cut, LeastCost, Rule
from mlflow_imbalance.production.classifiers import Answers

# Probabilities whose mean is this many times the share of positives come from rebalanced training.
REBALANCED = 2.0
SERVED_OTHERWISE = "MLflow serves it without that rule, so apply it to its probabilities yourself."
AT_ONE_HALF = (
    "It gives each row its likeliest class, a cut of 0.5 that was not chosen for rare positives. "
    "Its decisions are measured at that cut; name another with --threshold, or give costs."
)


def with_fair_cut(
    answers: Answers, outcomes: Outcomes, policy: Policy, threshold: float | None
) -> Answers:
    """By `threshold`, else by a cut that the model's maker chose, else by the costs."""
    if answers.gives != "probabilities":
        return answers
    probability = answers.prediction.probability
    if threshold is not None:
        note = f"It is cut at --threshold {threshold:g}. {SERVED_OTHERWISE}"
        return noted(cut_at(answers, threshold), note)
    likeliest = probability.argmax(axis=1) if probability.ndim > 1 else probability > 0.5
    tied = probability == 0.5 if probability.ndim == 1 else False
    if not ((answers.prediction.decision == likeliest) | tied).all():
        return noted(answers, "It is judged by its own decisions.")
    if policy.costs is None:
        by_default = replace(answers, cut="unchosen")
        return answers if probability.ndim > 1 else noted(by_default, AT_ONE_HALF)
    rule: Rule
    answers = replace(answers, cut="costs")
    if isinstance(policy.costs, CostMatrix):
        rule, how = LeastCost(policy.costs), "Each row gets the class with the least expected cost"
    else:
        shift = shift_to_prevalence(probability, outcomes, policy)
        cut = bayes_threshold(policy.costs)
        if policy.costs.columns:
            rule, how = Cut(cut, policy.costs), "Rows are flagged by their own costs"
            probability = shift_prior(probability, shift)
        else:
            rule = Cut(float(shift_prior(np.array(cut), -shift)))
            how = f"It is cut at {rule.threshold:.3g}, which follows from the costs"
        if shift:
            # The shift is taken from these rows' labels, which its rival does not get to see.
            answers = replace(answers, cut="unchosen")
            how += ", once its probabilities are moved to these rows' share of positives"
    decided = replace(answers.prediction, decision=rule.decide(probability, outcomes.amounts))
    return noted(replace(answers, prediction=decided, rule=rule), f"{how}. {SERVED_OTHERWISE}")


def shift_to_prevalence(probability: Floats, outcomes: Outcomes, policy: Policy) -> float:
    """Undoes class weights or resampling, under which the costs' cut would flag every row."""
    weight, share = policy.weights(outcomes), policy.shares(outcomes)[1]
    probability = np.clip(probability, 1e-12, 1 - 1e-12)

    def excess(shift: float) -> float:
        return float(np.average(shift_prior(probability, shift), weights=weight) - share)

    margin = 3 / np.sqrt(max(outcomes.counts[1], 1))
    if share == 0 or excess(0.0) < share * max(REBALANCED - 1, margin):
        return 0.0
    return float(brentq(excess, -60, 0))


def cut_at(answers: Answers, threshold: float) -> Answers:
    prediction = answers.prediction
    if answers.gives != "probabilities" or prediction.probability.ndim > 1:
        raise InputError("A threshold needs a model that gives probabilities for two classes.")
    rule = Cut.given(threshold)
    decided = replace(prediction, decision=rule.decide(prediction.probability, {}))
    return replace(answers, prediction=decided, rule=rule)


def noted(answers: Answers, note: str) -> Answers:
    return replace(answers, notes=[*answers.notes, note])
