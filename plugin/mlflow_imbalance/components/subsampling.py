"""Subsamples the common classes of a large table, at random or by hard-negative mining.

In mining, a quick pilot model ranks a fold's training negatives. The hardest are all kept; the rest
are sampled and weighted up, so a learner sees the table's own prior and nearly all of its boundary.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mlflow_imbalance.model.array_types import Floats, Ints

PILOT_ROWS_PER_CLASS = 4000
PILOT_ROUNDS = 20
PILOT_BLOCK_ROWS = 50_000
PILOT = {
    "objective": "binary",
    "learning_rate": 0.3,
    "num_leaves": 16,
    "min_child_samples": 5,
    "reg_lambda": 3,
    "num_threads": 1,
    "force_col_wise": True,
    "verbosity": -1,
}


def subsample(y: Ints, per_class: int, seed: int) -> Ints:
    """Returns the positions of at most `per_class` random rows of each class."""
    random = np.random.default_rng(seed)
    classes = (np.flatnonzero(y == k) for k in range(y.max() + 1))
    return np.sort(np.concatenate([random.permutation(rows)[:per_class] for rows in classes]))


def per_class_cap(counts: Ints, total: int) -> int:
    """Returns the largest cap on each class that keeps all of them within `total` rows."""
    ascending = np.sort(counts)
    left = total - np.concatenate([[0], np.cumsum(ascending)[:-1]])
    return int(max(np.max(left // np.arange(len(counts), 0, -1)), 1))


def rank_hard_negatives(matrix_of: Callable[[Ints], Any], y: Ints, seed: int) -> Ints:
    """Returns the positions of the common class's rows, those most like the rare class first."""
    import lightgbm

    rare = y == np.bincount(y).argmin()
    sample = subsample(y, PILOT_ROWS_PER_CLASS, seed)
    data = lightgbm.Dataset(matrix_of(sample), rare[sample])
    pilot = lightgbm.train({**PILOT, "seed": seed % 2**31}, data, PILOT_ROUNDS)
    common = np.flatnonzero(~rare)
    blocks = np.array_split(common, -(-len(common) // PILOT_BLOCK_ROWS))
    scores = [pilot.predict(matrix_of(rows), raw_score=True, num_threads=1) for rows in blocks]
    return common[np.argsort(-np.concatenate(scores), kind="stable")]


def sample_hard_negatives(
    rows: int, ranked_common: Ints, keep: int, seed: int
) -> tuple[Ints, Floats]:
    """Returns all rare rows and `keep` common ones, and how many rows each represents."""
    easy = ranked_common[keep // 2 :]
    drawn = np.random.default_rng(seed).choice(easy, keep - keep // 2, replace=False)
    weight = np.ones(rows)
    weight[easy] = 0
    weight[drawn] = len(easy) / len(drawn)
    kept = np.flatnonzero(weight)
    return kept, weight[kept]
