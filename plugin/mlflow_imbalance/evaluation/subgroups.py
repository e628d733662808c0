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
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.multiclass import against_the_rest, rarest_first
from mlflow_imbalance.evaluation.permutation_test import SIGNIFICANCE
from mlflow_imbalance.evaluation.rates import Group, tally_groups
from mlflow_imbalance.evaluation.scoring import defined
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.cells import cell_text

COMPARED = ("precision", "recall", "fpr", "selection_rate")

MOST_GROUPS, BANDS = 20, 5
MISSING = "(missing)"

LONGEST_KEY_PART = 60


@dataclass(frozen=True)
class Disparity:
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
    gaps: Mapping[str, Sequence[Disparity]]

    def notable_gaps(self) -> list[tuple[str, Disparity]]:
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
        gaps = {rate: each for rate in COMPARED if (each := disparities_between(groups, rate))}
        found.append(Breakdown(column, positive, groups, gaps))
    return found


def disparities_between(groups: Sequence[Group], rate: str) -> list[Disparity]:
    """The largest gap first. A small group counts only where its difference is beyond doubt.

    The intervals are Newcombe's, at Bonferroni's level so that they hold together.
    """
    rated = sorted((g for g in groups if g.rates[rate].rows), key=lambda g: g.rates[rate].value)
    pairs = list(combinations(rated, 2))
    z = float(ndtri(1 - SIGNIFICANCE / 2 / max(len(pairs), 1)))
    ends = {group.name: group.rates[rate].interval(z) for group in rated}

    def gap(lower: Group, higher: Group) -> Disparity:
        bottom, top = lower.rates[rate].value, higher.rates[rate].value
        (bottom_low, bottom_high), (top_low, top_high) = ends[lower.name], ends[higher.name]
        below = math.hypot(top - top_low, bottom_high - bottom)
        above = math.hypot(top_high - top, bottom - bottom_low)
        return Disparity(higher, lower, top - bottom, top - bottom - below, top - bottom + above)

    gaps = [(gap(*pair), any(group.rates[rate].few for group in pair)) for pair in pairs]
    kept = (each for each, small in gaps if each.low > 0 or not small)
    return sorted(kept, key=lambda each: -each.value)


def grouped(values: Any) -> tuple[Ints, list[str]]:
    """Each row's group, and the groups' names. Many numbers become bands; rare names pool."""
    codes, distinct = pd.factorize(pd.Series(values), use_na_sentinel=False)
    texts = pd.Series([cell_text(value) for value in distinct], dtype=object)
    known = texts.notna()
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(np.float64)
    numeric = bool(np.isfinite(numbers[known]).all())
    if numeric and known.sum() > MOST_GROUPS:
        texts[known] = band_names(numbers[known], np.bincount(codes)[known])
    elif known.sum() > MOST_GROUPS:
        sizes = np.where(known, np.bincount(codes), 0)
        rare = np.argsort(-sizes, kind="stable")[MOST_GROUPS - 1 : known.sum()]
        texts.iloc[rare] = f"({len(rare):,} others)"
    order = np.argsort(numbers if numeric else -np.bincount(codes), kind="stable")
    of_distinct, names = pd.factorize(texts.fillna(MISSING).iloc[order])
    return of_distinct[np.argsort(order)][codes], list(names)


def band_names(numbers: Floats, rows: Ints) -> list[str]:
    shares = np.arange(1, BANDS) / BANDS
    edges = np.quantile(numbers, shares, weights=rows, method="inverted_cdf")
    band = np.searchsorted(edges, numbers)
    names = {}
    for each in np.unique(band):
        ends = numbers[band == each].min(), numbers[band == each].max()
        names[each] = " to ".join(dict.fromkeys(f"{end:.10g}" for end in ends))
    return [names[each] for each in band]


def safe_keys(names: Sequence[str]) -> list[str]:
    """Parts of metric keys that every store accepts. A name that had to change gains a digest."""
    uses = Counter(name.casefold() for name in names)
    keys = []
    for name in names:
        key = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:LONGEST_KEY_PART]
        if not name or key != name or uses[name.casefold()] > 1:
            digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
            key = f"{key.strip('_')}_{digest}".lstrip("_")
        keys.append(key)
    return keys


def subgroup_metrics(breakdowns: Sequence[Breakdown]) -> dict[str, float]:
    """Such as `subgroup/sex/Female/recall` and `subgroup/sex/recall_gap`, with intervals."""
    metrics: dict[str, float] = {}

    def add(key: str, value: float, low: float, high: float) -> None:
        metrics.update({key: value, f"{key}_low": low, f"{key}_high": high})

    for each, column in zip(breakdowns, safe_keys([b.column for b in breakdowns]), strict=True):
        for group, key in zip(each.groups, safe_keys([g.name for g in each.groups]), strict=True):
            stem = f"subgroup/{column}/{key}"
            metrics |= {f"{stem}/rows": group.rows, f"{stem}/predicted": group.predicted}
            for name, rate in group.rates.items():
                add(f"{stem}/{name}", rate.value, *rate.interval())
        for name, gaps in each.gaps.items():
            low, high = max(0.0, *(gap.low for gap in gaps)), max(gap.high for gap in gaps)
            add(f"subgroup/{column}/{name}_gap", gaps[0].value, low, high)
    return defined(metrics)
