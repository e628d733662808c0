"""Sorts a column's values into a few named groups."""

from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.model.arrays import Floats, Ints
from mlflow_imbalance.model.cells import cell_text

MOST_GROUPS, BANDS = 20, 5
MISSING = "(missing)"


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
