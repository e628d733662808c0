"""Sets a frozen model's cut so that its limits hold on new data, with a stated confidence.

The rows used here must have neither fitted nor selected the model. Recall, false-positive rate
and alert rate move one way with the cut, so an order statistic bounds each exactly. Precision
does not, so its cuts are tested in a sequence fixed beforehand, stopping at the first failure
(Angelopoulos et al., "Learn then Test"). Limits share the error rate equally.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.bounds import Bound
from mlflow_imbalance.decision.cuts import Cuts
from mlflow_imbalance.decision.outlook import Outlook, nearest
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.decision.promises import LimitCheck, Promise
from mlflow_imbalance.decision.thresholds import choose_rule
from mlflow_imbalance.model.arrays import Floats
from mlflow_imbalance.model.rules import Cut


def proved_threshold(
    bounds: Sequence[Bound], outlook: Outlook, held: Outcomes, priority: Floats, wanted: float
) -> float | None:
    """The one nearest to `wanted` at which every limit is proved, if there is any."""
    precision = next((bound for bound in bounds if bound.limit.metric == "precision"), None)
    ranges = [bound.safe_thresholds(held, priority) for bound in bounds if bound is not precision]
    lowest = max((low for low, _ in ranges), default=-math.inf)
    highest = min((high for _, high in ranges), default=math.inf)
    if precision is None:
        return min(max(wanted, lowest), highest) if lowest <= highest else None
    sequence = outlook.precision_sequence(wanted)
    proved = takewhile(lambda cut: precision.proved_at(held, priority >= cut), sequence)
    safe = np.array([cut for cut in proved if lowest <= cut <= highest])
    return nearest(safe, wanted) if len(safe) else None


def keep_promise(
    policy: Policy,
    validation: Outcomes,
    validation_probability: Floats,
    held: Outcomes,
    held_probability: Floats,
) -> Promise:
    """Validation scores say which cut is wanted; the held rows say which cuts are safe."""
    plain = as_cut(choose_rule(policy, validation, validation_probability).rule)
    known = plain.priority(validation_probability, validation.amounts)
    priority = plain.priority(held_probability, held.amounts)
    bounds = [
        Bound.learnt(limit, policy.risk_per_limit, validation, known >= plain.threshold)
        for limit in policy.limits
    ]
    outlook = Outlook(policy.limits, validation, known, len(held))
    wanted = wanted_threshold(policy, validation, validation_probability)
    proved = proved_threshold(bounds, outlook, held, priority, wanted)
    threshold = next(t for t in (proved, outlook.safest(wanted), plain.threshold) if t is not None)
    checks = []
    for bound in bounds:
        observed, assured = bound.at(held, priority >= threshold)
        validated, _ = bound.at(validation, known >= threshold)
        # A second try at the same rows carries no promise, however well it does.
        checks.append(LimitCheck(bound.limit, observed, assured, proved is not None, validated))
    return Promise(replace(plain, threshold=threshold), tuple(checks), policy.confidence, len(held))


def wanted_threshold(policy: Policy, validation: Outcomes, probability: Floats) -> float:
    """The best cut if there were no limits; infinite where only a limit holds it back."""
    if policy.aim == "precision":
        return math.inf
    if policy.aim == "recall" and policy.capacity is None:
        return -math.inf
    return as_cut(choose_rule(replace(policy, limits=()), validation, probability).rule).threshold


def plain_limits(policy: Policy, validation: Outcomes, probability: Floats) -> Promise:
    """The plain threshold, and how it fares on the rows that set it."""
    chosen = choose_rule(policy, validation, probability)
    rule = as_cut(chosen.rule)
    priority = rule.priority(probability, validation.amounts)
    cuts = Cuts(priority, validation.y, policy.weights(validation))
    checks = []
    for limit in policy.limits:
        observed = float(getattr(cuts, limit.metric)[cuts.index_of(rule.threshold)])
        met = bool(limit.shortfall(observed) == 0)
        checks.append(LimitCheck(limit, observed, None, met, validated=observed))
    return Promise(rule, tuple(checks), confidence=0.0, rows=len(validation))


def as_cut(rule: object) -> Cut:
    assert isinstance(rule, Cut), "limits are refused for several classes"
    return rule
