"""Splits rows by class, group and time. Every split, inner ones too, comes from here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.array_types import Ints

Split = tuple[Ints, Ints]
# The fewest rows of a class that a learner or a calibrator is fitted on.
MIN_CLASS_ROWS = 2
# The share of the data that the first of the time-ordered folds trains on.
FIRST_FORWARD_SHARE = 0.35
# The probability that a group on both sides of a time split keeps its later rows.
KEEP_LATER_PROBABILITY = 1 / 3


@dataclass(frozen=True)
class Folds:
    """Holds the cross-validation folds, which all trials share.

    Out-of-fold scores are concatenated in fold order; "positions" index that vector.

    Attributes
    ----------
    splits : The training and validation rows of each fold.
    steps : For each fold that can be evaluated, the positions that its calibrator and threshold
        may be fitted on, and its own positions.
    is_time_series : Whether the folds run forward in time, so the served model needs a
        fit on all rows.
    """

    splits: Sequence[Split]
    steps: Sequence[Split]
    is_time_series: bool

    @cached_property
    def validation_rows(self) -> Ints:
        """Returns the row at each position of the out-of-fold scores."""
        return np.concatenate([validation for _, validation in self.splits])

    @cached_property
    def evaluated(self) -> Ints:
        """Returns the positions of the folds that can be evaluated."""
        return np.concatenate([own for _, own in self.steps])


@dataclass(frozen=True)
class Splitter:
    """Makes hold-out splits and folds that respect classes, groups and time.

    `gap` is the time left between training and later rows. With `balance_rows`, time-ordered folds
    balance the number of all rows as well as that of the rarest class.
    """

    seed: int
    gap: float = 0.0
    balance_rows: bool = True

    def hold_out(self, outcomes: Outcomes, share: float) -> Split:
        """Returns the kept and the held-out rows: the latest by time, or else a stratified draw."""
        if outcomes.time is not None:
            start = np.quantile(outcomes.time, 1 - share, method="higher")
            if start - self.gap <= outcomes.time.min():
                raise InputError(
                    f"No row is earlier than the latest {share:.0%} by --time"
                    + (" and --gap. Shorten the gap" if self.gap else ". Use a finer time column")
                    + ", or lower --test-size."
                )
            return self._split_at(outcomes, start, np.inf)
        is_test = self._draw_positions(outcomes) < share
        return np.flatnonzero(~is_test), np.flatnonzero(is_test)

    def folds(self, outcomes: Outcomes, wanted: int) -> Folds:
        """Returns the `wanted` number of folds, or fewer if the rarest class is too small."""
        rarest = int(outcomes.counts.min())
        most = rarest // 2 if outcomes.classes == 2 else rarest
        is_time_series = outcomes.time is not None
        split = self._forward_splits if is_time_series else self._stratified_splits
        for count in range(max(min(wanted, most), 2), 1, -1):
            if folds := _make_folds(outcomes, split(outcomes, count), is_time_series):
                return folds
        if is_time_series and self.balance_rows:
            return replace(self, balance_rows=False).folds(outcomes, wanted)
        raise InputError(
            f"The {rarest} training rows of the rarest class cannot be spread over even two "
            f"folds that each leave {MIN_CLASS_ROWS} to train on. Add rows of that class"
            + ("." if outcomes.independent else " from more groups or periods, or shorten --gap.")
        )

    def _stratified_splits(self, outcomes: Outcomes, count: int) -> list[Split]:
        fold = (self._draw_positions(outcomes) * count).astype(np.int64)
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(count)]

    def _draw_positions(self, outcomes: Outcomes) -> np.ndarray:
        """Gives each row its group's random position in (0, 1), stratified by class.

        Any interval then holds its share of each class.
        """
        random = np.random.default_rng(self.seed)
        group = np.arange(len(outcomes))
        if outcomes.group is not None:
            group = np.unique(outcomes.group, return_inverse=True)[1]
        positions = np.full(group.max() + 1, np.nan)
        for label in np.argsort(outcomes.counts, kind="stable"):
            rows = np.bincount(group[outcomes.y == label], minlength=len(positions))
            shuffled = random.permutation(np.flatnonzero((rows > 0) & np.isnan(positions)))
            sizes = rows[shuffled]
            positions[shuffled] = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
        return positions[group]

    def _forward_splits(self, outcomes: Outcomes, count: int) -> list[Split]:
        """Returns splits that each validate on a block of time, and train on the rows before it.

        The blocks balance all rows too: by the rarest class alone, one burst could fill several
        blocks of a few hours each.
        """
        assert outcomes.time is not None
        rare = outcomes.y == outcomes.counts.argmin()
        shares = np.linspace(FIRST_FORWARD_SHARE, 1, count + 1)[:-1]
        if self.balance_rows:
            weights = rare / rare.sum() + 1 / len(rare)
            starts = np.quantile(outcomes.time, shares, weights=weights, method="inverted_cdf")
        else:
            starts = np.quantile(outcomes.time[rare], shares, method="higher")
        starts = np.unique(starts)
        starts = starts[starts - self.gap > outcomes.time.min()]
        ends = [*starts[1:], np.inf]
        return [self._split_at(outcomes, start, end) for start, end in zip(starts, ends)]  # noqa: B905

    def _split_at(self, outcomes: Outcomes, start: float, end: float) -> Split:
        """Returns the rows more than `gap` before `start`, and those from `start` up to `end`."""
        time, group = outcomes.time, outcomes.group
        assert time is not None
        earlier, later = time < start - self.gap, (time >= start) & (time < end)
        if group is not None:
            # A group with rows on both sides keeps one side, at random. A fixed choice would empty
            # the other side of panel data, where every group is in every period. Each split draws
            # anew, or no group scored in one fold could calibrate a later one.
            straddles = np.isin(group, np.intersect1d(group[earlier], group[later]))
            random = np.random.default_rng([self.seed, len(time), int(earlier.sum())])
            draws = random.random(group.max() + 1)
            kept_later = draws[group] < KEEP_LATER_PROBABILITY
            earlier &= ~(straddles & kept_later)
            later &= ~straddles | kept_later
        return np.flatnonzero(earlier), np.flatnonzero(later)


def _make_folds(outcomes: Outcomes, splits: Sequence[Split], is_time_series: bool) -> Folds | None:
    """Returns the splits as `Folds`, or None if they leave too few rows of some class.

    A fold's calibrator is fitted only on rows that the fold's learner could have trained on.
    """
    splits = [(train, validation) for train, validation in splits if len(validation)]
    if not splits or any(outcomes.take(rows).counts.min() < MIN_CLASS_ROWS for rows, _ in splits):
        return None
    scored = np.concatenate([validation for _, validation in splits])
    steps, start = [], 0
    for train, validation in splits:
        calibration = np.flatnonzero(np.isin(scored, train))
        if np.sort(outcomes.take(scored[calibration]).counts)[-2] >= MIN_CLASS_ROWS:
            steps.append((calibration, start + np.arange(len(validation))))
        start += len(validation)
    folds = Folds(splits, steps, is_time_series)
    if not steps or np.count_nonzero(outcomes.take(scored[folds.evaluated]).counts) < 2:
        return None
    return folds


def folds_from_splits(outcomes: Outcomes, splits: Iterable[Split], gap: float) -> Folds:
    """Returns the user's own `cv` splits as `Folds`, and refuses any that leak or are too small."""
    splits = [(np.asarray(train), np.asarray(validation)) for train, validation in splits]
    splits = [(train, validation) for train, validation in splits if len(validation)]
    for split in splits:
        _refuse_leak(outcomes, split, gap)
    in_row_order = all(train.max(initial=0) < validation.min() for train, validation in splits)
    is_time_series = outcomes.time is not None or in_row_order
    folds = _make_folds(outcomes, splits, is_time_series)
    if folds is None:
        raise InputError(
            f"cv must give at least two splits, each training on {MIN_CLASS_ROWS} or more rows of "
            "every class, so that one split's scores can calibrate another's."
        )
    return folds


def _refuse_leak(outcomes: Outcomes, split: Split, gap: float) -> None:
    """Refuses a split whose two sides share rows or groups, or are out of time order."""
    train, validation = split
    group, time = outcomes.group, outcomes.time
    if np.isin(validation, train).any():
        raise InputError("cv validates on rows that it also trains on. Use disjoint splits.")
    if group is not None and np.isin(group[validation], group[train]).any():
        raise InputError(
            "cv puts a group on both sides of a split. Give a number of folds, or a splitter "
            "that keeps groups whole, such as StratifiedGroupKFold."
        )
    if time is not None and time[train].max(initial=-np.inf) + gap > time[validation].min():
        raise InputError(
            "cv validates on rows that are not later than its training rows by at least the gap. "
            "Give a number of folds instead: those run forward in time."
        )
