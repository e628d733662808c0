"""Tests whether a model ranks rows better than chance, by permuting the labels."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.thresholds import safe_divide
from mlflow_imbalance.evaluation.bootstrap import MAX_UNITS, time_blocks
from mlflow_imbalance.model.array_types import Floats, Ints, Mask

PERMUTATIONS = 1000
# With this many positives, a real effect shows in a sample as well as in all rows.
POSITIVES_TESTED = 1000
SIGNIFICANCE = 0.05
# Segments of time that are shifted separately: one alone has too few shifts for a small p-value.
SEGMENTS = 3
# Groups are exchangeable if their sizes are within about this ratio.
SIZE_BAND = 1.5

Shuffle = Callable[[], Ints]
"""Draws the row positions of the positives under the null hypothesis."""


def permutation_p_value(outcomes: Outcomes, scores: Floats, seed: int, tries: int = 1) -> float:
    """Returns the p-value of ranking this well by chance, corrected for the best of `tries` models.

    Two tests are combined with Bonferroni's correction. One uses average precision, which detects a
    signal in the top rows alone. The other uses the positives' mean rank, which detects a weak
    signal in all rows. With groups or times, labels are moved together, so that the permutations
    keep the clusters that can make chance look like skill.
    """
    if outcomes.classes > 2:
        present = np.flatnonzero(outcomes.counts)
        y, tries = outcomes.y, tries * len(present)
        return min(one_class_p_value(outcomes, y == k, scores[:, k], seed, tries) for k in present)
    return one_class_p_value(outcomes, outcomes.y == 1, scores, seed, tries)


def one_class_p_value(
    outcomes: Outcomes, positive: Mask, score: Floats, seed: int, tries: int
) -> float:
    """Returns the corrected p-value for one class against the rest."""
    rng, tests = np.random.default_rng(seed), 2 * tries
    permutations = max(PERMUTATIONS, round(2 * tests / SIGNIFICANCE))
    by_rank = rank_p_value(outcomes, positive, score, rng, permutations)
    return min(tests * min(by_rank, ap_p_value(outcomes, positive, score, rng, permutations)), 1.0)


def rank_p_value(
    outcomes: Outcomes, positive: Mask, score: Floats, rng: np.random.Generator, draws: int
) -> float:
    """Returns the p-value of the positives' mean rank.

    Independent rows are shuffled. Otherwise the sign of each group's or block's covariance between
    label and rank is flipped at random.
    """
    # Flipping needs ranks that are symmetric, which tied ones are not.
    rank = np.empty(len(score))
    rank[np.lexsort((rng.random(len(score)), score))] = np.arange(len(score))
    if outcomes.independent:
        positions = rng.permutation(np.flatnonzero(positive))[:POSITIVES_TESTED]
        shuffle = row_shuffle(positions, len(rank), rng)
        return shuffle_p_value(lambda at: rank[at].sum(), shuffle, rank[positions].sum(), draws)
    by_unit = []
    if outcomes.time is not None and (blocks := time_blocks(outcomes.time)) is not None:
        by_unit.append(covariance_by_block(blocks, positive, rank))
    if outcomes.group is not None:
        by_unit.append(covariance_by_group(pd.factorize(outcomes.group)[0], positive, rank))
    return max((sign_flip_p_value(each, rng, draws) for each in by_unit), default=1.0)


def covariance_by_block(block: Ints, positive: Mask, score: Floats) -> Floats:
    """Returns the standardised covariance of label and rank in each block of time.

    Each block is ranked by itself, so that its base rate has no effect.
    """
    rows, positives = np.bincount(block), np.bincount(block, positive)
    rank = (pd.Series(score).groupby(block).rank().to_numpy() - 0.5) / rows[block] - 0.5
    # In standard errors, or one burst would outweigh all the other blocks.
    spread = np.sqrt(positives * (1 - positives / rows))
    return safe_divide(np.bincount(block, rank * positive), spread)


def covariance_by_group(group: Ints, positive: Mask, score: Floats) -> Floats:
    """Returns each group's contribution to the covariance of label and rank.

    The largest groups are down-weighted, or they would shift the means that all are centred on.
    """
    sizes = np.bincount(group)
    weight = np.minimum(np.quantile(sizes, 0.95, method="lower") / sizes, 1)[group]
    label, rank = positive * 1.0, pd.Series(score).rank(pct=True).to_numpy()
    label, rank = (each - np.average(each, weights=weight) for each in (label, rank))
    return np.bincount(group, weight * label * rank)


def sign_flip_p_value(parts: Floats, rng: np.random.Generator, draws: int) -> float:
    """Returns how often the parts have as large a sum when their signs are flipped at random."""
    # Sums of independent parts are as independent, and far quicker to flip.
    parts = np.bincount(rng.permutation(len(parts)) % MAX_UNITS, parts)

    def flipped(minus: Ints) -> float:
        return float(parts.sum() - 2 * parts[minus].sum())

    def flip() -> Ints:
        return np.flatnonzero(rng.random(len(parts)) < 0.5)

    return shuffle_p_value(flipped, flip, parts.sum() - 1e-12, draws)


def ap_p_value(
    outcomes: Outcomes, positive: Mask, score: Floats, rng: np.random.Generator, draws: int
) -> float:
    """Returns the p-value of average precision; the larger one, if there are groups and times."""
    keys = [key for key in (outcomes.time, outcomes.group) if key is not None]
    order = np.lexsort(keys) if keys else np.arange(len(score))
    order = order[rng.random(len(order)) * positive.sum() < POSITIVES_TESTED]
    rows, positions = len(order), np.flatnonzero(positive[order])
    rank = np.empty(rows)
    rank[np.lexsort((rng.random(rows), -score[order]))] = np.arange(1, rows + 1)
    found = np.arange(1, len(positions) + 1)

    def summed_precision(drawn: Ints) -> float:
        # Positives that land on the same row take consecutive ranks.
        return float(np.sum(found / (found + np.maximum.accumulate(np.sort(rank[drawn]) - found))))

    shuffles = [] if keys else [row_shuffle(positions, rows, rng)]
    if outcomes.group is not None:
        shuffles.append(group_shuffle(positions, outcomes.group[order], rng))
    if outcomes.time is not None:
        shuffles.append(time_shuffle(positions, outcomes.time[order], rng))
    observed = summed_precision(positions)
    return max(shuffle_p_value(summed_precision, shuffle, observed, draws) for shuffle in shuffles)


def shuffle_p_value(
    statistic: Callable[[Ints], float], shuffle: Shuffle, observed: float, permutations: int
) -> float:
    """Returns how often a shuffle's statistic reaches `observed`, stopping early if it is often."""
    matched = 0
    for drawn in range(1, permutations + 1):
        matched += statistic(shuffle()) >= observed
        if matched == 50:  # Besag and Clifford: more draws would not make it significant.
            return matched / drawn
    return (matched + 1) / (permutations + 1)


