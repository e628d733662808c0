"""Subgroups' figures as metrics, under keys that every store accepts."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence

from mlflow_imbalance.evaluation.scorecard import defined
from mlflow_imbalance.evaluation.subgroups import Breakdown

LONGEST_KEY_PART = 60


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
