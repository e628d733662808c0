"""Whether a model ranks better than chance: a permutation test."""

from collections.abc import Callable

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.model.arrays import Flags, Floats, Ints

PERMUTATIONS = 1000
# With this many positives, a real effect shows in a sample as well as in all rows.
POSITIVES_TESTED = 1000
SIGNIFICANCE = 0.05
# Stretches of time that move separately: one alone has too few places to go for a small p-value.
STRETCHES = 3

Shuffle = Callable[[], Ints]
"""Draws the places of the positives, as chance would deal them."""


def permutation_p_value(outcomes: Outcomes, scores: Floats, seed: int, tries: int = 1) -> float:
    """How often shuffled labels give an AP as high, allowing for the best of `tries` models.

    Where rows are grouped or timed, labels move together, so that the clusters of positives
    which make chance look good survive.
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
    keys = [key for key in (outcomes.time, outcomes.group) if key is not None]
    order = np.lexsort(keys) if keys else np.arange(len(score))
    order = order[random.random(len(order)) * positive.sum() < POSITIVES_TESTED]
    rows, places = len(order), np.flatnonzero(positive[order])
    rank = np.empty(rows)
    rank[np.lexsort((random.random(rows), -score[order]))] = np.arange(1, rows + 1)
    found = np.arange(1, len(places) + 1)

    def summed_precision(of: Ints) -> float:
        # Positives that land on one row queue behind each other.
        return float(np.sum(found / (found + np.maximum.accumulate(np.sort(rank[of]) - found))))

    shuffles = [moving_rows(places, rows, random)] * (not keys)
    if outcomes.group is not None:
        shuffles.append(moving_groups(places, outcomes.group[order], random))
    if outcomes.time is not None:
        shuffles.append(moving_stretches(places, outcomes.time[order], random))
    observed, permutations = summed_precision(places), round(2 * tries / SIGNIFICANCE)
    shares = [
        matching_share(summed_precision, shuffle, observed, max(PERMUTATIONS, permutations))
        for shuffle in shuffles
    ]
    return min(tries * max(shares), 1.0)


def matching_share(
    statistic: Callable[[Ints], float], shuffle: Shuffle, observed: float, permutations: int
) -> float:
    matched = 0
    for drawn in range(1, permutations + 1):
        matched += statistic(shuffle()) >= observed
        if matched == 50:  # Besag and Clifford: more draws would not make it significant.
            return matched / drawn
    return (matched + 1) / (permutations + 1)


def moving_rows(places: Ints, rows: int, random: np.random.Generator) -> Shuffle:
    return lambda: random.choice(rows, len(places), replace=False, shuffle=False)


def moving_groups(places: Ints, group: Ints, random: np.random.Generator) -> Shuffle:
    """A group's labels move onto one group of about its size. Rows are sorted by group."""
    _, starts, sizes = np.unique(group, return_index=True, return_counts=True)
    owners, owner = np.unique(np.searchsorted(starts, places, "right") - 1, return_inverse=True)
    by_size = np.argsort(sizes)
    first = np.searchsorted(sizes[by_size], sizes[owners] / 1.5)
    after = np.searchsorted(sizes[by_size], sizes[owners] * 1.5, "right")

    def shuffle() -> Ints:
        hosts = by_size[random.integers(first, after)]
        turns = random.integers(sizes[hosts])
        return starts[hosts][owner] + (places + turns[owner]) % sizes[hosts][owner]

    return shuffle


def moving_stretches(places: Ints, time: Floats, random: np.random.Generator) -> Shuffle:
    """The labels of each long stretch of time are moved on together, wrapping round."""
    rows, in_time = len(time), np.argsort(time, kind="stable")
    moments = np.argsort(in_time)[places]
    stretch = moments * STRETCHES // rows
    return lambda: in_time[(moments + random.integers(rows, size=STRETCHES)[stretch]) % rows]
