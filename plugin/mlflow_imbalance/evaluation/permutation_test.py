"""Whether a model ranks better than chance: a permutation test."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.threshold_curve import safe_divide
from mlflow_imbalance.evaluation.bootstrap import MAX_UNITS, time_blocks
from mlflow_imbalance.model.array_types import Flags, Floats, Ints

PERMUTATIONS = 1000
# With this many positives, a real effect shows in a sample as well as in all rows.
POSITIVES_TESTED = 1000
SIGNIFICANCE = 0.05
# Stretches of time that move separately: one alone has too few places to go for a small p-value.
STRETCHES = 3
SIZE_BAND = 1.5

Shuffle = Callable[[], Ints]
"""Draws the places of the positives, as chance would deal them."""


def permutation_p_value(outcomes: Outcomes, scores: Floats, seed: int, tries: int = 1) -> float:
    """How often chance ranks the positives as well, allowing for the best of `tries` models.

    Two tests share the risk. One looks at AP, which sees a signal in the top rows alone. The other
    looks at the positives' mean rank, which sees a weak one in all rows. Where rows are grouped or
    timed, labels move together, so that the clusters which make chance look good survive.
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
    random, tests = np.random.default_rng(seed), 2 * tries
    permutations = max(PERMUTATIONS, round(2 * tests / SIGNIFICANCE))
    least = rank_p_value(outcomes, positive, score, random, permutations)
    return min(tests * min(least, ap_p_value(outcomes, positive, score, random, permutations)), 1.0)


def rank_p_value(
    outcomes: Outcomes, positive: Flags, score: Floats, random: np.random.Generator, draws: int
) -> float:
    """Shuffles independent rows, or flips the sign of each group's or block's covariance."""
    # Flipping needs ranks that are symmetric, which tied ones are not.
    rank = np.empty(len(score))
    rank[np.lexsort((random.random(len(score)), score))] = np.arange(len(score))
    if outcomes.independent:
        places = random.permutation(np.flatnonzero(positive))[:POSITIVES_TESTED]
        shuffle = moving_rows(places, len(rank), random)
        return matching_share(lambda of: rank[of].sum(), shuffle, rank[places].sum(), draws)
    by_unit = []
    if outcomes.time is not None and (blocks := time_blocks(outcomes.time)) is not None:
        by_unit.append(covariance_within(blocks, positive, rank))
    if outcomes.group is not None:
        by_unit.append(covariance_by_group(pd.factorize(outcomes.group)[0], positive, rank))
    return max((sign_flip_share(each, random, draws) for each in by_unit), default=1.0)


def covariance_within(block: Ints, positive: Flags, score: Floats) -> Floats:
    """Each block of time is ranked by itself, so its own base rate tells nothing."""
    rows, positives = np.bincount(block), np.bincount(block, positive)
    rank = (pd.Series(score).groupby(block).rank().to_numpy() - 0.5) / rows[block] - 0.5
    # In standard errors, or one burst would outweigh all the other blocks.
    spread = np.sqrt(positives * (1 - positives / rows))
    return safe_divide(np.bincount(block, rank * positive), spread)


def covariance_by_group(group: Ints, positive: Flags, score: Floats) -> Floats:
    """The largest groups count for less, or they would shift the means that all are measured by."""
    sizes = np.bincount(group)
    weight = np.minimum(np.quantile(sizes, 0.95, method="lower") / sizes, 1)[group]
    label, rank = positive * 1.0, pd.Series(score).rank(pct=True).to_numpy()
    label, rank = (each - np.average(each, weights=weight) for each in (label, rank))
    return np.bincount(group, weight * label * rank)


def sign_flip_share(parts: Floats, random: np.random.Generator, draws: int) -> float:
    # Sums of independent parts are as independent, and far quicker to flip.
    parts = np.bincount(random.permutation(len(parts)) % MAX_UNITS, parts)

    def flipped(minus: Ints) -> float:
        return float(parts.sum() - 2 * parts[minus].sum())

    def flip() -> Ints:
        return np.flatnonzero(random.random(len(parts)) < 0.5)

    return matching_share(flipped, flip, parts.sum() - 1e-12, draws)


def ap_p_value(
    outcomes: Outcomes, positive: Flags, score: Floats, random: np.random.Generator, draws: int
) -> float:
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
    observed = summed_precision(places)
    return max(matching_share(summed_precision, shuffle, observed, draws) for shuffle in shuffles)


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
    # Hosts come from the owner's own band of sizes, as often as they have rows. Any other draw
    # would favour small groups, and a score that follows the size would pass for skill.
    band = np.floor(np.log(sizes) / np.log(SIZE_BAND))
    by_band = np.argsort(band, kind="stable")
    rows_before = np.append(0, np.cumsum(sizes[by_band]))
    first, after = (
        rows_before[np.searchsorted(band[by_band], band[owners], side)]
        for side in ("left", "right")
    )

    def shuffle() -> Ints:
        hosts = by_band[np.searchsorted(rows_before, random.integers(first, after), "right") - 1]
        turns = random.integers(sizes[hosts])
        return starts[hosts][owner] + (places + turns[owner]) % sizes[hosts][owner]

    return shuffle


def moving_stretches(places: Ints, time: Floats, random: np.random.Generator) -> Shuffle:
    """The labels of each long stretch of time are moved on together, wrapping round."""
    rows, in_time = len(time), np.argsort(time, kind="stable")
    moments = np.argsort(in_time)[places]
    stretch = moments * STRETCHES // rows
    return lambda: in_time[(moments + random.integers(rows, size=STRETCHES)[stretch]) % rows]
