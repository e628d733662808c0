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
FEWEST_TO_FIT = 2
FIRST_FORWARD_SHARE = 0.35
STRADDLERS_KEPT_LATER = 1 / 3


@dataclass(frozen=True)
class Folds:
    """Validation folds, shared by all trials.

    Out-of-fold scores are laid end to end in fold order; "positions" index that vector.

    Attributes
    ----------
    splits : Training and validation rows of each fold.
    steps : For each fold that can be judged, the positions that its calibrator and threshold
        may learn from, and its own positions.
    forward : Folds run forward in time, so the served model needs a fit on all rows.
    """

    splits: Sequence[Split]
    steps: Sequence[Split]
    forward: bool

    @cached_property
    def scored_rows(self) -> Ints:
        return np.concatenate([validation for _, validation in self.splits])

    @cached_property
    def evaluated(self) -> Ints:
        return np.concatenate([own for _, own in self.steps])


@dataclass(frozen=True)
class Splitter:
    """With `spreads_rows`, forward folds share out all rows as well as the rarest class's."""

    seed: int
    gap: float = 0.0
    spreads_rows: bool = True

    def hold_out(self, outcomes: Outcomes, share: float) -> Split:
        """Kept and held-out rows: the latest under time, else a stratified draw."""
        if outcomes.time is not None:
            start = np.quantile(outcomes.time, 1 - share, method="higher")
            if start - self.gap <= outcomes.time.min():
                raise InputError(
                    f"No row is earlier than the latest {share:.0%} by --time"
                    + (" and --gap. Shorten the gap" if self.gap else ". Use a finer time column")
                    + ", or lower --test-size."
                )
            return self._forward(outcomes, start, np.inf)
        held = self._places(outcomes) < share
        return np.flatnonzero(~held), np.flatnonzero(held)

    def folds(self, outcomes: Outcomes, wanted: int) -> Folds:
        """As many folds as wanted, or as leave enough of the rarest class in each."""
        rarest = int(outcomes.counts.min())
        most = rarest // 2 if outcomes.classes == 2 else rarest
        counts = range(max(min(wanted, most), 2), 1, -1)
        for count in counts:
            cut = self._stratified if outcomes.time is None else self._forward_splits
            folds = usable_folds(outcomes, cut(outcomes, count), outcomes.time is not None)
            if folds is not None:
                return folds
        if outcomes.time is not None and self.spreads_rows:
            return replace(self, spreads_rows=False).folds(outcomes, wanted)
        raise InputError(
            f"The {rarest} training rows of the rarest class cannot be spread over even two "
            f"folds that each leave {FEWEST_TO_FIT} to learn from. Add rows of that class"
            + ("." if outcomes.independent else " from more groups or periods, or shorten --gap.")
        )

    def _stratified(self, outcomes: Outcomes, count: int) -> list[Split]:
        fold = (self._places(outcomes) * count).astype(np.int64)
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(count)]

    def _places(self, outcomes: Outcomes) -> np.ndarray:
        """Deals each group a place in (0, 1), so that any interval has its share of each class."""
        random = np.random.default_rng(self.seed)
        group = np.arange(len(outcomes))
        if outcomes.group is not None:
            group = np.unique(outcomes.group, return_inverse=True)[1]
        places = np.full(group.max() + 1, np.nan)
        for label in np.argsort(outcomes.counts, kind="stable"):
            held = np.bincount(group[outcomes.y == label], minlength=len(places))
            dealt = random.permutation(np.flatnonzero((held > 0) & np.isnan(places)))
            places[dealt] = (np.cumsum(held[dealt]) - held[dealt] / 2) / held[dealt].sum()
        return places[group]

    def _forward_splits(self, outcomes: Outcomes, count: int) -> list[Split]:
        """By the rarest class alone, one burst could fill several blocks of a few hours each."""
        assert outcomes.time is not None
        rare = outcomes.y == outcomes.counts.argmin()
        shares = np.linspace(FIRST_FORWARD_SHARE, 1, count + 1)[:-1]
        if self.spreads_rows:
            weights = rare / rare.sum() + 1 / len(rare)
            starts = np.quantile(outcomes.time, shares, weights=weights, method="inverted_cdf")
        else:
            starts = np.quantile(outcomes.time[rare], shares, method="higher")
        starts = np.unique(starts)
        starts = starts[starts - self.gap > outcomes.time.min()]
        ends = [*starts[1:], np.inf]
        return [self._forward(outcomes, start, end) for start, end in zip(starts, ends)]  # noqa: B905

    def _forward(self, outcomes: Outcomes, start: float, end: float) -> Split:
        time, group = outcomes.time, outcomes.group
        assert time is not None
        earlier, later = time < start - self.gap, (time >= start) & (time < end)
        if group is not None:
            # A group on both sides keeps one. Always choosing the same side would empty it
            # for a panel, where every group is in every period. Each split draws anew, or no
            # group scored in one fold could calibrate a later one.
            straddles = np.isin(group, np.intersect1d(group[earlier], group[later]))
            random = np.random.default_rng([self.seed, len(time), int(earlier.sum())])
            draws = random.random(group.max() + 1)
            kept_later = draws[group] < STRADDLERS_KEPT_LATER
            earlier &= ~(straddles & kept_later)
            later &= ~straddles | kept_later
        return np.flatnonzero(earlier), np.flatnonzero(later)


def usable_folds(outcomes: Outcomes, splits: Sequence[Split], forward: bool) -> Folds | None:
    """A fold's calibrator learns only from rows that the fold's learner could have seen."""
    splits = [(train, validation) for train, validation in splits if len(validation)]
    if not splits or any(outcomes.take(rows).counts.min() < FEWEST_TO_FIT for rows, _ in splits):
        return None
    scored = np.concatenate([validation for _, validation in splits])
    steps, start = [], 0
    for train, validation in splits:
        learn = np.flatnonzero(np.isin(scored, train))
        if np.sort(outcomes.take(scored[learn]).counts)[-2] >= FEWEST_TO_FIT:
            steps.append((learn, start + np.arange(len(validation))))
        start += len(validation)
    folds = Folds(splits, steps, forward)
    if not steps or np.count_nonzero(outcomes.take(scored[folds.evaluated]).counts) < 2:
        return None
    return folds


def given_folds(outcomes: Outcomes, splits: Iterable[Split], gap: float) -> Folds:
    splits = [(np.asarray(train), np.asarray(validation)) for train, validation in splits]
    splits = [(train, validation) for train, validation in splits if len(validation)]
    for split in splits:
        refuse_leak(outcomes, split, gap)
    in_row_order = all(train.max(initial=0) < validation.min() for train, validation in splits)
    forward = outcomes.time is not None or in_row_order
    folds = usable_folds(outcomes, splits, forward)
    if folds is None:
        raise InputError(
            f"cv must give at least two splits, each training on {FEWEST_TO_FIT} or more rows of "
            "every class, so that one split's scores can calibrate another's."
        )
    return folds


def refuse_leak(outcomes: Outcomes, split: Split, gap: float) -> None:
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
            "cv validates on rows that are not later than its training rows and the gap. "
            "Give a number of folds, which run forward in time."
        )
