"""Compares a model's rates between the values of a column."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.intervals import Difference
from mlflow_imbalance.evaluation.logged_metrics import finite_only, with_interval
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.permutation_test import SIGNIFICANCE
from mlflow_imbalance.evaluation.rates import Group, group_rates, one_vs_rest, rarest_first
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.cells import cell_text

COMPARED_RATES = ("precision", "recall", "fpr", "selection_rate")

MAX_GROUPS, BINS = 20, 5
MISSING = "(missing)"

MAX_KEY_LENGTH = 60


@dataclass(frozen=True)
class Disparity(Difference):
    """Holds by how much one subgroup's rate exceeds another's, with its interval."""

    higher: Group
    lower: Group


@dataclass(frozen=True)
class Breakdown:
    """Holds the results for each subgroup of one column, and each rate's disparities.

    `positive` is the class that the rates are about: the rarest, if there are more than two.
    """

    column: str
    positive: int
    groups: Sequence[Group]
    disparities: Mapping[str, Sequence[Disparity]]

    def notable_disparities(self) -> list[tuple[str, Disparity]]:
        """Returns each rate's largest disparity, and if that may be noise, its most significant."""
        notable = []
        largest_first = sorted(self.disparities.items(), key=lambda each: -each[1][0].value)
        for rate, disparities in largest_first:
            clearest = max(disparities, key=lambda each: each.low)
            notable.append((rate, disparities[0]))
            if disparities[0].low <= 0 < clearest.low:
                notable.append((rate, clearest))
        return notable


def break_down(
    subgroups: Mapping[str, Any], outcomes: Outcomes, prediction: Prediction, policy: Policy
) -> list[Breakdown]:
    """Returns a breakdown for each column. `subgroups` maps its name to these rows' values."""
    positive, weight = rarest_first(outcomes)[0], policy.weights(outcomes)
    outcomes, prediction = one_vs_rest(outcomes, prediction, positive)
    found = []
    for column, values in subgroups.items():
        groups = group_rates(*assign_subgroups(values), outcomes, prediction, weight)
        by_rate = {
            rate: each for rate in COMPARED_RATES if (each := disparities_between(groups, rate))
        }
        found.append(Breakdown(column, positive, groups, by_rate))
    return found


def disparities_between(groups: Sequence[Group], rate: str) -> list[Disparity]:
    """Returns the disparities in a rate between pairs of subgroups, largest first.

    A pair with a small subgroup is kept only if its disparity is significant. The intervals are
    Newcombe's, with Bonferroni's correction so that they hold together.
    """
    rated = sorted((g for g in groups if g.rates[rate].rows), key=lambda g: g.rates[rate].value)
    pairs = list(combinations(rated, 2))
    z = float(ndtri(1 - SIGNIFICANCE / 2 / max(len(pairs), 1)))
    ends = {group.name: group.rates[rate].interval(z) for group in rated}

    def disparity(lower: Group, higher: Group) -> Disparity:
        bottom, top = lower.rates[rate].value, higher.rates[rate].value
        (bottom_low, bottom_high), (top_low, top_high) = ends[lower.name], ends[higher.name]
        below = math.hypot(top - top_low, bottom_high - bottom)
        above = math.hypot(top_high - top, bottom - bottom_low)
        return Disparity(top - bottom, top - bottom - below, top - bottom + above, higher, lower)

    found = [(disparity(*pair), any(group.rates[rate].few for group in pair)) for pair in pairs]
    kept = (each for each, small in found if each.low > 0 or not small)
    return sorted(kept, key=lambda each: -each.value)


def assign_subgroups(values: Any) -> tuple[Ints, list[str]]:
    """Returns each row's subgroup, and the subgroups' names.

    If there are too many distinct values, numbers are binned and rare categories are pooled.
    """
    codes, distinct = pd.factorize(pd.Series(values), use_na_sentinel=False)
    texts = pd.Series([cell_text(value) for value in distinct], dtype=object)
    known = texts.notna()
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(np.float64)
    numeric = bool(np.isfinite(numbers[known]).all())
    if numeric and known.sum() > MAX_GROUPS:
        texts[known] = bin_names(numbers[known], np.bincount(codes)[known])
    elif known.sum() > MAX_GROUPS:
        sizes = np.where(known, np.bincount(codes), 0)
        rare = np.argsort(-sizes, kind="stable")[MAX_GROUPS - 1 : known.sum()]
        texts.iloc[rare] = f"({len(rare):,} others)"
    order = np.argsort(numbers if numeric else -np.bincount(codes), kind="stable")
    of_distinct, names = pd.factorize(texts.fillna(MISSING).iloc[order])
    return of_distinct[np.argsort(order)][codes], list(names)


def bin_names(numbers: Floats, rows: Ints) -> list[str]:
    """Returns the name of each number's quantile bin, such as "18 to 25". `rows` weights them."""
    shares = np.arange(1, BINS) / BINS
    edges = np.quantile(numbers, shares, weights=rows, method="inverted_cdf")
    bin_of = np.searchsorted(edges, numbers)
    names = {}
    for each in np.unique(bin_of):
        ends = numbers[bin_of == each].min(), numbers[bin_of == each].max()
        names[each] = " to ".join(dict.fromkeys(f"{end:.10g}" for end in ends))
    return [names[each] for each in bin_of]


def safe_keys(names: Sequence[str]) -> list[str]:
    """Returns the names as parts of metric keys that every tracking store accepts.

    A name that had to change gains a hash, so that the keys stay distinct.
    """
    uses = Counter(name.casefold() for name in names)
    keys = []
    for name in names:
        key = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:MAX_KEY_LENGTH]
        if not name or key != name or uses[name.casefold()] > 1:
            digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
            key = f"{key.strip('_')}_{digest}".lstrip("_")
        keys.append(key)
    return keys


def subgroup_metrics(breakdowns: Sequence[Breakdown]) -> dict[str, float]:
    """Returns metrics such as `subgroup/sex/Female/recall` and `subgroup/sex/recall_gap`."""
    metrics: dict[str, float] = {}
    for each, column in zip(breakdowns, safe_keys([b.column for b in breakdowns]), strict=True):
        for group, key in zip(each.groups, safe_keys([g.name for g in each.groups]), strict=True):
            stem = f"subgroup/{column}/{key}"
            metrics |= {f"{stem}/rows": group.rows, f"{stem}/predicted": group.predicted}
            for name, rate in group.rates.items():
                metrics |= with_interval(f"{stem}/{name}", rate.value, *rate.interval())
        for name, disparities in each.disparities.items():
            low, high = max(0.0, *(d.low for d in disparities)), max(d.high for d in disparities)
            largest = disparities[0].value
            metrics |= with_interval(f"subgroup/{column}/{name}_gap", largest, low, high)
    return finite_only(metrics)
