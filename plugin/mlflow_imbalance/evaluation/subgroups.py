"""Compares a model's rates between the values of a column."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from scipy.special import ndtri

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.chance import SIGNIFICANCE
from mlflow_imbalance.evaluation.grouping import grouped
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.one_class import against_the_rest, rarest_first
from mlflow_imbalance.evaluation.rates import Group, tally_groups

COMPARED = ("precision", "recall", "fpr", "selection_rate")


@dataclass(frozen=True)
class Gap:
    """By how much one group's rate exceeds another's."""

    higher: Group
    lower: Group
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Breakdown:
    """`positive` is the class that the rates are of: with several, the rarest."""

    column: str
    positive: int
    groups: Sequence[Group]
    gaps: Mapping[str, Sequence[Gap]]

    def notable_gaps(self) -> list[tuple[str, Gap]]:
        """Each rate's largest gap. A small group's may be noise, so the surest one is added."""
        notable = []
        for rate, gaps in sorted(self.gaps.items(), key=lambda each: -each[1][0].value):
            surest = max(gaps, key=lambda gap: gap.low)
            notable += [(rate, gaps[0])] + [(rate, surest)] * (gaps[0].low <= 0 < surest.low)
        return notable


def break_down(
    subgroups: Mapping[str, Any], outcomes: Outcomes, prediction: Prediction, policy: Policy
) -> list[Breakdown]:
    """`subgroups` maps a column's name to its values for these rows."""
    positive, weight = rarest_first(outcomes)[0], policy.weights(outcomes)
    outcomes, prediction = against_the_rest(outcomes, prediction, positive)
    found = []
    for column, values in subgroups.items():
        groups = tally_groups(*grouped(values), outcomes, prediction, weight)
        gaps = {rate: each for rate in COMPARED if (each := gaps_between(groups, rate))}
        found.append(Breakdown(column, positive, groups, gaps))
    return found


def gaps_between(groups: Sequence[Group], rate: str) -> list[Gap]:
    """The largest gap first. A small group counts only where its difference is beyond doubt.

    The intervals are Newcombe's, at Bonferroni's level so that they hold together.
    """
    rated = sorted((g for g in groups if g.rates[rate].rows), key=lambda g: g.rates[rate].value)
    pairs = list(combinations(rated, 2))
    z = float(ndtri(1 - SIGNIFICANCE / 2 / max(len(pairs), 1)))
    ends = {group.name: group.rates[rate].interval(z) for group in rated}

    def gap(lower: Group, higher: Group) -> Gap:
        bottom, top = lower.rates[rate].value, higher.rates[rate].value
        (bottom_low, bottom_high), (top_low, top_high) = ends[lower.name], ends[higher.name]
        below = math.hypot(top - top_low, bottom_high - bottom)
        above = math.hypot(top_high - top, bottom - bottom_low)
        return Gap(higher, lower, top - bottom, top - bottom - below, top - bottom + above)

    gaps = [(gap(*pair), any(group.rates[rate].few for group in pair)) for pair in pairs]
    kept = (each for each, small in gaps if each.low > 0 or not small)
    return sorted(kept, key=lambda each: -each.value)