def row_shuffle(positions: Ints, rows: int, rng: np.random.Generator) -> Shuffle:
    return lambda: rng.choice(rows, len(positions), replace=False, shuffle=False)


def group_shuffle(positions: Ints, group: Ints, rng: np.random.Generator) -> Shuffle:
    """Returns a shuffle that moves each group's labels to a group of about the same size.

    The rows must be sorted by group.
    """
    _, starts, sizes = np.unique(group, return_index=True, return_counts=True)
    their_groups = np.searchsorted(starts, positions, "right") - 1
    sources, source = np.unique(their_groups, return_inverse=True)
    # Targets are drawn from the source's band of sizes, in proportion to their rows. Any other
    # draw would favour small groups, and a score that follows group size would look like skill.
    band = np.floor(np.log(sizes) / np.log(SIZE_BAND))
    by_band = np.argsort(band, kind="stable")
    rows_before = np.append(0, np.cumsum(sizes[by_band]))
    first, after = (
        rows_before[np.searchsorted(band[by_band], band[sources], side)]
        for side in ("left", "right")
    )

    def shuffle() -> Ints:
        targets = by_band[np.searchsorted(rows_before, rng.integers(first, after), "right") - 1]
        shifts = rng.integers(sizes[targets])
        return starts[targets][source] + (positions + shifts[source]) % sizes[targets][source]

    return shuffle


def time_shuffle(positions: Ints, time: Floats, rng: np.random.Generator) -> Shuffle:
    """Returns a shuffle that shifts the labels of each long segment of time circularly."""
    rows, in_time = len(time), np.argsort(time, kind="stable")
    time_ranks = np.argsort(in_time)[positions]
    segment = time_ranks * SEGMENTS // rows
    return lambda: in_time[(time_ranks + rng.integers(rows, size=SEGMENTS)[segment]) % rows]
